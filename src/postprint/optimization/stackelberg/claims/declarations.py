"""The claims, and how each is read off the trials."""

from typing import Any

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    Run,
    exact,
    mean,
    paired_difference,
    paired_ratio,
    proportion,
    quantile,
    worst,
)
from . import experiments, in_practice
from .experiments import BASELINES

claims = ClaimSet()

_PARKS = "synthetic parks: 5 targets, 2 resources, 3 types, 12 contexts, 33 stumps"
_RULES = "predict the type by Littlestone's rule or by plurality, then optimize; myopic; halving"
_SAMPLES = [5, 20, 80]
_CURVE, _FAILURE = [10, 20, 40, 80, 160, 320], 0.1
_SECURITY = "random security games of 12 targets, 3 resources and 3 types"
_LOGS = {"type": "a log of types", "response": "a log of attacked targets"}
_SMALL = {"targets": 5, "types": 3, "resources": 2}
_LARGE = {"targets": 20, "types": 5, "resources": 5}

Rows = list[dict[str, Any]]


def _online(run: Run) -> Rows:
    return run.map(
        experiments.online_trial, [{"seed": seed} for seed in run.seeds(quick=5, full=30)]
    )


def _timed(run: Run, size: dict[str, int]) -> Rows:
    inputs = [{"seed": seed, **size} for seed in run.seeds(quick=5, full=30)]
    return run.map(experiments.speed_trial, inputs, timed=True)


def _promises(run: Run, kind: str) -> Rows:
    inputs = [{"seed": seed, "kind": kind} for seed in run.seeds(quick=10, full=60)]
    return run.map(in_practice.promise_trial, inputs)


def _largest_gap(rows: Rows, first: str, second: str) -> float:
    return float(max(abs(row[first] - row[second]) / row["range"] for row in rows))


def _erring(run: Run, seen: str) -> list[Rows]:
    runs = run.pick(quick=4, full=20)
    inputs = [{"seed": seed, "seen": seen, "runs": runs} for seed in run.seeds(quick=2, full=10)]
    return run.map(in_practice.erring_trial, inputs)


def _means(rows: Rows) -> dict[str, float]:
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def _by_rule(rows: Rows, measure: str) -> Rows:
    means = _means([row[measure] for row in rows])
    return [{"rule": rule, f"{measure} total regret": value} for rule, value in means.items()]


def _ratio(rows: Rows, peer: str, setting: str = "") -> Measurement:
    theirs, ours = ([row[f"{name} ms"] for row in rows] for name in (peer, "ours"))
    return paired_ratio(theirs, ours, setting=setting, details=[_times(rows, peer)])


def _times(rows: Rows, peer: str) -> dict[str, Any]:
    medians = {f"{x} ms": np.median([row[f"{x} ms"] for row in rows]) for x in ("ours", peer)}
    return {"targets": rows[0]["targets"], "types": rows[0]["types"], **medians}


@claims.add(
    kind="ours",
    statement="As printed, and with ties against, a plan earns its value.",
    metric="largest difference, as a share of the leader's range",
    baseline="the textbook plan",
    bar="<= 0.005",
)
def plans_earn_their_value(run: Run) -> Measurement:
    """Read each plan off the printed table, and let the peers' model of the game judge it."""
    kinds = {kind: _promises(run, kind) for kind in ("security", "degenerate")}
    rows = [row for found in kinds.values() for row in found]
    return exact(
        round(_largest_gap(rows, "default value", "default earns"), 12),
        n=len(rows),
        setting=f"{_SECURITY}; as many degenerate matrix games of up to 5 by 5",
        details=[{"games": kind, **_means(found)} for kind, found in kinds.items()],
    )


@claims.add(
    kind="ours",
    statement="In security games the margin costs almost nothing.",
    metric="largest difference from the textbook value, as a share of the leader's range",
    bar="<= 0.005",
)
def margin_is_cheap(run: Run) -> Measurement:
    """Use the same games."""
    rows = _promises(run, "security")
    gap = _largest_gap(rows, "default value", "textbook value")
    return exact(gap, n=len(rows), setting=_SECURITY)


@claims.add(
    kind="ours",
    statement="With 10% random attacks, the true rule is the likeliest after 200 rounds.",
    metric="share of runs, in the worse kind of log",
    bar=">= 0.95",
)
def true_rule_is_likeliest(run: Run) -> Measurement:
    """A tie for first place counts as a miss."""
    cases = {}
    for seen, name in _LOGS.items():
        hits = [row["likeliest"] for park in _erring(run, seen) for row in park]
        cases[name] = proportion(sum(hits), len(hits))
    return worst(cases, setting=_PARKS)


