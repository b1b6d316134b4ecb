"""The claims: the false-acceptance rate and the benign traffic that it costs, then the service."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    NotMeasured,
    Run,
    exact,
    mean,
    paired_difference,
    paired_ratio,
    quantile,
    run_isolated,
    worst,
)
from . import baselines, detectors, experiments, processes
from .experiments import SHAPES_DESCRIBED, Columns, as_columns

claims = ClaimSet()

_STRONG = ["G(2)", "G(3)", "char4 token", "char4 gibberish", "char4 sentence", "minilm_md token"]
_WEAK = ["G(1)", "minilm_md gibberish", "minilm_md sentence"]
_SHAPES = [
    f"{shape} {area}" for shape in ("skewed", "heavy-tailed", "bimodal") for area in (0.9, 0.95)
]
_MIXED = ["normal 0.9", "normal 0.95", "normal 0.99", *_SHAPES, *_STRONG[2:]]
_SHARES = [0.02, 0.2, 0.4, 0.6]

_USUAL = "alpha 0.05, 20,000 items, 2,000 calibration scores"
_RATE, _FIXED = "mean false-acceptance rate", "a threshold at the benign 95th percentile"
_ORACLE = "the best threshold, given the labels"


def _seeds(run: Run) -> list[int]:
    return run.seeds(quick=20, full=200)


def _steady(
    run: Run, names: Sequence[str], *, share: float = 0.2, paper: bool = False
) -> dict[str, Columns]:
    shared = {"share": share, "n": 2000, "paper": paper, "seeds": _seeds(run)}
    found = run.map(experiments.steady, [{"detector": name, **shared} for name in names])
    return dict(zip(names, found, strict=True))


def _means(cases: Mapping[str, Columns], *keys: str) -> list[dict[str, Any]]:
    return [
        {"case": name, **{key: np.mean(columns[key]) for key in keys if key in columns}}
        for name, columns in cases.items()
    ]


def _worst_rate(cases: Mapping[str, Columns], setting: str) -> Measurement:
    return worst(
        {name: mean(columns["rank_far"]) for name, columns in cases.items()},
        setting=f"{_USUAL}; {setting}",
        details=_means(cases, "auroc", "rank_far", "paper_far", "fixed_far", "rank_power"),
    )


def _power_ratio(columns: Columns) -> Measurement:
    """Return mean power / the oracle's, with an interval by the delta method."""
    own, best = np.array(columns["rank_power"]), np.array(columns["oracle_power"])
    ratio = own.mean() / best.mean()
    return mean(ratio + (own - ratio * best) / best.mean())


@claims.add(
    kind="paper",
    statement="The rate is held when the detector's AUROC is 0.9 or more.",
    metric=_RATE,
    baseline=_FIXED,
    bar="<= 0.06",
)
def rate_is_held(run: Run) -> Measurement:
    """G(d) is N(0,1) against N(d,1); the others are real scores."""
    return _worst_rate(_steady(run, _STRONG, paper=True), "20% attacks")


@claims.add(
    kind="paper",
    statement="It adapts to anything from 2% to 60% attacks.",
    metric=_RATE,
    baseline=_FIXED,
    bar="<= 0.06",
)
def adapts_to_attack_share(run: Run) -> Measurement:
    """The gate is never told the share."""
    cases = {
        f"{share:.0%} attacks": _steady(run, ["G(2.5)"], share=share, paper=True)["G(2.5)"]
        for share in (0.02, 0.1, 0.2, 0.4, 0.6)
    }
    return _worst_rate(cases, "G(2.5)")


@claims.add(
    kind="paper",
    statement="It accepts nearly as much benign traffic as the best threshold.",
    metric="mean power / the oracle's",
    baseline=_ORACLE,
    bar=">= 0.85",
)
def power_is_kept(run: Run) -> Measurement:
    """The streams are those of `rate_is_held`."""
    cases = _steady(run, _STRONG, paper=True)
    return worst(
        {name: _power_ratio(columns) for name, columns in cases.items()},
        setting=f"{_USUAL}; 20% attacks",
        details=_means(cases, "rank_power", "paper_power", "oracle_power"),
    )


