"""Exact or refused: stock models, usual losses and random mixes, against single examples."""

import copy
import random
import threading

import pytest
import torch
import transformers
from llvmlite import binding
from torch import nn
from torch.autograd import grad
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from postprint import InputError
from postprint.optimization.pergrad.algorithm.torch import kernel, planning
from postprint.optimization.pergrad.torch import MicroAdam, track


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Custom(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def gradients_of(losses, model):
    """Differentiate each example's loss by itself."""
    weights = [x for x in model.parameters() if x.requires_grad]
    rows = [
        torch.autograd.grad(x, weights, retain_graph=True, materialize_grads=True) for x in losses
    ]
    return [torch.stack(column).double() for column in zip(*rows, strict=True)]


def assert_exact(found, gradients, tolerance=1e-5):
    assert found.count == len(gradients[0])
    expected = [rows.square().mean(0) for rows in gradients]
    floor = 1e-3 * max(x.max() for x in expected)  # a key's bias has no gradient but rounding
    for (name, ours), truth in zip(found.stats["square"].items(), expected, strict=True):
        assert (ours - truth).abs().max() <= tolerance * max(truth.max(), floor), name


def measure(model, loss, **options):
    with track(model, **options) as tracker:
        loss().backward()
    return tracker.result()


def check(model, losses, total=None, **options):
    """`losses()` gives each example's loss. Both passes draw the same dropout."""
    torch.manual_seed(1)
    gradients = gradients_of(losses(), model)
    after = torch.get_rng_state()
    for _ in range(2):  # with a probe, and with its plan
        torch.manual_seed(1)
        assert_exact(measure(model, total or (lambda: losses().mean()), **options), gradients)
        assert torch.equal(after, torch.get_rng_state())


def stock(family):
    ids = torch.randint(3, 20, (5, 5))  # as long as the batch, so that shapes cannot tell
    if family == "Swin":
        sizes = {"embed_dim": 4, "depths": [2], "num_heads": [2], "window_size": 2}
        config = transformers.SwinConfig(image_size=8, patch_size=2, initializer_range=0.3, **sizes)
        batch = {"pixel_values": torch.randn(4, 3, 8, 8), "labels": torch.tensor([0, 1, 1, 0])}
        return transformers.SwinForImageClassification(config), batch
    if family == "T5":
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 2, "num_heads": 2}
        config = transformers.T5Config(vocab_size=20, decoder_start_token_id=0, **sizes)
        return transformers.T5ForConditionalGeneration(config), {"input_ids": ids, "labels": ids}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 20}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "num_local_experts": 4}
    config = transformers.MixtralConfig(initializer_range=0.3, **sizes, **heads)
    return transformers.MixtralForCausalLM(config), {"input_ids": ids, "labels": ids}


@pytest.mark.parametrize("family", ["Swin", "T5", "Mixtral"])
def test_stock_models_match_a_loop_over_batches_of_one(family):
    model, batch = stock(family)
    model.eval()
    singles = (
        model(**{key: value[[index]] for key, value in batch.items()}).loss
        for index in range(len(batch["labels"]))
    )
    assert_exact(measure(model, lambda: model(**batch).loss), gradients_of(singles, model))


def test_the_load_balancing_loss_of_a_mixture_is_refused():
    model, batch = stock("Mixtral")
    with pytest.raises(InputError, match="load-balancing"):
        measure(model, lambda: model(**batch, output_router_logits=True).loss)


@pytest.mark.parametrize(("batch_first", "length"), [(False, 5), (False, 3), (True, 3)])
def test_a_default_encoder_layer_with_its_dropout(batch_first, length):
    model = nn.TransformerEncoderLayer(4, 2, 8, batch_first=batch_first)
    inputs = torch.randn((3, length, 4) if batch_first else (length, 3, 4))
    check(model, lambda: model(inputs).sin().sum((1 if batch_first else 0, 2)))


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_the_final_state_of_a_sequence_first_recurrent_layer(dropout):
    parts = {"words": nn.Embedding(9, 4), "layer": nn.LSTM(4, 3, num_layers=2, dropout=dropout)}
    model = Custom(lambda m, ids: m.layer(m.words(ids))[1][0][-1], **parts)
    ids = torch.randint(9, (4, 2))
    check(model, lambda: model(ids).sin().sum(1))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("last", [False, True])
