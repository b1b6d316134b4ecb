"""Fit a model beside the baselines, and use it on other tables."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from postprint.core.arrays import Integers
from postprint.core.errors import InputError, listing, warn
from ..algorithm.blending import Blend
from ..algorithm.fitted import Fit, FitReport, Share
from ..algorithm.panels import Panel
from ..algorithm.predictors import Neural
from ..algorithm.windows import FIT_SHARES
from ..files.covariates import match_known
from ..files.reading import Data, read_panel
from ..options import BASELINES, JOINT, NETWORKS, ForecastOptions, Layout
from .plans import check_plans
from .study import Study

# Models whose weights serve any series.
_SHARED = ("itransformer", "ridge", "pretrained")
_COMPANIONS = 10


@contextlib.contextmanager
def fit_panel(
    panel: Panel, layout: Layout, options: ForecastOptions, model: str, device: str
) -> Iterator[Fit]:
    """Fit a model and the baselines, validating on the last rows.

    The checkpoints stay until the block succeeds, so a failure in using the fit loses no training.
    """
    started = time.perf_counter()
    options.check_models([model])
    study = Study(panel, options, FIT_SHARES, device)
    study.check([model])
    with study.resumable():
        fit = _conclude(
            study, panel, replace(layout, gaps="zero") if panel.is_log else layout, model
        )
        seconds = round(time.perf_counter() - started, 2)
        warn_of_weaknesses(fit)
        yield replace(fit, report=replace(fit.report, seconds=seconds))


def _conclude(study: Study, panel: Panel, layout: Layout, model: str) -> Fit:
    is_auto, split = model == "auto", study.split
    scores = {
        name: study.validate(name)
        for name in (study.candidates if is_auto else (model, *BASELINES))
    }
    shares = []
    if is_auto:
        scores["blend"] = study.validate("auto")
        shares = [Share(name, float(weights.mean())) for name, weights in study.weights().items()]
    report = FitReport(
        model=study.choice(model),
        blend=tuple(sorted(shares, key=lambda share: -share.weight)),
        **study.facts(),
        n_validation=len(split.validation),
        validation=dict(sorted(scores.items(), key=lambda pair: (pair[1], pair[0]))),
        seconds=None,
    )
    network = study.fitted("cgtfra" if is_auto and "cgtfra" in scores else model)
    predictor = network if model in NETWORKS else study.refitted(model)
    validation_rows = split.validation_end - split.training_end
    fit = Fit(
        options=study.options,
        layout=layout,
        report=report,
        scaling=study.scaling,
        predictor=predictor,
        intervals=study.intervals(model),
        network=network if isinstance(network, Neural) else None,
        history=panel,
        validation_rows=validation_rows,
        lags=study.lags,
        follows_clock=study.follows_clock,
    )
    # A clock change can merge rows, so a day more is kept.
    kept = validation_rows + max(fit.context, split.lookback) + panel.grid.frequency.season + 1
    history = panel.from_row(max(int(panel.ends.min()) - kept, 0))
    return replace(fit, history=replace(history, source="the fitted table"))


def forecast_panel(fit: Fit, panel: Panel, levels: tuple[float, ...], device: str) -> pd.DataFrame:
    """Forecast a table's series: by the model if it can, and others by the same kind of model."""
    is_fitted = np.isin(panel.names, fit.history.names)
    if fit.model not in JOINT:
        is_fitted &= ~np.isin(panel.names, _namesakes(fit, panel))
    parts, own = [], panel.select(is_fitted)
    if own.names == fit.history.names and (fit.model != "auto" or fit.is_in_step(own)):
        check_plans(fit, own)
        parts.append(fit.forecast(own, levels))
        if is_fitted.all():
            return parts[0]
    if fit.model in JOINT:
        check_same_series(fit, panel)
    is_left = ~is_fitted if parts else np.ones_like(is_fitted)
    names = np.array(panel.names)[is_left]
    warn(
        "series_refitted",
        f"{panel.source}: the series differ from the model's, or end at other times, so "
        f"{listing(names)} had {fit.model} fitted and validated again, reading each series alone.",
    )
    # A short new series is validated together with a few of the old ones.
    others = panel.select(is_left | (np.cumsum(~is_left) <= _COMPANIONS))
    refit = _fit_again(fit, others, device)
    check_plans(refit, others)
    again = refit.forecast(others, levels)
    found = pd.concat([*parts, again[again["unique_id"].isin(names)]])
    places = pd.Index(panel.names).get_indexer(found["unique_id"])
    return found.iloc[np.argsort(places, kind="stable")].reset_index(drop=True)


