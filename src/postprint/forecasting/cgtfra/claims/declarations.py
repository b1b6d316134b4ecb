"""What cgtfra claims, and how each figure follows from the trials."""

import importlib.util
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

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
from ..options import NETWORKS
from . import costs, everyday, experiments, hosts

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
    "bikes": "hourly departures at 35 bike stations over 92 weekdays with no dates, lookback 120, "
    "horizon 24, split 70/10/20; width 64, 4 epochs",
    "planted": "4,000 synthetic rows of 4 drivers and 4 followers 12 steps behind, drawn afresh "
    "for each seed; lookback 48, horizon 12",
}
_SEEDS = {"bikes": 2, "planted": 6}  # and otherwise 3
_POOLED = (
    "ETTh1, lookback 96, horizons 96, 192, 336 and 720 with a seed each, on the 2,161 test origins "
    "that they share; the interval resamples the horizons, and blocks of 336 origins"
)
_EVERYDAY = (
    "each table's first four fifths are fitted, and every origin in the last fifth is forecast; "
    "one seed, so with no interval"
)


def _seeds(run: Run, count: int = 3) -> list[int]:
    return run.seeds(quick=min(count, 3), full=count)


def _need_neuralforecast(run: Run) -> None:
    run.require_full()
    if importlib.util.find_spec("neuralforecast") is None:
        raise NotMeasured("Needs neuralforecast, which is in no extra: pip install neuralforecast")
    run.require("neuralforecast")


def _scores(run: Run, data: str, model: str, **options: Any) -> list[Row]:
    if data != "planted":
        run.require_full()
    is_random = model in NETWORKS or data == "planted"  # where each seed draws its own table
    seeds = _seeds(run, _SEEDS.get(data, 3) if is_random else 1)
    jobs = [{"data": data, "model": model, "seed": seed, "options": options} for seed in seeds]
    return run.map(experiments.score, jobs)


def _by_horizon(run: Run, model: str, **options: Any) -> list[Row]:
    """Score a model on ETTh1 at each published horizon."""
    run.require_full()
    jobs = []
    for horizon, seed in zip(_PUBLISHED["ETTh1"], _seeds(run, 4), strict=True):
        chosen = options if horizon == 96 else {**options, "horizon": horizon}
        jobs.append({"data": "ETTh1", "model": model, "seed": seed, "options": chosen})
    return run.map(experiments.score, jobs)


def _summary(label: str, rows: list[Row]) -> Row:
    keys = ("mse", "mae", "validation_mae")
    return {"model": label, **{key: float(np.mean(column(rows, key))) for key in keys}}


def _gap(run: Run, ours: list[Row], theirs: list[Row], metric: str) -> Measurement:
    """Return the mean difference in error, over the test origins that all rows have."""
    count = min(len(row["by_origin"]["count"]) for row in ours)
    own, other = (
        np.array([np.divide(x["by_origin"][metric], x["by_origin"]["count"])[:count] for x in rows])
        for rows in (ours, theirs)
    )
    block = round(float(np.mean(column(ours, "horizon"))))
    return Measurement(*estimate_gap(own - other, np.ones(count), block=block, seed=run.seed))


def _compare(run: Run, data: str, rival: str, metric: str, **options: Any) -> Measurement:
    """Compare cgtfra with a rival, or with itself under other options."""
    if data == "ETTh1":
        ours, theirs, setting = (
            _by_horizon(run, "cgtfra"),
            _by_horizon(run, rival, **options),
            _POOLED,
        )
    else:
        ours, theirs = _scores(run, data, "cgtfra"), _scores(run, data, rival, **options)
        setting = (
            f"{_SETTINGS[data]}; {len(ours)} seeds; the interval resamples them, and blocks of "
            "one horizon of test origins"
        )
    label = f"only {' and '.join(options['parts'])}" if options else rival
    details = [_summary("cgtfra", ours), _summary(label, theirs)] if metric == "mse" else []
    return replace(_gap(run, ours, theirs, metric), setting=setting, details=details)


def _tables(run: Run) -> list[Row]:
    names = list(everyday.HORIZONS)[: run.pick(quick=2, full=None)]
    return [{"table": name, "seed": _seeds(run)[0]} for name in names]


def _defaults(run: Run) -> list[Row]:
    return run.map(everyday.score_default, _tables(run), timed=True)


def _geometric_ratio(rows: list[Row], ours: str, theirs: str, setting: str) -> Measurement:
    details = [{key: row[key] for key in ("table", ours, theirs)} for row in rows]
    ratio = np.exp(np.mean(np.log(np.divide(column(rows, ours), column(rows, theirs)))))
    return exact(ratio, n=len(rows), setting=setting, details=details)


