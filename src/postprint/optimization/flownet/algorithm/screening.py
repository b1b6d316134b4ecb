"""Finding the columns of a log that nobody decides: its ids, its context and its other results."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.stats

from postprint.core.arrays import Floats, Mask
from .columns import Columns, find_relations
from .context.habits import find_features, find_habit
from .observations import Cells
from .standardized import WIDE

_MOST_ROWS = 2_000
_FEWEST_ROWS = 20
_FEW_VALUES = 32
# Decisions under a shared budget predict up to half of each other's variance, all alike.
_WELL_PREDICTED, _PREDICTED = 0.6, 0.2
_MARGIN = 0.15
_KNOWN = "it looks like something that is known, but not chosen"
_CIRCUMSTANCES = (
    "monday tuesday wednesday thursday friday saturday sunday",
    "january february march april may june july august september october november december",
    "spring summer autumn fall winter",
    "weekday weekend holiday workday",
    "sun sunny clear fair dry wet cloud clouds cloudy overcast rain rainy showers drizzle snow "
    "snowy fog foggy wind windy storm stormy",
)
# No pattern in its cells tells a shop from a supplier. So a text's name must, by its last word.
_NAMES = {
    _KNOWN: "store shop branch outlet restaurant location city country customer client patient "
    "user operator employee day weekday week month quarter year season holiday event weather",
    "it looks like a remark or a result": "note comment remark description status outcome result",
}
_LABELS = "id", "name", "code", "no", "number", "type"
# Numbers so named may be amounts, such as the weekend's staff, unless they keep to these ranges.
_RANGES = {
    "weekday dayofweek dow": (0, 7),
    "month": (0, 12),
    "year": (1900, 2200),
    "weekend holiday rain raining": (0, 1),
    "weather rainfall precipitation": (-np.inf, np.inf),
}


def find_non_decisions(
    frame: pd.DataFrame, observed: Floats, context: Cells
) -> Iterator[tuple[str, str]]:
    """Yield each column that nobody seems to have chosen, and why. Text must be categorical."""
    columns = {}
    for name, cells in frame.items():
        if reason := _judge_by_name(str(name), cells):
            yield str(name), reason
        elif not isinstance(cells.dtype, pd.CategoricalDtype):
            columns[str(name)] = cells.to_numpy(np.float64)
        else:  # a result such as "late" or "on time" follows the other columns as the target does
            means = pd.Series(observed).groupby(cells.cat.codes.to_numpy()).transform("mean")
            columns[str(name)] = means.rank(method="dense").to_numpy()
    if not (columns and len(frame)):
        return
    names, x = np.array(list(columns)), np.column_stack(list(columns.values()))
    ids = look_like_ids(x)
    for name in names[ids].tolist():
        yield name, "it counts the rows, as an id does"
    names, x = names[~ids], x[:, ~ids]
    if context and x.size:  # decisions that all follow the weekday are no results of each other
        features = find_features(x, context).encode(context)
        x = x - features @ find_habit(x, features)
    for index, reason in look_like_results(x, observed).items():
        yield str(names[index]), f"it looks like a result, not a choice: {reason}"


def _judge_by_name(name: str, cells: pd.Series) -> str | None:
    """Return why a column is no decision, if its name or its texts tell."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)]
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        if cells.nunique() < 2:
            return None
        plain = "".join(word for word in words if word != "is")
        for names, (low, high) in _RANGES.items():
            if plain in names.split() and cells.between(low, high).all():
                return _KNOWN
        if words[1:] and words[-1] in ("id", "code") and 2 * cells.nunique() <= len(cells):
            return "it is named like a code, not an amount (to choose one, write it as text: S12)"
        return None
    texts = {value.casefold() for value in cells.cat.categories}
    for known in map(str.split, _CIRCUMSTANCES):
        if texts <= {*known, *(word[:3] for word in known)} or "weather" in words:
            return _KNOWN
    last = next((word for word in reversed(words) if word not in _LABELS), "")
    spellings = {last, last.removesuffix("s")}
    return next((why for why, names in _NAMES.items() if spellings & set(names.split())), None)


def look_like_ids(x: Floats) -> Mask:
    """Mark the whole columns that count up or down, or that never repeat though chance would."""
    if len(x) < _FEWEST_ROWS or np.count_nonzero(np.ptp(x, axis=0)) < 2:
        return np.zeros(x.shape[1], dtype=bool)
    steps, gaps = np.diff(x, axis=0), np.diff(np.sort(x, axis=0), axis=0)
    in_order = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    counting = in_order & (np.mean(gaps > 0, axis=0) >= 0.9)
    unique = (gaps > 0).all(axis=0) & (len(x) ** 2 > 16 * np.ptp(x, axis=0)) & ~counting
    if unique.sum() > 1:  # a Latin hypercube
        unique[:] = False
    return np.asarray((counting | unique) & (x == np.rint(x)).all(axis=0))


