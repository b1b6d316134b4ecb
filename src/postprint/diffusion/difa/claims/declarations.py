"""What difa claims, and how each figure follows from the trials."""

from functools import partial
from typing import Any

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    Run,
    exact,
    paired_difference,
    paired_ratio,
    worst,
)
from ..algorithm.distances import kernel_difference
from ..api.sampling import picture_seeds
from ..api.scoring import ReferenceSet
from ..files.features import Encoder
from ..files.sources import CIFAR10, read_features
from . import experiments

claims = ClaimSet()

CIFAR_PICTURES, _BATCH = 128, 16

_SOLVERS = {
    "ddim": "DDIM",
    "dpm++": "DPM-Solver++",
    "unipc": "UniPC",
    "euler": "Euler",
    "flow": "flow matching",
}
_DIGITS = (
    "digits, 1,500 unclipped samples against the 1,797 training pictures, by pixels; strength "
    "0.75; each seed trains its own network"
)
_MIXTURE = "one Gaussian for each class of digit, 1,500 samples against 15,000 true ones"
_CHANGE = "Fréchet distance with difa, less the baseline's"


def _seeds(run: Run) -> list[int]:
    return run.seeds(quick=5, full=5)


def _trials(run: Run, family: str, steps: int, model: str = "network") -> dict[str, list[float]]:
    jobs = [
        {"model": model, "family": family, "steps": steps, "seed": each} for each in _seeds(run)
    ]
    rows = run.map(experiments.distances, jobs)
    return {key: [row[key] for row in rows] for key in rows[0]}


def _difference(refined: list[float], plain: list[float], setting: str) -> Measurement:
    setting += f"; mean {np.mean(refined):.3g} with difa, {np.mean(plain):.3g} for the baseline"
    return paired_difference(refined, plain, setting=setting)


def _helps_each_solver(run: Run, steps: int) -> Measurement:
    cases, details = {}, []
    for family, name in _SOLVERS.items():
        found = _trials(run, family, steps)
        cases[name] = ratio = paired_ratio(found["difa_fd"], found["plain_fd"])
        means = {arm: float(np.mean(found[f"{arm}_fd"])) for arm in ("plain", "difa")}
        low, high = ratio.bounds
        details.append({"solver": name, **means, "ratio": ratio.value, "low": low, "high": high})
    return worst(cases, setting=f"{_DIGITS}; DDIM has trailing timesteps", details=details)


for _steps, _bar in ((5, "<= 0.75"), (10, "<= 0.85")):
    claims.add(
        id=f"helps_at_{_steps}_steps",
        kind="paper",
        statement=f"On digits, difa improves each of five solvers at {_steps} steps.",
        metric="Fréchet distance with difa / without",
        baseline="the same solver, noise and network calls",
        bar=_bar,
    )(partial(_helps_each_solver, steps=_steps))


def _on_cifar(run: Run, family: str, steps: int) -> Measurement:
    run.require_full()
    real = read_features(CIFAR10, Encoder("dinov2"), name="reference")
    seeds = picture_seeds(run.seed, CIFAR_PICTURES)
    jobs = [
        {"family": family, "steps": steps, "seeds": seeds[start : start + _BATCH]}
        for start in range(0, len(seeds), _BATCH)
    ]
    plain, refined = np.concatenate(run.map(experiments.features, jobs), axis=1)
    real_set = ReferenceSet(real, len(seeds), run.seed)
    details = [
        {"pictures": "plain", **vars(real_set.measure(plain))},
        {"pictures": "difa", **vars(real_set.measure(refined))},
        {"pictures": "real, held out", "kd": None, "fd": real_set.floor},
    ]
    setting = (
        f"{experiments.MODEL}, {len(seeds)} pictures each way against {len(real)} real ones; "
        "DINOv2-small at 112 pixels; strength 0.75; jackknife interval"
    )
    return Measurement(*kernel_difference(refined, plain, real), setting, details)


for _id, _family, _steps, _baseline in (
    ("dpm_5", "dpm++", 5, "DPM-Solver++"),
    ("ddim_5", "ddim", 5, "DDIM with leading timesteps and clipping"),
    ("dpm_10", "dpm++", 10, "DPM-Solver++"),
):
    claims.add(
        id=f"helps_cifar10_{_id}",
        kind="paper",
        statement=f"On CIFAR-10, difa improves {_SOLVERS[_family]} at {_steps} steps.",
        metric="DINOv2 kernel distance with difa, less the baseline's",
        baseline=f"{_baseline}, with the same noise and network calls",
        bar="< 0",
    )(partial(_on_cifar, family=_family, steps=_steps))


@claims.add(
    kind="paper",
    statement="On digits, difa improves Heun's solver.",
    metric=_CHANGE,
    baseline="Heun with Karras sigmas, 11 network calls",
    bar="< 0",
)
def helps_heun(run: Run) -> Measurement:
    """Take six steps, all but the last of two stages."""
    found = _trials(run, "heun", 6)
    return _difference(found["difa_fd"], found["plain_fd"], _DIGITS)


def _with_exact_score(run: Run, steps: int) -> Measurement:
    found = _trials(run, "dpm++", steps, "mixture")
    return _difference(found["difa_fd"], found["plain_fd"], _MIXTURE)