@claims.add(
    kind="ours",
    statement="On everyday tables, the default beats the network alone.",
    metric="ratio of test MAEs, geometric mean over tables",
    baseline="the network as the default of 0.1.0 fitted it",
    bar="<= 0.9",
)
def default_beats_network(run: Run) -> Measurement:
    """Score both from every origin in the last fifth."""
    return _geometric_ratio(_defaults(run), "auto", "network", _EVERYDAY)


@claims.add(
    kind="ours",
    statement="On everyday tables, the default beats automatic exponential smoothing.",
    metric="ratio of test MAEs, geometric mean over tables",
    baseline="ets, with the same seasons and transform, refitted on the same rows",
    bar="< 1",
)
def default_beats_smoothing(run: Run) -> Measurement:
    """Score both from every origin in the last fifth."""
    return _geometric_ratio(_defaults(run), "auto", "ets", _EVERYDAY)


@claims.add(
    kind="ours",
    statement="With a pretrained model, the default beats that model alone.",
    metric="ratio of test MAEs, geometric mean over tables",
    baseline=everyday.PRETRAINED,
    bar="< 1",
)
def blend_beats_pretrained(run: Run) -> Measurement:
    """Let the pretrained model join."""
    run.require_full()
    run.require("chronos")
    rows = run.map(everyday.score_pretrained, _tables(run))
    setting = f"{_EVERYDAY}. To save time, up to 30 evenly spaced origins, and 15 in ILINet"
    return _geometric_ratio(rows, "auto", "pretrained", setting.replace("every origin in ", ""))


@claims.add(
    kind="ours",
    statement="The default's 80% intervals cover about 80% of everyday values.",
    metric="distance from 0.8 of the mean coverage over tables",
    bar="<= 0.06",
)
def coverage_overall(run: Run) -> Measurement:
    """Count the test values inside."""
    rows = _defaults(run)
    details = [{key: row[key] for key in ("table", "coverage_80", "coverage_95")} for row in rows]
    distance = abs(np.mean(column(rows, "coverage_80")) - 0.8)
    return exact(distance, n=len(rows), setting=_EVERYDAY, details=details)


def _extreme_coverage(run: Run, pick: Callable[[list[float]], float]) -> Measurement:
    shares = column(_defaults(run), "coverage_80")
    return exact(pick(shares), n=len(shares), setting=_EVERYDAY)


for _side, _word, _pick, _bar in (
    ("lowest", "narrow", min, ">= 0.65"),
    ("highest", "wide", max, "<= 0.92"),
):
    claims.add(
        id=f"coverage_{_side}",
        kind="ours",
        statement=f"On no everyday table are the 80% intervals far too {_word}.",
        metric=f"the {_side} coverage",
        bar=_bar,
    )(partial(_extreme_coverage, pick=_pick))


@claims.add(
    kind="speed",
    statement="The default costs at most twice what the network alone did.",
    metric="ratio of the fits' CPU times, geometric mean over the everyday tables",
    baseline="the network as the default of 0.1.0 fitted it",
    bar="<= 2",
)
def default_is_cheap(run: Run) -> Measurement:
    """Time both fits."""
    setting = "each table's first four fifths, one thread, without imports; one seed"
    return _geometric_ratio(_defaults(run), "seconds", "network_seconds", setting)


@claims.add(
    kind="harness",
    statement="Known promotions are forecast to within the noise.",
    metric="MAE over eight weeks",
    baseline="3.99, the noise's own",
    bar="< 6",
)
def promotions_are_used(run: Run) -> Measurement:
    """Plant a promotion's effect."""
    errors = run.map(everyday.score_promotions, [{"seed": seed} for seed in _seeds(run, 4)])
    return mean(errors, setting="a year of a weekly wave, plus 80 on 15% of days, plus noise of 5")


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
    "joint_ridge": "a ridge that reads all series",
    "seasonal_naive": "the seasonal naive forecast",
    "naive": "the last value",
}
for _data, _rival, _metrics in (
    ("ETTh1", "itransformer", ("mse", "mae")),
    ("ETTh1", "ridge", ("mse", "mae")),
    ("ETTh1", "seasonal_naive", ("mse", "mae")),
    ("bikes", "itransformer", ("mse",)),
    ("illness", "itransformer", ("mse",)),
    ("illness", "ridge", ("mse",)),
    ("ETTh2", "ridge", ("mse",)),
    ("exchange", "naive", ("mse",)),
):
    for _metric in _metrics:
        claims.add(
            id=f"beats_{_rival}_{_data.lower()}_{_metric}",
            kind="paper" if _rival == "itransformer" else "ours",
            statement=f"On {_data}, cgtfra has a lower {_metric.upper()} than {_RIVALS[_rival]}.",
            metric=f"difference in test {_metric.upper()}",
            bar="< 0",
        )(partial(_compare, data=_data, rival=_rival, metric=_metric))