def test_bags_with_offsets(mode, last):
    bag = nn.EmbeddingBag(6, 3, mode=mode, padding_idx=2, include_last_offset=last)
    model = Custom(lambda m, *x: m.head(m.bag(*x)), bag=bag, head=nn.Linear(3, 2))
    ids, offsets = torch.tensor([1, 1, 2, 4, 5, 0, 2, 3]), torch.tensor([0, 3, 3, 4, 8][: 4 + last])
    weights = torch.rand(8) if mode == "sum" else None
    check(model, lambda: model(ids, offsets, weights).sin().sum(1))


@pytest.mark.parametrize("meet", [torch.add, torch.mul, lambda x, y: x * y.tanh() + y.expand_as(x)])
@pytest.mark.parametrize("length", [3, 4])
def test_positions_with_no_batch_axis(meet, length):
    parts = {"places": nn.Embedding(4, 2), "first": nn.Linear(2, 2), "last": nn.Linear(2, 2)}
    model = Custom(lambda m, x: m.last(meet(m.first(x), m.places(torch.arange(length)))), **parts)
    inputs = torch.randn(4, length, 2)
    check(model, lambda: model(inputs).sin().sum((1, 2)), batch_axis=0)


@pytest.mark.parametrize("shape", [(6, 3), (4, 4)])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_model_that_treats_positions_apart_needs_its_axis(shape, is_frozen):
    model, ids = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9)), torch.randint(9, shape)
    model[0].requires_grad_(not is_frozen)

    def tokens():
        return functional.cross_entropy(model(ids).mT, ids, reduction="none")

    for axis in (0, 1):
        check(model, lambda other=1 - axis: tokens().mean(other), batch_axis=axis)
    for total in (
        lambda: tokens().mean(),
        lambda: tokens().mean(1).sum(),
        lambda: functional.cross_entropy(model(ids).flatten(0, 1), ids.flatten()),
        lambda: functional.cross_entropy(model(ids).permute(1, 2, 0), ids.T),
    ):
        with pytest.raises(InputError, match="Pass batch_axis=1"):
            measure(model, total)


@pytest.mark.parametrize("length", [4, 5])
@pytest.mark.parametrize("kind", ["mixes", "pools", "last", "declares", "transformers"])
def test_no_axis_is_asked_for_where_the_model_or_its_loss_shows_it(kind, length):
    functions = {
        "mixes": lambda m, x: m.b(m.a(x).cumsum(1)),
        "pools": lambda m, x: m.b(m.a(x / 2)).mean(1),
        "last": lambda m, x: m.b(m.a(x))[:, -1],
        "declares": lambda m, x: m.b(m.a(x)[0]),
        "transformers": lambda m, x: m.b(m.a(inputs_embeds=x)[0]),
    }
    first = nn.Linear(4, 4)
    if kind == "declares":
        first = nn.GRU(4, 4, batch_first=True).requires_grad_(False)
    if kind == "transformers":
        config = transformers.GPT2Config(n_embd=4, n_layer=1, n_head=1, vocab_size=2)
        first = transformers.GPT2Model(config).requires_grad_(False)
    model, inputs = Custom(functions[kind], a=first, b=nn.Linear(4, 2)), torch.randn(4, length, 4)
    check(model, lambda: model(inputs).sin().flatten(1).sum(1))


def perceptron():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 4))


WEIGHTS = torch.tensor([1.0, 2.0, 0.5, 3.0])


def written(scores, change):
    """Fill a vector of losses in place, as detectors do."""
    losses = torch.zeros(2)
    losses[0], losses[1] = scores.sin().mean(), scores.cos().mean()
    change(losses[1])
    return losses.sum()


