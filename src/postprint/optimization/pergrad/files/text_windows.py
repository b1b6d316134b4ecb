"""A text file as examples for a language model."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from postprint.core.decoding import read_text
from postprint.core.errors import InputError
from postprint.models import hub

MAX_TEXT_BYTES = 2**30
_LINES_AT_ONCE = 2_000


class Text:
    """A file's tokens in consecutive windows. All are full, so no example has padding."""

    def __init__(self, path: Path, model: str, length: int, encoding: str | None) -> None:
        text = read_text(path, limit=MAX_TEXT_BYTES, encoding=encoding, has_flag=True)
        self._lines = text.splitlines()
        self._tokenizer, self._length = hub.load_tokenizer(model), length
        if next(self._windows(), None) is None:
            raise InputError(
                f"{path}: shorter than one window of {length} tokens. Lower `length`, or add text."
            )

    def batches(self, size: int) -> Iterator[Tensor]:
        """Yield the windows in order, `size` at a time."""
        windows = self._windows()
        while rows := list(itertools.islice(windows, size)):
            yield torch.tensor(rows)

    def excerpt(self, index: int) -> str:
        """Return the text of a window."""
        return str(self._tokenizer.decode(next(itertools.islice(self._windows(), index, None))))

    def _windows(self) -> Iterator[list[int]]:
        ids: list[int] = []
        for start in range(0, len(self._lines), _LINES_AT_ONCE):
            piece = "".join(f"{line}\n" for line in self._lines[start : start + _LINES_AT_ONCE])
            ids += self._tokenizer(piece, add_special_tokens=False, verbose=False)["input_ids"]
            whole = len(ids) - len(ids) % self._length
            yield from (ids[at : at + self._length] for at in range(0, whole, self._length))
            ids = ids[whole:]
