"""What pergrad claims, and how each figure follows from the trials."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    NotMeasured,
    Row,
    Run,
    exact,
    mean,
    paired_difference,
    paired_ratio,
    worst,
)
from postprint.core import extras
from ..api.comparison import best_rate
from . import experiments, timings

claims = ClaimSet()


_MODELS = {
    "mlp": "JAX, an MLP of 256-512-512-10 at batch 256",
    "short": "JAX, a Transformer of 2 layers, width 256, length 16, vocabulary 2,000, at batch 32",
    "long": "JAX, a Transformer of 2 layers, width 64, length 128, vocabulary 256, at batch 16",
    "torch_mlp": "PyTorch, an MLP of 256-512-512-10 at batch 256",
    "torch_sequences": "PyTorch, an MLP of 256-512-512-10 on 32 sequences of length 16",
    "torch_transformer": "PyTorch, a Transformer of 2 layers, width 128, on 16 sequences whose "
    "length changes from 24 to 40",
}
_TIMING = "Mean and mean square, on one core; the interval is over rounds that take turns"
_PLACEMENTS = ("early", "middle", "late")
# The best rates for 300 steps, found on a seed that no claim reports.
_RATES = {
    "adam": 0.02,
    "micro_adam": 0.06,
    "micro_adam_var": 0.06,
    "micro_adam_msq": 0.007,
    "sign_late": 0.004,
    "sign_middle": 0.02,
    "sign_early": 0.04,
}


def _bench(run: Run, case: str) -> dict[str, Row]:
    only = ["plain", "pergrad"]
    if case in timings.TORCH_BATCHES:
        run.require("torch")
        only += ["vmap", "opacus", "backpack"]
    elif run.preset == "full":
        only += ["pergrad_token", "vmap", "micro_grad"]
    [seed], rounds = run.seeds(quick=1, full=1), run.pick(quick=5, full=12)
    job = {"case": case, "only": only, "rounds": rounds, "seed": seed}
    [rows] = run.map(timings.time_case, [job], timed=True)
    return {row["name"]: row for row in rows}


def _time_ratio(run: Run, cases: Sequence[str], pairs: Sequence[tuple[str, str]]) -> Measurement:
    """Return the worst, over models and pairs of variants, of the first's time by the second's."""
    tables = {case: _bench(run, case) for case in cases}
    ratios = {}
    for (case, rows), pair in itertools.product(tables.items(), pairs):
        if missing := [name for name in pair if name not in rows]:
            raise NotMeasured(f"{missing[0]} could not run this model.")
        times = (rows[name]["round_seconds"] for name in pair)
        ratios[f"{case}: {' / '.join(pair)}"] = paired_ratio(*times)
    columns = ("name", "ratio", "temp_bytes")
    details = [
        {"model": case} | {key: row[key] for key in columns}
        for case, rows in tables.items()
        for row in rows.values()
    ]
    setting = ". ".join([*(_MODELS[case] for case in cases), _TIMING])
    return worst(ratios, setting=setting, details=details)


def _need_backpack(run: Run) -> None:
    if not extras.is_importable("backpack"):
        raise NotMeasured("Needs BackPACK, which is in no extra: pip install backpack-for-pytorch")
    run.require("backpack")


@claims.add(
    kind="ours",
    statement="The mean squares are those of a loop over single examples.",
    metric="largest error, as a share of the largest value",
    baseline="single-example gradients, squared and summed in float64",
    bar="<= 1e-5",
)
def matches_a_loop(run: Run) -> Measurement:
    """Read the errors of the timed runs."""
    in_torch = timings.TORCH_BATCHES if extras.is_importable("torch") else ()
    cases = ["mlp", *timings.TRANSFORMERS, *in_torch]
    details = [{"model": x, "error": _bench(run, x)["pergrad"]["max_error"]} for x in cases]
    error = max(row["error"] for row in details)
    return exact(error, n=len(cases), setting="the timed models, in float32", details=details)


@claims.add(
    kind="paper",
    statement="The statistics add little time on Transformers.",
    metric="our CPU time / its",
    baseline="a plain gradient",
    bar="<= 1.5",
    paper="+17% with vmap, at 1.2B parameters",
)
def transformer_time(run: Run) -> Measurement:
    """Time short and long sequences."""
    return _time_ratio(run, list(timings.TRANSFORMERS), [("pergrad", "plain")])


@claims.add(
    kind="paper",
    statement="The statistics add little memory on Transformers.",
    metric="our scratch memory / its",
    baseline="a plain gradient",
    bar="<= 1.4",
)
def transformer_memory(run: Run) -> Measurement:
    """Ask the compiler."""
    tables = {case: _bench(run, case) for case in timings.TRANSFORMERS}
    return worst(
        {
            x: exact(y["pergrad"]["temp_bytes"] / y["plain"]["temp_bytes"])
            for x, y in tables.items()
        },
        setting="the same two models, by XLA's memory analysis",
    )


@claims.add(
    kind="paper",
    statement="The statistics add little time on MLPs.",
    metric="our CPU time / its",
    baseline="a plain gradient",
    bar="<= 2.3",
    paper="negligible",
)
def mlp_time(run: Run) -> Measurement:
    """Time the factored rule."""
    return _time_ratio(run, ["mlp"], [("pergrad", "plain")])


@claims.add(
    kind="speed",
    statement="In PyTorch, an MLP's statistics come sooner than from Opacus.",
    metric="its CPU time / ours",
    baseline="Opacus's GradSampleModule",
    bar=">= 10",
)
def beats_opacus(run: Run) -> Measurement:
    """Time the hooks on vectors."""
    run.require("opacus")
    return _time_ratio(run, ["torch_mlp"], [("opacus", "pergrad")])


@claims.add(
    kind="speed",
    statement="In PyTorch, the statistics add little time on short sequences.",
    metric="our CPU time / its",
    baseline="a plain gradient",
    bar="<= 1.7",
)
def short_sequences_time(run: Run) -> Measurement:
    """Time the hooks where they cannot factor."""
    return _time_ratio(run, ["torch_sequences"], [("pergrad", "plain")])


@claims.add(
    kind="speed",
    statement="In PyTorch, the checks that the statistics are exact add little to a run.",
    metric="CPU time of the run / that time less the checks'",
    baseline="the same run, without the time spent in the checks",
    bar="<= 1.03",
)
def checks_time(run: Run) -> Measurement:
    """Clock the probe and every step's checks, in runs that each start from a new model."""
    run.require("torch")
    jobs = [{"case": case, "seeds": run.seeds(quick=2, full=5)} for case in timings.CHECKED]
    ratios = run.map(timings.time_checks, jobs, timed=True)
    models = ". ".join(_MODELS[case] for case in timings.CHECKED)
    return worst(
        {case: mean(values) for case, values in zip(timings.CHECKED, ratios, strict=True)},
        setting=f"{models}. Each run is {timings.STEPS} steps of MicroAdam",
    )


