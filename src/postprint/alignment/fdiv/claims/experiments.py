"""Simulated labeling on a synthetic task and on GSM8K, with exact gaps; and the solver's speed."""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from postprint import datasets
from postprint.claims import Stopwatch
from postprint.core.arrays import Floats
from ..algorithm.divergences import form_of
from ..algorithm.features import TFIDF, Encoder
from ..algorithm.learner import SHORTLIST, Learner, Problem
from ..algorithm.objective import Objective
from ..algorithm.pool import Pool, Row, padded
from ..api.policies import divergence, optimal_policy
from ..api.session import OnlineRLHF
from ..files.pool_file import read_pool
from .baselines import ETA, slsqp

CONTEXTS, ACTIONS, GSM8K_PROBLEMS = 64, 10, 200
CANDIDATES = 10  # of each prompt that the solvers race on

_REVERSE_KL = Objective(form_of("reverse_kl"), 2.0)


def synthetic(seed: int) -> Problem:
    """Return a task whose features are the outer products of contexts and actions."""
    generator = np.random.default_rng(seed)
    contexts, actions = generator.normal(size=(CONTEXTS, 5)), generator.normal(size=(ACTIONS, 5))
    features = np.einsum("xi,aj->xaij", contexts, actions).reshape(CONTEXTS, ACTIONS, 25) / 5
    twins = np.tile(np.arange(ACTIONS), (CONTEXTS, 1))
    reference = np.full(twins.shape, 1 / ACTIONS)
    return Problem(features, reference, twins, features @ generator.normal(size=25))


@functools.cache
def gsm8k_rows() -> list[Row]:
    """Return the problems that have different solutions."""
    rows = read_pool(datasets.locate("gsm8k") / "gsm8k_solutions.jsonl.gz").rows
    return [row for row in rows if row.has_duel]


def gsm8k(seed: int) -> Problem:
    """Return some problems, with 24 TF-IDF components and log length, and their correctness."""
    everything = gsm8k_rows()
    picked = np.random.default_rng(seed).choice(len(everything), GSM8K_PROBLEMS, replace=False)
    rows = [everything[index] for index in picked]
    features = Encoder.fit(rows, TFIDF, components=24)[1][:, :, :-1]
    features = features / np.sqrt(np.square(features).sum(axis=2).mean())
    twins = np.array([row.twins for row in rows])
    reference = np.full(twins.shape, 1 / twins.shape[1])
    return Problem(features, reference, twins, padded([row.rewards for row in rows]))


def rates(seed: int, divergence: str, eta: float, method: str, rounds: int) -> dict[str, float]:
    """Return a run's last gap, how fast it fell, its regret, and how fast that grew."""
    problem, objective = synthetic(seed), Objective(form_of(divergence), eta)
    learner = Learner(problem, objective, method=method, seed=seed)
    if method == "passive":
        fits, self_duels = _passive_fits(seed, rounds)
        regret = np.full(rounds, learner.gap(problem.reference))
    else:
        fits, self_duels = _late_fits(learner, rounds)
        regret = learner.duels["regret"]
    known = dict(learner.curve)
    gaps = [
        known.get(done) or learner.gap(objective.maximize(rewards, problem.reference))
        for done, rewards in fits.items()
    ]
    return {
        "gap": gaps[-1],
        "slope": float(np.polyfit(np.log(list(fits)), np.log(gaps), 1)[0]),
        "regret": float(regret.sum()),
        "doubling": float(regret[rounds // 2 :].sum() / regret[rounds // 4 : rounds // 2].sum()),
        "self_duels": self_duels,
    }


def _late_fits(learner: Learner, rounds: int) -> tuple[dict[int, Floats], float]:
    """Run. Return the rewards after each refit from T/8 on, and the share of self-duels."""
    fits = {}
    while count := learner.next_batch(rounds):
        learner.simulate(count)
        if learner.rounds >= rounds / 8:
            fits[learner.rounds] = learner.rewards
    return fits, float(np.mean(learner.duels["a"] == learner.duels["b"]))


@functools.lru_cache(maxsize=64)
def _passive_fits(seed: int, rounds: int) -> tuple[dict[int, Floats], float]:
    """Passive draws ignore the objective, so one run serves every divergence and eta."""
    return _late_fits(Learner(synthetic(seed), _REVERSE_KL, method="passive", seed=seed), rounds)


def few_labels(seed: int, task: str, rounds: int) -> dict[str, dict[str, float]]:
    """Return the gaps that `information` and `passive` leave, for each of a task's rewards."""
    if task == "synthetic":
        problems = {task: synthetic(seed)}
    else:
        raw = gsm8k(seed)
        assert raw.rewards is not None
        flat = raw.features.reshape(raw.rewards.size, -1)
        theta = np.linalg.lstsq(flat, 3 * raw.rewards.ravel())[0]
        problems = {"fitted": replace(raw, rewards=raw.features @ theta), "correctness": raw}
    found = {}
    for name, problem in problems.items():
        ours = _learn(problem, "information", seed, rounds)
        passive = _learn(problem, "passive", seed, rounds)
        # The same number of real labels: a reply against itself costs this baseline nothing.
        redrawn = Learner(problem, _REVERSE_KL, method="passive", seed=seed)
        while (missing := rounds - len(redrawn.labeled)) > 0:
            redrawn.simulate(redrawn.next_batch(redrawn.rounds + missing))
        found[name] = {
            "start": ours.gap(problem.reference),
            "information": ours.gap(ours.policy),
            "passive": redrawn.gap(redrawn.policy),
            "passive_by_rounds": passive.gap(passive.policy),
        }
        if name != "correctness":
            narrow = _learn(problem, "information", seed, rounds, shortlist=1)
            found[name]["one_prompt"] = narrow.gap(narrow.policy)
    return found


def _learn(
    problem: Problem, method: str, seed: int, rounds: int, shortlist: int = SHORTLIST
) -> Learner:
    learner = Learner(problem, _REVERSE_KL, method=method, seed=seed, shortlist=shortlist)
    while count := learner.next_batch(rounds):
        learner.simulate(count)
    return learner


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
    expected = [slsqp(rewards[i], reference[i], name, end) for i, end in enumerate(expected)]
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
    session = OnlineRLHF(Pool(gsm8k_rows(), "gsm8k"), method="information", seed=seed)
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
