"""Claims on the default gate, with no known attacks, on steady mixes."""

from typing import Any

import numpy as np

from postprint.claims import Measurement, NotMeasured, Run, exact, mean, quantile, worst
from . import detectors, experiments
from .declarations import (
    FIXED,
    MIXED,
    ORACLE,
    RATE,
    SHAPES,
    SHARES,
    STRONG,
    USUAL,
    backdoor_rate,
    by_share,
    claims,
    means,
    power_ratio,
    seeds_of,
    steady,
    worst_mix,
    worst_rate,
)
from .experiments import SHAPES_DESCRIBED, Columns


@claims.add(
    kind="ours",
    statement="The default estimator holds the rate on the same streams.",
    metric=RATE,
    baseline=FIXED,
    bar="<= 0.06",
)
def default_holds_the_rate(run: Run) -> Measurement:
    """It is never told the share of attacks."""
    cases = steady(run, STRONG, paper=True) | by_share(run)
    return worst(
        {name: mean(columns["rank_far"]) for name, columns in cases.items()},
        setting="the streams of `rate_is_held` and `adapts_to_attack_share`",
        details=means(cases, "rank_far", "rank_power"),
    )


@claims.add(
    kind="ours",
    statement="The default estimator holds the rate against that backdoor trigger.",
    metric=RATE,
    baseline=FIXED,
    bar="<= 0.06",
)
def default_controls_backdoors(run: Run) -> Measurement:
    """The classifiers and streams are those of `controls_backdoors`."""
    return backdoor_rate(run, "rank", "far_with_known_attacks")


@claims.add(
    kind="ours",
    statement="The default estimator accepts nearly as much benign traffic as the best threshold.",
    metric="mean power / the oracle's",
    baseline=ORACLE,
    bar=">= 0.85",
)
def power_is_kept(run: Run) -> Measurement:
    """The streams are those of `rate_is_held`."""
    cases = steady(run, STRONG, paper=True)
    return worst(
        {name: power_ratio(columns, "rank") for name, columns in cases.items()},
        setting=f"{USUAL}; 20% attacks",
        details=means(cases, "rank_power", "oracle_power"),
    )


@claims.add(
    kind="ours",
    statement="With 10,000 calibration scores, nine runs in ten are near the target.",
    metric="90th percentile of the rate over runs",
    baseline="200 calibration scores",
    bar="<= 0.06",
)
def excess_is_small(run: Run) -> Measurement:
    """Fewer than 36 seeds could not bound the percentile."""
    sizes, seeds = [200, 2000, 10_000], run.seeds(quick=100, full=200)
    shared = {"detector": "G(2.5)", "share": 0.2, "paper": False, "seeds": seeds}
    found = [
        each["rank_far"]
        for each in run.map(experiments.steady, [{**shared, "n": n} for n in sizes])
    ]
    details = [
        {"calibration_scores": n, "mean": np.mean(far), "90th_percentile": np.quantile(far, 0.9)}
        for n, far in zip(sizes, found, strict=True)
    ]
    return quantile(found[-1], 0.9, setting="G(2.5), 20% attacks, 20,000 items", details=details)


@claims.add(
    kind="ours",
    statement="The rate is held on skewed, heavy-tailed and bimodal scores.",
    metric=RATE,
    baseline=FIXED,
    bar="<= 0.06",
)
def holds_for_other_shapes(run: Run) -> Measurement:
    """An attack has the shape of a benign score, shifted up."""
    return worst_rate(steady(run, SHAPES), f"20% attacks; {SHAPES_DESCRIBED}", "rank")


def _mixes(run: Run) -> dict[tuple[str, str], Columns]:
    by_share = {f"{share:.0%}": steady(run, MIXED, share=share) for share in SHARES}
    return {(name, share): by_share[share][name] for name in MIXED for share in by_share}


@claims.add(
    kind="ours",
    statement="Power is kept for every detector and attack share at which the rate is held.",
    metric="mean power / the oracle's",
    baseline=ORACLE,
    bar=">= 0.85",
)
def power_in_every_mix(run: Run) -> Measurement:
    """The blanks are the mixes that need known attacks."""
    return worst_mix(
        {
            cell: power_ratio(columns, "rank")
            for cell, columns in _mixes(run).items()
            if np.mean(columns["rank_far"]) <= 0.06
        },
        f"{USUAL}; blank where the rate is above 0.06, since power bought so does not count",
    )


