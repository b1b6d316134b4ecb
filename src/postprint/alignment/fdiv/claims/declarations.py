"""What fdiv claims, and how each figure follows from the studies."""

from statistics import fmean, geometric_mean
from typing import Any

from postprint.claims import ClaimSet, Measurement, Run, exact, mean, paired_ratio, quantile, worst
from ..algorithm.divergences import NAMES
from ..algorithm.learner import SHORTLIST
from . import experiments

claims = ClaimSet()

_SIZES: dict[str, dict[str, Any]] = {
    "quick": {"seeds": 10, "rounds": 16_000, "etas": [2.0], "races": 5, "answers": 40},
    "full": {"seeds": 50, "rounds": 64_000, "etas": [2.0, 10.0], "races": 10, "answers": 100},
}
_LABELS, _PROMPTS, _PEER_PROMPTS = 2000, 10_000, 20


def _seeds(run: Run, size: str = "seeds") -> list[int]:
    return run.seeds(quick=_SIZES["quick"][size], full=_SIZES["full"][size])


def _rates(run: Run, method: str, figure: str) -> dict[str, list[float]]:
    """Return a figure on every seed, for each divergence and eta."""
    size, seeds = _SIZES[run.preset], _seeds(run)
    cases = {f"{name}, eta {eta:g}": (name, eta) for eta in size["etas"] for name in NAMES}
    jobs = [
        {"seed": seed, "divergence": name, "eta": eta, "method": method, "rounds": size["rounds"]}
        for name, eta in cases.values()
        for seed in seeds
    ]
    rows = iter(run.map(experiments.rates, jobs))
    return {case: [next(rows)[figure] for _ in seeds] for case in cases}


def _synthetic(run: Run) -> str:
    return (
        f"synthetic: {experiments.CONTEXTS} contexts, {experiments.ACTIONS} actions, 25 features; "
        f"{_SIZES[run.preset]['rounds']:,} rounds; {len(_seeds(run))} seeds"
    )


def _in_every_case(run: Run, cases: dict[str, Measurement], **columns: Any) -> Measurement:
    """Return the worst case. Each of `columns` has further samples by case, shown as means."""
    details = [
        {"case": case, "value": found.value, "low": found.bounds[0], "high": found.bounds[1]}
        | {name: fmean(samples[case]) for name, samples in columns.items()}
        for case, found in cases.items()
    ]
    return worst(cases, setting=_synthetic(run), details=details)


def _gap_ratio(run: Run, methods: list[str], baselines: list[str], pick: Any) -> Measurement:
    """Return for each case one of the ratios between a method's last gap and a baseline's."""
    gaps = {name: _rates(run, name, "gap") for name in (*methods, *baselines)}
    cases = {
        case: pick(
            (
                paired_ratio(gaps[one][case], gaps[two][case])
                for one in methods
                for two in baselines
            ),
            key=lambda ratio: ratio.bounds[1],
        )
        for case in gaps[methods[0]]
    }
    wasted = {f"{name}_self_duels": _rates(run, name, "self_duels") for name in methods}
    return _in_every_case(run, cases, **gaps, **wasted)


@claims.add(
    kind="paper",
    statement="With optimism, regret grows like log T under every divergence.",
    metric="regret in (T/2, T] / that in (T/4, T/2]: 1 for log T, 1.41 for sqrt T, 2 for T",
    baseline="passive sampling, whose ratio is 2",
    bar="<= 1.25",
    paper="O(log T)",
)
def logarithmic_regret(run: Run) -> Measurement:
    """Measure the doubling ratio, as a geometric mean over the seeds."""
    ratios = _rates(run, "optimism", "doubling")
    cases = {case: paired_ratio(each, [1.0] * len(each)) for case, each in ratios.items()}
    regrets = {
        f"{method}_regret": _rates(run, method, "regret")
        for method in ("optimism", "greedy", "passive")
    }
    return _in_every_case(run, cases, passive_ratio=_rates(run, "passive", "doubling"), **regrets)


@claims.add(
    kind="paper",
    statement="With derivative sampling, the gap falls like 1/T under every divergence.",
    metric="slope of log gap against log rounds, from T/8 to T",
    baseline="the usual rate, a slope of -0.5; the details have passive sampling's too",
    bar="<= -0.75",
    paper="O(1/T)",
)
def gap_falls_fast(run: Run) -> Measurement:
    """Fit a slope to each seed's curve."""
    cases = {case: mean(each) for case, each in _rates(run, "derivative", "slope").items()}
    return _in_every_case(
        run,
        cases,
        passive_slope=_rates(run, "passive", "slope"),
        self_duels=_rates(run, "derivative", "self_duels"),
    )


@claims.add(
    kind="paper",
    statement="Derivative sampling converges fastest.",
    metric="its last gap / that of the better baseline",
    baseline="optimism and greedy sampling",
    bar="< 1",
    paper="fastest in its experiments",
)
def derivative_is_fastest(run: Run) -> Measurement:
    """Hold it against each baseline, seed by seed."""
    return _gap_ratio(run, ["derivative"], ["optimism", "greedy"], max)


@claims.add(
    kind="ours",
    statement="The paper's samplers save labels. This is our question: the paper does not say so.",
    metric="last gap of the better of optimism and derivative / passive sampling's",
    baseline="passive sampling, with as many rounds: a reply against itself costs one",
    bar="< 1",
)
def paper_samplers_save_labels(run: Run) -> Measurement:
    """Give the paper the better of its two in each case."""
    return _gap_ratio(run, ["optimism", "derivative"], ["passive"], min)