def _against_better_solver(run: Run, steps: int) -> Measurement:
    ours, theirs = _trials(run, "ddim", steps), _trials(run, "dpm++", steps)
    return _difference(ours["difa_fd"], theirs["plain_fd"], _DIGITS)


for _id, _statement, _measure in (
    ("helps_exact_score", "difa helps even when the score is exact", _with_exact_score),
    ("beats_better_solver", "DDIM with difa beats a second-order solver", _against_better_solver),
):
    for _steps in (5, 10):
        claims.add(
            id=f"{_id}_{_steps}",
            kind="paper",
            statement=f"{_statement}, at {_steps} steps.",
            metric=_CHANGE,
            baseline="plain DPM-Solver++",
            bar="< 0",
        )(partial(_measure, steps=_steps))


@claims.add(
    kind="ours",
    statement="On raw pixels, the kernel distance need not agree with the Fréchet distance.",
    metric="kernel distance with difa, less the baseline's",
    baseline="DPM-Solver++ at 5 steps",
)
def pixel_kernel_distance(run: Run) -> Measurement:
    """Score the samples of `helps_at_5_steps` by the distance that verdicts follow."""
    found = _trials(run, "dpm++", 5)
    return _difference(found["difa_kd"], found["plain_kd"], _DIGITS)


def _tuned(run: Run, family: str, steps: int, planted: float | None) -> list[float]:
    common = {"family": family, "steps": steps, "planted": planted}
    return run.map(experiments.tuned_strength, [{**common, "seed": seed} for seed in _seeds(run)])


@claims.add(
    kind="ours",
    statement="tune turns difa off for Heun's solver.",
    metric="largest strength returned",
    bar="<= 0",
)
def tune_declines_heun(run: Run) -> Measurement:
    """Tune each seed's network against the digits."""
    found = _tuned(run, "heun", 6, None)
    return exact(max(found), n=len(found), setting="digits, 6 steps, 500 pictures, by pixels")


@claims.add(
    kind="harness",
    statement="tune finds the strength that its reference was drawn with.",
    metric="largest distance from the planted 0.75, which 0.25 puts on a neighbor",
    bar="<= 0.25",
)
def tune_finds_planted_strength(run: Run) -> Measurement:
    """Show that `tune` does not simply return 0."""
    found = _tuned(run, "dpm++", 5, 0.75)
    setting = f"digits, DPM-Solver++ at 5 steps, 500 pictures, by pixels; returned {found}"
    return exact(max(abs(each - 0.75) for each in found), n=len(found), setting=setting)


@claims.add(
    kind="ours",
    statement="Strength 0 changes nothing, for every scheduler.",
    metric="sampled values that differ",
    baseline="the scheduler unwrapped",
    bar="<= 0",
)
def strength_zero_is_identical(run: Run) -> Measurement:
    """Compare bit for bit, stochastic solvers included."""
    [counts] = run.map(experiments.changed_values, [{"seed": run.seed}])
    return exact(sum(counts.values()), n=len(counts), setting="16 samples of 5 steps for each")


def _costs(run: Run) -> list[dict[str, Any]]:
    run.require_full()
    jobs = [{"seed": seed, "pictures": 2} for seed in _seeds(run)]
    return run.map(experiments.costs, jobs, timed=True)


_TIMED = f"{experiments.MODEL} in its own pipeline, DPM-Solver++ at 5 steps, 2 pictures a batch"


@claims.add(
    kind="speed",
    statement="difa calls the network no more often.",
    metric="largest change in the number of calls",
    baseline="the pipeline unwrapped",
    bar="<= 0",
)
def same_network_calls(run: Run) -> Measurement:
    """Count with a hook on the network."""
    changes = [abs(row["difa"]["calls"] - row["plain"]["calls"]) for row in _costs(run)]
    return exact(max(changes), n=len(changes), setting=_TIMED)


@claims.add(
    kind="speed",
    statement="difa adds at most 2% to the time.",
    metric="CPU time with difa / without",
    baseline="the pipeline unwrapped",
    bar="<= 1.02",
)
def adds_little_time(run: Run) -> Measurement:
    """Time whole calls of the pipeline."""
    rows = _costs(run)
    calls = np.array([[row[arm]["calls"] for row in rows] for arm in ("difa", "plain")])
    inside = np.array([row["difa"]["inside"] + row["plain"]["inside"] for row in rows])
    outside = np.array([[row[arm]["outside"] for row in rows] for arm in ("difa", "plain")])
    refined, plain = outside + calls * inside / calls.sum(axis=0)
    setting = (
        f"{_TIMED}. Both arms are charged the pair's mean time for a network call, whose noise "
        "would hide the difference; all else is timed apart"
    )
    return paired_ratio(refined, plain, setting=setting)


for _id, _statement, _reason in (
    ("fid", "difa lowers FID on CIFAR-10.", "Needs 50,000 samples and the Inception network."),
    (
        "inception_score",
        "difa raises the Inception Score.",
        "Needs 50,000 samples and the Inception network.",
    ),
    (
        "imagenet",
        "difa improves samples of ImageNet models.",
        "Needs ImageNet, its models and a GPU.",
    ),
):
    claims.not_measured(_id, kind="paper", statement=_statement, reason=_reason)
