"""The hooks, against a float64 loop over single examples."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from postprint import InputError
from postprint.optimization.pergrad.torch import Stat, track

FUNCTIONS = {"square": torch.square, "abs": torch.abs, "tanh": torch.tanh, "cos": torch.cos}
ALL = ["square", "abs", Stat("tanh", torch.tanh), Stat("cos", torch.cos)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def energy(model, inputs):
    return model(inputs).sin().flatten(1).sum(1).mean()


def language_loss(model, ids):
    logits = model(input_ids=ids).logits
    return functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())


def loop(model, inputs, loss):
    model = copy.deepcopy(model).double()
    inputs = inputs.double() if inputs.is_floating_point() else inputs
    named = {name: each for name, each in model.named_parameters() if each.requires_grad}
    rows = [
        torch.autograd.grad(loss(model, one), list(named.values()), materialize_grads=True)
        for one in inputs.split(1)
    ]
    return dict(zip(named, map(torch.stack, zip(*rows, strict=True)), strict=True))


def assert_close(found, expected, tolerance=1e-5):
    assert found.keys() == expected.keys()
    # Some gradients, such as that of a key's bias, are zero but for rounding.
    floor = 1e-2 * max(each.abs().max() for each in expected.values())
    for name, each in expected.items():
        assert (found[name] - each).abs().max() <= tolerance * max(each.abs().max(), floor), name


def check(model, inputs, loss=energy, stats=ALL):
    """Compare everything with the loop, and return each parameter's rule."""
    gradients = loop(model, inputs, loss)
    untracked = copy.deepcopy(model)
    loss(untracked, inputs).backward()
    with track(model, stats, norms=True, batch_axis=0) as tracker:
        loss(model, inputs).backward()
    found = tracker.result()
    assert_close(found.mean, {name: each.mean(0) for name, each in gradients.items()})
    for stat, tree in found.stats.items():
        assert_close(tree, {name: FUNCTIONS[stat](g).mean(0) for name, g in gradients.items()})
    norms = torch.cat([each.flatten(1) for each in gradients.values()], 1).norm(dim=1)
    torch.testing.assert_close(found.norms.double(), norms, rtol=1e-5, atol=0)
    for ours, theirs in zip(model.parameters(), untracked.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
    return {leaf.name: leaf.rule for leaf in tracker.explain()}


class Custom(nn.Module):
    """Runs `function(self, inputs)` with the parts that it is given."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, inputs):
        return self.function(self, inputs)


def perceptron():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))


def has_hooks(model):
    modules = any(each._forward_hooks or each._forward_pre_hooks for each in model.modules())
    return modules or any(each._backward_hooks for each in model.parameters())


@pytest.mark.parametrize(
    ("shape", "stats", "rule"),
    [
        ((4, 4), ["square", "abs"], "factored"),
        ((4, 4), ALL, "streamed"),
        ((4, 4, 4), ["square"], "streamed"),
    ],
)
def test_linear_layers_with_the_batch_as_long_as_they_are_wide(shape, stats, rule):
    rules = check(perceptron(), torch.randn(shape), stats=stats)
    assert rules == {"0.weight": rule, "0.bias": "direct", "2.weight": rule, "2.bias": "direct"}


@pytest.mark.parametrize("width", [200, 400])
def test_large_weights_are_streamed_in_blocks(width):
    assert check(nn.Linear(width, width), torch.randn(5, 2, width))["weight"] == "streamed"


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv1d(4, 4, 3, stride=2, padding=1, padding_mode="reflect"), (3, 4, 9)),
        (lambda: nn.Conv2d(4, 4, (2, 3), dilation=2, groups=2, padding="same"), (3, 4, 5, 6)),
        (lambda: nn.Conv3d(4, 4, 2, bias=False), (3, 4, 3, 3, 4)),
    ],
)
def test_convolutions_and_group_norm(layer, shape):
    model = nn.Sequential(layer(), nn.ReLU(inplace=True), nn.GroupNorm(2, 4))
    rules = check(model, torch.randn(shape))
    assert (rules["0.weight"], rules["2.weight"]) == ("streamed", "direct")


def test_embeddings_with_repeats_and_padding_then_norms_and_an_in_place_change():
    layers = nn.Embedding(5, 4, padding_idx=1), nn.LayerNorm(4), nn.Linear(4, 4)
    model = nn.Sequential(*layers, nn.ReLU(inplace=True), nn.Linear(4, 4), nn.RMSNorm(4, 1e-6))
    assert check(model, torch.randint(4, (6, 7)))["0.weight"] == "embedding"


@pytest.mark.parametrize("checkpointed", [False, True])
def test_gpt2_with_its_tied_head_and_broadcast_positions(checkpointed):
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 6, "vocab_size": 11}
    still = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "initializer_range": 0.3}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **still, use_cache=False))
    if checkpointed:
        model.activation_checkpointing_enable()
    rules = check(model, torch.randint(11, (5, 5)), language_loss)
    assert rules["transformer.wte.weight"] == "summed"
    assert rules["transformer.wpe.weight"] == "embedding"
    assert rules["transformer.h.0.attn.c_attn.weight"] == "streamed"


@pytest.mark.parametrize("family", ["Llama", "OPT"])
def test_models_with_norms_of_their_own_or_positions_folded_into_the_batch(family):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 11}
    own = {"intermediate_size": 8} if family == "Llama" else {"ffn_dim": 8, "init_std": 0.3}
    configuration = getattr(transformers, f"{family}Config")(**sizes, **own)
    model = getattr(transformers, f"{family}ForCausalLM")(configuration).eval()
    rules = check(model, torch.randint(2, 11, (3, 5)), language_loss)
    assert {rule for name, rule in rules.items() if "proj.weight" in name} == {"streamed"}


@pytest.mark.parametrize(
    "model",
    [
        lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
        lambda: Custom(lambda m, x: m.a(x)[0], a=nn.LSTM(4, 3, batch_first=True)),
        lambda: Custom(lambda m, x: m.a(x + m.b), a=nn.Linear(4, 2), b=nn.Parameter(torch.ones(4))),
        lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(5).eval(), nn.PReLU()),
    ],
)
def test_other_modules_are_differentiated_one_example_at_a_time(model):
    assert "direct" in check(model(), torch.randn(3, 5, 4)).values()


def test_a_reentrant_checkpoint_is_measured_and_probed():
    model = pair(lambda m, x: checkpoint(m.a, m.b(m.a(x)), use_reentrant=True))
    plain = pair(lambda m, x: m.a(m.b(m.a(x))))
    plain.load_state_dict(model.state_dict())
    inputs = torch.randn(3, 4)
    with track(model) as tracker:
        energy(model, inputs).backward()
    expected = {name: g.square().mean(0) for name, g in loop(plain, inputs, energy).items()}
    assert_close(tracker.result().stats["square"], expected)
    mixing = pair(lambda m, x: checkpoint(lambda x: m.b(x.flip(0)), m.a(x), use_reentrant=True))
    with track(mixing) as tracker:
        energy(mixing, inputs).backward()
    with pytest.raises(InputError, match=r"a: .* examples apart"):
        tracker.result()


def test_a_layer_used_twice_is_summed_and_unused_or_frozen_ones_do_no_harm():
    parts = {name: nn.Linear(4, 4) for name in ("twice", "unused", "frozen")}
    parts["frozen"].requires_grad_(False)
    model = Custom(lambda m, x: m.twice(m.frozen(m.twice(x).tanh())), **parts)
    rules = check(model, torch.randn(3, 4))
    assert (rules["twice.weight"], "frozen.weight" in rules) == ("summed", False)


def test_the_token_level_is_that_of_a_copy_of_the_weights_for_each_position():
    model = nn.Sequential(nn.Embedding(3, 4), nn.LayerNorm(4), nn.Linear(4, 2))
    ids, mixing = torch.randint(3, (3, 5)), torch.randn(5, 5)
    with track(model, level="token", norms=True, batch_axis=0) as tracker:
        (mixing @ model(ids)).sin().sum((1, 2)).mean().backward()
    expected = dict.fromkeys(dict(model.named_parameters()), 0)
    for row in ids:
        copies = [copy.deepcopy(model).double() for _ in row]
        outputs = torch.stack([each(token) for each, token in zip(copies, row, strict=True)])
        (mixing.double() @ outputs).sin().sum().backward()
        for name, each in (pair for one in copies for pair in one.named_parameters()):
            expected[name] += each.grad**2 / len(ids)
    assert_close(tracker.result().stats["square"], expected)
    assert {leaf.level for leaf in tracker.explain()} == {"token"}
    assert tracker.explain()[3].rule == "factored"


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_accumulated_unequal_batches_equal_the_whole_and_their_merge(reduction):
    model, inputs = perceptron(), torch.randn(7, 4)

    def measure(*batches):
        with track(model, ALL, loss_reduction=reduction, norms=True, loss_scale=0.5) as tracker:
            for batch in batches:
                (energy(model, batch) * (len(batch) if reduction == "sum" else 1) / 2).backward()
        return tracker.result()

    gradients = loop(model, inputs, energy)
    for found in (measure(*inputs.split(3)), measure(inputs[:2]).merge(measure(inputs[2:]))):
        assert (found.count, len(found.norms)) == (7, 7)
        for name, each in gradients.items():  # a difference, as accurate as the mean square
            assert ((found.variance()[name] - each.var(0)).abs() <= 1e-5 * (each**2).mean(0)).all()
        assert_close(found.stats["cos"], {name: g.cos().mean(0) for name, g in gradients.items()})


def test_half_precision_is_widened_before_it_is_squared():
    model, inputs = nn.Linear(2, 1, bias=False).half(), torch.full((2, 2), 1e-4).half()
    with track(model) as tracker:
        model(inputs).mean().backward()
    assert tracker.result().stats["square"]["weight"][0, 0] == pytest.approx(1e-8, rel=1e-2)


def test_autocast_agrees_to_its_own_precision():
    model, inputs = perceptron(), torch.randn(6, 3, 4)
    with track(model, batch_axis=0) as tracker:
        with torch.autocast("cpu", torch.bfloat16):
            loss = energy(model, inputs)
        loss.backward()
    expected = {name: each.square().mean(0) for name, each in loop(model, inputs, energy).items()}
    assert_close(tracker.result().stats["square"], expected, tolerance=0.05)


def test_hooks_are_removed_after_an_exception_and_the_generator_is_left_alone():
    model, inputs = perceptron(), torch.randn(3, 4)
    state, backward = torch.get_rng_state(), dict(vars(torch.autograd))
    with pytest.raises(ZeroDivisionError), track(model):
        energy(model, inputs).item() / 0
    assert not has_hooks(model)
    assert vars(torch.autograd) == backward
    assert "apply" not in vars(torch.utils.checkpoint.CheckpointFunction)
    assert torch.equal(state, torch.get_rng_state())


def linear():
    return nn.Linear(4, 4)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: nn.Sequential(linear(), nn.BatchNorm1d(4)), "1: BatchNorm in training mode"),
        (lambda: Custom(lambda m, x: m.a(x) @ m.a.weight, a=linear()), "a.weight: .* outside"),
        (lambda: Custom(lambda m, x: x @ m.a.weight, a=linear()), "a.weight: .* outside"),
        (lambda: Custom(lambda m, x: m.a(x).softmax(0), a=linear()), "a: .* examples apart"),
        (lambda: Custom(lambda m, x: m.a(x.mT.T).T, a=linear()), "a: .* examples apart"),
        (
            lambda: Custom(lambda m, x: x @ m.a(torch.arange(3)).T, a=nn.Embedding(4, 4)),
            r"a: its output, of shape \(3, 4\), does not keep the 4 examples apart",
        ),
        (
            lambda: Custom(
                lambda m, x: m.a((x > 0).long()), a=nn.Embedding(2, 4, scale_grad_by_freq=True)
            ),
            "weight: .* do not add up",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:The use of `x.T`")
def test_what_cannot_be_exact_is_an_error(model, message):
    def measure(model):
        with track(model, batch_axis=0) as tracker:
            energy(model, torch.randn(4, 4, 4)).backward()
        return tracker.result()

    model = model()
    with pytest.raises(InputError, match=message):
        measure(model)
    assert not has_hooks(model)


def test_a_gradient_that_is_not_finite_names_its_example_and_leaves_grad_whole():
    model, inputs = perceptron(), torch.randn(6, 4)
    inputs[4, 0] = torch.nan
    with track(model) as tracker:
        for batch in inputs.split(3):
            energy(model, batch).backward()
    with pytest.raises(InputError, match="example 4 "):
        tracker.result()
    assert all(each.grad is not None for each in model.parameters())


def test_a_block_without_a_backward_pass_or_with_one_example_says_so():
    model = perceptron()
    with track(model) as tracker:
        loss = energy(model, torch.randn(1, 4))
        with pytest.raises(InputError, match="no gradient was seen"):
            tracker.result()
        loss.backward()
    with pytest.raises(InputError, match="at least 2 examples, found 1"):
        tracker.result().variance()


def test_a_batch_that_skips_a_layer_counts_as_zeros_and_an_earlier_result_stays():
    model = Custom(lambda m, x: (m.a if x[0, 0] > 0 else m.b)(x), a=linear(), b=linear())
    inputs = torch.rand(7, 4) * torch.tensor([1, 1, -1, -1, -1, 1, 1])[:, None]
    results = []
    with track(model) as tracker:
        for batch in inputs.split([2, 3, 2]):
            energy(model, batch).backward()
            results.append(tracker.result())
    for found in results:
        gradients = loop(model, inputs[: found.count], energy)
        assert_close(found.mean, {name: each.mean(0) for name, each in gradients.items()})
        assert_close(
            found.stats["square"], {name: (g * g).mean(0) for name, g in gradients.items()}
        )


def total(model, inputs):
    """The loss of a model that returns a scalar, or several tensors of any shape."""
    results = model(inputs)
    results = results if isinstance(results, tuple) else [results]
    return sum(each.sin().sum() if each.ndim else each for each in results) / len(inputs)


def pair(function):
    return Custom(function, a=linear(), b=linear())


def swap(x):
    return x.transpose(0, 1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x: (m.a(x), m.b(swap(x).flatten(0, 1))), r"shape \(16, 4\) .* which rows"),
        (lambda m, x: m.a(x) + m.a.weight.sum(1), "a.weight: .* outside"),
    ],
)
def test_a_fault_is_found_whatever_the_model_returns(function, message):
    with pytest.raises(InputError, match=message):
        check(pair(function), torch.randn(4, 4, 4), total)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.b(m.a(x).relu_()).sin().sum(),
        lambda m, x: m.b(m.a(x.flatten(0, 1)).view_as(x)).sin().sum(),
        lambda m, x: checkpoint(m.b, m.a(x).tanh(), use_reentrant=False).sin().sum(),
        lambda m, x: (m.a(x), m.b(x.flatten(0, 1)).view_as(x)),
        lambda m, x: m.b(m.a(x.flatten(0, 1))),
        lambda m, x: m.b(swap(m.a(x))).sin().sum(),
        lambda m, x: m.b(swap(m.a(swap(x)))).flatten(0, 1),
        lambda m, x: (m.a(x), swap(m.b(swap(x)))),
    ],
)
@pytest.mark.parametrize("examples", [1, 4])
def test_sound_models_pass_whatever_they_return(function, examples):
    check(pair(function), torch.randn(examples, 4, 4), total)


def test_parts_that_are_called_without_the_model_are_probed_too():
    def sound(m, x):
        return checkpoint(lambda x: m.b(m.a(x)).sin(), x, use_reentrant=False).sum() / len(x)

    inputs = torch.randn(4, 4, 4)
    check(pair(None), inputs, sound)
    with pytest.raises(InputError, match=r"a: .* examples apart"):
        check(pair(None), inputs, lambda m, x: m.b(m.a(x).cumsum(0)).sin().sum() / len(x))


def test_a_head_that_starts_at_zero_hides_no_mixing_from_later_batches():
    model, inputs = pair(lambda m, x: m.b(m.a(x).flip(0))), torch.randn(4, 4, 4)
    nn.init.zeros_(model.b.weight)
    with track(model, batch_axis=0) as tracker:
        energy(model, inputs).backward()
    assert not tracker.result().stats["square"]["a.weight"].any()
    nn.init.normal_(model.b.weight)
    with pytest.raises(InputError, match=r"a: .* examples apart"):
        check(model, inputs)


def test_an_unused_state_with_as_many_layers_as_examples_is_harmless():
    parts = {"a": linear(), "b": nn.GRU(4, 3, num_layers=2, batch_first=True)}
    model = Custom(lambda m, x: m.b(m.a(x)), **parts)
    check(model, torch.randn(2, 3, 4), lambda m, x: m(x)[0].sin().sum() / len(x))


def test_a_shared_first_argument_is_not_taken_for_a_batch_of_one():
    model = Custom(lambda m, x: m.a(x[0] * x[1]), a=linear())
    check(model, torch.randn(4, 4), lambda m, x: energy(m, (torch.ones(1, 4), x)))


def test_a_mask_as_long_as_the_batch_and_a_module_that_changes_its_input():
    mask = torch.ones(4, 4).triu(1).bool()
    parts = {
        "a": nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
        "b": Custom(lambda m, x: x.relu_() * m.scale, scale=nn.Parameter(torch.randn(4))),
    }
    check(Custom(lambda m, x: m.b(m.a(x, src_mask=mask)), **parts), torch.randn(4, 4, 4))


def test_a_backward_pass_to_the_inputs_alone_is_not_counted_as_zero_gradients():
    model, inputs = perceptron(), torch.randn(3, 4, requires_grad=True)
    with track(model) as tracker:
        energy(model, inputs).backward()
        torch.autograd.grad(energy(model, inputs), inputs)
    assert tracker.result().count == 3
    assert_close(tracker.result().mean, {name: x.grad for name, x in model.named_parameters()})


def test_a_sparse_embedding_is_measured_as_a_dense_one():
    model, ids = nn.Embedding(4, 3), torch.randint(4, (3, 5))
    expected = loop(model, ids, energy)["weight"].square().mean(0)
    model.sparse = True
    with track(model, batch_axis=0) as tracker:
        energy(model, ids).backward()
    assert_close(tracker.result().stats["square"], {"weight": expected})


def test_two_blocks_on_one_model_may_end_in_any_order():
    model, inputs, backward = perceptron(), torch.randn(3, 4), dict(vars(torch.autograd))
    expected = {name: g.square().mean(0) for name, g in loop(model, inputs, energy).items()}
    blocks = track(model), track(model)
    trackers = [block.__enter__() for block in blocks]
    for block in blocks:
        energy(model, inputs).backward()
        block.__exit__(None, None, None)
    assert [tracker.result().count for tracker in trackers] == [3, 6]
    for tracker in trackers:
        assert_close(tracker.result().stats["square"], expected)
    assert vars(torch.autograd) == backward
