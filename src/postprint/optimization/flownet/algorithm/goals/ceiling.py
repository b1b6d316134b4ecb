"""Limits on a target that hits a ceiling, as latency does at a timeout.

No convex model can follow both the plateau and the slopes beneath it, and a limit under the ceiling
concerns only those slopes. So they are learned again without the plateau's rows, and a few linear
rules (walls) keep the plan away from those rows.
"""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import block_array, eye_array

from postprint.core.arrays import Floats, Mask
from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import PostprintWarning
from ...options import FitOptions
from ..checking.optimum import LimitOutlook
from ..constraints import Constraint
from ..context.learning import ContextLearning
from ..fitting import Fit, fit_rows
from ..observations import Observations
from ..scoring import score

_FEWEST_ON, _FEWEST_UNDER = 3, 30  # rows
_HEIGHT, _SLIGHT = 5, 0.05  # a plateau and an error, in the other rows' interquartile ranges
_MOST_WALLS, _MOST_ROWS = 12, 2_000
_STRAYS = 0.1  # the share of the plateau's rows that may lie among the others


class Ceiling:
    """A fit's plateau.

    Attributes:
        cost: The least cost on it. It is `-inf` if there is none, or walls cannot shut it out.
    """

    def __init__(self, fit: Fit) -> None:
        self._fit, x = fit, fit.surrogate.x
        self._cost = fit.surrogate.target.to_cost(fit.surrogate.observed)
        self._on = on = _on_a_plateau(self._cost, fit.evidence.unseen)
        rows = np.hstack([x, fit.context.features]) if fit.context else x
        self._walls = _find_walls(rows[~on], rows[on], x.shape[1]) if on.any() else []
        self.cost = float(self._cost[on].min()) if self._walls else -np.inf

    @staticmethod
    def of(fit: Fit) -> "Ceiling":
        """Return a fit's ceiling, which is worked out once."""
        if fit not in _FOUND:
            _FOUND[fit] = Ceiling(replace(fit))  # a copy, or the key would never be let go
        return _FOUND[fit]

    def walls(self, features: Floats) -> tuple[Constraint, ...]:
        """Return rules that all other rows meet, and nearly none of its own, in some context."""
        text = f"staying clear of the rows where {self._fit.report.target} is at its worst"
        count = self._fit.surrogate.x.shape[1]
        return tuple(
            Constraint(text, normal[:count], -np.inf, most - float(normal[count:] @ features))
            for normal, most in self._walls
            if normal[:count].any()
        )

    @cached_property
    def beneath(self) -> Fit:
        """The fit to the other rows. It treats the plateau's as slips."""
        fit, under = self._fit, ~self._on
        old, unseen, slips = fit.surrogate, self._cost.copy(), self._on.copy()
        x, cost, weight = old.x[under], self._cost[under], fit.evidence.weight[under]
        options = FitOptions(structure="auto" if fit.keeps_sign else fit.report.structure)
        notices = [one for one in fit.report.warnings if one["code"] != "poor_fit"]
        report = replace(fit.report, rows=len(x), warnings=notices)
        if fit.context:
            known = replace(fit.context, features=fit.context.features[under])
            columns = replace(old.columns, low=x.min(axis=0), high=x.max(axis=0))
            # The cost soars on its way to the ceiling, and those few rows must not bend the rest.
            low, high = np.quantile(cost, [0.25, 0.75])
            weight = weight / np.maximum((cost - low) / (high - low or 1.0), 1) ** 2
            learning = ContextLearning(x, known, cost, weight, columns, options, Checkpoints())
            learned, model = learning.fit()
            unseen[under], slips[under] = learned.predicted, learning.slips
            own = {name: getattr(learned, name) for name in ("network", "structure", "parts")}
            scores = score(cost, learned.predicted, weight)
            return replace(
                fit,
                surrogate=replace(old, **own),
                report=replace(report, structure=learned.name, validation=scores, candidates={}),
                evidence=replace(fit.evidence, unseen=unseen, slips=slips),
                context=replace(model, features=fit.context.features),
            )
        options = replace(options, continuous=np.flatnonzero(~old.columns.whole).tolist())
        with warnings.catch_warnings(action="ignore", category=PostprintWarning):
            new = fit_rows(Observations.of(x, cost, weight), options)
        unseen[under], slips[under] = new.evidence.unseen, new.evidence.slips
        found = "structure", "validation", "candidates", "reference_nmse", "logarithm"
        ranked = [old.columns.names[index] for index in new.surrogate.form.ranked]
        same = "columns", "target", "x", "observed", "held_out", "relations"
        return replace(
            fit,
            surrogate=replace(new.surrogate, **{name: getattr(old, name) for name in same}),
            report=replace(report, ranked=ranked, **{x: getattr(new.report, x) for x in found}),
            evidence=replace(fit.evidence, unseen=unseen, slips=slips, noisy=new.evidence.noisy),
        )