def _few_labels(run: Run, task: str, reward: str) -> Measurement:
    if task == "gsm8k":
        experiments.gsm8k_rows()  # missing data shows before any job starts
    seeds = _seeds(run)
    jobs = [{"seed": seed, "task": task, "rounds": _LABELS} for seed in seeds]
    rows = [each[reward] for each in run.map(experiments.few_labels, jobs)]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    settings = {
        "synthetic": "synthetic",
        "fitted": f"{experiments.GSM8K_PROBLEMS} GSM8K problems; a reward that the 25 features "
        "express",
        "correctness": f"{experiments.GSM8K_PROBLEMS} GSM8K problems; the reward is correctness",
    }
    samplers = {
        "information": f"information, among {SHORTLIST} prompts",
        "one_prompt": "information, within one prompt",
        "passive": "passive",
        "passive_by_rounds": "passive, paying for replies against themselves",
        "start": "no labels",
    }
    details = []
    for name in filter(columns.__contains__, samplers):
        ratio = paired_ratio(columns[name], columns["passive"])
        details.append(
            {"sampler": samplers[name], "gap": fmean(columns[name]), "ratio": ratio.value}
            | dict(zip(("low", "high"), ratio.bounds, strict=True))
        )
    return paired_ratio(
        columns["information"],
        columns["passive"],
        setting=f"{settings[reward]}; {_LABELS:,} simulated labels; each duel the best of "
        f"{SHORTLIST} prompts' pairs; reverse KL, eta 2; {len(seeds)} seeds",
        details=details,
    )


_FEW_LABELS: dict[str, Any] = {
    "kind": "ours",
    "metric": "its gap / passive sampling's",
    "baseline": "a random prompt and pair, with as many labels: a reply against itself is free",
}


@claims.add(
    statement="Choosing prompt and pair by information saves labels.", bar="<= 0.7", **_FEW_LABELS
)
def information_saves_labels(run: Run) -> Measurement:
    """Compare the gaps on the synthetic task."""
    return _few_labels(run, "synthetic", "synthetic")


@claims.add(statement="It saves labels on real text.", bar="<= 0.7", **_FEW_LABELS)
def information_on_text(run: Run) -> Measurement:
    """Take for the reward the least-squares fit of 3 times correctness."""
    return _few_labels(run, "gsm8k", "fitted")


@claims.add(statement="No sampler mends features that miss the reward.", **_FEW_LABELS)
def raw_correctness(run: Run) -> Measurement:
    """Take correctness itself, which words hardly show."""
    return _few_labels(run, "gsm8k", "correctness")


def _races(run: Run) -> tuple[dict[str, list[dict[str, float]]], str]:
    sizes = {"prompts": _PROMPTS, "peer_prompts": _PEER_PROMPTS}
    seeds = _seeds(run, "races")
    found = {
        name: run.map(
            experiments.race, [{"seed": x, "name": name, **sizes} for x in seeds], timed=True
        )
        for name in NAMES
    }
    return found, (
        f"{len(seeds)} sets of {_PROMPTS:,} prompts with {experiments.CANDIDATES} candidates, "
        f"of which SLSQP solves {_PEER_PROMPTS} each; eta 2"
    )


@claims.add(
    kind="ours",
    statement="The policy is the optimum under every divergence.",
    metric="largest difference in a probability",
    baseline="SciPy's SLSQP",
    bar="<= 1e-5",
)
def policy_is_exact(run: Run) -> Measurement:
    """Compare all the prompts that both solved."""
    races, setting = _races(run)
    cases = {
        name: exact(max(row["difference"] for row in rows), n=len(rows) * _PEER_PROMPTS)
        for name, rows in races.items()
    }
    return worst(cases, setting=setting)


@claims.add(
    kind="speed",
    statement="The policy is found far faster than by a general solver.",
    metric="SLSQP's CPU time for a prompt / ours",
    baseline="SciPy's SLSQP with exact gradients, prompt by prompt",
    bar=">= 500",
)
def faster_than_slsqp(run: Run) -> Measurement:
    """Time both in each job."""
    races, setting = _races(run)
    cases, details = {}, []
    for name, rows in races.items():
        times = {key: [row[key] for row in rows] for key in ("slsqp_microseconds", "microseconds")}
        cases[name] = paired_ratio(*times.values())
        typical = {key: geometric_mean(values) for key, values in times.items()}
        details.append({"divergence": name, "ratio": cases[name].value, **typical})
    return worst(cases, setting=setting, details=details)


@claims.add(
    kind="ours",
    statement="The policy stays finite with tiny reference probabilities and huge rewards.",
    metric="prompts whose policy is no distribution, or whose divergence is not finite",
    bar="<= 0",
)
def stays_finite(run: Run) -> Measurement:
    """Count the failures under all seven divergences."""
    [seed] = run.seeds(quick=1, full=1)
    counts = run.map(
        experiments.failures, [{"seed": seed, "name": name, "prompts": _PROMPTS} for name in NAMES]
    )
    setting = "reference probabilities down to 1e-300, rewards up to 1e300"
    return exact(sum(counts), n=_PROMPTS * len(NAMES), setting=setting)


@claims.add(
    kind="ours",
    statement="A person does not wait between duels.",
    metric="CPU milliseconds to refit, save and choose the next duel; 90th percentile",
    bar="< 100",
)
def refit_is_quick(run: Run) -> Measurement:
    """Time single answers, late in a long session."""
    prompts, [seed] = len(experiments.gsm8k_rows()), run.seeds(quick=1, full=1)
    job = {"seed": seed, "labels": _LABELS, "answers": _SIZES[run.preset]["answers"]}
    [waits] = run.map(experiments.waits, [job], timed=True)
    return quantile(waits, 0.9, setting=f"{prompts:,} GSM8K problems, after {_LABELS:,} labels")
