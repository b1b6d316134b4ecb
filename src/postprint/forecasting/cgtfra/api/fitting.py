"""Fit a model beside the baselines, and check the tables that it is then used on."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from postprint.core.arrays import Integers
from postprint.core.errors import InputError, listing, warn
from ..algorithm.fitted import Fit, FitReport
from ..algorithm.grids import Panel
from ..algorithm.intervals import Intervals
from ..algorithm.windows import FIT_SHARES
from ..files.reading import Data, read_panel
from ..options import BASELINES, ForecastOptions, Layout
from .study import Study


@contextlib.contextmanager
def fit_panel(
    panel: Panel, layout: Layout, options: ForecastOptions, model: str, device: str
) -> Iterator[Fit]:
    """Fit a model and the baselines, validating on the last rows.

    The checkpoints stay until the block succeeds, so a failure in using the fit loses no training.
    """
    started = time.perf_counter()
    study = Study(panel, options, FIT_SHARES, device)
    study.check_size([model])
    with study.resumable():
        model = study.resolve(model)
        for each in (model, *BASELINES):
            study.validate(each)
        predictor, split = study.fitted(model), study.split
        intervals = Intervals.calibrate(predictor, study.windows, split, options.intervals)
        report = FitReport(
            model=model,
            **study.facts(),
            n_validation=len(split.validation),
            validation=dict(sorted(study.validation.items(), key=lambda pair: pair[1])),
            seconds=round(time.perf_counter() - started, 2),
        )
        history = panel.from_row(split.training_end - max(predictor.context, split.lookback))
        fit = Fit(
            options=options,
            layout=layout,
            report=report,
            scaling=study.scaling,
            predictor=predictor,
            intervals=intervals,
            history=replace(history, source="the fitted table"),
        )
        warn_of_weaknesses(fit)
        yield fit


def read_newer(fit: Fit, data: Data | None, layout: Layout | None = None) -> Panel:
    """Return another table of the same series, or with `None` the end of the fitted one."""
    if data is None:
        return fit.history
    frequency, names = fit.history.grid.frequency, fit.history.names
    rounds = fit.options.freq is not None
    panel = read_panel(data, layout or fit.layout, frequency, may_round=rounds)
    if panel.names != names:
        missing = listing(sorted(set(names) - set(panel.names))) or "none"
        extra = listing(sorted(set(panel.names) - set(names))) or "none"
        raise InputError(
            f"{panel.source}: these are not the model's series. Missing: {missing}. "
            f"Extra: {extra}.\nGive the same series (see `columns`), or fit again."
        )
    if len(panel.values) < fit.context:
        raise InputError(
            f"{panel.source}: the model reads {fit.context:,} rows, found "
            f"{len(panel.values):,}. Give more history."
        )
    if (_stride(panel) > 1) > (_stride(fit.history) > 1):
        raise InputError(
            f"{panel.source}: the rows are {_stride(panel):,} times further apart than at the "
            f'model\'s frequency, "{frequency.name}". Fit a model to this table.'
        )
    end, known = (each.stamps()[-1] for each in (panel, fit.history))
    if frequency.is_dated and (end.tz is None) == (known.tz is None) and end < known:
        warn(
            "origin_seen",
            f"{panel.source} ends before the table that the model was fitted on, so the model "
            "has seen what follows. Use backtest to judge it.",
        )
    return panel


def warn_of_weaknesses(fit: Fit) -> None:
    """Say if a baseline did better on validation, or if there was little to validate on."""
    report, scores = fit.report, fit.report.validation
    best = min(BASELINES, key=scores.__getitem__)
    if scores[best] < scores[report.model]:
        warn(
            "baseline_wins",
            f"{best} beat {report.model} on validation (MAE {scores[best]:.4g} against "
            f"{scores[report.model]:.4g}). Fit with `model='auto'` to use the best.",
        )
    if report.n_validation < max(20, 2 * report.horizon):
        warn(
            "short_validation",
            f"Only {report.n_validation:,} windows were left to validate on, so the scores, "
            "the intervals and the graph are rough.",
        )


def _stride(panel: Panel) -> int:
    """Return the greatest number of rows that divides every gap between rows with values."""
    rows: Integers = np.flatnonzero(~np.isnan(panel.values).all(axis=1))
    return int(np.gcd.reduce(np.diff(rows)))
