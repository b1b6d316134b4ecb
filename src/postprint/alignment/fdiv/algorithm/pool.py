"""Pools: prompts with their candidate replies."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError, warn
from postprint.core.serialization import hash_of

Prompt = str | list[Any]

MOST_CANDIDATES, MOST_FEATURES = 256, 2048
OPTIONAL_COLUMNS = ("ref_logps", "features", "rewards")


@dataclass(frozen=True)
class Row:
    """One prompt. Each array has an entry for each candidate, and `place` opens messages."""

    prompt: Prompt
    candidates: list[str]
    place: str
    ref_logps: Floats | None = None
    features: Floats | None = None
    rewards: Floats | None = None

    @property
    def key(self) -> str:
        """The texts, as one string."""
        return json.dumps([self.prompt, self.candidates], sort_keys=True)

    @property
    def twins(self) -> list[int]:
        """For each candidate, the first possible one that reads the same."""
        first: dict[str, int] = {}
        return [
            first.setdefault(text.strip(), index) if self._is_possible(index) else index
            for index, text in enumerate(self.candidates)
        ]

    @property
    def has_duel(self) -> bool:
        """Whether two different candidates can be chosen."""
        return sum(map(self._is_possible, set(self.twins))) > 1

    def content(self) -> Iterator[str | bytes]:
        """Yield the texts and the numbers, for the pool's hash."""
        yield self.key
        for name in OPTIONAL_COLUMNS:
            if (values := getattr(self, name)) is not None:
                yield name.encode() + (values + 0.0).astype("<f8").tobytes()

    def _is_possible(self, index: int) -> bool:
        return self.ref_logps is None or bool(self.ref_logps[index] > -np.inf)


@dataclass(frozen=True)
class Pool:
    """Checked rows, and what messages call them."""

    rows: list[Row]
    name: str

    @property
    def fingerprint(self) -> str:
        """A hash of the content, whatever the file's format."""
        return hash_of(part for row in self.rows for part in row.content())

    def with_duels(self) -> list[Row]:
        """Return the rows that have something to compare, and warn of the others."""
        rows = [row for row in self.rows if row.has_duel]
        if not rows:
            raise InputError(f"{self.name}: no prompt has two different candidates. Add some.")
        if len(rows) < len(self.rows):
            first = next(row for row in self.rows if not row.has_duel)
            warn(
                "prompts_skipped",
                f"{first.place}: skipped, with fewer than two different candidates "
                f"({len(self.rows) - len(rows):,} of {len(self.rows):,} prompts are).",
            )
        return rows


def padded(rows: Sequence[Any], filling: float = 0.0) -> Floats:
    """Stack rows of unequal length."""
    shape = (len(rows), max(map(len, rows)), *np.shape(rows[0])[1:])
    stacked = np.full(shape, filling)
    for target, row in zip(stacked, rows, strict=True):
        target[: len(row)] = row
    return stacked
