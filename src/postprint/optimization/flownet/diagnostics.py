"""What can be wrong with a table or a fit: refusals first, then warnings."""

import shlex
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.stats
from sklearn.ensemble import HistGradientBoostingRegressor

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError, Notice, listing, warn
from postprint.optimization.flownet.columns import MOST_LEVELS, WIDEST_INTEGER, Columns
from postprint.optimization.flownet.observations import Observations, name_rows
from postprint.optimization.flownet.samples import Samples
from postprint.optimization.flownet.settings import Settings
from postprint.optimization.flownet.where import Constraint

FEWEST_ROWS = 20
MOST_COLUMNS = 100
MANY_COLUMNS = 30
_REFERENCE_ROWS = 20_000


def refuse_unfit_table(rows: Observations, whole: Mask, settings: Settings) -> None:
    """Raise an `InputError` for a table from which nothing sound can be learned."""
    count, width = rows.x.shape
    if width > MOST_COLUMNS:
        raise InputError(
            f"{width:,} decision columns, and the limit is {MOST_COLUMNS}. Choose with --features."
        )
    if count < FEWEST_ROWS:
        raise InputError(
            f"{count} sample rows are too few: a fit needs {FEWEST_ROWS}, and 10 for each column "
            "to be reliable. Add rows; `postprint flownet suggest` plans them."
        )
    for row, column in np.argwhere((rows.x != np.rint(rows.x)) & whole)[:1].tolist():
        name = rows.names[column]
        raise InputError(
            f'{name_rows(rows.index, [row])}, column "{name}": expected a whole number, found '
            f"{rows.x[row, column]:.12g}.\nCorrect it, or allow fractions with --continuous {name}."
        )
    if np.ptp(rows.observed) == 0:
        raise InputError(
            f'column "{rows.target}": every row has {rows.observed[0]:g}, so there is nothing to '
            "learn. Check --target."
        )
    if not np.ptp(rows.x, axis=0).any():
        raise InputError("every row has the same decision. Add rows that differ.")
    if settings.log_target and (rows.observed <= 0).any():
        raise InputError(
            f'{rows.rows(rows.observed <= 0)}, column "{rows.target}": zero or less has no '
            "logarithm. Leave out --log-target, or add a constant to the column."
        )


def table_warnings(
    rows: Observations, columns: Columns, relations: Sequence[Constraint], settings: Settings
) -> list[Notice]:
    """Warn of what can be seen before fitting."""
    return [warn(*each) for each in _table_findings(rows, columns, relations, settings)]


def _table_findings(
    rows: Observations, columns: Columns, relations: Sequence[Constraint], settings: Settings
) -> Iterator[tuple[str, str]]:
    count, width = len(rows.x), int(columns.varying.sum())
    if count < 10 * width:
        yield "few_rows", f"{count} rows for {width} columns is under 10 a column. Add rows."
    if width > MANY_COLUMNS:
        yield (
            "many_columns",
            f"with {width} columns, proving a plan best may pass the time limit. "
            "--structure mconvex is always quick to solve.",
        )
    if not columns.varying.all():
        plan = columns.plan(columns.low)
        fixed = listing(f"{name} = {plan[name]:.12g}" for name in columns.named(~columns.varying))
        yield "constant_column", f"the same in every row, and so fixed: {fixed}."
    steps = np.diff(rows.x, axis=0)
    counting = ((steps > 0).all(axis=0) | (steps < 0).all(axis=0)) & columns.whole
    if width > 1 and counting.any():
        names = ",".join(columns.named(counting))
        yield (
            "id_column",
            f"{names} counts up or down like an id, but is taken for a decision. If it is none, "
            f"give --ignore {shlex.quote(names)}.",
        )
    if relations:
        yield (
            "dependent_columns",
            f"every row has {listing(relation.text for relation in relations)}. The best plan "
            "will too, unless your constraints say otherwise.",
        )
    for index in np.flatnonzero(np.ptp(rows.x, axis=0) > WIDEST_INTEGER).tolist():
        if columns.wide[index] or (index in columns.levels and not settings.levels):
            how = "solved as continuous, then rounded" if columns.wide[index] else "read as levels"
            name = columns.names[index]
            yield "wide_range", f'"{name}" spans too many whole numbers for a solver, and is {how}.'
    uneven = [
        name
        for index, name in enumerate(columns.names)
        if index not in columns.levels and _has_uneven_levels(rows.x[:, index])
    ]
    if uneven:
        yield (
            "uneven_levels",
            f"a few unevenly spaced values, such as 1, 10, 100, often fit better by rank. "
            f"Try --levels {shlex.quote(','.join(uneven))}.",
        )
    if not settings.log_target and _is_skewed(rows.observed):
        yield "skewed_target", f'"{rows.target}" is positive with a long tail. Try --log-target.'


