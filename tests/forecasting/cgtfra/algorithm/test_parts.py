import numpy as np
import pytest
import torch
from scipy import fft, special, stats
from torch.utils._python_dispatch import TorchDispatchMode

from postprint import InputError
from postprint.forecasting.cgtfra import DynamicGraph, FrequencyMaskResample, alignment_loss
from postprint.forecasting.cgtfra.algorithm.network import Dropout, Network
from postprint.forecasting.cgtfra.algorithm.parts import SpectralEmbedding
from postprint.forecasting.cgtfra.options import ForecastOptions


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("lookback", "width"), [(12, 32), (32, 12), (7, 7), (1, 4)])
def test_masking_and_resampling_match_scipy(lookback, width):
    module, windows = FrequencyMaskResample(3, lookback, width), torch.randn(5, 3, lookback)
    torch.nn.init.normal_(module.mask)
    spectrum = fft.dct(windows.numpy(), norm="ortho") * np.logaddexp(0, module.mask.data.numpy())
    expected = fft.idct(spectrum, n=width, norm="ortho") * np.sqrt(width / lookback)
    np.testing.assert_allclose(module(windows).detach(), expected, atol=1e-5)


def test_the_spectral_embedding_matches_scipy():
    module, windows = SpectralEmbedding(3, 12, 16), torch.randn(5, 3, 12)
    weights = {name: value.numpy() for name, value in module.state_dict().items()}
    spectrum = fft.dct(windows.numpy(), norm="ortho") @ weights["resample.weight"].T
    masked = (spectrum + weights["resample.bias"]) * np.logaddexp(0, weights["mask"])
    np.testing.assert_allclose(module(windows).detach(), fft.idct(masked, norm="ortho"), atol=1e-5)


def test_the_initial_mask_passes_everything_and_keeps_cycles():
    windows = torch.randn(2, 3, 24)
    torch.testing.assert_close(FrequencyMaskResample(3, 24, 24)(windows), windows)

    def three_cycles(points):
        return torch.cos(6 * torch.pi * (torch.arange(points) + 0.5) / points)[None]

    torch.testing.assert_close(FrequencyMaskResample(1, 24, 64)(three_cycles(24)), three_cycles(64))


def test_the_graph_follows_its_equations():
    module, tokens = DynamicGraph(4, 8), torch.randn(2, 4, 8)
    output, adjacency = (each.detach().numpy() for each in module(tokens))
    weights = {name: each.numpy() for name, each in module.state_dict().items()}

    def linear(name, *inputs):
        return np.hstack(inputs) @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    theta = weights["mixer.nodes"]
    for index, h in enumerate(tokens.numpy()):
        nodes = theta + special.expit(linear("mixer.gate", h, theta)) * linear("mixer.shift", h)
        a = special.softmax(nodes[:, :16] @ nodes[:, 16:].T / 4, axis=1)
        mixed = linear("mixer.hops", h, a @ h, a @ a @ h)
        expected = linear("output", mixed * stats.norm.cdf(mixed))
        np.testing.assert_allclose(adjacency[index], a, atol=1e-6)
        np.testing.assert_allclose(output[index], expected, atol=1e-5)
    np.testing.assert_allclose(adjacency.sum(axis=-1), 1, atol=1e-6)
    assert np.abs(adjacency[0] - adjacency[1]).max() > 0.01


def test_alignment_is_the_kl_divergence_and_moves_both_sides():
    scores = [torch.randn(shape, requires_grad=True) for shape in ((3, 2, 5, 5), (3, 5, 5))]
    attention, adjacency = (each.softmax(dim=-1) for each in scores)
    loss = alignment_loss(attention, adjacency)
    expected = stats.entropy(attention.mean(dim=1).detach(), adjacency.detach(), axis=-1).mean()
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    loss.backward()
    assert all(each.grad.abs().max() > 0 for each in scores)


def test_alignment_survives_weights_of_zero():
    scores = torch.tensor([[[500.0, 0.0], [0.0, 500.0]]], requires_grad=True)
    alignment_loss(scores.softmax(dim=-1), (-scores).softmax(dim=-1)).backward()
    assert scores.grad.isfinite().all()


@pytest.mark.parametrize(
    "call",
    [
        lambda: FrequencyMaskResample(3, 24, 8)(torch.zeros(1, 24, 3)),
        lambda: FrequencyMaskResample(3, 0, 8),
        lambda: DynamicGraph(3, 8)(torch.zeros(1, 7, 8)),
        lambda: alignment_loss(torch.ones(2, 3, 3), torch.ones(2, 4, 4)),
    ],
)
def test_wrong_shapes_are_explained(call):
    with pytest.raises(InputError):
        call()


def test_the_backbone_is_torchs_own_encoder_between_two_linear_maps():
    recipe = ForecastOptions(horizon=4, d_model=16, layers=1).recipe(
        "itransformer", windows=9, dated=False
    )
    network, windows = Network(3, 10, 4, recipe).eval(), 5 + 3 * torch.randn(2, 3, 10)
    [layer] = network.layers
    oracle = torch.nn.TransformerEncoderLayer(16, 8, 16, activation="gelu", batch_first=True).eval()
    attention = oracle.self_attn
    attention.in_proj_weight, attention.in_proj_bias = layer.projections.parameters()
    attention.out_proj = layer.merge
    oracle.linear1, oracle.linear2 = layer.feed_forward[0], layer.feed_forward[3]
    mean = windows.mean(-1, keepdim=True)
    spread = (windows.var(-1, keepdim=True, correction=0) + 1e-5).sqrt()
    tokens = network.embedding((windows - mean) / spread)
    output = network(windows)
    expected = network.head(network.norm(oracle(tokens))) * spread + mean
    torch.testing.assert_close(output.forecasts, expected)
    torch.testing.assert_close(output.attention[0], attention(tokens, tokens, tokens)[1])


def test_dropout_draws_on_the_device_and_sends_nothing_there():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            made.extend(x.device.type for x in (*args, result) if isinstance(x, torch.Tensor))
            drawn.append(torch.Tag.nondeterministic_seeded in operation.tags)
            return result

    made, drawn, values = [], [], torch.ones(64, device="meta")
    with Recorder():
        Dropout()(values)
    assert (set(made), any(drawn)) == ({"meta"}, True)


def test_dropout_drops_a_tenth_and_keeps_the_mean():
    dropped = Dropout()(torch.ones(100_001))
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.005)