@claims.add(
    kind="ours",
    statement="With 10% random attacks, learning loses less than guessing the commonest type.",
    metric="total regret over 200 rounds, less the baseline's, in the worse kind of log",
    baseline="the plan against the commonest type so far, whose log always shows types",
    bar="<= 0",
)
def beats_the_commonest_type(run: Run) -> Measurement:
    """Give both the same rounds. A park's runs are one sample."""
    cases, details = {}, []
    for seen, name in _LOGS.items():
        parks = [_means(park) for park in _erring(run, seen)]
        totals = {rule: [park[rule] for park in parks] for rule in ("ours", "commonest type")}
        cases[name] = paired_difference(*totals.values())
        details.append({"log": name} | {rule: np.mean(x) for rule, x in totals.items()})
    return worst(cases, setting=_PARKS, details=details)


@claims.add(
    kind="paper",
    statement="SSOA's worst-case total regret equals the Stackelberg-Littlestone dimension.",
    metric="largest difference",
    bar="<= 1e-6",
    paper="Theorems 3.8 and 3.9",
)
def worst_case_is_the_dimension(run: Run) -> Measurement:
    """Play every order of contexts against every hypothesis, by recursion."""
    rows = _online(run)
    return exact(max(abs(x["worst"]["ssoa"] - x["sl"]) for x in rows), n=len(rows), setting=_PARKS)


@claims.add(
    kind="paper",
    statement="No baseline has a lower worst-case total regret than SSOA, in any game.",
    metric="largest excess of SSOA's worst case over a baseline's, to 9 decimals",
    baseline=_RULES,
    bar="<= 0",
    paper="Theorem 3.11",
)
def ssoa_is_optimal(run: Run) -> Measurement:
    """Compare exact worst cases, game by game."""
    rows = _online(run)
    excess = max(x["worst"]["ssoa"] - x["worst"][rule] for x in rows for rule in BASELINES)
    details = _by_rule(rows, "worst")
    return exact(round(excess, 9) + 0.0, n=len(rows), setting=_PARKS, details=details)


@claims.add(
    kind="ours",
    statement="What SSOA loses when contexts come at random, and not from an adversary.",
    metric="SSOA's mean total regret over 40 rounds",
    baseline=_RULES,
)
def random_rounds(run: Run) -> Measurement:
    """Give every rule the same 20 runs of each game."""
    rows = _online(run)
    setting = f"{_PARKS}; 20 runs each"
    return mean([x["mean"]["ssoa"] for x in rows], setting=setting, details=_by_rule(rows, "mean"))


@claims.add(
    kind="paper",
    statement="For permutations of n types, SL is n - (1 + 1/2 + ... + 1/n), below Littlestone's.",
    metric="largest difference from the formula",
    baseline="the Littlestone dimension, n - 1",
    bar="<= 1e-9",
    paper="Example 3",
)
def permutations(run: Run) -> Measurement:
    """The leader gains 1 by matching the type."""
    rows = run.map(experiments.permutation_trial, [{"n": n} for n in (3, 4, 5)])
    error = max(abs(row["SL"] - row["formula"]) for row in rows)
    return exact(error, n=len(rows), setting="n = 3, 4 and 5", details=rows)


@claims.add(
    kind="paper",
    statement="Between two types that share an optimum, thresholds cost nothing to learn.",
    metric="largest SL",
    baseline="the Littlestone dimension, which grows",
    bar="<= 0",
    paper="Theorem 3.5",
)
def shared_optimum(run: Run) -> Measurement:
    """The types respond differently to every pure action."""
    rows = run.map(
        experiments.threshold_trial, [{"contexts": count} for count in (3, 7, 15, 31, 63)]
    )
    largest = max(row["SL"] for row in rows)
    return exact(largest, n=len(rows), setting="3 to 63 contexts on a line", details=rows)


