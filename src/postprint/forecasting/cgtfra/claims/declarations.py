"""What cgtfra claims, and how each figure follows from the trials."""

import importlib.util
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    NotMeasured,
    Row,
    Run,
    column,
    exact,
    mean,
    paired_ratio,
    worst,
)
from ..algorithm.scoring import estimate_gap
from ..options import BASELINES
from . import costs, experiments, hosts

claims = ClaimSet()


# iTransformer's published MSE and MAE by horizon, as the S-Mamba paper's tables reprint them.
_PUBLISHED = {
    "ETTh1": {96: (0.386, 0.405), 192: (0.441, 0.436), 336: (0.487, 0.458), 720: (0.503, 0.491)},
    "ETTh2": {96: (0.297, 0.349)},
    "exchange": {96: (0.086, 0.206)},
}
_RECIPE: Row = {"d_model": 256, "loss": "mse", "learning_rate": 1e-4, "batch_size": 32, "epochs": 6}
_ETT = "lookback and horizon 96, rows ending at 8,640, 11,520 and 14,400, all 2,785 test windows"
_SETTINGS = {
    "ETTh1": f"ETTh1, {_ETT}",
    "ETTh2": f"ETTh2, {_ETT}",
    "exchange": "exchange rates, lookback and horizon 96, split 70/10/20",
    "illness": "illness, lookback 52, horizon 24, split 70/10/20",
    "planted": "4,000 synthetic rows of 4 drivers and 4 followers 12 steps behind, drawn afresh "
    "for each seed; lookback 48, horizon 12",
}
_BOOTSTRAP = "3 seeds; the interval resamples them, and blocks of one horizon of test origins"


def _seeds(run: Run) -> list[int]:
    return run.seeds(quick=3, full=3)


def _need_neuralforecast(run: Run) -> None:
    run.require_full()
    if importlib.util.find_spec("neuralforecast") is None:
        raise NotMeasured("Needs neuralforecast, which is in no extra: pip install neuralforecast")
    run.require("neuralforecast")


def _scores(run: Run, data: str, model: str, *, seeds: int = 3, **options: Any) -> list[Row]:
    if data not in ("planted", "illness"):
        run.require_full()
    chosen = _seeds(run)[: 1 if model in BASELINES else seeds]
    if data == "planted":  # cheap, and noisier, since each seed draws its own table
        chosen = run.seeds(quick=3, full=6)
    jobs = [{"data": data, "model": model, "seed": seed, "options": options} for seed in chosen]
    return run.map(experiments.score, jobs)


def _summary(label: str, rows: list[Row]) -> Row:
    keys = ("mse", "mae", "validation_mae")
    return {"model": label, **{key: float(np.mean(column(rows, key))) for key in keys}}


def _gap(run: Run, ours: list[Row], theirs: list[Row], metric: str) -> Measurement:
    own, other = (np.array([row["by_origin"][metric] for row in rows]) for rows in (ours, theirs))
    counts = np.array(ours[0]["by_origin"]["count"])
    return Measurement(*estimate_gap(own - other, counts, block=ours[0]["horizon"], seed=run.seed))


def _compare(run: Run, data: str, rival: str, metric: str) -> Measurement:
    ours, theirs = _scores(run, data, "cgtfra"), _scores(run, data, rival)
    details = [_summary("cgtfra", ours), _summary(rival, theirs)] if metric == "mse" else []
    setting = f"{_SETTINGS[data]}; {_BOOTSTRAP}"
    return replace(_gap(run, ours, theirs, metric), setting=setting, details=details)


