"""The default forecaster on ordinary tables, beside what one would use instead."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from postprint.claims import Stopwatch
from postprint.core.errors import PostprintWarning
from postprint.datasets import locate
from ..algorithm.predictors import Predictor
from ..algorithm.scoring import measure_errors
from ..algorithm.windows import spaced
from ..api.forecaster import Forecaster
from ..api.study import Study
from ..files.reading import read_panel
from ..options import ForecastOptions, Layout, Recipe

HORIZONS = {
    "AirPassengers": 12,
    "us_gasoline": 13,
    "temps": 30,
    "taylor": 48,
    "ILINet": 8,
    "taxi_new_york_passengers": 48,
}
PRETRAINED = "amazon/chronos-bolt-small"
# A fit's own 85 to 15, on the first four fifths.
_SHARES = (0.68, 0.12, 0.2)


class _FirstRelease(Study):
    """Builds the network that was the default of 0.1.0, with FMR beside a linear embedding."""

    def recipe(self, model: str) -> Recipe:
        return replace(super().recipe(model), fmr_embeds=False)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=PostprintWarning):
        yield


def _mae(study: Study, predictor: Predictor, most: int) -> float:
    """Return the geometric mean of the series' test MAEs, over at most so many origins."""
    errors = measure_errors(predictor, study.windows, spaced(study.split.test, most))
    return float(np.exp(np.nanmean(np.log(errors.of_series("mae")))))


@_quietly()
def score_default(table: str, seed: int) -> dict[str, Any]:
    """Return the test MAE and the time of `auto`, and of the network as 0.1.0 fitted it."""
    panel = read_panel(locate("everyday_series") / f"{table}.csv", Layout())
    options = ForecastOptions(horizon=HORIZONS[table], seed=seed)
    # Imports and first calls happen once in a process, so they are no part of either fit.
    Forecaster(2, epochs=1, device="cpu").fit(pd.Series(np.sin(np.arange(60.0) ** 2)))
    with Stopwatch() as ours:
        study = Study(panel, options, _SHARES, "cpu")
        blend, intervals = study.fitted("auto"), study.intervals("auto")
    with Stopwatch() as earlier:
        season = panel.grid.frequency.season
        plain = _FirstRelease(
            panel, options, _SHARES, "cpu", seasons=(season,) if season > 1 else ()
        )
        network = plain.fitted("cgtfra")
        plain.intervals("cgtfra")
        plain.validate("ridge")
    inside = measure_errors(blend, study.windows, study.split.test, intervals, (80, 95))
    count = len(study.split.test)
    return {
        "table": table,
        "auto": _mae(study, blend, count),
        "network": _mae(plain, network, count),
        "ets": _mae(study, study.refitted("ets"), count),
        "coverage_80": inside.covered[0] / inside.by_origin[0].sum(),
        "coverage_95": inside.covered[1] / inside.by_origin[0].sum(),
        "seconds": ours.seconds,
        "network_seconds": earlier.seconds,
    }


@_quietly()
def score_pretrained(table: str, seed: int) -> dict[str, Any]:
    """Return the test MAE of `auto` with a pretrained model, and of that model alone."""
    panel = read_panel(locate("everyday_series") / f"{table}.csv", Layout())
    options = ForecastOptions(horizon=HORIZONS[table], seed=seed, pretrained=PRETRAINED)
    study = Study(panel, options, _SHARES, "cpu")
    most = max(30 // len(panel.names), 15)
    return {"table": table} | {
        name: _mae(study, study.fitted(name), most) for name in ("auto", "pretrained")
    }


@_quietly()
def score_promotions(seed: int, days: int = 365) -> float:
    """Return the MAE of eight weekly forecasts of sales whose promotions are known."""
    random, dates = np.random.default_rng(seed), pd.date_range("2023-01-01", periods=days + 56)
    promo = (random.random(len(dates)) < 0.15).astype(int)
    sales = 100 + 20 * np.sin(2 * np.pi * np.arange(len(dates)) / 7) + 80 * promo
    sales += random.normal(0, 5, len(dates))

    def as_of(day: int) -> pd.DataFrame:
        past = np.where(np.arange(len(dates)) < day, sales, np.nan)
        return pd.DataFrame({"date": dates, "sales": past, "promo": promo})[: day + 7]

    forecaster = Forecaster(7, seed=seed, device="cpu").fit(as_of(days), known="promo")
    weeks = [forecaster.predict(as_of(day))["forecast"] for day in range(days, len(dates), 7)]
    return float(np.abs(np.concatenate(weeks) - sales[days:]).mean())
