"""The decisions that are allowed: bounds, convex constraints and, if asked, the data's hull."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError, Notice, warn
from postprint.core.voice import if_flags, voiced
from ..columns import Columns
from ..constraint_parser import parse_where
from ..constraints import AbsoluteConstraint, Constraint
from ..objective import Limit, split_rule
from ..surrogate import Target
from .apart import Apart
from .bounds import Bounds, from_scipy, resolve_bounds
from .branch_and_bound import solve_decisions
from .milp import Program, Status
from .rows import Frame, linear_row, with_absolutes

Where = str | Sequence[str]

HULL = 'the hull of the training rows (`trust="hull"`)'
LISTED = "the list of plans (`choose_from`)"
_SECONDS_FOR_A_POINT = 5.0


@dataclass(frozen=True, eq=False)
class Listed:
    """The only plans that exist."""

    plans: Floats

    def admits(self, x: Floats) -> Mask:
        """Mark the rows that are among them."""
        return np.array([row.tobytes() in self._keys for row in x + 0.0], dtype=bool)

    @cached_property
    def _keys(self) -> set[bytes]:
        return {row.tobytes() for row in self.plans + 0.0}


@dataclass(frozen=True, eq=False)
class Region:
    """A set of decisions, in model units.

    Attributes:
        columns: The decisions.
        lower: Each column's lower bound.
        upper: Each column's upper bound.
        bound_texts: The user's words for each bound, as `(lower, upper)` for each column.
        constraints: Linear constraints, and limits on absolute values.
        hull: Rows whose convex hull the decision must lie in, or `None`.
        start: Today's plan, if there is one. It need not be allowed.
        apart: Plans to keep away from. `contains` and the proof heed it, but `program` does not.
        listed: The plans to choose from, if not all.
        limits: Rules on learned targets. Only `goals/` heeds them.
    """

    columns: Columns
    lower: Floats
    upper: Floats
    bound_texts: tuple[tuple[str, str], ...]
    constraints: tuple[Constraint, ...] = ()
    hull: Floats | None = None
    start: Floats | None = None
    apart: Apart | None = None
    listed: Listed | None = None
    limits: tuple[Limit, ...] = ()

    @classmethod
    def parse(
        cls,
        columns: Columns,
        where: Where = (),
        bounds: Bounds | None = None,
        constraints: LinearConstraint | Sequence[LinearConstraint] | None = None,
        *,
        hull: Floats | None = None,
        start: Floats | None = None,
        targets: Mapping[str, Target] | None = None,
    ) -> "Region":
        """Build a region from the user's arguments.

        Bounds default to the training range, stretched to hold `start`.
        """
        texts = [where] if isinstance(where, str) else where
        if not all(isinstance(text, str) for text in texts) or isinstance(where, Mapping):
            raise InputError('where: expected text such as "a + b <= 10". Bounds go in `bounds`.')
        if constraints is not None and columns.categories:
            raise InputError("constraints: a matrix has no place for text. Write them in `where`.")
        parsed = [
            split_rule(rule, targets or {})
            for text in texts
            for rule in parse_where(text, columns.names, columns.categories, list(targets or {}))
        ]
        limits = tuple(rule for rule in parsed if isinstance(rule, Limit))
        rules = [rule for rule in parsed if not isinstance(rule, Limit)]
        rules += from_scipy(constraints, columns.names)
        for rule in rules:
            for index in set(columns.levels) & set(np.flatnonzero(rule.used)):
                name = columns.names[index]
                raise InputError(
                    f'constraint "{rule.text}": "{name}" is modelled by the rank of its levels, '
                    "so it takes bounds only. Use "
                    + if_flags(f"--bound {name}=LOW:HIGH.", f"`bounds={{{name!r}: (low, high)}}`.")
                )
        box = resolve_bounds(columns, bounds or {}, start)
        return cls(columns, *box, tuple(rules), hull, start, limits=limits)

    def within(self, change: float) -> "Region":
        """Return the part whose summed absolute change from `start` is at most this."""
        assert self.start is not None
        weights, text = (
            self.columns.change_weights,
            f"at most {change:.12g} of change from today's plan",
        )
        rule = AbsoluteConstraint(
            text, 0 * weights, -np.inf, change, np.diag(weights), -weights * self.start
        )
        return replace(self, constraints=(*self.constraints, rule))

    @property
    def frame(self) -> Frame:
        """Variables of modest size, whatever the columns' units."""
        columns = self.columns
        whole, middle = columns.whole & ~columns.wide, (columns.low + columns.high) / 2
        step = np.where(whole | ~columns.varying, 1.0, (columns.high - columns.low) / 16)
        return Frame(np.where(columns.whole, np.rint(middle), middle), step, whole)

    def program(self, frame: Frame) -> Program:
        """Return the region as a program with no cost, whose first variables are the decisions."""
        origin, step, whole = frame
        program = Program.over((self.lower - origin) / step, (self.upper - origin) / step, whole)
        rules = (*self.constraints, *self.columns.one_of_each)
        if linear := [c for c in rules if not isinstance(c, AbsoluteConstraint)]:
            rows, low, high = map(
                np.array,
                zip(*(linear_row(c, frame, self.columns.whole) for c in linear), strict=True),
            )
            program = program.with_rows(rows, low=low, high=high)
        for rule in self.constraints:
            if isinstance(rule, AbsoluteConstraint):
                program = with_absolutes(program, rule, frame, self.columns.whole)
        if (mixed := self.listed.plans if self.listed else self.hull) is not None:
            corners = ((mixed - origin) / step).T
            program = program.with_variables(np.zeros(len(mixed)), 0, 1, whole=bool(self.listed))
            program = program.with_rows(-np.eye(len(origin)), corners, low=0.0, high=0.0)
            program = program.with_rows(np.zeros((1, 0)), np.ones((1, len(mixed))), low=1, high=1)
        return program

    def point(self, values: Floats, frame: Frame) -> Floats:
        """Return the decision in a program's solution, rounded and within bounds."""
        x = frame.origin + frame.step * values[: len(frame.origin)]
        tidy = [float(f"{value:.14g}") for value in x]  # or a limit of 0.3 is passed by 1e-16
        x = np.where(self.columns.whole, np.rint(x), tidy) + 0.0  # adding zero turns -0.0 into 0.0
        return np.asarray(np.clip(x, self.lower, self.upper))

    def contains(self, x: Floats) -> Mask:
        """Mark the rows that meet the bounds and constraints. The hull is not looked at."""
        inside = np.asarray(((x >= self.lower) & (x <= self.upper)).all(axis=1))
        for rule in (*self.constraints, *self.columns.one_of_each):
            total, slack = rule.total(x), self._tolerance(rule, x)
            inside &= (total >= rule.low - slack) & (total <= rule.high + slack)
        if self.listed:
            inside[inside] = self.listed.admits(x[inside])
        return np.asarray(inside & self.apart.admits(x) if self.apart else inside)

    def binding(self, point: Floats) -> list[str]:
        """Return the constraints and bounds that hold with equality at a point."""
        found = []
        for rule in self.constraints:
            total = rule.total(point)
            if min(abs(total - rule.low), abs(total - rule.high)) <= self._tolerance(rule, point):
                found.append(rule.text)
        near = np.abs(point - np.array([self.lower, self.upper])) <= 1e-9 * self.frame.step
        for index in np.flatnonzero((self.lower < self.upper) & ~self.columns.switches):
            found += [self.bound_texts[index][side] for side in (0, 1) if near[side, index]]
        return found

    def nearby(self, target: Floats, reach: Floats) -> Floats | None:
        """Return an allowed decision close to `target`, or `None` if none is found.

        Args:
            target: Any point.
            reach: How far each column may move. Distance is measured in shares of it.
        """
        if self.listed:
            plans = self.listed.plans[self.contains(self.listed.plans)]
            distances = (((plans - target) / np.maximum(reach, self.frame.step)) ** 2).sum(axis=1)
            return plans[distances.argmin()] if len(plans) else None
        box = replace(
            self,
            lower=np.maximum(self.lower, np.floor(target - reach)),
            upper=np.minimum(self.upper, np.ceil(target + reach)),
        )
        whole = self.columns.whole & (~self.columns.wide | (reach < 1e6))
        frame = Frame(
            box.point(np.zeros_like(target), Frame(target, reach, whole)),
            np.where(whole, 1.0, self.frame.step),
            whole,
        )
        if box.hull is None and box.contains(frame.origin[None])[0]:
            return frame.origin
        # Squared distance as chords: plain L1 would pile a whole correction onto one column.
        knots = np.append(0.0, 2.0 ** np.arange(-6, 2))
        slopes, widths = np.repeat(knots[1:] + knots[:-1], 2), np.repeat(np.diff(knots), 2)
        count, reach = len(target), np.maximum(reach, frame.step)
        program = box.program(frame).with_variables(
            np.tile(slopes, count), 0.0, np.tile(widths, count)
        )
        moves = sparse.kron(sparse.eye_array(count), np.resize([-1.0, 1.0], (1, len(slopes))))
        goal = (target - frame.origin) / reach
        program = program.with_rows(np.diag(frame.step / reach), moves, low=goal, high=goal)
        found = solve_decisions(program, count, gap=1e6, time_limit=_SECONDS_FOR_A_POINT)[0].values
        point = None if found is None else box.point(found, frame)
        return point if point is not None and self.contains(point[None])[0] else None

    def is_empty(self, seconds: float = _SECONDS_FOR_A_POINT) -> bool:
        """Return whether it is proven, in a few seconds at most, that no decision is allowed."""
        return self.look_for_a_point(seconds) == "infeasible"

    def conflict(
        self, seconds: float = 60.0, look: Callable[["Region", float], Status] | None = None
    ) -> tuple[list[str], list[Notice]]:
        """Return rules of this empty region that cannot all hold, none of which can be spared.

        A warning comes with them if time ran out before that was certain. `look` takes the place
        of `look_for_a_point`, where limits count too.
        """
        look = look or Region.look_for_a_point
        deadline, region, needed, certain = time.monotonic() + seconds, self, [], True
        # Rules tried first are the likeliest to be dropped, so the user's own come last.
        for text, part in self._parts():
            looser = region._without(part)
            status = look(looser, min(deadline - time.monotonic(), 1.0))
            certain &= status != "time_limit"
            if status == "infeasible":
                region = looser
            else:
                needed.append(text)
        fractional = replace(region.columns, whole=np.zeros_like(region.columns.whole))
        if look(replace(region, columns=fractional), _SECONDS_FOR_A_POINT) != "infeasible":
            needed.insert(0, "decisions are whole numbers")
        message = "these rules clash, but time ran out before all needless ones were struck off."
        return needed[::-1], [] if certain else [warn("conflict_not_minimal", message)]

    def look_for_a_point(self, seconds: float) -> Status:
        """Return `optimal` if some decision is allowed, within a few seconds at most."""
        if self.listed:
            return "optimal" if self.contains(self.listed.plans).any() else "infeasible"
        seconds = min(max(seconds, 0.05), _SECONDS_FOR_A_POINT)
        return self.program(self.frame).solve(time_limit=seconds).status

    def _parts(self) -> Iterator[tuple[str, object]]:
        if self.hull is not None:
            yield voiced(HULL), HULL
        for index in np.flatnonzero(~self.columns.switches)[::-1].tolist():
            for side in (1, 0):
                yield self.bound_texts[index][side], (side, index)
        if self.listed:
            yield voiced(LISTED), LISTED
        for rule in reversed(self.constraints):
            yield rule.text, rule
        for limit in reversed(self.limits):
            yield limit.text, limit

    def _without(self, part: object) -> "Region":
        if isinstance(part, tuple):
            ends = np.array([self.lower, self.upper])
            ends[part] = (-np.inf, np.inf)[part[0]]
            return replace(self, lower=ends[0], upper=ends[1])
        return replace(
            self,
            constraints=tuple(rule for rule in self.constraints if rule is not part),
            limits=tuple(limit for limit in self.limits if limit is not part),
            hull=None if part is HULL else self.hull,
            listed=None if part is LISTED else self.listed,
        )

    def _tolerance(self, rule: Constraint, x: Floats) -> Floats:
        size = rule.sizes
        solver = 1e-6 * (size @ np.where(self.columns.whole, 0.0, self.frame.step))
        if isinstance(rule, AbsoluteConstraint):
            solver += 1e-14 * np.abs(rule.shift).sum()
        return np.asarray(solver + 1e-14 * (np.abs(x) @ size))