@claims.add(
    kind="harness",
    statement="Our iTransformer reproduces its published ETTh1 figures.",
    metric="distance from the published MSE or MAE, whichever is further",
    baseline="MSE 0.386, MAE 0.405",
    bar="<= 0.005",
)
def reproduces_itransformer(run: Run) -> Measurement:
    """Train the backbone by its authors' recipe."""
    rows, cases = _scores(run, "ETTh1", "itransformer", **_RECIPE), {}
    for metric, published in zip(("mse", "mae"), _PUBLISHED["ETTh1"][96], strict=True):
        gap = mean(np.array(column(rows, metric)) - published)
        low, high = gap.bounds
        distances = (max(low, -high, 0.0), max(-low, high))
        cases[metric.upper()] = replace(gap, value=abs(gap.value), interval=distances)
    return worst(
        cases,
        setting=f"{_SETTINGS['ETTh1']}; width 256, MSE loss, rate 1e-4, batch 32, calendar "
        "tokens. To save time, 6 epochs of the recipe's 10, by when the rate has halved four times",
        details=[{key: row[key] for key in ("seed", "mse", "mae")} for row in rows],
    )


def _on_etth1(run: Run, metric: str) -> Measurement:
    return mean(column(_scores(run, "ETTh1", "cgtfra"), metric), setting=_SETTINGS["ETTh1"])


for _metric, _bar, _figure in (("mse", "<= 0.383", 0.386), ("mae", "<= 0.398", 0.405)):
    claims.add(
        id=f"beats_published_{_metric}",
        kind="paper",
        statement=f"cgtfra beats iTransformer's published {_metric.upper()} on ETTh1.",
        metric=f"test {_metric.upper()}, over seeds",
        baseline=f"the published {_figure}",
        bar=_bar,
    )(partial(_on_etth1, metric=_metric))

_RIVALS = {
    "itransformer": "an iTransformer of the same width, loss and schedule",
    "ridge": "ridge",
    "seasonal_naive": "the seasonal naive forecast",
    "naive": "the last value",
}
for _data, _rival, _metrics in (
    ("ETTh1", "itransformer", ("mse", "mae")),
    ("ETTh1", "ridge", ("mse", "mae")),
    ("ETTh1", "seasonal_naive", ("mse", "mae")),
    ("illness", "itransformer", ("mse",)),
    ("illness", "ridge", ("mse",)),
    ("ETTh2", "ridge", ("mse",)),
    ("exchange", "naive", ("mse",)),
):
    for _metric in _metrics:
        claims.add(
            id=f"beats_{_rival}_{_data.lower()}_{_metric}",
            kind="paper",
            statement=f"On {_data}, cgtfra has a lower {_metric.upper()} than {_RIVALS[_rival]}.",
            metric=f"difference in test {_metric.upper()}",
            bar="< 0",
        )(partial(_compare, data=_data, rival=_rival, metric=_metric))


@claims.add(
    kind="paper",
    statement="On ETTh1, the parts do more than dropping the calendar tokens does.",
    metric="difference in test MSE",
    baseline="the same network with no parts and no calendar tokens",
    bar="< 0",
)
def beats_bare_backbone(run: Run) -> Measurement:
    """Compare with the stronger iTransformer: cgtfra has no calendar tokens either."""
    whole, bare = _scores(run, "ETTh1", "cgtfra"), _scores(run, "ETTh1", "cgtfra", parts=[])
    setting, details = f"{_SETTINGS['ETTh1']}; {_BOOTSTRAP}", [_summary("no parts", bare)]
    return replace(_gap(run, whole, bare, "mse"), setting=setting, details=details)


@claims.add(
    kind="paper",
    statement="Each part lowers the error on ETTh1.",
    metric="test MSE with all parts, less that with one removed",
    bar="< 0",
)
def each_part_helps(run: Run) -> Measurement:
    """Remove one part at a time. Without the graph there is nothing to align."""
    whole, cases, details = _scores(run, "ETTh1", "cgtfra"), {}, []
    removals = {"no fmr": ["dgl", "cal"], "no dgl or cal": ["fmr"], "no cal": ["fmr", "dgl"]}
    for label, parts in removals.items():
        rows = _scores(run, "ETTh1", "cgtfra", parts=parts)
        cases[label] = gap = _gap(run, whole, rows, "mse")
        low, high = gap.bounds
        details.append({**_summary(label, rows), "difference": gap.value, "low": low, "high": high})
    return worst(cases, setting=f"{_SETTINGS['ETTh1']}; {_BOOTSTRAP}", details=details)