_FOUND: WeakKeyDictionary[Fit, Ceiling] = WeakKeyDictionary()


def as_asked(fit: Fit, limits: Iterable[LimitOutlook]) -> Fit:
    """Return the fit that an answer with these limits rests on."""
    names = {limit["target"] for limit in limits if limit["ceiling"] is not None}
    first, *others = (Ceiling.of(x).beneath if n in names else x for n, x in fit.targets.items())
    return first.joined(others) if names else fit


def _on_a_plateau(cost: Floats, unseen: Floats) -> Mask:
    """Mark the rows that crowd together far above all others, unless the fit copes with them."""
    top, bottom = np.sort(cost)[-max(_FEWEST_ON, len(cost) // 50)], np.quantile(cost, 0.05)
    on, halfway = cost > top - 0.15 * (top - bottom), cost > (top + bottom) / 2
    if np.sum(~on) < _FEWEST_UNDER or on.sum() < 0.8 * halfway.sum():
        return np.zeros(len(cost), dtype=bool)
    low, middle, high = np.quantile(cost[~on], [0.25, 0.5, 0.75])
    copes = np.quantile(np.abs(unseen - cost)[~on], 0.75) < _SLIGHT * (high - low)
    is_plateau = np.ptp(cost[~on]) > 0 and top - middle > _HEIGHT * (high - low)
    return np.asarray(on & (is_plateau and not copes))


def _find_walls(good: Floats, bad: Floats, decisions: int) -> list[tuple[Floats, float]]:
    """Return a few `normal @ row <= most` that touch the good rows and shut out the bad, if any."""
    eye, walls = np.eye(decisions, good.shape[1]), []
    bad = bad[:: len(bad) // _MOST_ROWS + 1]
    strays, outside = _STRAYS * len(bad), np.zeros(len(bad), dtype=bool)
    for side in np.vstack([eye, -eye]):
        if (beyond := bad @ side > (most := (good @ side).max())).any():
            walls.append((side, most))
            outside |= beyond
    center, spread = good.mean(axis=0), good.std(axis=0) + (np.ptp(good, axis=0) == 0)
    some = (good[:: len(good) // _MOST_ROWS + 1] - center) / spread
    for _ in range(_MOST_WALLS):
        if outside.all():
            break
        slant = _slant(some, (bad[~outside] - center) / spread) / spread
        if not (beyond := ~outside & (bad @ slant > (most := (good @ slant).max()) + 1e-9)).any():
            break
        walls.append((slant, most))
        outside |= beyond
    return walls if np.sum(~outside) <= strays else []


def _slant(good: Floats, bad: Floats) -> Floats:
    """Return the normal of a plane that has the good rows on one side, and many bad on the other.

    The farthest bad row must be among those. The result is 0 if it cannot be.
    """
    width, count = good.shape[1], len(bad)
    sides = np.vstack([np.c_[good, -good, -np.ones(len(good))], np.c_[-bad, bad, np.ones(count)]])
    shortfalls = block_array([[np.zeros((len(good), count))], [-eye_array(count)]])
    upper = np.full(2 * width + 1 + count, np.inf)
    upper[2 * width + 1 + np.linalg.norm(bad, axis=1).argmax()] = 0
    found = linprog(
        np.r_[np.full(2 * width, 0.01), 0, np.ones(count)],
        block_array([[sides, shortfalls]]),
        np.r_[np.zeros(len(good)), -np.ones(count)],
        bounds=np.c_[np.zeros(len(upper)), upper],
    )
    return np.subtract(*found.x[: 2 * width].reshape(2, -1)) if found.success else np.zeros(width)
