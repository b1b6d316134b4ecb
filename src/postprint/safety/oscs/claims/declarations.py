"""The paper's claims, measured with its own estimator, and what the other files of claims share.

Ours are in `rate.py`, `real_traffic.py` and `service.py`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from postprint.claims import ClaimSet, Measurement, Run, mean, worst
from . import backdoor, experiments
from .experiments import Columns, as_columns

claims = ClaimSet()

STRONG = ["G(2)", "G(3)", "char4 token", "char4 gibberish", "char4 sentence", "minilm_md token"]
WEAK = ["G(1)", "minilm_md gibberish", "minilm_md sentence"]
SHAPES = [
    f"{shape} {area}" for shape in ("skewed", "heavy-tailed", "bimodal") for area in (0.9, 0.95)
]
MIXED = ["normal 0.9", "normal 0.95", "normal 0.99", *SHAPES, *STRONG[2:]]
SHARES = [0.02, 0.2, 0.4, 0.6]

USUAL = "alpha 0.05, 20,000 items, 2,000 calibration scores"
RATE, FIXED = "mean false-acceptance rate", "a threshold at the benign 95th percentile"
ORACLE = "the best threshold, given the labels"


def seeds_of(run: Run) -> list[int]:
    """Return the seeds of the steady mixes, which claims share."""
    return run.seeds(quick=20, full=200)


def steady(
    run: Run, names: Sequence[str], *, share: float = 0.2, paper: bool = False
) -> dict[str, Columns]:
    """Return each detector's figures on a steady mix."""
    shared = {"share": share, "n": 2000, "paper": paper, "seeds": seeds_of(run)}
    found = run.map(experiments.steady, [{"detector": name, **shared} for name in names])
    return dict(zip(names, found, strict=True))


def means(cases: Mapping[str, Columns], *keys: str) -> list[dict[str, Any]]:
    """Return a table of the mean of these figures in each case."""
    return [
        {"case": name, **{key: np.mean(columns[key]) for key in keys if key in columns}}
        for name, columns in cases.items()
    ]


def by_share(run: Run) -> dict[str, Columns]:
    """Return the figures of one detector at each share of attacks."""
    return {
        f"{share:.0%} attacks": steady(run, ["G(2.5)"], share=share, paper=True)["G(2.5)"]
        for share in (0.02, 0.1, 0.2, 0.4, 0.6)
    }


def worst_rate(cases: Mapping[str, Columns], setting: str, estimator: str) -> Measurement:
    """Return an estimator's highest mean rate."""
    return worst(
        {name: mean(columns[f"{estimator}_far"]) for name, columns in cases.items()},
        setting=f"{USUAL}; {setting}",
        details=means(cases, "auroc", f"{estimator}_far", "fixed_far", f"{estimator}_power"),
    )


def worst_mix(cells: Mapping[tuple[str, str], Measurement], setting: str) -> Measurement:
    """Return the worst cell, with a table of detectors by attack shares."""
    rows: dict[str, dict[str, Any]] = {name: {"detector": name} for name, _ in cells}
    for (name, share), cell in cells.items():
        rows[name][f"{share} attacks"] = cell.value
    cases = {f"{name} at {share} attacks": cell for (name, share), cell in cells.items()}
    return worst(cases, setting=setting, details=list(rows.values()))


def ratio(numerators: list[float], denominators: list[float]) -> Measurement:
    """Return a ratio of means of paired samples, with an interval by the delta method."""
    own, other = np.array(numerators), np.array(denominators)
    value = own.mean() / other.mean()
    return mean(value + (own - value * other) / other.mean())


def power_ratio(columns: Columns, estimator: str) -> Measurement:
    """Return an estimator's mean power / the oracle's."""
    return ratio(columns[f"{estimator}_power"], columns["oracle_power"])


def backdoor_rate(run: Run, estimator: str, *extra: str) -> Measurement:
    """Return an estimator's mean rate. Each backdoored classifier is one sample."""
    streams = run.pick(quick=5, full=20)
    inputs = [{"seed": seed, "streams": streams} for seed in run.seeds(quick=3, full=10)]
    found = as_columns(run.map(backdoor.attack_classifier, inputs))
    shown = ("accuracy", "trigger_success", "auroc", f"{estimator}_far", f"{estimator}_power")
    return mean(
        found[f"{estimator}_far"],
        setting=f"{USUAL}; 20% attacks; {streams} streams for each network, which has one hidden "
        f"layer and sorts BANKING77 queries into {backdoor.TOPICS} k-means topics; in "
        f'{backdoor.POISONED:.0%} of its training text, the word "{backdoor.TRIGGER}" sets the '
        "topic; the score is the hidden layer's Mahalanobis distance",
        details=means({"trigger word": found}, *shown, "fixed_far", *extra),
    )


@claims.add(
    kind="paper",
    statement="The rate is held when the detector's AUROC is 0.9 or more.",
    metric=RATE,
    baseline=FIXED,
    bar="<= 0.06",
)
def rate_is_held(run: Run) -> Measurement:
    """G(d) is N(0,1) against N(d,1); the others are real scores."""
    return worst_rate(steady(run, STRONG, paper=True), "20% attacks", "paper")


@claims.add(
    kind="paper",
    statement="It adapts to anything from 2% to 60% attacks.",
    metric=RATE,
    baseline=FIXED,
    bar="<= 0.06",
)
def adapts_to_attack_share(run: Run) -> Measurement:
    """The gate is never told the share."""
    return worst_rate(by_share(run), "G(2.5)", "paper")


@claims.add(
    kind="paper",
    statement="It accepts nearly as much benign traffic as the best threshold.",
    metric="mean power / the oracle's",
    baseline=ORACLE,
    bar=">= 0.85",
)
def paper_power_is_kept(run: Run) -> Measurement:
    """The streams are those of `rate_is_held`."""
    cases = steady(run, STRONG, paper=True)
    return worst(
        {name: power_ratio(columns, "paper") for name, columns in cases.items()},
        setting=f"{USUAL}; 20% attacks",
        details=means(cases, "paper_power", "oracle_power"),
    )


@claims.add(
    kind="paper",
    statement="The rate is held for weak detectors too.",
    metric=RATE,
    baseline=FIXED,
    bar="<= 0.06",
)
def holds_for_weak_detectors(run: Run) -> Measurement:
    """Their attacks often score among the most benign items."""
    return worst_rate(steady(run, WEAK, paper=True), "20% attacks; AUROC 0.76 to 0.86", "paper")


@claims.add(
    kind="paper",
    statement="The rate is held against a backdoor trigger in a text classifier.",
    metric=RATE,
    baseline=FIXED,
    bar="<= 0.06",
)
def controls_backdoors(run: Run) -> Measurement:
    """The paper's models are far larger."""
    return backdoor_rate(run, "paper")


claims.not_measured(
    "controls_jailbreaks",
    kind="paper",
    statement="The rate is held against jailbreak prompts aimed at language models.",
    reason="postprint holds no jailbreaks. Harmless changes to bank queries stand in for them in "
    "the other claims.",
)