@claims.add(
    kind="paper",
    statement="At each number of samples, batch learning loses less than its dimension allows.",
    metric="90th percentile of cut-off loss / bound, at the worst number of samples",
    baseline="the classical bound for m samples, (2 / m) (sg log2(2 e m / sg) + log2(20))",
    bar="<= 1",
    paper="Theorem 4.7, whose constants we could not read",
)
def loss_within_sample_bound(run: Run) -> Measurement:
    """Measure the paper's `minimax`, with no margin. The bound may fail for one sample in ten."""
    inputs = [{"seed": seed, "sizes": _CURVE} for seed in run.seeds(quick=4, full=20)]
    rows, details, cases = run.map(experiments.sample_trial, inputs), [], {}
    for at, size in enumerate(_CURVE):
        losses = np.array([row["losses"][at] for row in rows])
        bounds = np.array([experiments.sample_bound(row["sg"], size, _FAILURE) for row in rows])
        cases[f"{size} samples"] = quantile((losses / bounds[:, None]).ravel(), 1 - _FAILURE)
        details.append(
            {
                "samples": size,
                "mean loss": losses.mean(),
                "90th percentile": np.quantile(losses, 1 - _FAILURE),
                "sn / samples": np.mean([row["sn"] for row in rows]) / size,
                "bound from sg": bounds.mean(),
            }
        )
    setting = "synthetic parks of one payoff table, 200 contexts and 2 features; stumps; gamma 0.05"
    return worst(cases, setting=setting, details=details)


@claims.add(
    kind="ours",
    statement="From 80 samples, the guarded batch rule is within gamma in nearly all contexts.",
    metric="cut-off loss at 80 samples",
    baseline="the paper's minimax; a decision tree, then optimize; minimax over all types (blind)",
    bar="<= 0.03",
    paper="Theorem 4.7, for minimax",
)
def batch_learning(run: Run) -> Measurement:
    """Draw a true stump and a sample, and score every context."""
    inputs = [{"seed": seed, "sizes": _SAMPLES} for seed in run.seeds(quick=5, full=30)]
    rows = run.map(experiments.batch_trial, inputs)
    return mean(
        [row["80"]["guarded"] for row in rows],
        setting="synthetic parks of 200 contexts and 2 features; stumps; gamma 0.05; 3 draws each",
        details=[{"samples": n, **_means([row[str(n)] for row in rows])} for n in _SAMPLES],
    )


@claims.add(
    kind="ours",
    statement="The search finds the same least regret as trying every profile of responses.",
    metric="largest difference",
    baseline="one scipy.optimize.linprog for each profile",
    bar="<= 1e-9",
)
def search_is_exact(run: Run) -> Measurement:
    """Use the games that are timed."""
    rows = _timed(run, _SMALL)
    error = max(row["enumeration error"] for row in rows)
    return exact(error, n=len(rows), setting="security games of 5 targets and 3 types")


@claims.add(
    kind="speed",
    statement="The search is faster than trying every profile of responses.",
    metric="its CPU time / ours",
    baseline="one scipy.optimize.linprog for each profile",
    bar=">= 30",
)
def faster_than_enumeration(run: Run) -> Measurement:
    """Time one round, from a game that has solved nothing."""
    return _ratio(_timed(run, _SMALL), "enumeration", "security games of 5 targets and 3 types")


@claims.add(
    kind="speed",
    statement="The search is faster than a mixed-integer program.",
    metric="its CPU time / ours, at the worse size",
    baseline="a big-M program in scipy.optimize.milp",
    bar=">= 5",
)
def faster_than_milp(run: Run) -> Measurement:
    """Time both sizes, and show that the answers agree."""
    sizes = {"5 targets, 3 types": _timed(run, _SMALL), "20 targets, 5 types": _timed(run, _LARGE)}
    details = [
        _times(rows, "MILP") | {"largest difference": max(row["MILP error"] for row in rows)}
        for rows in sizes.values()
    ]
    cases = {name: _ratio(rows, "MILP") for name, rows in sizes.items()}
    return worst(cases, setting="security games with 2 and 5 resources", details=details)


@claims.add(
    kind="speed",
    statement="A plan with the default margin takes at most twice as long as a textbook one.",
    metric="CPU time with the margin / without, at the worse size",
    baseline="margin=0",
    bar="<= 2",
)
def margin_is_quick(run: Run) -> Measurement:
    """Time one round, from a game that has solved nothing."""
    sizes = {"5 targets, 3 types": _timed(run, _SMALL), "20 targets, 5 types": _timed(run, _LARGE)}
    cases = {name: _ratio(rows, "with margin") for name, rows in sizes.items()}
    details = [_times(rows, "with margin") for rows in sizes.values()]
    return worst(cases, setting="security games with 2 and 5 resources", details=details)
