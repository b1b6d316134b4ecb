import copy
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from postprint import InputError
from postprint.compression.ivq import IVQ, GroupedResidualIVQ, ResidualIVQ, usage

VARIANTS = ["yinyang", "hierarchical"]


def composed_by_hand(vectors):
    """`product` counts with the first block highest."""
    blocks = 6 // int(np.log2(len(vectors)))
    return np.array([np.concatenate(row) for row in itertools.product(vectors, repeat=blocks)])


@settings(max_examples=15)
@given(st.sampled_from(VARIANTS), st.integers(1, 6), st.integers(1, 4), st.integers(0, 999))
def test_the_search_equals_brute_force_over_the_composed_vectors(variant, layers, size, seed):
    torch.manual_seed(seed)
    layer = ResidualIVQ(6 * size, layers, variant=variant).double().eval()
    x = torch.randn(200, 6 * size, dtype=torch.float64)
    quantized, indices, _ = layer(x)
    residual = x.numpy()
    for place, table in enumerate(layer.tables):
        book = composed_by_hand(table.vectors.detach().numpy())
        nearest = ((residual[:, None] - book) ** 2).sum(axis=2).argmin(axis=1)
        assert indices[:, place].tolist() == nearest.tolist()
        np.testing.assert_array_equal(layer.codebooks[place].detach(), book)
        residual = residual - book[nearest]
    np.testing.assert_allclose(quantized, x.numpy() - residual, atol=1e-12)


@pytest.mark.parametrize(
    ("variant", "layers", "sizes"),
    [("yinyang", 4, [2] * 4), ("hierarchical", 6, [2, 4, 8, 64, 2, 4]), ("hierarchical", 1, [2])],
)
def test_only_the_small_tables_are_stored(variant, layers, sizes):
    assert [len(each) for each in ResidualIVQ(24, layers, variant=variant).parameters()] == sizes


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("dim", "codebook_dim"), [(24, None), (20, None), (24, 6)])
@pytest.mark.parametrize("groups", [None, 2])
@pytest.mark.parametrize("masked", [False, True])
def test_indices_alone_reproduce_the_output(variant, dim, codebook_dim, groups, masked):
    for channel_first, training in itertools.product([False, True], repeat=2):
        options = {"variant": variant, "codebook_dim": codebook_dim, "channel_first": channel_first}
        layer, reloaded = (
            GroupedResidualIVQ(dim, groups, quantize_dropout=True, **options)
            if groups
            else ResidualIVQ(dim, quantize_dropout=True, **options)
            for _ in range(2)
        )
        x = torch.randn((2, dim, 3, 5) if channel_first else (2, 3, 5, dim))
        mask = torch.rand(2, 3, 5) < 0.6 if masked else None
        quantized, indices, _ = layer.train(training)(x, mask)
        reloaded.load_state_dict(layer.state_dict())
        assert quantized.shape == x.shape
        assert torch.equal(reloaded.get_output_from_indices(indices), quantized)
        if masked:
            assert (indices[..., ~mask, :] == -1).all()
            assert not (quantized.movedim(1, -1) if channel_first else quantized)[~mask].any()


def test_shapes_and_types_are_those_of_vector_quantize_pytorch():
    peer = pytest.importorskip("vector_quantize_pytorch")
    x, mask = torch.randn(2, 70, 24), torch.rand(2, 70) < 0.8
    shared = {"dim": 24, "num_quantizers": 3, "codebook_dim": 6}
    for ours, theirs in [
        (ResidualIVQ(**shared), peer.ResidualVQ(codebook_size=64, **shared)),
        (
            GroupedResidualIVQ(groups=2, **shared),
            peer.GroupedResidualVQ(groups=2, codebook_size=64, **shared),
        ),
        (IVQ(dim=24), peer.VectorQuantize(dim=24, codebook_size=64)),
    ]:
        found = []
        for layer in (ours, theirs):
            outputs = layer(x, mask=mask)
            books = layer.codebooks if hasattr(layer, "codebooks") else layer.codebook
            codes = layer.get_codes_from_indices(outputs[1])
            found.append([(each.shape, each.dtype) for each in (*outputs, books, codes)])
        assert found[0] == found[1]


@pytest.mark.parametrize("bits", [1, 2, 3, 6])
def test_one_layer_restores_its_output(bits):
    layer = IVQ(12, digit_bits=bits)
    quantized, indices, _ = layer(torch.randn(90, 12))
    assert torch.equal(layer.get_output_from_indices(indices), quantized)
    assert torch.equal(layer.codebook[indices], quantized)


def test_the_losses_are_commitment_and_codebook_errors_of_unmasked_vectors():
    layer = ResidualIVQ(12, structure="none", commitment_weight=0.5)
    x, mask = torch.randn(80, 12), torch.arange(80) < 50
    x[~mask] = torch.nan
    x.requires_grad_()
    _, indices, losses = layer(x, mask)
    left = (x - layer.get_codes_from_indices(indices).cumsum(dim=0))[:, mask].detach()
    torch.testing.assert_close(losses, 1.5 * left.square().mean(dim=(1, 2)))
    losses.sum().backward()
    torch.testing.assert_close(x.grad[mask], 0.5 * 2 * left.sum(dim=0) / left[0].numel())
    assert not x.grad[~mask].any()


