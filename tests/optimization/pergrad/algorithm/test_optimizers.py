"""Both frameworks' optimizers, against optax's Adam and their formulas in NumPy."""

import copy

import jax
import numpy as np
import optax
import pytest
import torch

from postprint import InputError
from postprint.optimization import pergrad

RATE, START = 0.1, np.float32([[0.5, -1.0, 2.0]])
# The loss is linear, so an example is its own gradient. Shape: steps, examples, elements.
GRADIENTS = np.random.default_rng(0).normal(0.2, 1, (6, 4, 3)).astype(np.float32)
ADAMS = {"micro": "micro_adam", "var": "micro_adam_var", "msq": "micro_adam_msq"}

measure = jax.jit(pergrad.jax.value_and_stats(lambda w, x: w[0] @ x, ["square", "sign"]))


def run_jax(optimizer, gradients=GRADIENTS):
    params, state, update = START, optimizer.init(START), jax.jit(optimizer.update)
    for batch in gradients:
        _, found = measure(params, batch)
        updates, state = update(found.mean, state, params, grad_stats=found)
        params = params + np.asarray(updates)
    return params


def run_torch(make, gradients=GRADIENTS):
    model = torch.nn.Linear(3, 1, bias=False)
    model.weight.data = torch.tensor(START)
    optimizer = make(model.parameters())
    for batch in gradients:
        optimizer.zero_grad()
        with pergrad.torch.track(model, ["square", "sign"]) as tracker:
            model(torch.tensor(batch)).mean().backward()
        optimizer.step(grad_stats=tracker.result())
        saved, optimizer = copy.deepcopy(optimizer.state_dict()), make(model.parameters())
        optimizer.load_state_dict(saved)
    return model.weight.detach().numpy()


@pytest.mark.parametrize("variant", ADAMS)
def test_adam_variants_follow_their_formulas(variant):
    expected, first, second = START.astype(float), 0, 0
    for step, batch in enumerate(GRADIENTS.astype(float), start=1):
        noise = batch.var(0, ddof=1)
        target = {"micro": (batch**2).mean(0), "var": noise, "msq": batch.mean(0) ** 2 - noise / 4}
        first, second = 0.9 * first + 0.1 * batch.mean(0), 0.95 * second + 0.05 * target[variant]
        update = first / (1 - 0.9**step) / (np.sqrt(second.clip(0) / (1 - 0.95**step)) + 1e-8)
        expected -= RATE * ((update.clip(-1, 1) if variant == "msq" else update) + 0.3 * expected)
    in_jax = run_jax(getattr(pergrad.jax, ADAMS[variant])(RATE, weight_decay=0.3))
    in_torch = run_torch(lambda x: pergrad.torch.MicroAdam(x, RATE, variant, weight_decay=0.3))
    np.testing.assert_allclose([in_jax, in_torch], [expected] * 2, atol=1e-5)


@pytest.mark.parametrize("placement", ["late", "middle", "early"])
def test_sign_placements_follow_their_formulas(placement):
    expected, average = START.astype(float), 0
    for batch in GRADIENTS:
        mean = batch.mean(0)
        entering = {"late": mean, "middle": np.sign(mean), "early": np.sign(batch).mean(0)}
        average = 0.9 * average + 0.1 * entering[placement]
        expected -= RATE * (np.sign(average) if placement == "late" else average)
    in_jax = run_jax(pergrad.jax.sign_sgd(RATE, placement))
    in_torch = run_torch(lambda x: pergrad.torch.SignSGD(x, RATE, placement))
    np.testing.assert_allclose([in_jax, in_torch], [expected] * 2, atol=1e-5)


def test_identical_examples_give_adam_with_a_schedule_and_inside_a_chain():
    same, schedule = GRADIENTS[:, [0] * 4], optax.linear_schedule(0.1, 0.01, 6)

    def run(optimizer):
        return run_jax(optax.chain(optimizer, optax.scale(0.5)), same)

    expected = run(optax.adam(schedule, b2=0.95))
    np.testing.assert_allclose(run(pergrad.jax.micro_adam(schedule)), expected, 1e-5)
    np.testing.assert_allclose(run(pergrad.jax.micro_adam_msq(schedule, clip=None)), expected, 1e-5)


def test_missing_or_token_statistics_are_refused():
    model = torch.nn.Linear(3, 1)
    with pergrad.torch.track(model, level="token", batch_axis=0) as tracker:
        model(torch.ones(2, 2, 3)).mean().backward()
    adam, early = pergrad.jax.micro_adam(RATE), pergrad.jax.sign_sgd(RATE, "early")
    tokens = pergrad.jax.GradStats(START, {"square": START}, 4, None, "token")
    squares = pergrad.jax.GradStats(START, {"square": START}, 4, None, "example")
    stepper = pergrad.torch.MicroAdam(model.parameters(), RATE)
    for step, message in [
        (lambda: adam.update(START, adam.init(START)), "grad_stats="),
        (lambda: adam.update(START, adam.init(START), grad_stats=tokens), "of tokens"),
        (lambda: early.update(START, early.init(START), grad_stats=squares), '"sign"'),
        (stepper.step, "grad_stats="),
        (lambda: stepper.step(grad_stats=tracker.result()), "of tokens"),
        (lambda: pergrad.jax.micro_adam(RATE, b2=1), "b2: expected a number from 0 to below 1"),
        (lambda: pergrad.torch.SignSGD(model.parameters(), RATE, "last"), '"late"'),
    ]:
        with pytest.raises(InputError, match=message):
            step()