def look_like_results(x: Floats, target: Floats) -> dict[int, str]:
    """Return the columns that nobody seems to have chosen, each with the reason."""
    step = len(x) // _MOST_ROWS + 1
    x, target = x[::step], target[::step]
    if x.shape[1] > WIDE:
        x, target = x[apart := _are_scattered(x)], target[apart]
    used = np.flatnonzero(np.ptp(x, axis=0)).tolist() if len(x) >= _FEWEST_ROWS else []
    parts = _parts_of_totals(x) if used else set()
    free, found = [index for index in used if index not in parts], {}
    while len(used) > 1 and free:
        shares = _explained(x, free, used)
        lopsided = {j: _lopsidedness(x[:, j]) for j in free if shares[j] >= _PREDICTED}
        if not lopsided:
            break
        # Of columns that follow each other, those that people set are spread the more evenly.
        index = max(lopsided, key=lopsided.__getitem__)
        *rest, top = sorted(shares.values())
        stands_out = len(rest) > 1 and top > np.median(rest) + _MARGIN
        is_switch = len(np.unique(x[:, index])) == 2
        evenest = min(_lopsidedness(x[:, j]) for j in used)
        is_odd = is_switch or lopsided[index] > evenest + _MARGIN
        if not (top >= _WELL_PREDICTED or stands_out or (is_odd and len(rest) < 2)):
            break
        found[index] = f"the other columns predict {shares[index]:.0%} of its variance"
        free.remove(index)
        used.remove(index)
    for index in free if len(used) > 1 and np.ptp(target) else ():
        counts = np.unique(x[:, index], return_counts=True)[1]
        follows = np.corrcoef(x[:, index], target)[0, 1] ** 2
        if len(counts) >= 6 and max(counts[0], counts[-1]) > 0.4 * len(x) and follows > 0.5:
            found[index] = "it is mostly at one value, and the target follows it when it is not"
    return found


def _are_scattered(x: Floats) -> Mask:
    """Mark the rows that do not crowd, as trials around one plan do.

    In a wide table, the other columns tell whether a row is such a trial, and so predict each one.
    """
    z = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300)
    products = z @ z.T
    distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
    nearest = np.where(distances > 1e-9, distances, np.inf).min(axis=1)
    return np.asarray(nearest >= 0.5 * np.quantile(nearest, 0.85, method="lower"))


def _parts_of_totals(x: Floats) -> set[int]:
    """Return the columns that share a fixed total, or are switches tied by an equation.

    Others that an equation ties, as in `order = sales + leftover`, are more likely bookkeeping.
    """
    nothing = np.zeros(x.shape[1], dtype=bool)
    columns = Columns.of(x, [str(j) for j in range(x.shape[1])], whole=nothing, by_rank=nothing)
    parts = set()
    for rule in find_relations(x, columns):
        tied = np.flatnonzero(rule.coefficients).tolist()
        if (rule.coefficients >= 0).all() or any(len(np.unique(x[:, j])) == 2 for j in tied):
            parts.update(tied)
    return parts


def _lopsidedness(column: Floats) -> float:
    """Return the Kolmogorov distance from an even spread: over a few values, or over the range."""
    values, counts = np.unique(column, return_counts=True)
    even = np.arange(1, len(values) + 1) / len(values)
    if len(values) > _FEW_VALUES:
        even = (values - values[0]) / np.ptp(values)
    return float(np.abs(np.cumsum(counts) / len(column) - even).max())


def _explained(x: Floats, wanted: list[int], used: list[int]) -> dict[int, float]:
    """Return how much of each wanted column an additive fit on the other used ones predicts."""
    ranks = scipy.stats.rankdata(x, axis=0) / len(x)
    count = {index: len(np.unique(x[:, index])) for index in used}
    bends = [0.0, 0.25, 0.5, 0.75] if len(x) >= 10 * len(used) else [0.0]
    pieces = [(j, bend) for j in used for bend in (bends if count[j] > 3 else bends[:1])]
    owner = np.array([index for index, _ in pieces])
    design = np.column_stack([np.maximum(ranks[:, index], bend) for index, bend in pieces])
    design -= design.mean(axis=0)
    gram = design.T @ design + 1e-3 * np.eye(len(pieces))
    switch = np.array([count[index] == 2 for index in owner])
    shares, inverse = {}, scipy.linalg.inv(gram)
    for index in wanted:
        # Switches imply each other, and a setting of a few values may need a switch to be on.
        others = (owner != index) & ~(switch & (count[index] <= 12))
        target = ranks[:, index] - ranks[:, index].mean()
        # What all pieces explain, less what is lost by leaving some out.
        sizes = inverse @ (pull := (target @ design) * others)
        lost = np.linalg.solve(inverse[np.ix_(~others, ~others)], sizes[~others]) @ sizes[~others]
        fitted = pull @ sizes - lost
        freedom = max(1 - (others.sum() + 1) / len(x), 1e-6)
        # Generalized cross-validation, less three standard errors of what chance explains.
        chance = 3 * np.sqrt(2 * others.sum()) / len(x)
        shares[index] = float(1 - (1 - fitted / (target @ target)) / freedom**2 * (1 + chance))
    return shares
