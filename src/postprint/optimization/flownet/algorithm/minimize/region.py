"""The decisions that are allowed: bounds, convex constraints and, if asked, the data's hull."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError, Notice, warn
from postprint.core.voice import if_flags, voiced
from ..columns import Columns, column_index, whole_multiplier
from ..constraint_parser import (
    AbsoluteConstraint,
    Constraint,
    describe,
    find_column,
    find_names,
    parse_where,
    quote,
)
from ..sweeps import Sweep
from .apart import Apart
from .branch_and_bound import solve_decisions
from .milp import Program, Status

Bounds = Mapping[str, tuple[float | None, float | None] | float]
Where = str | Sequence[str]

HULL = 'the hull of the training rows (`trust="hull"`)'
TABLE_RANGE = " (training range)"
_SECONDS_FOR_A_POINT = 5.0


class Frame(NamedTuple):
    """A program's variables for the decisions: `v = (x - origin) / step`, whole where marked."""

    origin: Floats
    step: Floats
    whole: Mask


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
    """

    columns: Columns
    lower: Floats
    upper: Floats
    bound_texts: tuple[tuple[str, str], ...]
    constraints: tuple[Constraint, ...] = ()
    hull: Floats | None = None
    start: Floats | None = None
    apart: Apart | None = None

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
    ) -> "Region":
        """Build a region from the user's arguments.

        Bounds default to the training range, stretched to hold `start`.
        """
        texts = [where] if isinstance(where, str) else where
        if not all(isinstance(text, str) for text in texts) or isinstance(where, Mapping):
            raise InputError('where: expected text such as "a + b <= 10". Bounds go in `bounds`.')
        rules = [rule for text in texts for rule in parse_where(text, columns.names)]
        rules += _from_scipy(constraints, columns.names)
        for rule in rules:
            for index in set(columns.levels) & set(np.flatnonzero(rule.used)):
                name = columns.names[index]
                raise InputError(
                    f'constraint "{rule.text}": "{name}" is modelled by the rank of its levels, '
                    "so it takes bounds only. Use "
                    + if_flags(f"--bound {name}=LOW:HIGH.", f"`bounds={{{name!r}: (low, high)}}`.")
                )
        return cls(
            columns, *_resolve_bounds(columns, bounds or {}, start), tuple(rules), hull, start
        )

    def within(self, change: float) -> "Region":
        """Return the part whose summed absolute change from `start` is at most this."""
        assert self.start is not None
        count, text = len(self.start), f"at most {change:.12g} of change from today's plan"
        rule = AbsoluteConstraint(
            text, np.zeros(count), -np.inf, change, np.eye(count), -self.start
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
        if linear := [c for c in self.constraints if not isinstance(c, AbsoluteConstraint)]:
            rows, low, high = map(
                np.array, zip(*(_row(c, frame, self.columns.whole) for c in linear), strict=True)
            )
            program = program.with_rows(rows, low=low, high=high)
        for rule in self.constraints:
            if isinstance(rule, AbsoluteConstraint):
                program = _with_absolutes(program, rule, frame, self.columns.whole)
        if self.hull is not None:
            corners = ((self.hull - origin) / step).T
            program = program.with_variables(np.zeros(len(self.hull)), 0.0, 1.0)
            program = program.with_rows(-np.eye(len(origin)), corners, low=0.0, high=0.0)
            program = program.with_rows(
                np.zeros((1, 0)), np.ones((1, len(self.hull))), low=1, high=1
            )
        return program

    def point(self, values: Floats, frame: Frame) -> Floats:
        """Return the decision in a program's solution, rounded and within bounds."""
        x = frame.origin + frame.step * values[: len(frame.origin)]
        tidy = [float(f"{value:.14g}") for value in x]  # or a limit of 0.3 is passed by 1e-16
        x = np.where(self.columns.whole, np.rint(x), tidy) + 0.0  # adding zero turns -0.0 into 0.0
        return np.asarray(np.clip(x, self.lower, self.upper))

    def contains(self, x: Floats) -> Mask:
        """Mark the rows that meet the bounds and constraints. The hull is not looked at."""
        inside = ((x >= self.lower) & (x <= self.upper)).all(axis=1)
        for rule in self.constraints:
            total, slack = rule.total(x), self._tolerance(rule, x)
            inside &= (total >= rule.low - slack) & (total <= rule.high + slack)
        return np.asarray(inside & self.apart.admits(x) if self.apart else inside)

    def binding(self, point: Floats) -> list[str]:
        """Return the constraints and bounds that hold with equality at a point."""
        found = []
        for rule in self.constraints:
            total = rule.total(point)
            if min(abs(total - rule.low), abs(total - rule.high)) <= self._tolerance(rule, point):
                found.append(rule.text)
        near = np.abs(point - np.array([self.lower, self.upper])) <= 1e-9 * self.frame.step
        for index in np.flatnonzero(self.lower < self.upper):
            found += [self.bound_texts[index][side] for side in (0, 1) if near[side, index]]
        return found

    def nearby(self, target: Floats, reach: Floats) -> Floats | None:
        """Return an allowed decision close to `target`, or `None` if none is found.

        Args:
            target: Any point.
            reach: How far each column may move. Distance is measured in shares of it.
        """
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
        return self._look_for_a_point(seconds) == "infeasible"

    def conflict(self, seconds: float = 60.0) -> tuple[list[str], list[Notice]]:
        """Return rules of this empty region that cannot all hold, none of which can be spared.

        A warning comes with them if time ran out before that was certain.
        """
        deadline, region, needed, certain = time.monotonic() + seconds, self, [], True
        # Rules tried first are the likeliest to be dropped, so the user's own come last.
        for text, part in self._parts():
            looser = region._without(part)
            status = looser._look_for_a_point(min(deadline - time.monotonic(), 1.0))
            certain &= status != "time_limit"
            if status == "infeasible":
                region = looser
            else:
                needed.append(text)
        fractional = replace(region.columns, whole=np.zeros_like(region.columns.whole))
        if not replace(region, columns=fractional).is_empty():
            needed.insert(0, "decisions are whole numbers")
        message = "these rules clash, but time ran out before all needless ones were struck off."
        return needed[::-1], [] if certain else [warn("conflict_not_minimal", message)]

    def _look_for_a_point(self, seconds: float) -> Status:
        seconds = min(max(seconds, 0.05), _SECONDS_FOR_A_POINT)
        return self.program(self.frame).solve(time_limit=seconds).status

    def _parts(self) -> Iterator[tuple[str, object]]:
        if self.hull is not None:
            yield voiced(HULL), HULL
        for index in reversed(range(len(self.lower))):
            for side in (1, 0):
                yield self.bound_texts[index][side], (side, index)
        for rule in reversed(self.constraints):
            yield rule.text, rule

    def _without(self, part: object) -> "Region":
        if isinstance(part, tuple):
            ends = np.array([self.lower, self.upper])
            ends[part] = (-np.inf, np.inf)[part[0]]
            return replace(self, lower=ends[0], upper=ends[1])
        kept = tuple(rule for rule in self.constraints if rule is not part)
        return replace(self, constraints=kept, hull=None if part is HULL else self.hull)

    def _tolerance(self, rule: Constraint, x: Floats) -> Floats:
        size = rule.sizes
        solver = 1e-6 * (size @ np.where(self.columns.whole, 0.0, self.frame.step))
        if isinstance(rule, AbsoluteConstraint):
            solver += 1e-14 * np.abs(rule.shift).sum()
        return np.asarray(solver + 1e-14 * (np.abs(x) @ size))