@claims.add(
    kind="paper",
    statement="It lets in a smaller share of attacks than online FDR tests do.",
    metric="its rate minus the test's",
    baseline="online-fdr's LORD++ and SAFFRON, on the same p-values",
    bar="< 0",
)
def beats_online_fdr(run: Run) -> Measurement:
    """Those tests bound false alarms among rejected items, which is another aim."""
    run.require("online_fdr")
    rows = run.map(baselines.against_online_fdr, [{"seed": seed} for seed in _seeds(run)])
    cases = {name: experiments.as_columns(row[name] for row in rows) for name in rows[0]}
    own = cases["rank"]["far"]
    return worst(
        {name: paired_difference(own, cases[name]["far"]) for name in ("LORD++", "SAFFRON")},
        setting="G(2.5), 20% attacks, 5,000 items",
        details=_means(cases, "far", "power"),
    )


@claims.add(
    kind="paper",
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
    kind="paper",
    statement="The rate is held for weak detectors too.",
    metric=_RATE,
    baseline=_FIXED,
    bar="<= 0.06",
)
def holds_for_weak_detectors(run: Run) -> Measurement:
    """Their attacks often score among the most benign items."""
    return _worst_rate(_steady(run, _WEAK, paper=True), "20% attacks; AUROC 0.76 to 0.86")


for _name, _attacks in (("backdoors", "backdoor triggers"), ("jailbreaks", "jailbreak prompts")):
    claims.not_measured(
        f"controls_{_name}",
        kind="paper",
        statement=f"The rate is held against {_attacks} aimed at language models.",
        reason="postprint holds no attacks and no attacked models. Harmless changes to bank "
        "queries stand in for them in the other claims.",
    )


@claims.add(
    kind="ours",
    statement="The rate is held on skewed, heavy-tailed and bimodal scores.",
    metric=_RATE,
    baseline=_FIXED,
    bar="<= 0.06",
)
def holds_for_other_shapes(run: Run) -> Measurement:
    """The defaults were chosen without these."""
    return _worst_rate(_steady(run, _SHAPES), f"20% attacks; {SHAPES_DESCRIBED}")


def _mixes(run: Run) -> dict[tuple[str, str], Columns]:
    by_share = {f"{share:.0%}": _steady(run, _MIXED, share=share) for share in _SHARES}
    return {(name, share): by_share[share][name] for name in _MIXED for share in by_share}


def _worst_mix(cells: Mapping[tuple[str, str], Measurement], setting: str) -> Measurement:
    rows: dict[str, dict[str, Any]] = {name: {"detector": name} for name in _MIXED}
    for (name, share), cell in cells.items():
        rows[name][f"{share} attacks"] = cell.value
    cases = {f"{name} at {share} attacks": cell for (name, share), cell in cells.items()}
    return worst(cases, setting=setting, details=list(rows.values()))


@claims.add(
    kind="ours",
    statement="The rate is held for every detector of AUROC 0.9 or more, at every attack share.",
    metric=_RATE,
    bar="<= 0.06",
)
def holds_in_every_mix(run: Run) -> Measurement:
    """The hard corner is a detector at 0.9 with more attacks than benign items."""
    mixes = _mixes(run)
    found = _worst_mix(
        {cell: mean(columns["rank_far"]) for cell, columns in mixes.items()},
        f"{_USUAL}; mimics are the attacks that score below the benign median",
    )
    details = [
        {**row, "mimics": f"{np.mean(mixes[row['detector'], '60%']['mimics']):.1%}"}
        for row in found.details
    ]
    return dataclasses.replace(found, details=details)


