"""Write plans in a log's columns, and never over what the new file would not hold."""

import contextlib
import csv
import filecmp
import io
import itertools
import re
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from postprint.core.errors import InputError, PostprintWarning
from postprint.core.files import PathLike, check_output, check_writable, read_input
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.runs import hold_lock
from postprint.core.tables import (
    WRITABLE_SUFFIXES,
    Table,
    TableOptions,
    decompress,
    read_table,
    write_beside,
    write_table,
)
from postprint.core.text import fold
from ..algorithm.plans import PlanRecord
from .logs import plan_column

_PLANNED = "planned_on"


@contextlib.contextmanager
def open_log(
    log: Path | None,
    out: Path | None,
    options: TableOptions,
    *,
    context: str,
    inputs: Iterable[Path | None],
) -> Iterator[Table | None]:
    """Yield the log, once `out` is known to lose nothing. One that is added to stays locked."""
    if out:
        check_writable(out, inputs=inputs, suffixes=WRITABLE_SUFFIXES)
    if out and not log and _is_first_day(out, context):
        log = out
    if log and out and _is_same_file(log, out):
        with hold_lock(out):
            rows = read_table(log, options)
            _check_holds_whole_file(rows)
            yield rows
        return
    earlier = read_table(log, options) if log else None
    if out:
        _check_other_output(out, earlier)
    yield earlier


def today() -> int:
    """Return the local date as 20260131, which a spreadsheet saves as it is."""
    return int(time.strftime("%Y%m%d"))


def row_for(log: Table | None, context: str, *, is_new: bool = False) -> int:
    """Return the row of today's plan: the context's last if it is today's and open, or a new one.

    It numbers the round too, so a seed repeats its rosters for that row alone. An earlier day's
    open row is kept: its plan was played, and its response may still be filled in.
    """
    if log is None or is_new:
        return 0 if log is None else len(log)
    names, seen = log.text("context"), _are_seen(log)
    same = [row for row, name in enumerate(names) if name == context.strip()]
    same = same or [row for row, name in enumerate(names) if fold(name) == fold(context)]
    if not same or seen[row := same[-1]]:
        return len(log)
    if date := re.sub(r"\D", "", log.text(_PLANNED)[row]) if log.has(_PLANNED) else "":
        return row if date.startswith(str(today())) else len(log)
    return len(log) if any(seen[row:]) else row  # undated, it is past if a later round is


def _is_first_day(out: Path, context: str) -> bool:
    """Return whether a file holds nothing but this context's open row."""
    log = _read_quietly(out) if out.is_file() else None
    is_log = log is not None and len(log) == 1 and all(map(log.has, ("context", "response")))
    return is_log and row_for(log, context) == 0


def _is_same_file(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and first.samefile(second)


def _check_other_output(out: Path, log: Table | None) -> None:
    is_copy = False
    if out.is_file() and out.stat().st_size:
        if log is None:
            refuse_unless_forced(out, "the file exists. To add to it, give it as `log` too")
        elif (own := _read_quietly(out)) is not None and sum(_are_seen(own)) > sum(_are_seen(log)):
            refuse_unless_forced(
                out, f"it holds more rounds than {log.path}, and they would be lost"
            )
        else:  # as when yesterday's output was filled in, and copied over the log
            is_copy = filecmp.cmp(out, log.path, shallow=False)
    check_output(out, is_spent=is_copy)


def _check_holds_whole_file(log: Table) -> None:
    """Compare cell by cell, since the reader passes over titles, notes, totals and the like."""
    remedy = "Give `out` a new .csv file, and keep the log there."
    try:
        text = decompress(read_input(log.path), log.path).decode("utf-8-sig")
    except UnicodeError:
        text = None
    if text is None or log.delimiter is None:
        raise InputError(f"{log.path}: only CSV or TSV in UTF-8 can be added to in place. {remedy}")
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=log.delimiter, skipinitialspace=True
    )
    kept = itertools.chain([log.columns], zip(*map(log.text, log.columns), strict=True))
    for row in map(_filled, reader):
        if row and row != _filled(next(kept, ())):
            raise InputError(
                f"{log.path}, line {reader.line_num}: it holds something that is no part of the "
                f"table, or that has no column name, and this would be lost. {remedy}"
            )


def _filled(cells: Iterable[str]) -> list[str]:
    """Return the cells that are not blank, without the apostrophe that guards a formula."""
    return [text.lstrip("'") for text in map(str.strip, cells) if text]


def _are_seen(log: Table) -> list[bool]:
    columns = [log.text(name) for name in ("type", "response") if log.has(name)]
    return [any(cells[row] for cells in columns) for row in range(len(log))]


def _read_quietly(path: Path) -> Table | None:
    with warnings.catch_warnings(action="ignore", category=PostprintWarning):
        try:
            return read_table(path)
        except InputError:
            return None


def write_log(path: PathLike, log: Table | None, plan: PlanRecord, row: int) -> Path:
    """Write a log with the plan in a row, and blanks for what will be seen. Other cells stay."""
    if log is not None and _is_same_file(log.path, Path(path)):
        _check_holds_whole_file(log)  # it may have been edited while the plan was sought
    added: dict[str, Any] = {"context": plan.context, "type": None, "response": None}
    added |= {plan_column(action): value for action, value in plan.strategy.items()}
    added[_PLANNED] = today()
    if log is None:
        return write_table(path, {name: [value] for name, value in added.items()})
    new = [None] * (row == len(log))
    columns: dict[str, list[Any]] = {name: [*log.text(name), *new] for name in log.columns}
    for name, value in added.items():
        own = name if name in columns or not log.has(name) else log.resolve(name)
        columns.setdefault(own, [None] * (len(log) + len(new)))[row] = value
    return write_table(path, columns, like=log)


def write_plans(path: PathLike, contexts: Table, plans: Sequence[PlanRecord]) -> Path:
    """Write a table of contexts with their plans, in the log's columns."""
    added: dict[str, list[Any]] = {
        "possible_types": [", ".join(plan.possible_types) for plan in plans],
        "worst_regret": [plan.worst_regret for plan in plans],
    }
    for action in plans[0].strategy if plans else ():
        added[plan_column(action)] = [plan.strategy[action] for plan in plans]
    return write_beside(path, contexts, added)
