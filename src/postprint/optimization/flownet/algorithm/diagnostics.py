"""What can be wrong with a table or a fit: refusals first, then warnings."""

import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError, Notice, listing, warn
from postprint.core.voice import if_flags
from ..options import FitOptions
from .columns import Columns
from .constraints import Constraint
from .forms import Form
from .observations import Observations, name_rows
from .scoring import score
from .screening import look_like_ids
from .survey.first_look import Survey

FEWEST_ROWS = 20
MOST_COLUMNS = 500
MANY_COLUMNS = 30


def refuse_unfit_table(rows: Observations, whole: Mask, options: FitOptions) -> None:
    """Raise an `InputError` for a table from which nothing sound can be learned."""
    count, width = rows.x.shape
    if width > MOST_COLUMNS:
        each = ", counting each value of a text" if rows.categories else ""
        raise InputError(
            f"{width:,} decision columns{each}, and the limit is {MOST_COLUMNS}. "
            + if_flags("Choose with --features.", otherwise="Leave some out of X.")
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
            f"{rows.x[row, column]:.12g}.\nCorrect it, or allow fractions with "
            f"`continuous={[name]}`."
        )
    if np.ptp(rows.observed) == 0:
        raise InputError(
            f'column "{rows.target}": every row has {rows.observed[0]:g}, so there is nothing to '
            f"learn. Check {if_flags('--target', otherwise='y')}."
        )
    if not np.ptp(rows.x, axis=0).any():
        raise InputError("every row has the same decision. Add rows that differ.")
    if options.log_target and (rows.observed <= 0).any():
        raise InputError(
            f'{rows.rows(rows.observed <= 0)}, column "{rows.target}": zero or less has no '
            "logarithm. Leave out `log_target`, or add a constant to the column."
        )


def table_warnings(
    rows: Observations, columns: Columns, relations: Sequence[Constraint], plain: Form
) -> list[Notice]:
    """Warn of what can be seen before fitting."""
    return [warn(*each) for each in _table_findings(rows, columns, relations, plain)]


def _table_findings(
    rows: Observations, columns: Columns, relations: Sequence[Constraint], plain: Form
) -> Iterator[tuple[str, str]]:
    count, width = len(rows.x), int(columns.varying.sum())
    if count < 10 * width:
        yield "few_rows", f"{count} rows for {width} columns is under 10 a column. Add rows."
    if not columns.varying.all():
        fixed = listing(
            name if columns.switches[j] else f"{name} = {columns.value(j, columns.low[j]):.12g}"
            for j, name in enumerate(columns.names)
            if not columns.varying[j]
        )
        yield "constant_column", f"the same in every row, and so fixed: {fixed}."
    if (counting := look_like_ids(rows.x)).any():
        names = ",".join(columns.named(counting))
        yield (
            "id_column",
            f"{names} counts like an id, but is taken for a decision. If it is none, "
            + if_flags(f"give --ignore {shlex.quote(names)}.", otherwise="leave it out of X."),
        )
    if relations:
        yield (
            "dependent_columns",
            f"every row has {listing(relation.text for relation in relations)}. The best plan "
            "will too, unless your constraints say otherwise.",
        )
    for index in np.flatnonzero(columns.wide).tolist():
        how = "read as levels" if index in plain.ranked else "solved as continuous, then rounded"
        name = columns.names[index]
        yield "wide_range", f'"{name}" spans too many whole numbers for a solver, and is {how}.'


def slip_warnings(rows: Observations, x: Floats, slips: Mask) -> list[Notice]:
    """Name the costs that were taken for slips, and the decisions that look like them."""
    notices = []
    if slips.any():
        message = (
            f'{rows.rows(slips)}: "{rows.target}" is enormously far from all like rows, and was '
            'set aside as a slip. If it is real, use `loss="squared"`.'
        )
        notices.append(warn("outliers", message))
    for index, name in enumerate(rows.names):
        if (far := _far_from_other_rows(x[:, index])).any():
            message = (
                f'{rows.rows(far)}, column "{name}": over 10 standard deviations from the other '
                "rows, which also widens the default bounds. Check for slips."
            )
            notices.append(warn("outliers", message))
    return notices


def fit_warnings(
    cost: Floats, predicted: Floats, weight: Floats, survey: Survey | None, options: FitOptions
) -> list[Notice]:
    """Warn if the held-out predictions are poor.

    A table with context has no `survey`, and is judged as a noisy log is.
    """
    # In a noisy log most of the variance is beyond any model, but some of it must not be.
    poor = 0.5 if survey and not survey.noisy else 0.99
    if options.structure == "auto" and survey and not survey.noisy:
        # It gives up accuracy on the dear rows on purpose.
        cost, predicted = survey.scale.score(cost), survey.scale.score(predicted)
        weight = weight * survey.focus
    if (found := score(cost, predicted, weight)) is None or found.nmse <= poor:
        return []
    message = (
        "the model explains little of what tells good rows from bad. Add rows, or the columns that "
        "drive the target. If its direction is the wrong one, "
        f"{'leave out' if options.maximize else 'use'} `maximize=True`."
    )
    return [warn("poor_fit", message)]


def _far_from_other_rows(values: Floats) -> Mask:
    count, deviation = len(values), values - values.mean()
    distance = deviation * count / (count - 1)  # from the mean of the others
    variance = (deviation @ deviation - deviation * distance) / (count - 1)
    # In a column of two values, such as a rare switch, the others have no spread to go by.
    return np.asarray((distance**2 > 100 * variance) & (len(np.unique(values)) > 2))
