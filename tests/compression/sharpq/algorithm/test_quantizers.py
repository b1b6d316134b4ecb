import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from postprint.compression.sharpq.algorithm import learned_rounding
from postprint.compression.sharpq.algorithm.error_feedback import round_with_feedback
from postprint.compression.sharpq.algorithm.quantizers import (
    ActivationQuantizer,
    CoinFlips,
    fit_activations,
    fit_grid,
    fit_log2,
)
from postprint.compression.sharpq.algorithm.rectification import start_quantizer
from postprint.compression.sharpq.algorithm.tracing.layers import Layer
from postprint.compression.sharpq.files.weights_file import pack, unpack


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def straight_through(values, step, low, high, offsets=0):
    scaled = values / step + offsets
    rounded = scaled + (scaled.round() - scaled).detach()
    inside = (scaled.round() >= low) & (scaled.round() <= high)
    return torch.where(inside, rounded, rounded.detach().clamp(low, high)) * step


@pytest.mark.parametrize("bits", range(2, 9))
def test_rounding_is_that_of_torch(bits):
    matrix = torch.randn(9, 300)
    grid, top = fit_grid(matrix, bits), 2**bits - 1
    expected = torch.fake_quantize_per_channel_affine(
        matrix, grid.step[:, 0], grid.zero_point[:, 0].int(), 0, 0, top
    )
    torch.testing.assert_close(grid.nearest(matrix), expected)
    torch.testing.assert_close(grid.with_offsets(matrix, torch.zeros(9, 300)), expected)
    quantizer = fit_activations(matrix, bits)
    expected = torch.fake_quantize_per_tensor_affine(
        matrix, float(quantizer.step), quantizer.zero_point, 0, top
    )
    torch.testing.assert_close(quantizer(matrix), expected)