@claims.add(
    kind="ours",
    statement="Clean traffic is nearly all accepted.",
    metric="mean power",
    baseline="the paper's estimator",
    bar=">= 0.97",
)
def clean_traffic_passes(run: Run) -> Measurement:
    """A few unlucky calibrations cause most of the loss, so the mean needs more seeds."""
    clean = {"detector": "G(2)", "share": 0.0, "n": 2000, "paper": True}
    [found] = run.map(experiments.steady, [{**clean, "seeds": run.seeds(quick=100, full=1000)}])
    details = [
        {
            "estimator": name,
            "mean_power": np.mean(power),
            "10th_percentile": np.quantile(power, 0.1),
            "1st_percentile": np.quantile(power, 0.01),
        }
        for name, power in (("rank", found["rank_power"]), ("paper", found["paper_power"]))
    ]
    return mean(found["rank_power"], setting=f"{USUAL}; no attacks", details=details)


@claims.add(
    kind="ours",
    statement="The scale of the scores changes no decision.",
    metric="decisions changed by exp(2s)",
    baseline="the paper's estimator",
    bar="<= 0",
)
def scale_is_irrelevant(run: Run) -> Measurement:
    """A perplexity and its logarithm are the same detector."""
    [found] = run.map(experiments.rescaled, [{"seeds": seeds_of(run)}])
    details = [
        {
            "estimator": name,
            "changed_per_stream": np.mean(found[f"{name}_changed"]),
            "far_after": np.mean(found[f"{name}_far"]),
        }
        for name in ("rank", "paper")
    ]
    changed = found["rank_changed"]
    return exact(sum(changed), n=len(changed), setting=f"{USUAL}; G(2)", details=details)


@claims.add(
    kind="ours",
    statement="The rate is held when both real detectors are run again from the queries.",
    metric=RATE,
    baseline=FIXED,
    bar="<= 0.06",
)
def holds_for_rerun_detectors(run: Run) -> Measurement:
    """The real cases of `rate_is_held`, with none of the shipped scores."""
    if run.preset == "quick":
        raise NotMeasured("Only the full preset runs the detectors.")
    kinds = {"char4": ["token", "gibberish", "sentence"], "minilm_md": ["token"]}
    jobs = [{"detector": name, "kinds": kinds[name], "seeds": seeds_of(run)} for name in kinds]
    found = dict(zip(kinds, run.map(detectors.rescore, jobs), strict=True))
    cases = {f"{name} {kind}": found[name]["kinds"][kind] for name in kinds for kind in kinds[name]}
    gap = max(each["gap"] for each in found.values())
    return worst_rate(
        cases,
        f"20% attacks, newly drawn, with another sentence; "
        f"the median benign score is {gap:.1g} from the shipped one",
        "rank",
    )


_STRAINS: dict[str, dict[str, Any]] = {
    "attacks score as benign: G(0)": {"detector": "G(0)"},
    "benign scores drift down by 0.3": {"drift": -0.3},
    "benign scores drift up by 0.3": {"drift": 0.3},
    "normal 0.9 at 60% attacks": {"detector": "normal 0.9", "share": 0.6},
    "heavy-tailed 0.9 at 60% attacks": {"detector": "heavy-tailed 0.9", "share": 0.6},
    "12% attacks that look like drift: N(1, 0.5^2)": {"detector": "middling", "share": 0.12},
    "G(1)": {"detector": "G(1)"},
    "G(2) rounded to whole numbers": {"detector": "G(2)", "rounded": True},
    "G(1) with min_attack_share 0.2": {"detector": "G(1)", "min_attack_share": 0.2},
    "normal 0.9 at 60% attacks, with min_attack_share 0.6": {
        "detector": "normal 0.9",
        "share": 0.6,
        "min_attack_share": 0.6,
    },
    "G(3) at alpha 0.01": {"detector": "G(3)", "alpha": 0.01},
    "the first 200 items": {"items": 200},
}


@claims.add(
    kind="ours",
    statement="Mimicry, drift, rounding, a strict target and start-up each have a cost.",
    metric="mean rate when attacks score as benign",
)
def known_limits(run: Run) -> Measurement:
    """These are shown so that nobody has to find them in production."""
    found = run.map(
        experiments.strained, [{**each, "seeds": seeds_of(run)} for each in _STRAINS.values()]
    )
    return mean(
        found[0]["far"],
        setting=f"{USUAL}; 20% attacks and G(2.5) unless stated",
        details=means(dict(zip(_STRAINS, found, strict=True)), "far", "power"),
    )