def contrast(first, second):
    return functional.cross_entropy(first @ second.T, torch.arange(len(first)), reduction="none")


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda f, x, y: contrast(f(x), f(y)).mean(), "not a sum"),
        (lambda f, x, y: f(x).square().mean().sqrt(), "not a sum"),
        (lambda f, x, y: 1 / f(x).exp().sum(), "not a sum"),
        (lambda f, x, y: f(x).norm(), "not a sum"),
        (lambda f, x, y: (f(x).mean(0).square() * WEIGHTS).sum(), "not a sum"),
        (lambda f, x, y: (WEIGHTS / f(x).exp().mean(0)).sum(), "not a sum"),
        (lambda f, x, y: written(f(x), torch.Tensor.exp_), "not a sum"),
        (lambda f, x, y: (f(x) - f(x).roll(1, 0)).clamp(min=0).mean(), "not a sum"),
        (lambda f, x, y: ((f(x).mean(0) + f(y).mean(0)) * WEIGHTS).sum(), "not a sum"),
        (lambda f, x, y: (f(x).sum(1) + 0.0 * contrast(f(x), f(x))).mean(), "not a sum"),
        (lambda f, x, y: f(x).var(0).sum(), "not a sum"),
        (lambda f, x, y: functional.l1_loss(*f(x).chunk(2)), "not a sum"),
        (lambda f, x, y: functional.mse_loss(f(x), f(x).roll(1, 0)), "not a sum"),
        (lambda f, x, y: (f(x).sin().mean() + f(y).sin().mean()) / 2, "several calls"),
        (lambda f, x, y: torch.cat([f(x), f(y[:3])]).sin().mean(), "several calls"),
        (lambda f, x, y: f[2](f[0](x)).sin().mean() + f[2](f[0](y)).mean(), "several calls"),
        (lambda f, x, y: f(x).mean() + 0 * f[0].weight.square().sum(), "0.weight: .* outside"),
    ],
)
def test_losses_that_are_no_sum_over_examples_are_refused_after_a_sound_one(loss, message):
    model, inputs, others = perceptron(), torch.randn(8, 4), torch.randn(8, 4)
    measure(model, lambda: model(inputs).sin().mean())
    untracked = copy.deepcopy(model)
    model.zero_grad()
    loss(untracked, inputs, others).backward()
    with pytest.raises(InputError, match=message):
        measure(model, lambda: loss(model, inputs, others))
    for ours, theirs in zip(model.parameters(), untracked.parameters(), strict=True):
        assert torch.equal(ours.grad, theirs.grad)


@pytest.mark.parametrize(
    "losses",
    [
        lambda f, x, y: contrast(f(x), f(y).detach()),
        lambda f, x, y: f(x).sin().mean(1) + f(y).cos().mean(1),
        lambda f, x, y: -functional.logsigmoid(f(x) - f(y)).sum(1),
        lambda f, x, y: f(x).sin().mean(1) + 0.0 * (f(x) - f(y)).square().mean(1),
        lambda f, x, y: f(f(x)).sin().sum(1),
        lambda f, x, y: torch.stack([row.sin().sum() for row in f(x)]),
        lambda f, x, y: functional.ctc_loss(
            f(torch.stack([x, y], 1)).log_softmax(2).transpose(0, 1),
            torch.ones(8, 1, dtype=torch.long),
            [2] * 8,
            [1] * 8,
            reduction="none",
        ),
    ],
)
def test_the_advice_for_contrasts_and_views_gives_exact_results(losses):
    model, inputs, others = perceptron(), torch.randn(8, 4), torch.randn(8, 4)
    check(model, lambda: losses(model, inputs, others))


LEARNED = torch.full((4,), 0.3, requires_grad=True)  # in a criterion, which is not tracked


