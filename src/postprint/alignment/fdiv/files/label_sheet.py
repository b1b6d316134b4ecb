"""Label sheets: duels go out as a table, and come back with a `winner` column filled in."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from postprint.alignment.duels import Duel
from postprint.alignment.preferences import plain_text
from postprint.core.console.terminal import printable
from postprint.core.errors import InputError, PostprintWarning
from postprint.core.tables import Table, read_table, write_table
from ..algorithm.pool import Prompt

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


def find_sheet(path: Path) -> Table | None:
    """Return the sheet at a path, or `None` if there is no file or it is no sheet."""
    with (
        contextlib.suppress(InputError),
        warnings.catch_warnings(action="ignore", category=PostprintWarning),
    ):
        if path.is_file() and (table := read_table(path)).has("id") and table.has("winner"):
            return table
    return None


def outline(text: str) -> str:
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