@claims.add(
    kind="paper",
    statement="cgtfra beside iTransformer's published table.",
    metric="cgtfra's MSE / the published one, averaged over the rows",
)
def published_table(run: Run) -> Measurement:
    """Fit one seed for each of the table's rows."""
    details: list[Row] = []
    for data, figures in _PUBLISHED.items():
        for horizon, (mse, mae) in figures.items():
            options = {} if horizon == 96 else {"horizon": horizon}
            [ours] = _scores(run, data, "cgtfra", seeds=1, **options)
            [ridge] = _scores(run, data, "ridge", **options)
            row = {"data": data, "horizon": horizon, "mse": ours["mse"], "mae": ours["mae"]}
            row |= {"published_mse": mse, "published_mae": mae}
            details.append({**row, "ridge_mse": ridge["mse"], "ridge_mae": ridge["mae"]})
    ratio = float(np.mean([row["mse"] / row["published_mse"] for row in details]))
    setting = "lookback 96, default options, one seed, so with no interval"
    return exact(ratio, n=len(details), setting=setting, details=details)


def _planted_ratio(run: Run, rival: str) -> Measurement:
    ours, theirs = _scores(run, "planted", "cgtfra"), _scores(run, "planted", rival)
    return paired_ratio(
        column(ours, "mae"),
        column(theirs, "mae"),
        setting=_SETTINGS["planted"],
        details=[_summary("cgtfra", ours), _summary(rival, theirs)],
    )


for _rival, _bar in (("itransformer", "<= 0.95"), ("ridge", "<= 0.85")):
    claims.add(
        id=f"uses_dependencies_{_rival}",
        kind="paper",
        statement=f"Where series do inform each other, cgtfra beats {_RIVALS[_rival]}.",
        metric="ratio of test MAEs",
        bar=_bar,
    )(partial(_planted_ratio, rival=_rival))


@claims.add(
    kind="harness",
    statement="The graph recovers planted dependencies.",
    metric="AUROC over the 56 edges between different series, by weight and by influence",
    bar=">= 0.95",
)
def graph_is_readable(run: Run) -> Measurement:
    """Rank the four planted edges among all."""
    rows = _scores(run, "planted", "cgtfra")
    cases = {name: mean(column(rows, f"{name}_auroc")) for name in ("weight", "influence")}
    return worst(cases, setting=_SETTINGS["planted"])


@claims.add(
    kind="paper",
    statement="The alignment loss brings attention and the graph together.",
    metric="KL(attention, adjacency) on test windows without the loss / with it",
    baseline="an alignment weight of 0",
    bar=">= 5",
)
def alignment_aligns(run: Run) -> Measurement:
    """Train with and without the loss."""
    aligned = _scores(run, "planted", "cgtfra")
    free = _scores(run, "planted", "cgtfra", align_weight=0)
    details = [
        {"weight": weight, **{key: row[key] for key in ("seed", "kl", "mae", "weight_auroc")}}
        for weight, rows in ((0.1, aligned), (0, free))
        for row in rows
    ]
    setting = _SETTINGS["planted"]
    return paired_ratio(column(free, "kl"), column(aligned, "kl"), setting=setting, details=details)


def _coverage(run: Run, level: str) -> Measurement:
    benchmarks = run.pick(quick=["illness", "planted"], full=list(_SETTINGS))
    scores = {data: _scores(run, data, "cgtfra") for data in benchmarks}
    details = [
        {"intervals": kind}
        | {data: np.mean(column(rows, f"{kind}_{level}")) for data, rows in scores.items()}
        for kind in ("scaled", "fixed")
    ]
    return mean(
        [row[f"scaled_{level}"] for rows in scores.values() for row in rows],
        strata=[data for data, rows in scores.items() for _ in rows],
        setting="the default, scaled intervals; each benchmark weighs the same, and the interval "
        "is over seeds alone",
        details=details,
    )