@pytest.mark.parametrize(
    "loss",
    [
        lambda z: (z.square().mean(0) * WEIGHTS).sum(),
        lambda z: z.square().mean(0) @ WEIGHTS,
        lambda z: (z.abs().mean(0)[1:] / WEIGHTS[1:]).mean(),
        lambda z: z.sin().mean() * (-LEARNED[0]).exp() + LEARNED[0],
        lambda z: (z.square().mean(0) / LEARNED.exp() + LEARNED).sum(),
        lambda z: z.sin().mean() + 0.1 * z.norm(p=1) / len(z),
        lambda z: z.norm() ** 2 / len(z),
        lambda z: written(z, lambda x: x.mul_(7.5)),
        lambda z: functional.kl_div(z.log_softmax(1), WEIGHTS / 6.5, reduction="batchmean"),
    ],
)
def test_sums_that_are_weighted_afterwards_or_written_otherwise(loss):
    model, inputs = perceptron(), torch.randn(8, 4)
    check(
        model,
        lambda: torch.stack([loss(model(x)) for x in inputs.split(1)]),
        lambda: loss(model(inputs)),
    )


def test_a_gate_that_starts_shut_hides_no_mixing():
    model = Custom(lambda m, x: (z := m.a(x)) + torch.zeros(()) * z.roll(1, 0), a=nn.Linear(4, 4))
    with pytest.raises(InputError, match="examples apart"):
        measure(model, lambda: model(torch.randn(5, 4)).sin().mean())


def test_a_layer_on_the_unpadded_tokens_is_refused_though_the_first_batch_had_no_padding():
    parts = {"a": nn.Linear(4, 4), "b": nn.Linear(4, 2)}
    model = Custom(lambda m, x, kept: m.b(m.a(x).cumsum(1)[kept]), **parts)
    inputs, kept = torch.randn(2, 4, 4), torch.ones(2, 4, dtype=torch.bool)
    check(model, lambda: model(inputs, kept).sin().view(2, -1).mean(1))
    kept[0, 2:] = False
    with pytest.raises(InputError):
        measure(model, lambda: model(inputs, kept).sin().view(2, -1).mean(1).mean())


@pytest.mark.parametrize("first", ["overflows", "is not read"])
def test_the_sum_is_checked_until_it_has_been_seen_to_hold(first):
    model, ids = nn.Embedding(2, 4, scale_grad_by_freq=True), torch.randint(2, (8,))
    with track(model, loss_scale=2) as tracker:
        (model(ids).sin().mean() * (torch.inf if first == "overflows" else 2)).backward()
    assert first != "overflows" or not tracker.result().is_finite
    with pytest.raises(InputError, match="do not add up"):
        measure(model, lambda: model(ids).sin().mean() * 2)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)])
def test_trackers_of_a_model_and_of_its_parts_share_a_backward_pass(order):
    model, inputs = nn.Sequential(BLOCKS["gain"](), perceptron()), torch.randn(5, 4)
    first, second, third = parts = [[model, *model][place] for place in order]
    with track(first) as one, track(second) as two, track(third) as three:
        model(inputs).sin().mean().backward()
    for part, tracker in zip(parts, (one, two, three), strict=True):
        assert_exact(tracker.result(), gradients_of(model(inputs).sin().mean(1), part))


def test_another_thread_may_train_while_this_one_probes(monkeypatch):
    models, inputs, found = (perceptron(), perceptron()), torch.randn(5, 4), []
    probe = planning._probe

    def interrupted(*arguments, **named):
        monkeypatch.undo()
        loss = lambda: models[1](inputs).sin().mean()  # noqa: E731
        thread = threading.Thread(target=lambda: found.append(measure(models[1], loss)))
        thread.start()
        thread.join()
        return probe(*arguments, **named)

    monkeypatch.setattr(planning, "_probe", interrupted)
    found.insert(0, measure(models[0], lambda: models[0](inputs).sin().mean()))
    for model, stats in zip(models, found, strict=True):
        assert_exact(stats, gradients_of(model(inputs).sin().mean(1), model))


def test_an_activation_retains_its_own_gradient_and_not_the_probes():
    model = perceptron()
    with track(model):
        scores = model(torch.randn(5, 4))
        scores.retain_grad()
        scores.sin().sum().backward()
    torch.testing.assert_close(scores.grad, scores.cos())