@pytest.mark.parametrize("dropping", [False, True])
def test_fused_activation_gradients_match_autograd(dropping):
    values, direction = torch.randn(40, 30, requires_grad=True), torch.randn(30, 40)
    quantizer = ActivationQuantizer(2, zero_point=1, step=0.6)
    quantizer.dropping = CoinFlips(5) if dropping else None
    leaves = values, quantizer.step.requires_grad_()
    expected = straight_through(values.T, quantizer.step, -1, 2)
    if dropping:
        chosen = CoinFlips(5).like(expected)
        assert chosen.mean() == pytest.approx(0.5, abs=0.05)
        expected = torch.where(chosen > 0, expected, values.T)
    found = quantizer(values.T)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(each, leaves, direction) for each in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_fused_weight_gradients_match_autograd():
    matrix, direction = torch.randn(2, 7, 50)
    grid, offsets = fit_grid(matrix, 3), torch.rand(7, 50) * 2 - 1
    leaves = offsets.requires_grad_(), grid.step.requires_grad_()
    expected = straight_through(matrix, grid.step, -grid.zero_point, 7 - grid.zero_point, offsets)
    outputs = grid.with_offsets(matrix, offsets), expected
    gradients = (torch.autograd.grad(each, leaves, direction) for each in outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_ranges_come_near_the_best_uniform_quantizer_of_a_normal():
    values = torch.randn(1, 50_000)
    best = 0.1188  # Max (1960), for four levels that need not include zero
    for found in (fit_grid(values, 2).nearest(values), fit_activations(values, 2)(values)):
        assert best < (found - values).square().mean() < 1.4 * best


def test_a_rare_large_activation_is_not_clipped_at_8_bits():
    values = torch.cat([torch.randn(100_000), torch.tensor([300.0])])
    assert fit_activations(values, 8)(values)[-1] > 250


def test_log2_gives_powers_of_two_and_zero():
    probabilities = (3 * torch.randn(200, 20)).softmax(-1)
    quantizer = fit_log2(probabilities, 2)
    assert (quantizer(probabilities).unique() / quantizer.step).tolist() == [0, 0.25, 0.5, 1]


@given(st.integers(2, 8), st.lists(st.integers(0, 255), min_size=1, max_size=41))
def test_packing_takes_exactly_its_bits_and_round_trips(bits, numbers):
    codes = np.array(numbers, dtype=np.uint8) >> (8 - bits)
    as_integer = sum(int(code) << (bits * place) for place, code in enumerate(codes))
    packed = pack(codes, bits)
    assert packed.tobytes() == as_integer.to_bytes(-(-len(codes) * bits // 8), "little")
    assert unpack(packed, bits, len(codes)).tolist() == codes.tolist()


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (nn.Linear(4, 6, bias=False), (2, 3, 4)),
        (nn.Conv1d(4, 4, 3, padding=2, groups=4, bias=False), (2, 4, 5)),
        (nn.Conv2d(4, 6, (3, 2), stride=2, dilation=(1, 2), groups=2, bias=False), (2, 4, 7, 6)),
        (nn.Conv2d(4, 6, 3, padding="same", padding_mode="reflect", bias=False), (2, 4, 5, 5)),
    ],
)
def test_a_layer_is_its_matrix_times_its_rows_however_it_is_rescaled(module, shape):
    layer, inputs = Layer("", module), torch.randn(shape)
    expected = module(inputs).movedim(-1 - layer.kernel_axes, -1).flatten(0, -2)
    divisor = layer.per_channel(torch.rand(4) + 0.5)
    rows = layer.by_group(layer.sample_rows(inputs / divisor, 1000, None, torch.Generator()))
    matrices = layer.rescaled(layer.matrix(), divisor).unflatten(0, (layer.groups, -1))
    torch.testing.assert_close(torch.einsum("grc,goc->rgo", rows, matrices).flatten(1), expected)


def test_each_group_is_rounded_as_torch_would_on_a_step_of_its_own():
    matrix = torch.randn(5, 64) * torch.tensor([1.0, 100.0]).repeat_interleave(32)
    grid = fit_grid(matrix, 4, 32)
    expected = torch.fake_quantize_per_channel_affine(
        matrix.view(10, 32), grid.step[:, 0], grid.zero_point[:, 0].int(), 0, 0, 15
    ).view(5, 64)
    torch.testing.assert_close(grid.nearest(matrix), expected)
    torch.testing.assert_close(grid.with_offsets(matrix, torch.zeros(5, 64)), expected)
    assert (expected - matrix)[:, :32].norm() < 0.1 * matrix[:, :32].norm()


@pytest.mark.parametrize("group_size", [None, 16])
def test_gptq_matches_a_column_by_column_solver(group_size):
    matrix, inputs = torch.randn(6, 144).double(), torch.randn(2, 60, 144).double()
    inputs[..., 3] = 0  # a dead channel, in a Hessian that is singular anyway
    hessians, grid = inputs.mT @ inputs, fit_grid(matrix, 3, group_size)
    expected, left = matrix.clone(), inputs.square().sum((0, 1)).argsort(descending=True)
    damped = [each + 0.01 * each.diag().mean() * torch.eye(144) for each in hessians]
    while len(left):
        errors = (expected - grid.nearest(expected))[:, left[:1]]
        for rows, hessian in zip((slice(0, 3), slice(3, 6)), damped, strict=True):
            inverse = torch.linalg.inv(hessian[left][:, left])
            expected[rows, left] -= errors[rows] * inverse[0] / inverse[0, 0]
        left = left[1:]
    torch.testing.assert_close(round_with_feedback(matrix, hessians, grid), expected)


@pytest.mark.parametrize("shape", [(256,), (3, 256), (300, 256), (7, 41, 256)])
@pytest.mark.parametrize("bias", [True, False])
def test_the_faster_product_has_the_values_and_gradients_of_linear(shape, bias, monkeypatch):
    monkeypatch.setattr(learned_rounding, "_is_faster", lambda: True)
    large, inputs = nn.Linear(256, 260, bias=bias), torch.randn(shape, requires_grad=True)
    forwards = learned_rounding.faster_forwards(
        [Layer("large", large), Layer("small", nn.Linear(8, 8))]
    )
    assert list(forwards) == ["large"]
    found, expected = forwards["large"](inputs), large(inputs)
    assert found.is_contiguous()  # models call `view` on it
    leaves, gradient = [inputs, *large.parameters()], torch.randn_like(expected)
    own, truth = ([x, *torch.autograd.grad(x, leaves, gradient)] for x in (found, expected))
    torch.testing.assert_close(own, truth, atol=1e-4, rtol=1e-4)


def test_rectification_evens_out_the_ranges_of_sparse_channels_with_equal_energy():
    rates = torch.tensor([1 / 64, 1.0]).repeat(8)
    rows = torch.rand(4096, 16) * (torch.rand(4096, 16) < rates) / rates.sqrt()
    layer = Layer("", nn.Linear(16, 64))
    divisor = start_quantizer(layer, rows[..., None], torch.ones(64), (4, 4)).divisor
    assert divisor[::2].min() > 2 * divisor[1::2].max()