for _level in ("80", "95"):
    claims.add(
        id=f"coverage_{_level}",
        kind="ours",
        statement=f"Coverage of the {_level}% prediction intervals in a backtest.",
        metric="share of test values inside",
    )(partial(_coverage, level=_level))


def _upgrade_gain(run: Run, host: str, check: Callable[[Run], None]) -> Measurement:
    check(run)
    jobs = [{"host": host, "seed": seed, "steps": 600} for seed in _seeds(run)]
    after, before = (
        run.map(hosts.train_host, [{**job, "upgraded": upgraded} for job in jobs])
        for upgraded in (True, False)
    )
    return paired_ratio(
        after,
        before,
        setting=f"{_SETTINGS['planted']}; width 64, feed-forward width 256, 600 steps at 1e-3",
        details=[{"mae_before": float(np.mean(before)), "mae_after": float(np.mean(after))}],
    )


for _host, _label, _check in (
    ("neuralforecast", "neuralforecast's iTransformer", _need_neuralforecast),
    ("pre_norm", "a differently built variate Transformer", Run.require_full),
):
    claims.add(
        id=f"upgrade_helps_{_host}",
        kind="paper",
        statement=f"The parts improve {_label}.",
        metric="test MAE after upgrade / before",
        bar="< 1",
    )(partial(_upgrade_gain, host=_host, check=_check))


@claims.add(
    kind="speed",
    statement="A fitted model comes sooner than from neuralforecast's iTransformer.",
    metric="its CPU time / ours",
    baseline="NeuralForecast.fit at its defaults: width 512, 1,000 steps",
    bar=">= 4",
)
def fits_sooner(run: Run) -> Measurement:
    """Time whole fits."""
    _need_neuralforecast(run)
    jobs = [{"seed": seed} for seed in _seeds(run)]
    ours = run.map(costs.time_our_fit, jobs, timed=True)
    [peer] = run.map(costs.time_peer_fit, jobs[:1], timed=True)
    return paired_ratio(
        [peer["seconds"]] * len(ours),
        column(ours, "seconds"),
        setting="ETTh1's 8,640 training rows, lookback and horizon 96, one thread. Our time "
        "includes validation, baselines and intervals. The peer is fitted once, to save time, so "
        "the interval leaves out its noise",
        details=[
            *({"model": "cgtfra", **row} for row in ours),
            {"model": "neuralforecast", **peer},
        ],
    )


@claims.add(
    kind="speed",
    statement="The three parts add little to an epoch.",
    metric="our CPU time / its",
    baseline="the layers of neuralforecast's iTransformer in a bare loop, at equal width",
    bar="<= 1.4",
)
def epoch_is_cheap(run: Run) -> Measurement:
    """Time epochs at equal width."""
    _need_neuralforecast(run)
    rows = run.map(costs.time_epochs, [{"seed": seed} for seed in _seeds(run)], timed=True)
    return paired_ratio(
        column(rows, "cgtfra"),
        column(rows, "neuralforecast"),
        setting="ETTh1, width and feed-forward width 128, batch 64, one thread",
    )


@claims.add(
    kind="ours",
    statement="A thousand series fit in little memory.",
    metric="peak memory of the process, in GB",
    bar="< 2",
)
def memory_is_bounded(run: Run) -> Measurement:
    """Watch a whole session's peak."""
    run.require_full()
    [row] = run.map(costs.peak_memory, [{"series": 1_000, "seed": _seeds(run)[0]}], timed=True)
    return exact(
        row["peak_gb"],
        setting="1,000 random walks, lookback and horizon 96: a ridge backtest on 5,000 rows, then "
        "cgtfra at width 128 and batch 64, with its forecast and graph. To save time, cgtfra has "
        "one epoch on the last 320 rows",
    )


claims.not_measured(
    "thirteen_data_sets",
    kind="paper",
    statement="CGTFra beats earlier models across 13 long- and short-term data sets.",
    reason="The paper's tables could not be read, and sets of hundreds of series need a GPU.",
)