def test_an_attack_in_the_block_is_no_batch_but_a_penalty_on_its_gradient_is_refused():
    model, inputs = perceptron(), torch.randn(5, 4, requires_grad=True)
    with track(model) as tracker:
        [step] = grad(model(inputs).sin().sum(), inputs)  # imported before the block
        attacked = inputs.detach() + 0.1 * step.sign()
        grad(model(attacked).sin().mean(), [*model.parameters()])
    assert_exact(tracker.result(), gradients_of(model(attacked).sin().mean(1), model))

    def penalized():
        scores = model(inputs)
        [slope] = grad(scores.sum(), inputs, create_graph=True)
        return scores.mean() + model(attacked).mean() + 1e-6 * slope.square().mean()

    with pytest.raises(InputError, match="outside"):
        measure(model, penalized)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_probe_tells_rounding_from_mixing_in_half_precision(dtype):
    model = nn.Sequential(nn.Embedding(9, 16), nn.LayerNorm(16), nn.Linear(16, 2000))
    ids = torch.randint(9, (16, 4))

    def losses(step):
        with torch.autocast("cpu", dtype):
            return 1000 * step(model(ids)).log_softmax(2)[..., 0].float().mean(1)

    found = measure(model, lambda: losses(torch.tanh).mean(), batch_axis=0)
    assert_exact(found, gradients_of(losses(torch.tanh), model), tolerance=0.05)
    with pytest.raises(InputError, match="not a sum"):
        measure(model, lambda: losses(lambda x: x - x.roll(1, 0)).mean())


def test_a_faint_branch_in_float16_is_not_taken_for_mixing():
    parts = {"faint": nn.Linear(4, 4), "plain": nn.Linear(4, 4)}
    model, inputs = Custom(lambda m, x: m.plain(x) + 1e-6 * m.faint(x), **parts), torch.randn(16, 4)

    def losses():
        with torch.autocast("cpu", torch.float16):
            return 1000 * model(inputs).float().sin().mean(1)

    found = measure(model, lambda: losses().mean())
    assert_exact(found, gradients_of(losses(), model), tolerance=0.01)


def test_a_coupling_that_starts_later_is_found_then():
    model, inputs = perceptron(), torch.randn(4, 4)

    def loss(margin):
        scores = model(inputs)
        return scores.sin().mean() + (scores - scores.roll(1, 0) + margin).relu().mean()

    measure(model, lambda: loss(-100))
    with pytest.raises(InputError, match="not a sum"):
        measure(model, lambda: loss(100))


# Each takes and gives (examples, positions, 4). Those in MIXING let examples meet.
BLOCKS = {
    "dense": lambda: nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 4)),
    "norm": lambda: nn.LayerNorm(4),
    "frozen": lambda: nn.Linear(4, 4).requires_grad_(False),
    "dropout": lambda: nn.Dropout(0.2),
    "convolution": lambda: Custom(lambda m, x: m.a(x.mT).mT, a=nn.Conv1d(4, 4, 3, padding=1)),
    "folded": lambda: Custom(lambda m, x: m.a(x.flatten(0, 1)).view(x.shape), a=nn.Linear(4, 4)),
    "turned": lambda: Custom(
        lambda m, x: m.a(x.transpose(0, 1).flatten(0, 1)).view(-1, len(x), 4).transpose(0, 1),
        a=nn.Linear(4, 4),
    ),
    "recurrent": lambda: Custom(
        lambda m, x: m.a(x.transpose(0, 1))[0].transpose(0, 1), a=nn.GRU(4, 4)
    ),
    "positions": lambda: Custom(
        lambda m, x: x + m.a(torch.arange(x.size(1))), a=nn.Embedding(8, 4)
    ),
    "gain": lambda: Custom(lambda m, x: x * m.gain, gain=nn.Parameter(torch.randn(4))),
    "twice": lambda: Custom(lambda m, x: m.a(m.a(x).tanh()), a=nn.Linear(4, 4)),
    "checkpoint": lambda: Custom(
        lambda m, x: checkpoint(m.a, x, use_reentrant=False), a=nn.Linear(4, 4)
    ),
    "centered": lambda: Custom(lambda m, x: m.a(x) - m.a(x).mean(0), a=nn.Linear(4, 4)),
    "rolled": lambda: Custom(lambda m, x: x + m.a(x).roll(1, 0), a=nn.Linear(4, 4)),
    "wrong axis": lambda: Custom(lambda m, x: m.a(x)[0], a=nn.GRU(4, 4)),
}
MIXING = {"centered", "rolled", "wrong axis"}