@claims.add(
    kind="speed",
    statement="On an MLP, the hooks keep up with BackPACK.",
    metric="our CPU time / its",
    baseline="BackPACK's SumGradSquared",
    bar="<= 1.2",
)
def matches_backpack(run: Run) -> Measurement:
    """Time the one peer that also factors."""
    _need_backpack(run)
    return _time_ratio(run, ["torch_mlp"], [("pergrad", "backpack")])


@claims.add(
    kind="speed",
    statement="On short sequences, the hooks are faster than BackPACK.",
    metric="its CPU time / ours",
    baseline="BackPACK's SumGradSquared",
    bar=">= 3",
)
def beats_backpack_on_sequences(run: Run) -> Measurement:
    """Time it where it cannot factor."""
    _need_backpack(run)
    return _time_ratio(run, ["torch_sequences"], [("backpack", "pergrad")])


def _steps(run: Run) -> int:
    return run.pick(quick=300, full=1_000)


def _seeds(run: Run, purpose: str) -> list[int]:
    return run.seeds(quick=3, full=5, purpose=purpose)


def _train(run: Run, optimizer: str, purpose: str = "") -> Row:
    """Return an optimizer's rate and its loss on each seed, which is NaN if it diverged."""
    job, rate = {"optimizer": optimizer, "steps": _steps(run)}, _RATES[optimizer]
    row: Row = {"optimizer": optimizer}
    if run.preset == "full":
        [seed] = run.seeds(quick=1, full=1, purpose="tuning")
        rates = [rate * 2.0**power for power in range(-2, 3)]
        losses = run.map(experiments.train, [{**job, "rate": each, "seed": seed} for each in rates])
        rate = best_rate(dict(zip(rates, losses, strict=True)))
        row["rates_tried"] = f"{rates[0]:g} to {rates[-1]:g}"
    losses = run.map(
        experiments.train, [{**job, "rate": rate, "seed": seed} for seed in _seeds(run, purpose)]
    )
    return {**row, "rate": rate, "losses": np.array(losses, dtype=float)}


