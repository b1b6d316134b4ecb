import copy

import numpy as np
import pytest
import torch
from torch import nn

from postprint import InputError
from postprint.forecasting.cgtfra import alignment_loss, upgrade
from postprint.forecasting.cgtfra.claims import experiments, hosts

LAYERS = {"attend.0": "think.0", "attend.1": "think.1"}
NAMED = {"embedding": "embed", "layers": LAYERS}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def study():
    return experiments.open_study("planted", 0, lookback=12, horizon=4)


@pytest.fixture
def itransformer(study):
    pytest.importorskip("neuralforecast")
    size = {"hidden_size": 16, "d_ff": 16, "n_heads": 2}
    return hosts.neuralforecast_model(study, **size, max_steps=6, val_check_steps=6)


def torch_host(**options):
    layer = nn.TransformerEncoderLayer(16, 2, 32, **{"batch_first": True, **options})
    encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return nn.Sequential(nn.Linear(12, 16), encoder, nn.Linear(16, 4))


@pytest.fixture(params=["neuralforecast", "torch", "named"])
def host(request):
    """A model, how to run one on `(batch, 8, 12)`, and what `upgrade` must be told."""
    if request.param == "neuralforecast":
        return request.getfixturevalue("itransformer"), lambda m, x: m.forecast(x.mT).mT, {}
    if request.param == "torch":
        return torch_host(norm_first=True), nn.Module.__call__, {"embedding": "0"}
    return hosts.PreNormTransformer(12, 4, width=16), nn.Module.__call__, NAMED


def test_no_parts_change_nothing(host):
    (model, run, names), windows = host, torch.randn(5, 8, 12)
    before, count = run(model.eval(), windows), len(model.state_dict())
    handle = upgrade(model, 8, 12, parts=(), **names)
    assert torch.equal(run(model, windows), before)
    assert (handle.loss(), len(model.state_dict())) == (0, count)


def test_every_part_trains(host):
    (model, run, names), windows = host, torch.randn(16, 8, 12)
    handle = upgrade(model, 8, 12, align_weight=1, **names)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(25):
        losses.append([(run(model, windows) - windows[..., -4:]).abs().mean(), handle.loss()])
        optimizer.zero_grad()
        sum(losses[-1]).backward()
        optimizer.step()
    assert all(last < 0.7 * first for first, last in zip(losses[0], losses[-1], strict=True))
    assert [name for name, each in model.named_parameters() if each.grad is None] == []
    assert handle.frequencies.mask.std() > 0
    torch.testing.assert_close(handle.graph().sum(dim=1), torch.ones(8))


def test_inference_uses_the_parts_and_a_copy_has_its_own(host):
    (model, run, names), windows = host, torch.randn(5, 8, 12)
    handle = upgrade(model.eval(), 8, 12, parts=("fmr", "dgl"), **names)
    expected, graph = run(model, windows), handle.graph()
    twin = copy.deepcopy(model)
    with pytest.raises(InputError, match="has not run"):
        twin.cgtfra.graph()
    with torch.no_grad():
        torch.testing.assert_close(run(twin, windows), expected)
        twin.cgtfra.frequencies.mask += 1
        assert not torch.allclose(run(twin, windows), expected)
    assert torch.equal(handle.graph(), graph)
    assert not torch.allclose(twin.cgtfra.graph(), graph)


def test_the_recomputed_attention_is_neuralforecasts_own(itransformer):
    handle = upgrade(itransformer.eval(), 8, 12)
    adjacency = []
    for layer in itransformer.encoder.attn_layers:
        layer.attention.inner_attention.output_attention = True
        layer.conv1.register_forward_hook(
            lambda module, x, _: adjacency.append(module.inner.graph(x[0].mT)[1])
        )
    _, attention = itransformer.encoder(torch.randn(5, 8, 16))
    expected = sum(map(alignment_loss, attention, adjacency)) / 2
    torch.testing.assert_close(handle.loss(), 0.1 * expected)


def test_timestamp_tokens_are_dropped(itransformer):
    embed, windows, stamps = itransformer.enc_embedding, torch.randn(2, 12, 8), torch.ones(2, 12, 4)
    assert embed(windows, stamps).shape == (2, 12, 16)
    upgrade(itransformer, 8, 12)
    assert embed(windows, stamps).shape == embed(windows, x_mark=stamps).shape == (2, 8, 16)


def test_neuralforecast_trains_with_alignment_and_its_series_in_order(itransformer, study):
    trained, seen = [], []
    for weight in (0, 1):
        model = copy.deepcopy(itransformer)
        torch.manual_seed(0)
        upgrade(model, 8, 12, align_weight=weight)
        model.on_train_batch_start = lambda batch, _: seen.append(batch["temporal"][:, 0, 0])
        trained.append(hosts.fit_neuralforecast(model, study))
    assert trained[1].cgtfra.loss() > 0
    assert not torch.equal(trained[0].projector.weight, trained[1].projector.weight)
    np.testing.assert_allclose(torch.stack(seen), [study.windows.observed[:, 0]] * 12, atol=1e-6)

    fresh = copy.deepcopy(itransformer)
    upgrade(fresh, 8, 12)
    fresh.load_state_dict(trained[1].state_dict())
    windows = torch.randn(2, 12, 8)
    assert torch.equal(fresh.eval().forecast(windows), trained[1].forecast(windows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give embedding="),
        ({"embedding": "embed"}, "no layer of a known shape"),
        ({**NAMED, "lookback": 13}, "Check lookback"),
        ({**NAMED, "layers": {"attend.0": "think.0", "attend.1": "think.2"}}, '"think.2"'),
        ({**NAMED, "layers": {"norm": "think.0"}}, "attention_map"),
        ({**NAMED, "parts": ["fmr", "dlg"]}, 'Did you mean "dgl"'),
    ],
)
def test_a_misfit_is_explained_and_leaves_the_model_alone(options, message):
    model, windows = hosts.PreNormTransformer(12, 4, width=16), torch.randn(2, 8, 12)
    before = model(windows)
    with pytest.raises(InputError, match=message):
        upgrade(model, **{"n_series": 8, "lookback": 12, **options})
    assert torch.equal(model(windows), before)
    assert all(module.training for module in model.modules())


def test_a_second_upgrade_and_tokens_first_are_refused():
    model = torch_host()
    upgrade(model, 8, 12, embedding="0")
    with pytest.raises(InputError, match="upgraded already"):
        upgrade(model, 8, 12, embedding="0")
    with pytest.raises(InputError, match="batch_first"):
        upgrade(torch_host(batch_first=False), 8, 12, embedding="0")


def test_layers_as_a_list_are_refused():
    model = nn.Sequential(nn.Linear(24, 16), nn.TransformerEncoderLayer(16, 2, batch_first=True))
    with pytest.raises(InputError, match="layers= to be a dict"):
        upgrade(model, 3, 24, embedding="0", layers=["1"])