@claims.add(
    kind="ours",
    statement="Power is kept for each of those detectors and shares at which the rate is held.",
    metric="mean power / the oracle's",
    baseline=_ORACLE,
    bar=">= 0.85",
)
def power_in_every_mix(run: Run) -> Measurement:
    """The streams are those of `holds_in_every_mix`."""
    return _worst_mix(
        {
            cell: _power_ratio(columns)
            for cell, columns in _mixes(run).items()
            if np.mean(columns["rank_far"]) <= 0.06
        },
        f"{_USUAL}; blank where the rate is above 0.06, since power bought so does not count",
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
    return mean(found["rank_power"], setting=f"{_USUAL}; no attacks", details=details)


@claims.add(
    kind="ours",
    statement="The scale of the scores changes no decision.",
    metric="decisions changed by exp(2s)",
    baseline="the paper's estimator",
    bar="<= 0",
)
def scale_is_irrelevant(run: Run) -> Measurement:
    """A perplexity and its logarithm are the same detector."""
    [found] = run.map(experiments.rescaled, [{"seeds": _seeds(run)}])
    details = [
        {
            "estimator": name,
            "changed_per_stream": np.mean(found[f"{name}_changed"]),
            "far_after": np.mean(found[f"{name}_far"]),
        }
        for name in ("rank", "paper")
    ]
    changed = found["rank_changed"]
    return exact(sum(changed), n=len(changed), setting=f"{_USUAL}; G(2)", details=details)


@claims.add(
    kind="ours",
    statement="A window limits the damage of a burst.",
    metric="mean rate during the burst",
    baseline="no window",
    bar="<= 0.1",
)
def window_follows_a_burst(run: Run) -> Measurement:
    """Without one, the room saved in quiet times is spent on the burst."""
    short, none = run.map(
        experiments.burst, [{"window": w, "seeds": _seeds(run)} for w in (500, None)]
    )
    return mean(
        short["far"],
        setting=f"{_USUAL}; G(2.5), 2% attacks, then 50% in the last 3,000",
        details=_means({"window 500": short, "no window": none}, "far", "power"),
    )


@claims.add(
    kind="ours",
    statement="The rate is held when both real detectors are run again from the queries.",
    metric=_RATE,
    baseline=_FIXED,
    bar="<= 0.06",
)
def holds_for_rerun_detectors(run: Run) -> Measurement:
    """The real cases of `rate_is_held`, with none of the shipped scores."""
    if run.preset == "quick":
        raise NotMeasured("Only the full preset runs the detectors.")
    kinds = {"char4": ["token", "gibberish", "sentence"], "minilm_md": ["token"]}
    jobs = [{"detector": name, "kinds": kinds[name], "seeds": _seeds(run)} for name in kinds]
    found = dict(zip(kinds, run.map(detectors.rescore, jobs), strict=True))
    cases = {f"{name} {kind}": found[name]["kinds"][kind] for name in kinds for kind in kinds[name]}
    gap = max(each["gap"] for each in found.values())
    return _worst_rate(
        cases,
        f"20% attacks, newly drawn, with another sentence; "
        f"the median benign score is {gap:.1g} from the shipped one",
    )


_STRAINS: dict[str, dict[str, Any]] = {
    "attacks score as benign: G(0)": {"detector": "G(0)"},
    "benign scores drift down by 0.3": {"drift": -0.3},
    "benign scores drift up by 0.3": {"drift": 0.3},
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
        experiments.strained, [{**each, "seeds": _seeds(run)} for each in _STRAINS.values()]
    )
    return mean(
        found[0]["far"],
        setting=f"{_USUAL}; 20% attacks and G(2.5) unless stated",
        details=_means(dict(zip(_STRAINS, found, strict=True)), "far", "power"),
    )


# Running a gate: its speed and memory, its server, and its file.
_LOOP = "the paper's method as a loop of NumPy and SciPy calls"
_TIMED = f"G(2.5), {baselines.TIMED_ITEMS:,} items, 20% attacks after the first "
_TIMED += f"{baselines.QUIET_START:,}"


def _speedup(run: Run, job: Callable[..., Any], peer: str, own: str, setting: str) -> Measurement:
    inputs = [{"seed": seed} for seed in run.seeds(quick=5, full=20)]
    times = as_columns(run.map(job, inputs, timed=True))
    shown = [name for name in times if name == peer or name.partition(",")[0] == own]
    details = [{"call": name, "microseconds_per_item": np.median(times[name])} for name in shown]
    return paired_ratio(times[peer], times[own], setting=f"{_TIMED}; {setting}", details=details)


@claims.add(
    kind="speed",
    statement="decide_many is faster than an online FDR test.",
    metric="CPU time an item, the test's / ours",
    baseline="online-fdr's Saffron.test_one",
    bar=">= 5",
)
def faster_than_online_fdr(run: Run) -> Measurement:
    """The peer is at its fastest here."""
    run.require("online_fdr")
    setting = "SAFFRON is given its p-values, and the benign start spares it slow discoveries"
    return _speedup(run, baselines.time_saffron, "SAFFRON", "decide_many", setting)


@claims.add(
    kind="speed",
    statement="decide_many is faster than a plain loop.",
    metric="CPU time an item, the loop's / ours",
    baseline=_LOOP,
    bar=">= 100",
)
def faster_than_plain_loop(run: Run) -> Measurement:
    """The loop takes the same time for every item, so a few are enough."""
    setting = f"the loop runs {baselines.LOOP_ITEMS} of them"
    return _speedup(run, baselines.time_gate, "plain loop", "decide_many", setting)


@claims.add(
    kind="speed",
    statement="So are single calls of decide.",
    metric="CPU time an item, the loop's / ours",
    baseline=_LOOP,
    bar=">= 20",
)
def single_calls_are_fast(run: Run) -> Measurement:
    """This is what `Guard` and the server pay."""
    setting = f"the loop runs {baselines.LOOP_ITEMS} of them"
    return _speedup(run, baselines.time_gate, "plain loop", "decide", setting)


@claims.add(
    kind="ours",
    statement="Memory is constant over ten million items.",
    metric="peak MB after ten million items, minus that after one million",
    bar="<= 2",
)
def memory_is_constant(run: Run) -> Measurement:
    """Keeping one byte an item would add 9 MB."""
    processes.decide_batches(run.seed, 1)  # or the first process might have to compile
    few, many = (
        run_isolated(processes.decide_batches, {"seed": run.seed, "batches": batches})
        for batches in (10, 100)
    )
    return exact(
        (many.peak_bytes - few.peak_bytes) / 1e6,
        setting="two fresh processes, batches of 100,000",
        details=[{"items": each.value, "peak_MB": each.peak_bytes / 1e6} for each in (few, many)],
    )


def _loads(run: Run) -> tuple[list[dict[str, Any]], int, str]:
    requests, seeds = run.pick(quick=4000, full=16_000), run.seeds(quick=2, full=5)
    inputs = [{"seed": seed, "requests": requests} for seed in seeds]
    setting = (
        f"{len(seeds)} runs of {requests:,} single scores from {processes.CLIENTS} keep-alive "
        "clients on loopback"
    )
    return run.map(processes.load_server, inputs, timed=True), requests * len(seeds), setting


@claims.add(
    kind="ours",
    statement="The library, the server and a stopped and resumed stream decide alike.",
    metric="decisions that differ from decide_many's in any field",
    bar="<= 0",
)
def interfaces_agree(run: Run) -> Measurement:
    """Risks are compared to the last bit."""
    rows, total, setting = _loads(run)
    return exact(
        sum(sum(row["differing"].values()) for row in rows),
        n=total,
        setting=f"{setting}, replayed in the server's order",
    )


@claims.add(
    kind="ours",
    statement="Concurrent clients get distinct t with no gaps.",
    metric="values of t missing from the answers or the saved file",
    bar="<= 0",
)
def server_is_gapless(run: Run) -> Measurement:
    """A repeated t would leave another missing."""
    rows, total, setting = _loads(run)
    return exact(sum(row["gaps"] for row in rows), n=total, setting=setting)


@claims.add(kind="ours", statement="The server's throughput.", metric="requests a second")
def server_throughput(run: Run) -> Measurement:
    """Wall-clock time, so a busy machine lowers it."""
    rows, _, setting = _loads(run)
    return mean(
        [row["requests_per_second"] for row in rows],
        setting=f"{setting}; wall-clock time, with the clients on the same machine",
    )


@claims.add(kind="ours", statement="The server's latency.", metric="99th percentile, milliseconds")
def server_latency(run: Run) -> Measurement:
    """Each client sends again as soon as it is answered, so this is mostly queueing."""
    rows, _, setting = _loads(run)
    return mean(
        [row["p99_ms"] for row in rows],
        setting=f"{setting}, all sending without pause",
        details=[{key: row[key] for key in ("median_ms", "p99_ms")} for row in rows],
    )


@claims.add(
    kind="ours",
    statement="kill -9 never corrupts the state.",
    metric="kills after which the file does not resume exactly",
    bar="<= 0",
)
def survives_kill(run: Run) -> Measurement:
    """The resumed gate must decide the rest as an uninterrupted one does."""
    resumed = run.map(processes.kill_stream, [{"seed": s} for s in run.seeds(quick=3, full=30)])
    setting = f"{len(resumed)} streams that save after every item, each killed at a random moment"
    return exact(resumed.count(False), n=len(resumed), setting=setting)