def token_losses(scores, labels):
    return functional.cross_entropy(scores.mT, labels, reduction="none")


# The loss as a user writes it, and each example's by its definition, if there is one.
LOSSES = {
    "squared": (
        lambda z, y: functional.mse_loss(z, y[..., None].expand_as(z).float()),
        lambda z, y: (z - y[..., None]).square().mean((1, 2)),
    ),
    "tokens": (
        lambda z, y: functional.cross_entropy(z.flatten(0, 1), y.flatten(), label_smoothing=0.1),
        lambda z, y: 0.9 * token_losses(z, y).mean(1) - 0.1 * z.log_softmax(2).mean((1, 2)),
    ),
    "selected": (
        lambda z, y: functional.cross_entropy(z[y > 0], y[y > 0], reduction="sum") / len(z),
        lambda z, y: (token_losses(z, y) * (y > 0)).sum(1),
    ),
    "pooled": (
        lambda z, y: functional.cross_entropy(z[:, 0], y[:, 0]) + z.abs().mean() / 2,
        lambda z, y: token_losses(z, y)[:, 0] + z.abs().mean((1, 2)) / 2,
    ),
    "by feature": (lambda z, y: z[:, -1].sin().mean(0).sum(), lambda z, y: z[:, -1].sin().sum(1)),
    "weighted": (
        lambda z, y: (torch.stack([z.sin().mean(), z.cos().mean()]) * torch.tensor([1, 2])).sum(),
        lambda z, y: (z.sin() + 2 * z.cos()).mean((1, 2)),
    ),
    "contrastive": (lambda z, y: contrast(z[:, 0], z[:, -1]).mean(), None),
    "root": (lambda z, y: z.square().mean().sqrt(), None),
    "dice": (lambda z, y: z.sigmoid()[y > 0].sum() / z.sigmoid().sum(), None),
}


def refusal_of(work):
    try:
        work()
    except InputError as error:
        return str(error)
    return None


@pytest.mark.parametrize("seed", range(4))
def test_random_models_and_losses_are_exact_or_refused(seed):
    for trial in range(15):
        draw = random.Random(f"{seed} {trial}")
        torch.manual_seed(draw.getrandbits(32))
        names, loss = draw.choices(list(BLOCKS), k=draw.randint(1, 3)), draw.choice(list(LOSSES))
        model = nn.Sequential(nn.Linear(4, 4), *(BLOCKS[name]() for name in names))
        shape = draw.choice([2, 3, 4, 18]), draw.choice([2, 3, 4, 6])
        inputs, labels = torch.randn(*shape, 4), torch.randint(4, shape)
        labels[:, 0], labels[0, 1] = 1, 0
        total, losses = (
            function and (lambda f=function, m=model, x=inputs, y=labels: f(m(x), y))
            for function in LOSSES[loss]
        )
        try:
            if losses and MIXING.isdisjoint(names):
                if refusal := refusal_of(lambda m=model, x=losses, y=total: check(m, x, y)):
                    assert "Pass batch_axis" in refusal
                    assert {"convolution", "recurrent"}.isdisjoint(names)
                    check(model, losses, total, batch_axis=0)
            else:
                with pytest.raises(InputError):
                    measure(model, total, batch_axis=0)
        except BaseException as error:
            error.add_note(f"{names}, {loss}, {shape}")
            raise


