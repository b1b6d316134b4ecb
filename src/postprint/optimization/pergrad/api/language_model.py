"""A causal language model from the hub, on windows of a text file."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
                f"{path}: shorter than one window of {length} tokens. Lower --length, or add text."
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


def load_language_model(name: str, length: int, device: torch.device) -> Any:
    """Return a causal language model that can read windows of this length."""
    model = hub.load_model(name, architecture="AutoModelForCausalLM", device=device)
    if length > (most := getattr(model.config, "max_position_embeddings", length)):
        raise InputError(f"--length: {name} reads at most {most} tokens, found {length}.")
    return model


def next_token_loss(model: Any, ids: Tensor) -> Tensor:
    """Return the mean cross-entropy of each token after the first."""
    logits = model(input_ids=ids[:, :-1], use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), ids[:, 1:].flatten())