def check_rules(names: Sequence[str], where: Where, bounds: Bounds, sweep: str | None) -> None:
    """Raise the error that a mistyped rule would give later, before any time goes into a fit."""
    zeros = np.zeros(len(names))
    Region.parse(Columns(tuple(names), zeros == 0, zeros, zeros), where, bounds)
    if sweep is not None:
        Sweep.parse(sweep, [where] if isinstance(where, str) else where)


def refuse_rules_on_context(
    names: Sequence[str], context: Sequence[str], where: Where, bounds: Bounds | None
) -> None:
    """Say so if a rule names a column of context, which would otherwise seem not to exist."""
    if not context:
        return
    texts = [where] if isinstance(where, str) else where
    for name in [*(x for text in texts for x in find_names(str(text))), *(bounds or ())]:
        if find_column(str(name), context) is not None and find_column(name, names) is None:
            raise InputError(
                f'"{name}" is context, and rules concern decisions only. Put its value in `given`.'
            )


def _row(rule: Constraint, frame: Frame, whole: Mask) -> tuple[Floats, float, float]:
    """Return a constraint on the frame's variables, scaled so that tolerances cannot bend it."""
    row, low, high, used = rule.coefficients, rule.low, rule.high, rule.coefficients != 0
    if not used.any():
        return row, low, high
    multiplier = whole_multiplier(row) if whole[used].all() else None
    if multiplier:
        # A whole row has whole limits. This also proves at once that 2a + 2b is never odd.
        row, low, high = np.rint(row * multiplier), low * multiplier, high * multiplier
        low, high = np.ceil(low - 1e-15 * abs(low)), np.floor(high + 1e-15 * abs(high))
    row, shift = row * frame.step, float(row @ frame.origin)
    sizes = np.abs(row[used])
    unit = 1.0 if multiplier and frame.whole[used].all() else max(sizes.min(), 1e-6 * sizes.max())
    return row / unit, (low - shift) / unit, (high - shift) / unit


