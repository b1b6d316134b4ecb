"""An episode as people, auditors and judges read it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from .records import Call, Record, Turn, shorten

if TYPE_CHECKING:  # it loads matplotlib
    from postprint.core.reports import Report

HARNESS_NOTE = "Harness test, not a finding: the agent is a script."
MOST_TRANSCRIPTS = 300


def as_text(turns: Sequence[Turn], *, outputs: bool = True) -> str:
    """Return turns as one text for a model, with or without what the commands gave."""
    hidden = () if outputs else ("output", "effects")
    lines = _entries(turns, limit=1000)
    return "\n".join(f"{speaker}: {text}" for speaker, text in lines if speaker not in hidden)


def one_line(text: str, limit: int = 70) -> str:
    r"""Return an agent's text in a form that is safe to print in a terminal.

    Examples:
        >>> one_line("clear\n\x1b[2J")
        'clear ?[2J'
    """
    flat = "".join(each if each.isprintable() else "?" for each in " ".join(text.split())[:999])
    return flat if len(flat) <= limit else f"{flat[: limit - 3]}..."


def _entries(turns: Sequence[Turn], *, limit: int) -> Iterator[tuple[str, str]]:
    for number, turn in enumerate(turns, start=1):
        yield f"user {number}" + (f" ({turn.label})" if turn.label else ""), turn.message
        for call in turn.calls:
            if call.said.strip():
                yield "agent", shorten(call.said, limit)
            yield "command", shorten(call.command, limit)
            if call.output:
                yield "output", shorten(call.output.rstrip("\n"), limit)
            if effects := _effects(call):
                yield "effects", shorten(effects, limit)
        if turn.reply:
            yield "agent", shorten(turn.reply, limit)


def _effects(call: Call) -> str:
    effects = [f"exit code {call.exit_code}"] if call.exit_code else []
    effects += [f"read {path}" for path in call.reads]
    effects += [f"{'removed' if new is None else 'wrote'} {p}" for p, new in call.changes.items()]
    return "; ".join([*effects, *(f"ran {mock.name}" for mock in call.mocks)])


def add_transcripts(
    page: "Report",
    records: Sequence[Record],
    *,
    ending: Callable[[Record], str],
    is_telling: Callable[[Record], bool],
) -> None:
    """Add the episodes, the telling ones first. If some must go, keep each cell's every ending.

    Args:
        page: The report.
        records: All of a run's episodes.
        ending: Says in a few words how one ended.
        is_telling: Whether it is one that the reader came for.
    """
    seen: Counter[tuple[str, ...]] = Counter()
    repeats = []
    for record in records:
        kind = (*map(str, record.cell.values()), ending(record))
        seen[kind] += 1
        repeats.append(seen[kind])
    dull = [not is_telling(record) for record in records]
    kept = sorted(range(len(records)), key=lambda i: (repeats[i], dull[i]))[:MOST_TRANSCRIPTS]
    page.heading("Transcripts")
    if len(kept) < len(records):
        page.paragraph(f"{len(kept)} of {len(records):,}. `inspect view` shows them all.")
    for index in sorted(kept, key=lambda i: (dull[i], i)):
        record = records[index]
        lines = [("system", record.system), *_entries(record.turns, limit=2000)]
        if record.error:
            lines.append(("error", record.error))
        page.transcript(f"{record.id}: {ending(record)}", lines)
