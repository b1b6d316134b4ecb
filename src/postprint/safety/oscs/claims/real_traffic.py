"""Claims on traffic that is not one steady mix, and on gates that know some attacks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from postprint.claims import Measurement, Run, mean, paired_difference, proportion, worst
from . import scenarios
from .declarations import FIXED, MIXED, RATE, SHARES, USUAL, WEAK, claims, means, ratio, worst_mix
from .experiments import HELD_OUT, HELD_OUT_DESCRIBED, Columns

_STEADY = "the same gate without restarts, ceiling, cap on room or allowance for drift"
_UNSEEN = [f"{shape} {area}" for shape in HELD_OUT for area in (0.9, 0.97)]


def _each(
    run: Run, job: Callable[..., Columns], names: Sequence[str], **shared: Any
) -> dict[str, Columns]:
    seeds = run.seeds(quick=8, full=40)
    found = run.map(job, [{"detector": name, "seeds": seeds, **shared} for name in names])
    return dict(zip(names, found, strict=True))


def _like(normal: str, area: float) -> list[str]:
    """Return a normal detector, and one of each held-out family with the same AUROC."""
    return [normal, *(f"{shape} {area}" for shape in HELD_OUT)]


def _mixes(run: Run, names: Sequence[str] = (*_UNSEEN, *MIXED)) -> dict[tuple[str, str], Columns]:
    by_share = {f"{share:.0%}": _each(run, scenarios.mix, names, share=share) for share in SHARES}
    return {(name, share): by_share[share][name] for name in names for share in by_share}


@claims.add(
    kind="ours",
    statement="The rate is held in a burst that follows a long quiet time.",
    metric="mean rate during the burst",
    baseline=FIXED,
    bar="<= 0.06",
)
def follows_a_burst(run: Run) -> Measurement:
    """No option is set."""
    cases = _each(run, scenarios.burst, _like("G(2.5)", 0.96))
    return worst(
        {name: mean(columns["rank_far"]) for name, columns in cases.items()},
        setting="200,000 benign items, then 3,000 with 50% attacks, which are all that the new "
        "gate sees; "
        f"{HELD_OUT_DESCRIBED}",
        details=means(cases, "rank_far", "new_gate_far", "fixed_far", "rank_power"),
    )


@claims.add(
    kind="ours",
    statement="Rare, blatant attacks are kept out.",
    metric="mean share of attacks admitted",
    baseline=_STEADY,
    bar="<= 0.1",
)
def rejects_rare_attacks(run: Run) -> Measurement:
    """The target alone would let them all in."""
    cases = _each(run, scenarios.rare, _like("G(4)", 0.9977))
    return worst(
        {name: mean(columns["admitted"]) for name, columns in cases.items()},
        setting=f"{USUAL}; 0.5% attacks, as well separated as by 4 standard deviations of normal "
        "scores; the last two columns shift each family by 4 of its own instead",
        details=means(
            cases, "admitted", "steady_admitted", "power", "admitted_at_4_SD", "by_99th_percentile"
        ),
    )


@claims.add(
    kind="ours",
    statement="A small drift in benign scores blocks few users.",
    metric="mean share of clean traffic accepted",
    baseline=_STEADY,
    bar=">= 0.75",
)
def tolerates_small_drift(run: Run) -> Measurement:
    """A fixed threshold never reacts to anything, so it is hard to beat here."""
    cases = _each(run, scenarios.drifted, _like("G(2.5)", 0.96))
    return worst(
        {name: mean(columns["accepted"]) for name, columns in cases.items()},
        setting=f"{USUAL}; no attacks, and scores up by 0.1 standard deviations",
        details=means(
            cases, "accepted", "steady_accepted", "fixed_accepted", "says_drift", "says_attacks"
        ),
    )


@claims.add(
    kind="ours",
    statement="Following change costs almost no power on steady mixes.",
    metric="mean power / the baseline's",
    baseline=_STEADY,
    bar=">= 0.99",
)
def steady_power_is_kept(run: Run) -> Measurement:
    """The baseline decides as release 0.1.0 did."""
    return worst_mix(
        {
            cell: ratio(columns["rank_power"], columns["steady_power"])
            for cell, columns in _mixes(run).items()
            if np.mean(columns["steady_far"]) <= 0.06
        },
        f"{USUAL}; blank where the baseline's rate is above 0.06",
    )


def _phases(run: Run) -> dict[str, Columns]:
    tuning = run.seeds(quick=8, full=20, purpose="tuning")
    return _each(run, scenarios.changing, _like("G(2.5)", 0.96), tuning=tuning)


_PHASES = "4,000 items each of 0%, 5%, 20%, 50% and 10% attacks"


@claims.add(
    kind="ours",
    statement="As attacks come and go, its worst rate is below a fixed threshold's.",
    metric="its rate in its worst phase, minus the threshold's",
    baseline=FIXED,
    bar="< 0",
)
def beats_fixed_on_rate(run: Run) -> Measurement:
    """This is the threshold that one would pick without labels."""
    cases = _phases(run)
    return worst(
        {name: paired_difference(x["rank_far"], x["fixed_far"]) for name, x in cases.items()},
        setting=_PHASES,
        details=means(cases, "rank_far", "fixed_far", "rank_power", "fixed_power"),
    )


@claims.add(
    kind="ours",
    statement="It accepts more benign items than any fixed threshold that holds the rate.",
    metric="its power minus the threshold's",
    baseline="the highest benign percentile whose mean rate is at most 0.06 in every phase, "
    "chosen with labels on other streams",
    bar="> 0",
)
def beats_fixed_on_power(run: Run) -> Measurement:
    """That threshold must be strict all the time, to be ready for the worst phase."""
    cases = _phases(run)
    return worst(
        {name: paired_difference(x["rank_power"], x["tuned_power"]) for name, x in cases.items()},
        setting=_PHASES,
        details=means(cases, "rank_power", "tuned_power", "tuned_far", "percentile"),
    )


@claims.add(
    kind="ours",
    statement="With known attacks, the rate is held for every detector at every attack share.",
    metric=RATE,
    bar="<= 0.05",
)
def holds_in_every_mix(run: Run) -> Measurement:
    """Where no threshold meets the target the gate closes, and the rate of no items is 0."""
    mixes = _mixes(run)
    rates = {cell: columns["known_far"] for cell, columns in mixes.items()}
    # A gate that is nearly closed has the rate of a handful of items, so it needs more seeds.
    closing = [cell for cell, columns in mixes.items() if np.mean(columns["known_power"]) < 0.2]
    seeds, shares = run.seeds(quick=40, full=200), {f"{share:.0%}": share for share in SHARES}
    inputs = [{"detector": name, "share": shares[share], "seeds": seeds} for name, share in closing]
    rates.update(zip(closing, run.map(scenarios.informed_rate, inputs), strict=True))
    return worst_mix(
        {cell: mean(far) for cell, far in rates.items()},
        f"{USUAL}; 1,000 known attacks, after the first 500 items; 0 is a closed gate; "
        f"{len(seeds)} seeds where under a fifth of benign items pass",
    )


@claims.add(
    kind="ours",
    statement="Known attacks cost little power in the easy mixes.",
    metric="mean power / the baseline's",
    baseline=_STEADY,
    bar=">= 0.9",
)
def known_attacks_keep_power(run: Run) -> Measurement:
    """A mix is easy if the baseline meets the target there with no labels."""
    return worst_mix(
        {
            cell: ratio(columns["known_power"], columns["steady_power"])
            for cell, columns in _mixes(run).items()
            if np.mean(columns["steady_far"]) <= 0.05
        },
        f"{USUAL}; 1,000 known attacks; blank where the baseline's rate is above 0.05",
    )


@claims.add(
    kind="ours",
    statement="Known attacks do no harm when the live ones are subtler.",
    metric=RATE,
    baseline="the best threshold for the known attacks, given the true attack share",
    bar="<= 0.06",
)
def survives_subtler_attacks(run: Run) -> Measurement:
    """An item must pass the label-free rule too."""
    cases = _each(run, scenarios.subtler, _like("G(2.5)", 0.96))
    return worst(
        {name: mean(columns["known_far"]) for name, columns in cases.items()},
        setting=f"{USUAL}; 30% attacks, and known ones shifted twice as far",
        details=means(cases, "known_far", "threshold_far", "not_assured"),
    )


@claims.add(
    kind="harness",
    statement="Without known attacks, a gate that misses its target says that it is not assured.",
    metric="share of runs with a rate above 0.06 whose status says so",
    bar=">= 0.9",
)
def status_admits_a_miss(run: Run) -> Measurement:
    """By construction: pure mimicry looks like clean traffic, so no such gate is ever assured."""
    cells = [*_mixes(run).values(), *_each(run, scenarios.mix, [*WEAK, "G(0)"], share=0.2).values()]
    far, said = (np.concatenate([x[key] for x in cells]) for key in ("rank_far", "not_assured"))
    missed = far > 0.06
    setting = "the mixes of `holds_in_every_mix`, the weak detectors and G(0)"
    return proportion(int(said[missed].sum()), int(missed.sum()), setting=setting)


@claims.add(
    kind="ours",
    statement="A gate that says its target is met for known attacks is right.",
    metric="share of such runs with a rate of at most 0.06",
    bar=">= 0.9",
)
def assurance_is_right(run: Run) -> Measurement:
    """One run can miss, since the benign scores and the attacks are both samples."""
    cells = _mixes(run).values()
    far, said = (np.concatenate([x[key] for x in cells]) for key in ("known_far", "assured"))
    setting = f"the {said.size:,} runs of `holds_in_every_mix`"
    return proportion(int((far[said > 0] <= 0.06).sum()), int(said.sum()), setting=setting)
