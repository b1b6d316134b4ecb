"""The model file. Every version that was ever released must keep loading."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from postprint.core.artifacts import Artifact, open_artifact, save_artifact
from postprint.core.errors import check_choice
from postprint.core.files import PathLike
from postprint.core.serialization import rebuild
from postprint.models.devices import choose_device
from ..algorithm.fitted import Fit, FitReport
from ..algorithm.grids import Grid, Panel
from ..algorithm.intervals import LEVELS, Intervals
from ..algorithm.predictors import Neural, Predictor, Repeat, Ridge
from ..algorithm.windows import Scaling
from ..options import BASELINES, NETWORKS, ForecastOptions, Layout, Recipe

KIND = "cgtfra.model"
FORMAT_VERSION = 1


def save_fit(path: PathLike, fit: Fit) -> None:
    """Write a fit."""
    settings: dict[str, Any] = {
        "settings": fit.options.as_saved(),
        "layout": fit.layout,
        # Without the time taken, the same table and seed give the same file.
        "report": replace(fit.report, seconds=None),
        "names": fit.history.names,
        "grid": fit.history.grid,
    }
    arrays = {
        "mean": fit.scaling.mean,
        "scale": fit.scaling.scale,
        "quantiles": fit.intervals.quantiles,
        "usual_spread": fit.intervals.usual_spread,
        "history": fit.history.values,
    }
    if isinstance(fit.predictor, Ridge):
        arrays["ridge"] = fit.predictor.weights
    elif isinstance(fit.predictor, Neural):
        settings["recipe"] = fit.predictor.recipe
        for name, weights in fit.predictor.network.state_dict().items():
            arrays[f"network.{name}"] = weights.cpu().numpy()
    save_artifact(path, kind=KIND, format_version=FORMAT_VERSION, settings=settings, arrays=arrays)


def load_fit(path: PathLike, device: str) -> Fit:
    """Return what `save_fit` was given, with any network on a device."""
    chosen = choose_device(device)
    with open_artifact(path, kind=KIND, newest_version=FORMAT_VERSION) as artifact:
        saved, arrays = artifact.settings, artifact.arrays
        options = rebuild(ForecastOptions, saved["settings"])
        report = rebuild(FitReport, saved["report"])
        check_choice("model", report.model, (*NETWORKS, *BASELINES))
        ranked = sorted(
            {*report.validation, report.model, *BASELINES}, key=report.validation.__getitem__
        )
        report = replace(report, validation={name: report.validation[name] for name in ranked})
        grid = rebuild(Grid, saved["grid"])
        if len(set(grid.labels([0, 1]))) < 2:
            raise ValueError("its rows do not advance in time")
        history = Panel(arrays["history"], tuple(saved["names"]), grid, "the fitted table")
        count, (rows, columns) = len(history.names), history.values.shape
        if (
            {arrays[name].shape for name in ("mean", "scale", "usual_spread")} != {(count,)}
            or columns != count
            or arrays["quantiles"].shape != (len(LEVELS), count, options.horizon)
            or not all(np.isfinite(arrays[name]).all() for name in arrays.keys() - {"history"})
            or not (arrays["scale"] > 0).all()
            or not 0 < report.lookback <= rows
        ):
            raise ValueError("its arrays do not match its series")
        predictor = _predictor(artifact, report, chosen)
        if not 0 < predictor.context <= rows:
            raise ValueError("its history is too short")
        return Fit(
            options=options,
            layout=rebuild(Layout, saved["layout"]),
            report=report,
            scaling=Scaling(arrays["mean"], arrays["scale"]),
            predictor=predictor,
            intervals=Intervals(arrays["quantiles"], arrays["usual_spread"], report.lookback),
            history=history,
        )


def _predictor(artifact: Artifact, report: FitReport, device: torch.device) -> Predictor:
    saved, arrays = artifact.settings, artifact.arrays
    _, count, horizon = arrays["quantiles"].shape
    if report.model == "ridge":
        return Ridge(arrays["ridge"].reshape(report.lookback, horizon))
    if report.model in BASELINES:
        return Repeat(report.season if report.model == "seasonal_naive" else 1)
    recipe = rebuild(Recipe, saved["recipe"])
    weights = {
        name.removeprefix("network."): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith("network.")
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
