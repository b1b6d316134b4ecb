"""The model file. Every version that was ever released must keep loading."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from postprint.core.artifacts import Artifact, open_artifact, save_artifact
from postprint.core.errors import check_choice
from postprint.core.files import PathLike
from postprint.core.serialization import rebuild
from postprint.models.devices import choose_device
from ..algorithm.blending import Blend
from ..algorithm.effects import Effects
from ..algorithm.fitted import Fit, FitReport
from ..algorithm.grids import Grid
from ..algorithm.intervals import LEVELS, Intervals
from ..algorithm.panels import Panel
from ..algorithm.predictors import JointRidge, Neural, Predictor, Repeat, Ridge
from ..algorithm.pretrained import Pretrained
from ..algorithm.scaling import Scaling
from ..algorithm.seasonal_ridge import SeasonalRidge, simple_forecasts
from ..algorithm.smoothing import Smoothing
from ..options import BASELINES, MODELS, NETWORKS, ForecastOptions, Layout, Recipe

KIND = "cgtfra.model"
FORMAT_VERSION = 2

_TRAITS = ("mean", "scale", "signed", "sparse", "growth", "carried")
_EFFECTS = tuple(field.name for field in fields(Effects))
_WITH_GAPS = {"history", "known"}


def save_fit(path: PathLike, fit: Fit) -> None:
    """Write a fit."""
    settings: dict[str, Any] = {
        "settings": fit.options.as_saved(),
        "layout": fit.layout,
        # Without the time taken, the same table and seed give the same file.
        "report": replace(fit.report, seconds=None),
        "names": fit.history.names,
        "known_names": fit.history.known_names,
        "grid": fit.history.grid,
        "validation_rows": fit.validation_rows,
        "spread_window": fit.intervals.window,
        "follows_clock": fit.follows_clock,
    }
    arrays = {name: getattr(fit.scaling, name) for name in _TRAITS} | {
        "quantiles": fit.intervals.quantiles,
        "usual_spread": fit.intervals.usual_spread,
        "history": fit.history.values,
        "lags": fit.lags,
    }
    if fit.intervals.lags is not None:
        arrays["spread_lags"] = fit.intervals.lags
    if fit.scaling.effects is not None:
        arrays |= {"known": fit.history.known, **vars(fit.scaling.effects)}
    members = {fit.report.model: fit.predictor}
    if isinstance(fit.predictor, Blend):
        members, settings["members"] = fit.predictor.members, list(fit.predictor.members)
        arrays |= {x: getattr(fit.predictor, x) for x in ("weights", "needs", "usual_error")}
    if fit.network is not None:
        settings["recipe"] = fit.network.recipe
        arrays |= _network_arrays("network", fit.network)
    for name, member in members.items():
        if isinstance(member, Ridge | JointRidge | SeasonalRidge):
            arrays[name] = member.weights
        if isinstance(member, SeasonalRidge):
            settings["ridge_seasons"] = member.seasons
        elif isinstance(member, Smoothing):
            arrays[name] = member.parameters
        elif isinstance(member, Neural) and member is not fit.network:
            arrays |= _network_arrays("refitted", member)
    save_artifact(path, kind=KIND, format_version=FORMAT_VERSION, settings=settings, arrays=arrays)


def load_fit(path: PathLike, device: str) -> Fit:
    """Return what `save_fit` was given, with any network on a device."""
    chosen = choose_device(device)
    with open_artifact(path, kind=KIND, newest_version=FORMAT_VERSION) as artifact:
        if artifact.format_version == 1:
            _migrate(artifact)
        saved, arrays = artifact.settings, artifact.arrays
        options = rebuild(ForecastOptions, saved["settings"])
        report = rebuild(FitReport, saved["report"])
        check_choice("model", report.model, (*MODELS, "blend"))
        ranked = sorted(
            {*report.validation, report.model, *BASELINES},
            key=lambda name: (report.validation[name], name),
        )
        report = replace(report, validation={name: report.validation[name] for name in ranked})
        history = _history(artifact)
        _check_arrays(artifact, history, options, report)
        effects = None if history.known is None else Effects(*(arrays[name] for name in _EFFECTS))
        scaling = Scaling(**{x: arrays[x] for x in _TRAITS}, season=report.season, effects=effects)
        growth = scaling.growth * (options.intervals == "scaled")
        network = _network(artifact, "network", report, chosen) if "recipe" in saved else None
        predictor: Predictor
        if report.blend:
            members = {x: _member(artifact, x, report, options, chosen) for x in saved["members"]}
            shape = (len(members), len(history.names))
            weights, needs = (arrays[name].reshape(shape) for name in ("weights", "needs"))
            predictor = Blend(members, weights, needs, arrays["usual_error"].reshape(shape[1]))
        elif report.model in NETWORKS and network is not None:
            predictor = network
        else:
            predictor = _member(artifact, report.model, report, options, chosen)
        return Fit(
            options=options,
            layout=rebuild(Layout, saved["layout"]),
            report=report,
            scaling=scaling,
            predictor=predictor,
            intervals=Intervals(
                arrays["quantiles"],
                arrays["usual_spread"],
                int(saved["spread_window"]),
                growth,
                arrays.get("spread_lags"),
            ),
            network=network,
            history=history,
            validation_rows=int(saved["validation_rows"]),
            lags=arrays["lags"],
            follows_clock=bool(saved["follows_clock"]),
        )


def _migrate(artifact: Artifact) -> None:
    """Describe a version 1 model: its series were only standardized, and never moved."""
    saved, arrays = artifact.settings, artifact.arrays
    history, report = arrays["history"], saved["report"]
    arrays |= {"lags": np.zeros(history.shape[1], np.int64)}
    # The file holds only the last rows. Of the others, only a negative mean can tell.
    signed = (history < 0).any(axis=0) | (arrays["mean"] < 0)
    plain = Scaling.plain(arrays["mean"], arrays["scale"], signed)
    arrays |= {name: getattr(plain, name) for name in _TRAITS}
    report["seasons"] = [report["season"]] if report["season"] > 1 else []
    context = max(report["lookback"], report["season"] * (report["model"] == "seasonal_naive"))
    saved["spread_window"] = report["lookback"]
    saved |= {"known_names": [], "validation_rows": len(history) - context, "follows_clock": False}


def _history(artifact: Artifact) -> Panel:
    saved, arrays = artifact.settings, artifact.arrays
    grid = rebuild(Grid, saved["grid"])
    if len(set(grid.labels([0, 1]))) < 2:
        raise ValueError("its rows do not advance in time")
    known_names = tuple(saved["known_names"])
    known = arrays["known"] if known_names else None
    return Panel(
        arrays["history"], tuple(saved["names"]), grid, "the fitted table", known, known_names
    )


def _check_arrays(
    artifact: Artifact, history: Panel, options: ForecastOptions, report: FitReport
) -> None:
    arrays, count, rows = artifact.arrays, len(history.names), len(history.values)
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys((*_TRAITS, "usual_spread", "lags"), (count,))
    shapes |= {"history": (rows, count), "quantiles": (len(LEVELS), count, options.horizon)}
    if "spread_lags" in arrays:
        shapes["spread_lags"] = (count,)
    if history.known is not None:
        each = (count, len(history.known_names))
        shapes |= dict.fromkeys(_EFFECTS, each) | {"is_relative": (count,)}
        shapes |= {"known": (max(len(history.known), rows), *each)}
    if (
        any(arrays[name].shape != shape for name, shape in shapes.items())
        or not all(np.isfinite(arrays[name]).all() for name in arrays.keys() - _WITH_GAPS)
        or not (arrays["scale"] > 0).all()
        or not (0 < report.lookback <= rows and report.season > 0)
        or (report.model == "seasonal_naive" and report.season > rows)
        or not all(1 < season <= report.n_rows for season in report.seasons)
    ):
        raise ValueError("its arrays do not match its series")


def _member(
    artifact: Artifact, name: str, report: FitReport, options: ForecastOptions, device: torch.device
) -> Predictor:
    arrays, count, horizon = artifact.arrays, len(artifact.arrays["mean"]), options.horizon
    if name in ("naive", "seasonal_naive"):
        return Repeat(report.season if name == "seasonal_naive" else 1)
    if name == "ridge":
        return Ridge(arrays[name].reshape(report.lookback, horizon))
    if name == "joint_ridge":
        return JointRidge(arrays[name].reshape(count, -1, count, horizon))
    if name == "seasonal_ridge":
        seasons = report.seasons[: len(artifact.settings["ridge_seasons"])]
        size = simple_forecasts(np.zeros(1), np.ones(1, np.int64), 1, seasons).size
        return SeasonalRidge(arrays[name].reshape(count, horizon, size + 1), seasons)
    if name == "ets":
        return Smoothing(arrays[name].reshape(count, 4), report.seasons)
    if name == "pretrained" and options.pretrained:
        return Pretrained(options.pretrained, device)
    return _network(artifact, "refitted", report, device)


def _network_arrays(group: str, neural: Neural) -> dict[str, Any]:
    return {f"{group}.{name}": x.cpu().numpy() for name, x in neural.network.state_dict().items()}


def _network(artifact: Artifact, group: str, report: FitReport, device: torch.device) -> Neural:
    recipe = rebuild(Recipe, artifact.settings["recipe"])
    _, count, horizon = artifact.arrays["quantiles"].shape
    weights = {
        name.removeprefix(f"{group}."): torch.tensor(array)
        for name, array in artifact.arrays.items()
        if name.startswith(f"{group}.")
    }
    # Checked before building, so that a file cannot ask for more memory than it holds.
    if weights[f"layers.{recipe.layers - 1}.merge.bias"].shape != (recipe.d_model,):
        raise ValueError("its weights do not match its network")
    neural = Neural(count, report.lookback, horizon, recipe, device)
    try:
        neural.network.load_state_dict(weights)
    except RuntimeError:
        raise ValueError("its weights do not match its network") from None
    return neural
