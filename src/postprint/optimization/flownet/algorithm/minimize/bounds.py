"""A user's bounds, and constraints as SciPy writes them, checked."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from ..columns import Columns, column_index
from ..constraint_parser import describe, quote, unquote
from ..constraints import Constraint

Bounds = Mapping[str, tuple[float | None, float | None] | float]

TABLE_RANGE = " (training range)"


def parse_bounds(texts: Sequence[str]) -> dict[str, tuple[float | None, float | None]]:
    """Read `a=0:20`, `a=:20`, `a=5:` and `a=7`. An end left out is `None`.

    Examples:
        >>> parse_bounds(["a=0:20", "b=:5", "c=7"])
        {'a': (0.0, 20.0), 'b': (None, 5.0), 'c': (7.0, 7.0)}
    """
    bounds: dict[str, tuple[float | None, float | None]] = {}
    for text in texts:
        name, _, span = text.rpartition("=")
        name = unquote(name.strip())
        try:
            ends = [float(end) if end.strip() else None for end in span.split(":")]
        except ValueError:
            ends = []
        if not name or name[-1] in "<>=" or len(ends) > 2 or all(end is None for end in ends):
            raise InputError(
                f'`bounds` "{text}": expected NAME=LOW:HIGH, NAME=LOW:, NAME=:HIGH or NAME=VALUE, '
                "such as trucks=0:20. A text goes in `where`, as in mode == air."
            )
        if name in bounds:
            raise InputError(f'bounds: "{name}" is given twice. Join them as {name}=LOW:HIGH.')
        bounds[name] = (ends[0], ends[-1])
    return bounds


def resolve_bounds(
    columns: Columns, bounds: Bounds, start: Floats | None
) -> tuple[Floats, Floats, tuple[tuple[str, str], ...]]:
    """Return each column's lower and upper bound in model units, and the words for them."""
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
    for category in (one for one in columns.categories if one.name in bounds):
        example = f"{quote(category.name)} == {category.values[0]}"
        raise InputError(f'bounds: "{category.name}" is text. Use `where`, as in {example}.')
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


def from_scipy(
    given: LinearConstraint | Sequence[LinearConstraint] | None, names: Sequence[str]
) -> Iterator[Constraint]:
    """Yield a constraint for each row."""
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
