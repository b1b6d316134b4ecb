"""Check that the past can speak for the future values of known covariates."""

import numpy as np

from postprint.core.errors import InputError, listing, warn
from ..algorithm.fitted import Fit, check_future, future_rows
from ..algorithm.panels import Panel


def check_plans(fit: Fit, panel: Panel) -> None:
    """Refuse a plan whose effect matters and cannot be known, and name any that is left out."""
    check_future(panel, fit.options.horizon)
    effects, local = fit.scaling.effects, fit.on_clock(panel)
    if effects is None or local.known is None:
        return
    rows = future_rows(local, fit.options.horizon).T.clip(max=len(local.known) - 1)
    series, season = np.arange(len(local.names)), fit.scaling.season
    planned, earlier = (local.known[x, series] for x in (rows, (rows - season).clip(0)))
    is_open = ~effects.is_closed(planned)[..., None]
    is_far = is_open & ((planned < effects.lows) | (planned > effects.highs))
    is_comparable = is_open & (~effects.is_closed(earlier) & (rows >= season))[..., None]
    is_moved = is_comparable & effects.is_seasonal & (np.abs(planned - earlier) > 0)
    for is_refused, cause in (
        (is_far & effects.is_clear, "far outside its past values"),
        (is_moved, f"but has always repeated every {season:,} rows, as the season does"),
    ):
        if is_refused.any():
            step, index, covariate = np.argwhere(is_refused)[0]
            raise InputError(
                f"{panel.source}: {panel.known_names[covariate]} is "
                f"{planned[step, index, covariate]:g} for {panel.names[index]} at "
                f"{local.grid.labels([rows[step, index]])[0]}, {cause}, so its effect cannot be "
                "known.\nCorrect the value, or fit without this column."
            )
    if is_far.any():
        pairs = (
            f"{panel.known_names[covariate]} on {panel.names[index]}"
            for index, covariate in np.argwhere(is_far.any(axis=0))
        )
        warn(
            "effect_unknown",
            f"The past cannot show the effect of {listing(pairs)} at the planned values, so it "
            "is left out.",
        )
