"""The transcripts at the end of a method's HTML report."""

from collections import Counter
from collections.abc import Callable, Sequence

from postprint.core.reports import Report
from postprint.safety.sandbox.records import Record
from postprint.safety.sandbox.transcripts import entries

MOST_TRANSCRIPTS = 300


def add_transcripts(
    page: Report,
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
        page.transcript(f"{record.id}: {ending(record)}", entries(record))
