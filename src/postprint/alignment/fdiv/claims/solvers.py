"""The policy beside SciPy's SLSQP, at extreme inputs, and the wait after a person's answer."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from postprint.alignment.fdiv.algorithm.policies import divergence, optimal_policy
from postprint.alignment.fdiv.algorithm.pool import Pool
from postprint.alignment.fdiv.api.session import OnlineRLHF
from postprint.alignment.fdiv.claims import experiments
from postprint.claims import Stopwatch
from postprint.core.arrays import Floats

ETA, CANDIDATES = 2.0, 10

_SCALE = 0.1  # so that SLSQP's first step stays off the bounds, where gradients are infinite

# f and its gradient, written out apart from the solver's own. The order of `alpha` is 0.5.
_TEXTBOOK: dict[str, tuple[Callable[[Floats], Floats], Callable[[Floats], Floats]]] = {
    "reverse_kl": (lambda t: t * np.log(t), lambda t: np.log(t) + 1),
    "forward_kl": (lambda t: -np.log(t), lambda t: -1 / t),
    "js": (
        lambda t: t * np.log(t) - (t + 1) * np.log((t + 1) / 2),
        lambda t: np.log(2 * t / (t + 1)),
    ),
    "chi2": (lambda t: (t - 1) ** 2, lambda t: 2 * (t - 1)),
    "alpha": (lambda t: 2 * (np.sqrt(t) - 1) ** 2, lambda t: 2 - 2 / np.sqrt(t)),
    "chi2_kl": (lambda t: t * np.log(t) + (t - 1) ** 2, lambda t: np.log(t) + 2 * t - 1),
    "jeffreys": (lambda t: (t - 1) * np.log(t), lambda t: np.log(t) + 1 - 1 / t),
}


def slsqp(rewards: Floats, reference: Floats, name: str, start: Floats | None = None) -> Floats:
    """Return one prompt's policy from a general solver, which is given exact gradients."""
    f, gradient = _TEXTBOOK[name]
    found = minimize(
        lambda policy: _SCALE * (reference @ f(policy / reference) / ETA - policy @ rewards),
        reference if start is None else start,
        jac=lambda policy: _SCALE * (gradient(policy / reference) / ETA - rewards),
        method="SLSQP",
        bounds=[(1e-8, 1)] * len(rewards),
        constraints={"type": "eq", "fun": lambda policy: policy.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-14, "maxiter": 500},
    )
    return np.asarray(found.x)


def race(seed: int, name: str, prompts: int, peer_prompts: int) -> dict[str, float]:
    """Return the CPU microseconds that each solver takes a prompt, and their largest difference."""
    generator = np.random.default_rng(seed)
    rewards = generator.normal(size=(prompts, CANDIDATES))
    reference = generator.dirichlet(np.full(CANDIDATES, 5.0), size=prompts)
    slsqp(rewards[0], reference[0], name)  # neither pays for a first call
    optimal_policy(rewards, reference, divergence=name, eta=ETA)
    with Stopwatch() as ours:
        policy = optimal_policy(rewards, reference, divergence=name, eta=ETA)
    with Stopwatch() as peer:
        expected = [slsqp(rewards[row], reference[row], name) for row in range(peer_prompts)]
    # Now and then it stops short. A second start from its own answer is not timed.
    expected = [slsqp(rewards[i], reference[i], name, each) for i, each in enumerate(expected)]
    return {
        "microseconds": 1e6 * ours.seconds / prompts,
        "slsqp_microseconds": 1e6 * peer.seconds / peer_prompts,
        "difference": float(np.abs(policy[:peer_prompts] - expected).max()),
    }


def failures(seed: int, name: str, prompts: int) -> int:
    """Count the extreme prompts whose policy is no distribution, or infinitely far away."""
    generator = np.random.default_rng(seed)
    shape = (prompts, CANDIDATES)
    depths, sizes = 10 ** generator.uniform(0, np.log10(300), size=(2, prompts, 1))
    reference = 10 ** -(depths * generator.random(shape))
    rewards = generator.normal(size=shape) * 10 ** (sizes * generator.random(shape))
    policy = optimal_policy(rewards, reference, divergence=name, eta=ETA)
    is_sound = (policy >= 0).all(axis=1) & (np.abs(policy.sum(axis=1) - 1) < 1e-9)
    distances = divergence(policy[is_sound], reference[is_sound], name)
    return prompts - int(np.isfinite(distances).sum())


def waits(seed: int, labels: int, answers: int) -> list[float]:
    """Return the CPU milliseconds from each answer to the next duel, with the state saved."""
    session = OnlineRLHF(Pool(experiments.gsm8k_rows(), "gsm8k"), method="information", seed=seed)
    session.run("rewards", rounds=labels)
    found, [duel] = [], session.ask()
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(answers):
            with Stopwatch() as watch:
                session.tell(duel.id, "a" if len(duel.a) < len(duel.b) else "b")
                session.save(Path(folder, "state.safetensors"))
                [duel] = session.ask()
            found.append(1e3 * watch.seconds)
    return found