# Without the graph there is nothing to align, so the graph's claim removes the two together.
for _part, _label, _others in (
    ("fmr", "Frequency masking and resampling", ["dgl", "cal"]),
    ("dgl", "The aligned graph", ["fmr"]),
    ("cal", "The alignment loss", ["fmr", "dgl"]),
):
    for _data in ("ETTh1", "bikes"):
        claims.add(
            id=f"{_part}_helps_{_data.lower()}",
            kind="paper",
            statement=f"{_label} lowers the error on {_data}.",
            metric="test MSE with all parts, less that without it",
            bar="< 0",
        )(partial(_compare, data=_data, rival="cgtfra", metric="mse", parts=_others))


@claims.add(
    kind="paper",
    statement="cgtfra beside iTransformer's published table.",
    metric="cgtfra's MSE / the published one, averaged over the rows",
)
def published_table(run: Run) -> Measurement:
    """Fit one seed for each of the table's rows."""
    details: list[Row] = []
    for data, figures in _PUBLISHED.items():
        scores = [
            _by_horizon(run, model) if data == "ETTh1" else _scores(run, data, model)[:1]
            for model in ("cgtfra", "ridge")
        ]
        for (horizon, (mse, mae)), ours, ridge in zip(figures.items(), *scores, strict=True):
            row = {"data": data, "horizon": horizon, "mse": ours["mse"], "mae": ours["mae"]}
            row |= {"published_mse": mse, "published_mae": mae}
            details.append({**row, "ridge_mse": ridge["mse"], "ridge_mae": ridge["mae"]})
    ratio = float(np.mean([row["mse"] / row["published_mse"] for row in details]))
    setting = "lookback 96, default options, one seed, so with no interval"
    return exact(ratio, n=len(details), setting=setting, details=details)


def _planted_ratio(run: Run, model: str, rival: str) -> Measurement:
    ours = column(_scores(run, "planted", "cgtfra"), "auto_mae" if model == "auto" else "mae")
    theirs = column(_scores(run, "planted", rival), "mae")
    details = [{"model": model, "mae": np.mean(ours)}, {"model": rival, "mae": np.mean(theirs)}]
    return paired_ratio(ours, theirs, setting=_SETTINGS["planted"], details=details)


for _name, _kind, _model, _rival, _verb, _bar in (
    ("itransformer", "paper", "cgtfra", "itransformer", "beats", "<= 0.95"),
    ("ridge", "ours", "cgtfra", "joint_ridge", "beats", "<= 0.85"),
    ("auto", "ours", "auto", "joint_ridge", "is within 5% of", "<= 1.05"),
):
    claims.add(
        id=f"uses_dependencies_{_name}",
        kind=cast(Any, _kind),
        statement=f"Where series do inform each other, {_model} {_verb} {_RIVALS[_rival]}.",
        metric="ratio of test MAEs",
        bar=_bar,
    )(partial(_planted_ratio, model=_model, rival=_rival))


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


def _upgrade_gain(run: Run, host: str, data: str, check: Callable[[Run], None]) -> Measurement:
    check(run)
    steps = 200 if data == "bikes" else 600
    jobs = [{"host": host, "seed": seed, "steps": steps, "data": data} for seed in _seeds(run)]
    after, before = (
        run.map(hosts.train_host, [{**job, "upgraded": upgraded} for job in jobs])
        for upgraded in (True, False)
    )
    return paired_ratio(
        after,
        before,
        setting=f"{_SETTINGS[data].removesuffix('; width 64, 4 epochs')}; width 64, feed-forward "
        f"width 256, {steps} steps at 1e-3",
        details=[{"mae_before": float(np.mean(before)), "mae_after": float(np.mean(after))}],
    )


for _name, _host, _data, _label, _check in (
    (
        "neuralforecast",
        "neuralforecast",
        "planted",
        "neuralforecast's iTransformer",
        _need_neuralforecast,
    ),
    (
        "bikes",
        "pre_norm",
        "bikes",
        "a differently built Transformer, on real data",
        Run.require_full,
    ),
):
    claims.add(
        id=f"upgrade_helps_{_name}",
        kind="paper",
        statement=f"The parts improve {_label}.",
        metric="test MAE after upgrade / before",
        bar="< 1",
    )(partial(_upgrade_gain, host=_host, data=_data, check=_check))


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