def test_batches_of_other_sizes_are_not_probed_again(monkeypatch):
    model, probe, probes = perceptron(), planning._probe, []
    monkeypatch.setattr(planning, "_probe", lambda *x, **y: probes.append(x) or probe(*x, **y))
    for inputs in (torch.randn(3, 5, 4), torch.randn(5, 3, 4), torch.randn(2, 2, 4)):
        check(model, lambda x=inputs: model(x).sin().sum((1, 2)), batch_axis=0)
    assert len(probes) == 1


def test_a_backward_pass_never_waits_for_the_host():
    class Waits(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), named=None):
            seen.add(function.__name__.partition(".")[0])
            return function(*arguments, **named or {})

    names = ("positions", "dense", "norm", "gain", "convolution")
    model, seen = nn.Sequential(*(BLOCKS[name]() for name in names)), set()
    measure(model, lambda: model(torch.randn(3, 5, 4)).sin().mean(), norms=True)
    with track(model, norms=True) as tracker:
        loss = model(torch.randn(3, 5, 4)).sin().mean()
        with Waits():
            loss.backward()
    assert tracker.result().count == 3
    assert "baddbmm_" in seen
    assert seen.isdisjoint({"_local_scalar_dense", "nonzero", "is_nonzero", "equal"})


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(37, 7, 45, 70), (3, 1, 8, 32), (5, 64, 3, 33)])
def test_the_kernel_with_remainders_and_threads(shape, threads, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    left, right = torch.randn(*shape[:3]), torch.randn(*shape[:2], shape[3])
    expected = (left.mT.double() @ right.double()).square().sum(0) / 2
    found = kernel.sum_of_squares(left, right, 0.5).double()
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6 * expected.max())


@pytest.mark.parametrize("without", [("avx512",), ("avx", "fma", "f16c")])
def test_the_kernel_on_older_processors_and_strided_factors(without, monkeypatch):
    features = binding.get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(without)})
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: features)
    compiled = kernel._compile.__wrapped__()
    monkeypatch.setattr(kernel, "_compile", lambda: compiled)
    for left, right in (
        (torch.randn(7, 41, 45).transpose(0, 1), torch.randn(41, 70, 14).mT[:, ::2]),
        (torch.randn(1, 3, 48).expand(9, 3, 48), torch.randn(9, 3, 128)[..., 1::2]),
    ):
        expected = (left.mT.double() @ right.double()).square().sum(0)
        found = kernel.sum_of_squares(left, right, 1).double()
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-6 * expected.max())


def test_a_layer_that_suits_the_kernel():
    model, inputs = nn.Linear(300, 500), torch.randn(12, 10, 300)
    assert kernel.suits(model(inputs), inputs)
    check(model, lambda: model(inputs).sin().sum((1, 2)), batch_axis=0)
    check(model, lambda: model(inputs).sin().sum((0, 2)), batch_axis=1)


def test_an_overflow_skips_the_step_and_lowers_the_scale():
    model, inputs = perceptron(), torch.randn(8, 4)
    optimizer, scaler = MicroAdam(model.parameters(), 0.1), torch.amp.GradScaler("cpu", 2.0**21)
    gradients, moved = gradients_of(model(inputs).square().mean(1), model), []
    while not any(moved):
        before = model[0].weight.clone()
        optimizer.zero_grad()
        with track(model, loss_scale=scaler.get_scale()) as tracker:
            with torch.autocast("cpu", torch.float16):
                loss = model(inputs).float().square().mean()
            scaler.scale(loss).backward()
        found = tracker.result()
        scaler.step(optimizer, grad_stats=found)
        scaler.update()
        if not found.is_finite:
            optimizer.step(grad_stats=found)  # nor does it move without the scaler's guard
        moved.append(not torch.equal(before, model[0].weight))
        assert moved[-1] == found.is_finite
    assert (len(moved) > 1, scaler.get_scale()) == (True, 2.0 ** (22 - len(moved)))
    assert_exact(found, gradients, tolerance=0.02)