def _namesakes(fit: Fit, panel: Panel) -> list[str]:
    """Return the series with a fitted one's name, such as `y`, and other values on its dates."""
    if not panel.grid.frequency.is_dated:  # rows may have been counted from anywhere
        return []
    old, new = (
        pd.DataFrame(x.values, x.stamps().tz_localize(None), list(x.names))
        for x in (fit.history, panel)
    )
    distances = (old[~old.index.duplicated()] - new[~new.index.duplicated()]).abs().median()
    # A revision moves a few values, or moves them a little.
    is_other = distances[old.columns] > fit.scaling.scale / 2
    return list(old.columns[is_other])


def _fit_again(fit: Fit, panel: Panel, device: str) -> Fit:
    """Fit the models that read each series alone, keeping any weights that all series share."""
    blend = fit.predictor
    members = blend.members if isinstance(blend, Blend) else {fit.model: fit.predictor}
    given = {name: member for name, member in members.items() if name in _SHARED}
    options = fit.options
    if fit.model in given:
        options = replace(options, lookback=fit.report.lookback)
    else:
        given.pop("ridge", None)  # whose lookback a short table may not hold
    study = Study(panel, options, FIT_SHARES, device, seasons=fit.report.seasons, given=given)
    study.candidates = [name for name in study.candidates if name not in JOINT]
    return _conclude(study, panel, fit.layout, fit.model)


def check_same_series(fit: Fit, panel: Panel) -> None:
    """Refuse other series than those that a model knows by their places."""
    if panel.names != (names := fit.history.names):
        missing = listing(sorted(set(names) - set(panel.names))) or "none"
        extra = listing(sorted(set(panel.names) - set(names))) or "none"
        raise InputError(
            f"{panel.source}: these are not the model's series. Missing: {missing}. "
            f"Extra: {extra}.\nGive the same series (see `columns`), or fit again."
        )


def read_newer(fit: Fit, data: Data | None, layout: Layout | None = None) -> Panel:
    """Return another table at the model's frequency, or with `None` the end of the fitted one."""
    if data is None:
        return fit.history
    frequency = fit.history.grid.frequency
    rounds = fit.options.freq is not None
    panel = read_panel(data, layout or fit.layout, frequency, may_round=rounds)
    panel = match_known(panel, fit.history.known_names)
    needed = max(fit.report.lookback, fit.report.season)
    is_refitted = fit.model == "auto" and not set(fit.history.names) <= set(panel.names)
    if len(panel.values) < needed and not is_refitted:
        raise InputError(
            f"{panel.source}: the model reads {needed:,} rows, found "
            f"{len(panel.values):,}. Give more history."
        )
    if (_stride(panel) > 1) > (_stride(fit.history) > 1):
        raise InputError(
            f"{panel.source}: the rows are {_stride(panel):,} times further apart than at the "
            f'model\'s frequency, "{frequency.name}". Fit a model to this table.'
        )
    end, known = (each.stamps()[-1] for each in (panel, fit.history))
    is_same = frequency.is_dated and panel.names == fit.history.names
    if is_same and (end.tz is None) == (known.tz is None) and end < known:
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
    if fit.model != "auto" and scores[best] < scores[report.model]:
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
