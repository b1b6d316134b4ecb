"""Label sheets: duels go out as a table, and come back with a `winner` column filled in."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from postprint.alignment.duels import LABELS, Duel
from postprint.alignment.fdiv.algorithm.pool import Prompt
from postprint.alignment.fdiv.api.session import OnlineRLHF
from postprint.alignment.preferences import plain_text
from postprint.core.console.terminal import printable
from postprint.core.errors import InputError, PostprintWarning
from postprint.core.files import check_output
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.tables import Table, TableOptions, fold, quoted, read_table, write_table

_COLUMNS = {"id", "prompt", "a", "b", "winner"}
_LONGEST_CELL = 32_000  # Excel spills a longer one into the next row
_LETTERS = re.compile(r"[^\W\d_]+")
_LITERAL = re.compile(r"true|false|wahr|falsch|vrai|faux|#\S+", re.IGNORECASE)


def readable(prompt: Prompt) -> str:
    """Return a prompt as one text, with who says what."""
    if isinstance(prompt, str):
        return prompt
    return "\n\n".join(f"{turn['role']}: {plain_text([turn])}" for turn in prompt)


def write_sheet(duels: Sequence[Duel], path: Path) -> Path:
    """Write duels with a blank `winner`. In CSV and TSV, no spreadsheet will convert a text."""
    is_delimited = bool({".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes[-2:]})
    spell = _as_text_cell if is_delimited else str
    columns = {
        "id": [duel.id for duel in duels],
        "prompt": [spell(readable(duel.prompt)) for duel in duels],
        "a": [spell(duel.a) for duel in duels],
        "b": [spell(duel.b) for duel in duels],
        "winner": [""] * len(duels),
    }
    return write_table(path, columns)


def check_sheet_output(session: OnlineRLHF, path: Path) -> None:
    """Refuse a file to write a sheet to. One that was filled in may go once it has been told."""
    sheet, is_told = _read_sheet(path), False
    if sheet is not None and any(sheet.text("winner")):
        with contextlib.suppress(InputError):
            is_told = not _new_labels(session, sheet, skip_answered=True)
        if not is_told:
            cause = "this file may hold labels that the state lacks, which would be lost"
            refuse_unless_forced(path, f"{cause}. `postprint fdiv tell` would learn them")
        is_told &= {fold(name) for name in sheet.columns} <= _COLUMNS  # or someone has added notes
    check_output(path, is_spent=is_told)


def _read_sheet(path: Path) -> Table | None:
    with (
        contextlib.suppress(InputError),
        warnings.catch_warnings(action="ignore", category=PostprintWarning),
    ):
        if path.is_file() and (table := read_table(path)).has("id") and table.has("winner"):
            return table
    return None


def apply_sheet(
    session: OnlineRLHF, path: Path, options: TableOptions, *, skip_answered: bool
) -> int:
    """Learn all of a sheet's winners, or after any fault none. Return how many there were."""
    table = read_table(path, options)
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
    return len(labels)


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
                "sheet, give --skip-answered."
            )
    _check_rows_are_whole(session, table, rows)
    return labels


def _check_rows_are_whole(session: OnlineRLHF, table: Table, rows: dict[int, int]) -> None:
    """Refuse a row that shows another reply than its id stands for, as after sorting one column."""
    known = {_outline(text) for row in session._state.rows for text in row.candidates} - {""}
    for column in filter(table.has, ("a", "b")):
        cells = table.text(column)
        for index, row in rows.items():
            shown = _outline(cells[row])
            if shown in known and shown != _outline(getattr(session._duel(index), column)):
                raise InputError(
                    f"{table.place(row, column)}: this is not the reply that its id stands for. "
                    "Sort whole rows only, and move no cells."
                )


def _outline(text: str) -> str:
    """Return what no re-saving changes of a text."""
    return re.sub(r"\W", "", text[: _LONGEST_CELL // 2])[:2000]


def _as_text_cell(text: str) -> str:
    """Quote what a spreadsheet would show as a number or a date. The writer guards formulas."""
    text = printable(text)
    if len(text) > _LONGEST_CELL:
        return f"{text[:_LONGEST_CELL]} [cut short]"
    words = len(_LETTERS.findall(text))
    is_value = re.search(r"\d", text) and (not words or (words <= 2 and len(text) <= 40))
    return f"\u201c{text}\u201d" if is_value or _LITERAL.fullmatch(text) else text