@pytest.mark.parametrize("variant", VARIANTS)
def test_tables_get_gradient_and_the_input_gets_the_identity(variant):
    layer = ResidualIVQ(12, variant=variant)
    x, upstream = torch.randn(30, 12, requires_grad=True), torch.randn(30, 12)
    quantized, _, losses = layer(x)
    assert torch.equal(torch.autograd.grad(quantized, x, upstream)[0], upstream)
    losses.sum().backward()
    # Thirty vectors cannot take all 64 entries of the last table: the relations reach the rest.
    assert all(table.grad.norm(dim=1).min() > 0 for table in layer.parameters())


def test_eval_changes_no_state_and_a_reloaded_layer_does_not_start_again():
    layer, x = ResidualIVQ(12, variant="hierarchical"), torch.randn(100, 12)
    before = copy.deepcopy(layer.state_dict())
    assert not layer.eval()(x)[2].any()
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
    indices = layer.train()(x)[1]
    reloaded = ResidualIVQ(12, variant="hierarchical")
    reloaded.load_state_dict(layer.state_dict())
    reloaded(10 + torch.randn(100, 12))
    assert torch.equal(reloaded(x)[1], indices)


def test_the_first_batch_starts_the_table_at_its_clusters():
    centers = torch.tensor([[-3.0, 5.0], [4.0, 1.0]])
    layer = IVQ(12)
    layer(torch.zeros(4, 12), torch.zeros(4, dtype=torch.bool))  # nothing to start from yet
    layer((centers[torch.randint(2, (600,))] + 0.1 * torch.randn(600, 2)).reshape(100, 12))
    (vectors,) = layer.parameters()
    torch.testing.assert_close(vectors[vectors[:, 0].argsort()], centers, atol=0.03, rtol=0)


@pytest.mark.parametrize("x", [torch.ones(1, 12), torch.zeros(500, 12), torch.zeros(0, 12)])
def test_a_tiny_or_constant_first_batch_leaves_distinct_vectors(x):
    layer = ResidualIVQ(12, variant="hierarchical")
    layer(x)[2].sum().backward()
    for vectors in layer.parameters():
        assert len(vectors.unique(dim=0)) == len(vectors)
        assert vectors.grad.isfinite().all()


def test_dropout_keeps_the_same_first_layers_in_every_group():
    layer, x, depths = GroupedResidualIVQ(12, 2, quantize_dropout=True), torch.randn(9, 12), set()
    for _ in range(20):
        quantized, indices, _ = layer(x)
        depth = int((indices[0, 0] >= 0).sum())
        assert (indices[..., :depth] >= 0).all()
        assert (indices[..., depth:] == -1).all()
        assert torch.equal(layer.get_output_from_indices(indices[..., :depth]), quantized)
        depths.add(depth)
    assert depths == {1, 2, 3, 4}
    assert (layer.eval()(x)[1] >= 0).all()


def test_autocast_does_not_change_the_search():
    layer, x = ResidualIVQ(24, variant="hierarchical"), 5 + torch.randn(2_000, 24)
    expected = layer(x)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        torch.testing.assert_close(layer(x), expected, rtol=0, atol=0)
    quantized, indices, _ = layer.bfloat16()(x.bfloat16())
    assert quantized.dtype == torch.bfloat16
    assert torch.equal(layer.get_output_from_indices(indices), quantized)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ResidualIVQ(12).get_output_from_indices(torch.tensor([[64]])), "0 to 63"),
        (lambda: ResidualIVQ(12).get_codes_from_indices(torch.tensor([[-2]])), "0 to 63"),
        (lambda: ResidualIVQ(12).get_output_from_indices(torch.zeros(1, 5).long()), "up to 4"),
        (lambda: ResidualIVQ(12).get_output_from_indices(torch.zeros(1, 4)), "whole numbers"),
        (lambda: GroupedResidualIVQ(12, 2).get_output_from_indices([[[0]]]), r"\(2, ..., layers"),
        (lambda: ResidualIVQ(12)(torch.zeros(12, 6)), r"\(..., 12\), found \(12, 6\)"),
        (lambda: GroupedResidualIVQ(12, 2)(torch.zeros(3, 11)), r"\(..., 12\)"),
        (lambda: ResidualIVQ(12)(np.zeros(12)), "torch tensor"),
        (lambda: ResidualIVQ(12)(torch.zeros(3, 12), torch.ones(3).long()), "mask"),
        (lambda: ResidualIVQ(12, codebook_dim=8), "multiple of 6"),
        (lambda: ResidualIVQ(12, variant="yingyang"), 'Did you mean "yinyang"'),
        (lambda: ResidualIVQ(12, structure_weight=-1), "structure_weight"),
        (lambda: GroupedResidualIVQ(12, 5), "multiple of 5"),
        (lambda: IVQ(12, digit_bits=4), "divide 6"),
        (lambda: usage([99]), "0 to 63"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_usage_counts_each_layer():
    indices = torch.stack([torch.arange(128) % 64, (torch.arange(128) % 4).clamp_max(1)], dim=1)
    found = usage(torch.cat([indices, torch.full((9, 2), -1)]))
    assert found["utilization"] == [1, 2 / 64]
    assert found["perplexity"] == pytest.approx([64, 0.25**-0.25 * 0.75**-0.75])
    assert usage([-1]) == {"utilization": [0], "perplexity": [0]}
