"""One model on one benchmark, by the same route as `backtest`."""

import functools
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from postprint.core.tables import TableOptions, read_table
from postprint.datasets import locate
from ..algorithm.graphs import measure_graph
from ..algorithm.panels import Panel
from ..algorithm.predictors import Neural
from ..api.backtesting import score_on_test
from ..api.study import Study
from ..files import examples
from ..files.reading import read_panel
from ..options import ForecastOptions, Layout

# For each benchmark: its data set, its file, its lookback and its horizon.
_PUBLIC = {
    "ETTh1": ("ett", "ETTh1.csv.gz", 96, 96),
    "ETTh2": ("ett", "ETTh2.csv.gz", 96, 96),
    "exchange": ("exchange_rate", "exchange_rate.txt.gz", 96, 96),
    "illness": ("illness", "national_illness.csv.gz", 52, 24),
}
_BIKES = {"lookback": 120, "horizon": 24, "d_model": 64, "epochs": 4}
_BIKE_DAYS = slice(85, 177)


@functools.cache
def load_bikes() -> Panel:
    """Return the hourly departures at each bike station, on 92 weekdays from 30 April 2014.

    The trips of weekends are not in the data set, so each Monday follows its Friday.
    """
    trips = pd.read_csv(locate("bike_trips") / "sf_trips_2014.csv.xz")
    hours = 24 * (trips["day"] - 1) + trips["start_minute"] // 60
    days = np.unique(trips["day"])[_BIKE_DAYS]
    kept = (24 * (days[:, None] - 1) + np.arange(24)).ravel()
    counts = pd.crosstab(hours, trips["start_station"]).reindex(kept, fill_value=0)
    counts = counts.reset_index(drop=True).add_prefix("station ")
    return read_panel(counts, Layout(time_col=["none"]))


@functools.cache
def load_benchmark(data: str) -> Panel:
    """Return a public benchmark's table."""
    data_set, file, _, _ = _PUBLIC[data]
    is_bare = data == "exchange"
    table = read_table(locate(data_set) / file, TableOptions(header_line=0 if is_bare else None))
    return read_panel(table, Layout(time_col=["none"] if is_bare else None))


def open_study(data: str, seed: int, **options: Any) -> Study:
    """Return a benchmark under its protocol. The seed also draws the planted data."""
    if data == "planted":
        panel = read_panel(examples.make_planted(seed), Layout())
        protocol: dict[str, Any] = {"horizon": examples.DELAY, **examples.OPTIONS}
    elif data == "bikes":
        panel, protocol = load_bikes(), _BIKES
    else:
        panel = load_benchmark(data)
        protocol = {"lookback": _PUBLIC[data][2], "horizon": _PUBLIC[data][3]}
    shares = "ett_hour" if data.startswith("ETT") else (0.7, 0.1, 0.2)
    return Study(panel, ForecastOptions(**{**protocol, **options}, seed=seed), shares, "cpu")


def score(data: str, model: str, seed: int, options: dict[str, Any]) -> dict[str, Any]:
    """Fit a model, and return its test errors; on planted data, also how good its graph is."""
    study = open_study(data, seed, **options)
    errors, network = score_on_test(study, model), study.fitted(model)
    counts = errors.by_origin[0]
    found = {
        "seed": seed,
        "horizon": study.split.horizon,
        "mse": errors.mean("mse"),
        "mae": errors.mean("mae"),
        "validation_mae": study.validate(model),
        "by_origin": {"count": counts, "mse": errors.sums("mse"), "mae": errors.sums("mae")},
    }
    if data == "planted" and model == "cgtfra" and isinstance(network, Neural):
        edges = measure_graph(network, study.windows, study.split.validation, 20).edges()
        for name in ("weight", "influence"):
            found[f"{name}_auroc"] = roc_auc_score(examples.is_planted(edges), edges[name])
        if not options:  # auto shares this network
            found["auto_mae"] = score_on_test(study, "auto").mean("mae")
        with torch.no_grad():
            found["kl"] = network.run(study.windows, study.split.test).misalignment().item()
    return found