def _with_absolutes(
    program: Program, rule: AbsoluteConstraint, frame: Frame, whole: Mask
) -> Program:
    """Write each absolute value as a rise plus a fall, and limit their sum."""
    count, high = len(frame.origin), rule.high
    numbers = np.concatenate([rule.coefficients, rule.inside.ravel(), rule.shift])
    if whole[rule.used].all() and (multiplier := whole_multiplier(numbers)):
        high = np.floor(high * multiplier + 1e-15 * abs(high * multiplier)) / multiplier
    inside = rule.inside * frame.step
    unit = np.abs(inside).max(axis=1)
    inside, shift = inside / unit[:, None], (rule.inside @ frame.origin + rule.shift) / unit
    reach = np.maximum(np.abs(program.lower[:count]), np.abs(program.upper[:count]))
    most = (np.abs(inside) * np.where(inside != 0, reach, 0.0)).sum(axis=1) + np.abs(shift)
    each = np.eye(len(unit))
    program = program.with_variables(np.zeros(2 * len(unit)), 0.0, np.tile(most, 2))
    program = program.with_rows(inside, np.hstack([-each, each]), low=-shift, high=-shift)
    row = np.concatenate([rule.coefficients * frame.step, unit, unit])[None]
    scale = max(np.abs(row[row != 0]).min(), 1e-6 * np.abs(row).max())
    high = (high - rule.coefficients @ frame.origin) / scale
    return program.with_rows(row[:, :count] / scale, row[:, count:] / scale, low=-np.inf, high=high)


def _resolve_bounds(
    columns: Columns, bounds: Bounds, start: Floats | None
) -> tuple[Floats, Floats, tuple[tuple[str, str], ...]]:
    if not isinstance(bounds, Mapping):
        raise InputError('bounds: expected names and limits, such as {"trucks": (0, 20)}.')
    ends = np.array([columns.low, columns.high])
    if start is not None:  # nothing is known of a column that never varied, so it stays as it is
        stretched = [np.minimum(columns.low, start), np.maximum(columns.high, start)]
        ends = np.where(columns.varying, stretched, start)
    texts = [
        [
            f"{quote(name)} {sign} {columns.value(index, end[index]):.12g}{TABLE_RANGE}"
            for sign, end in zip((">=", "<="), ends, strict=True)
        ]
        for index, name in enumerate(columns.names)
    ]
    indices = [column_index(name, columns.names, option="bounds") for name in bounds]
    for index, (name, given) in zip(indices, bounds.items(), strict=True):
        if indices.count(index) > 1:
            raise InputError(f'bounds: "{name}" is given twice. Join them as {name}=LOW:HIGH.')
        for side, limit in enumerate(checked_bound(name, given)):
            if limit is None:
                continue
            text = f"{quote(columns.names[index])} {'><'[side]}= {limit:.12g}"
            if index in columns.levels:
                values, text = columns.levels[index], f"{text} (an observed level)"
                limit = float(np.sum(values <= limit) - 1 if side else np.sum(values < limit))
            elif columns.whole[index] and limit != np.floor(limit):
                text += " (a whole number)"
                limit = np.floor(limit) if side else np.ceil(limit)
            ends[side, index], texts[index][side] = limit, text
    return ends[0], ends[1], tuple((low, high) for low, high in texts)


def checked_bound(name: str, given: object) -> tuple[float | None, float | None]:
    """Return a bound's two ends. A single number is both."""
    try:
        pair = given if isinstance(given, Sequence | np.ndarray) else (given, given)
        low, high = (None if end is None else float(end) for end in pair)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InputError(f'bound of "{name}": expected (low, high), found {given!r}.') from None
    least, most = -math.inf if low is None else low, math.inf if high is None else high
    if not (least <= most and least < math.inf and most > -math.inf):
        raise InputError(
            f'bound of "{name}": expected two numbers, the lower first; found {low} and {high}.'
        )
    if any(1e15 < abs(end) < math.inf for end in (least, most)):
        raise InputError(f'bound of "{name}": beyond 1e15. Use inf for no limit.')
    return low, high


def _from_scipy(
    given: LinearConstraint | Sequence[LinearConstraint] | None, names: Sequence[str]
) -> Iterator[Constraint]:
    for block in () if given is None else given if isinstance(given, Sequence) else [given]:
        if not isinstance(block, LinearConstraint) or block.A.shape[1] != len(names):
            raise InputError(
                f"constraints: expected a scipy LinearConstraint with {len(names)} columns. "
                "Constraints written as text go in `where`."
            )
        matrix = sparse.csr_array(block.A).toarray().astype(np.float64)
        if not (
            np.isfinite(matrix).all() and (block.lb < np.inf).all() and (block.ub > -np.inf).all()
        ):
            raise InputError("constraints: a coefficient or a limit is not a usable number.")
        for row, low, high in zip(matrix, block.lb, block.ub, strict=True):
            text = describe(row, names)
            if low == high:
                text = f"{text} == {low:.12g}"
            else:
                text = (
                    f"{low:.12g} <= " * bool(low > -np.inf)
                    + text
                    + f" <= {high:.12g}" * bool(high < np.inf)
                )
            yield Constraint(text, row, low, high)