def _has_uneven_levels(values: Floats) -> bool:
    gaps = np.diff(np.unique(values))
    if not 2 <= len(gaps) < min(MOST_LEVELS, len(values) / 5):
        return False
    # One far value is a thin tail or a slip; levels are uneven throughout.
    return bool(gaps.max() >= 3 * gaps.min() and np.mean(gaps > 1.01 * gaps.min()) >= 0.5)


def _is_skewed(observed: Floats) -> bool:
    # A single mistyped cost is an outlier, for which a logarithm is the wrong remedy.
    trimmed = np.sort(observed)[: -(1 + len(observed) // 1_000)]
    varies = np.ptp(trimmed) > 1e-9 * abs(trimmed[-1])
    return bool(trimmed[0] > 0 and varies and scipy.stats.skew(trimmed / trimmed[-1]) > 2)


def reference_error(training: Samples, validation: Samples, seed: int) -> float:
    """Return the validation error of boosted trees, which do not assume a convex cost."""
    rows = training.thinned(_REFERENCE_ROWS)
    trees = HistGradientBoostingRegressor(
        early_stopping=False, min_samples_leaf=min(20, 2 + len(rows) // 20), random_state=seed
    )
    weight = rows.weight if np.ptp(rows.weight) else None
    errors = trees.fit(rows.z, rows.y, sample_weight=weight).predict(validation.z) - validation.y
    return float(np.average(errors**2, weights=validation.weight))


def fit_warnings(
    rows: Observations,
    x: Floats,
    residuals: Floats,
    errors: tuple[float, float] | None,
    settings: Settings,
) -> list[Notice]:
    """Warn of what the fit shows.

    Args:
        rows: The table.
        x: Its decisions in model units.
        residuals: Each row's error, in robust standard deviations of the cost.
        errors: The validation NMSE of the network and of boosted trees, if rows were held out.
        settings: The options of the fit.
    """
    notices = []
    if (far := np.abs(residuals) > 5).any():
        advice = "If such costs are rare but real, use --loss squared." * (settings.loss == "huber")
        message = (
            f'{rows.rows(far)}: "{rows.target}" is far from the fit. Check for slips. {advice}'
        )
        notices.append(warn("outliers", message.strip()))
    for index, name in enumerate(rows.names):
        if (far := _far_from_other_rows(x[:, index])).any():
            message = (
                f'{rows.rows(far)}, column "{name}": over 10 standard deviations from the other '
                "rows, which also widens the default bounds. Check for slips."
            )
            notices.append(warn("outliers", message))
    if errors:
        ours, trees = errors
        if ours > max(2 * trees, trees + 0.02):
            shape, flag = ("concave", "leave out") if settings.maximize else ("convex", "use")
            message = (
                f'"{rows.target}" does not look {shape}: validation NMSE is {ours:.3g}, and '
                f"{trees:.3g} for boosted trees. Fit a narrower range, or {flag} --maximize."
            )
            notices.append(warn("not_convex", message))
        if ours > 0.5:
            message = (
                f"validation NMSE is {ours:.3g}, so the model explains under half of the variance. "
                "Add rows, or the columns that drive the target."
            )
            notices.append(warn("poor_fit", message))
    return notices


def _far_from_other_rows(values: Floats) -> Mask:
    count, deviation = len(values), values - values.mean()
    distance = deviation * count / (count - 1)  # from the mean of the others
    variance = (deviation @ deviation - deviation * distance) / (count - 1)
    # In a column of two values, such as a rare switch, the others have no spread to go by.
    return np.asarray((distance**2 > 100 * variance) & (len(np.unique(values)) > 2))
