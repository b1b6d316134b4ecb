"""The filter behind `stream`: a line of input gives a line of JSON, as soon as it is complete."""

import codecs
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from postprint.core.errors import InputError, warn
from ..algorithm.records import as_score
from ..api.saved_gates import Checkpointer
from . import messages

_READ_BYTES = 2**16
# Wider than JSON's numbers: `bc` prints .5, and others print +1 or 2.
_NUMBER = re.compile(rb"\s*+[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?\s*+")


def filter_lines(
    checkpointer: Checkpointer,
    read: Callable[[int], bytes],
    write: Callable[[bytes], None],
    *,
    field: str = "score",
    only: bool | None = None,
) -> None:
    """Decide every line until the input ends. The lines that arrive together are one batch.

    Args:
        checkpointer: The gate and its file.
        read: Returns up to so many bytes without waiting for more; none at the end.
        write: Writes and flushes.
        field: The key of the score in a JSON object.
        only: Write only the items whose `accept` is this.
    """
    if field in messages.DECISION_FIELDS:
        raise InputError(f'--field: "{field}" would be overwritten by the decision. Rename it.')
    reader = _LineReader(field)
    for lines in _batches(read):
        records, scores = zip(*map(reader.read, lines), strict=True)
        decisions = messages.as_objects(checkpointer.gate.decide_many(scores))
        if checkpointer.commit():
            checkpointer.checkpoint()
        answers = [
            f"{messages.encode(record | decision)}\n"
            for record, decision in zip(records, decisions, strict=True)
            if only is None or decision["accept"] == only
        ]
        write("".join(answers).encode())


def _batches(read: Callable[[int], bytes]) -> Iterator[list[bytes]]:
    """Yield the lines that each read completes. Of a long line, just enough is kept to tell."""
    unfinished, is_first = b"", True
    while chunk := read(_READ_BYTES):
        if is_first and chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(
                "standard input: expected UTF-8, found UTF-16. Pipe it through "
                "`iconv -f utf-16 -t utf-8`."
            )
        lines, is_first = chunk.split(b"\n"), False
        lines[0] = unfinished + lines[0]
        unfinished = lines.pop()[: messages.MAX_BYTES + 1]
        if lines:
            yield lines
    if unfinished:
        yield [unfinished]


class _LineReader:
    """Turns lines into records and scores, and warns of the first of each kind of trouble."""

    def __init__(self, field: str) -> None:
        self._field = field
        self._line = 0
        self._warned: set[str] = set()

    def read(self, line: bytes) -> tuple[dict[str, Any], float]:
        self._line += 1
        try:
            record = self._parse(line)
        except ValueError as error:
            self._reject(str(error))
            return {self._field: None}, math.nan
        score = as_score(record.get(self._field))
        if not math.isfinite(score):
            missing = f'it has no "{self._field}"; name the score with --field'
            self._reject("the score is not a finite number" if self._field in record else missing)
        if not record.keys().isdisjoint(messages.DECISION_FIELDS):
            self._warn("field_replaced", 'its own "accept", "risk", "reason" or "t" was replaced')
        return record, score

    def _parse(self, line: bytes) -> dict[str, Any]:
        if len(line) > messages.MAX_BYTES:
            raise ValueError(f"longer than {messages.MAX_BYTES:,} bytes")
        line = line.removeprefix(codecs.BOM_UTF8)
        if _NUMBER.fullmatch(line):
            return {self._field: float(line)}
        if not line.lstrip().startswith(b"{"):
            raise ValueError("expected a finite number or a JSON object on one line")
        record: dict[str, Any] = messages.parse(line)
        return record

    def _reject(self, cause: str) -> None:
        self._warn("invalid_score", f"rejected as invalid ({cause})")

    def _warn(self, code: str, what: str) -> None:
        if code not in self._warned:
            self._warned.add(code)
            warn(code, f"standard input, line {self._line:,}: {what}. No more will be reported.")