def _training_setting(run: Run) -> str:
    tuned = run.pick(quick="a rate tuned beforehand", full="the best of five rates on another seed")
    return f"the demo's Transformer, {_steps(run):,} steps, each optimizer at {tuned}"


def _loss_gap(run: Run, better: str, worse: str) -> Measurement:
    rows = [_train(run, name) for name in (better, worse)]
    losses = [row.pop("losses") for row in rows]
    details = [{**row, "loss": each.mean()} for row, each in zip(rows, losses, strict=True)]
    return paired_difference(*losses, setting=_training_setting(run), details=details)


for _id, _better, _worse, _statement, _paper in (
    ("late_beats_early", "sign_late", "sign_early", "The sign is better last than first.", "yes"),
    (
        "late_beats_middle",
        "sign_late",
        "sign_middle",
        "The sign is better after momentum than before.",
        "yes",
    ),
    (
        "mean_squared_beats_variance",
        "micro_adam_msq",
        "micro_adam_var",
        "Adam does better dividing by the squared mean than by the variance.",
        "yes",
    ),
    (
        "adam_beats_micro_adam",
        "adam",
        "micro_adam",
        "Adam does better with the batch's square than with its examples'.",
        "implied",
    ),
):
    claims.add(
        id=_id,
        kind="paper",
        statement=_statement,
        metric=f"held-out loss of {_better} less that of {_worse}",
        baseline=_worse,
        bar="< 0",
        paper=_paper,
    )(partial(_loss_gap, better=_better, worse=_worse))


@claims.add(
    kind="ours",
    statement="The higher the signal-to-noise ratio of what enters the sign, the lower the loss.",
    metric="share of the three pairs of placements that are ordered as predicted",
    baseline="one pair in the wrong order, which gives 2/3",
    bar="> 0.67",
)
def snr_predicts_placement(run: Run) -> Measurement:
    """Rank the placements by the ratio before the sign, and by their loss."""
    purpose = "prediction"  # this ratio was chosen after a look at the other claims' seeds
    batches = run.pick(quick=150, full=450)
    jobs = [{"batches": batches, "seed": seed} for seed in _seeds(run, purpose)]
    found = run.map(experiments.ratios_before_sign, jobs)
    ratios = np.array([[row[name] for name in _PLACEMENTS] for row in found])
    losses = np.stack([_train(run, f"sign_{x}", purpose)["losses"] for x in _PLACEMENTS], axis=1)
    first, second = np.triu_indices(len(_PLACEMENTS), 1)
    agrees = np.sign(
        (ratios[:, first] - ratios[:, second]) * (losses[:, second] - losses[:, first])
    )
    columns = {"snr_before": ratios, "loss": losses}
    return mean(
        (agrees.mean(axis=1) + 1) / 2,
        setting=f"{_training_setting(run)}. The ratios are the median element's mean over its "
        f"deviation, along the true gradient, in {batches} batches after {batches // 3} steps of "
        "Adam. No other claim uses these seeds",
        details=[
            {"placement": name} | {key: each[:, place].mean() for key, each in columns.items()}
            for place, name in enumerate(_PLACEMENTS)
        ],
    )


claims.not_measured(
    "language_models_at_scale",
    kind="paper",
    statement="The overhead and the optimizers' order hold for large language models.",
    reason="Needs accelerators.",
    paper="overhead at 1.2B parameters",
)
