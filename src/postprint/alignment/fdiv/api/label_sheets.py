"""Ask and tell through label sheets, so that no label is lost and no faulty sheet is learned."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from postprint.alignment.duels import LABELS
from postprint.core.errors import InputError, warn
from postprint.core.files import check_output, check_writable
from postprint.core.interrupts import uninterrupted
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.tables import WRITABLE_SUFFIXES, Table, TableOptions, read_table
from postprint.core.text import fold, quoted
from ..files.label_sheet import find_sheet, outline, write_sheet
from ..files.pool_file import read_pool
from ..files.state_file import load_state
from .policies import find_divergence
from .session import OnlineRLHF
from .session_file import SessionFile, writing

_COLUMNS = {"id", "prompt", "a", "b", "winner"}


def ask_by_sheet(
    source: Path,
    table: TableOptions,
    state: Path,
    out: Path,
    options: Mapping[str, Any],
    count: int | None,
    device: str,
) -> dict[str, Any]:
    """Write `count` new duels to a sheet, or for `None` the open ones. Return the summary."""
    check_writable(out, inputs=[source, state], suffixes=WRITABLE_SUFFIXES)
    if not state.exists():  # or else its labels decide
        check_output(out)
        if count is None:
            raise InputError(
                f"{state}: no such file. Name the state that asked, or drop `unanswered`."
            )
    pool = read_pool(source, table)
    with writing(state, inputs=[source]):
        session = SessionFile.start_or_resume(pool, state, options, labeler="human", device=device)
        _check_sheet_output(session, out)
        if not (duels := session.open_duels() if count is None else session.ask(count)):
            raise InputError(f"{state}: no duel is open. Drop `unanswered` to ask new ones.")
        with uninterrupted():
            session._state.save(state)  # first, so that no sheet holds an id that the state lacks
            write_sheet(duels, out)
    return session.summary() | {"asked": len(duels)}


def tell_by_sheet(
    sheet: Path, state: Path, options: TableOptions, *, divergence: str | None, skip_answered: bool
) -> dict[str, Any]:
    """Learn all of a sheet's winners, or after any fault none. Return the summary."""
    with writing(state, inputs=[sheet]):
        session = OnlineRLHF._of(load_state(state, find_divergence(divergence), "auto"))
        table = read_table(sheet, options)
        for column in ("id", "winner"):
            table.resolve(column)
        try:
            labels = _new_labels(session, table, skip_answered=skip_answered)
        except InputError as error:
            raise InputError(f"{error}\nNothing from this file was applied.") from None
        learner, waiting = session._state.learner, sorted(labels)
        while waiting:  # in parts, so that even a first sheet tests what the features can foresee
            count = learner.next_batch(learner.rounds + len(waiting))
            learner.record(waiting[:count], [labels[index] for index in waiting[:count]])
            waiting = waiting[count:]
        if labels:
            session._state.save(state)
        else:
            warn("nothing_told", f"{sheet}: it has no new winner. Check that it was saved.")
    return session.summary() | {"told": len(labels)}


def _check_sheet_output(session: OnlineRLHF, path: Path) -> None:
    """Refuse a file to write a sheet to. One that was filled in may go once it has been told."""
    sheet, is_told = find_sheet(path), False
    if sheet is not None and any(sheet.text("winner")):
        with contextlib.suppress(InputError):
            is_told = not _new_labels(session, sheet, skip_answered=True)
        if not is_told:
            cause = "this file may hold labels that the state lacks, which would be lost"
            refuse_unless_forced(path, f"{cause}. `postprint fdiv tell` would learn them")
        is_told &= {fold(name) for name in sheet.columns} <= _COLUMNS  # or someone has added notes
    check_output(path, is_spent=is_told)


def _new_labels(session: OnlineRLHF, table: Table, *, skip_answered: bool) -> dict[int, float]:
    learner = session._state.learner
    answered, labels, rows = learner.answered, {}, {}
    for row, (name, cell) in enumerate(zip(table.text("id"), table.text("winner"), strict=True)):
        name, winner = fold(name), fold(cell)
        if not (name or winner):
            continue
        index = session._find(name, table.place(row, "id"))
        if not winner:
            continue
        if winner not in LABELS:
            raise InputError(
                f"{table.place(row, 'winner')}: expected a, b or tie, found {quoted(cell)}. "
                "Correct the cell, or leave it blank."
            )
        if index in rows:
            raise InputError(f'{table.place(row)}: "{name}" is answered twice. Keep one row.')
        rows[index] = row
        if not answered[index]:
            labels[index] = LABELS[winner]
        elif learner.duels["label"][index] != LABELS[winner]:
            raise InputError(
                f'{table.place(row)}: "{name}" has been answered, and differently. Clear the cell.'
            )
        elif not skip_answered:
            raise InputError(
                f'{table.place(row)}: "{name}" has been answered. If you have gone on in the same '
                "sheet, give `skip_answered=True`."
            )
    _check_rows_are_whole(session, table, rows)
    return labels


def _check_rows_are_whole(session: OnlineRLHF, table: Table, rows: dict[int, int]) -> None:
    """Refuse a row that shows another reply than its id stands for, as after sorting one column."""
    known = {outline(text) for row in session._state.rows for text in row.candidates} - {""}
    for column in filter(table.has, ("a", "b")):
        cells = table.text(column)
        for index, row in rows.items():
            shown = outline(cells[row])
            if shown in known and shown != outline(getattr(session._duel(index), column)):
                raise InputError(
                    f"{table.place(row, column)}: this is not the reply that its id stands for. "
                    "Sort whole rows only, and move no cells."
                )
