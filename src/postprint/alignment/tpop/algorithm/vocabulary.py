"""The token reward's features `e(v)`: a token's input embedding, and seven facts of its shape."""

from collections.abc import Sequence

import numpy as np
import torch

from postprint.core.arrays import Floats, Integers
from .language_model import FrozenModel
from .linear import SHAPE_FEATURES

_SHAPE_WEIGHT = 0.3
_CHUNK = 4096
# Reading every token is slow, and a server asks again for each user's processor.
_READINGS: dict[tuple[str, int], tuple[list[str], Floats]] = {}


class Vocabulary:
    """Gives the features of any token, without a second copy of the embeddings.

    Attributes:
        texts: Each token as it reads inside a sentence.
    """

    def __init__(self, frozen: FrozenModel) -> None:
        table = frozen.model.get_input_embeddings().weight.detach()
        count = min(len(frozen.tokenizer), len(table))  # the table may have unused rows
        self._table, chunks = table, table[:count].split(_CHUNK)
        self._mean = torch.stack([chunk.float().sum(dim=0) for chunk in chunks]).sum(dim=0) / count
        norms = torch.cat([(chunk.float() - self._mean).norm(dim=1) for chunk in chunks])
        self.texts, shapes = _read_tokens(frozen, count)
        self._scales, self._shapes = np.zeros(len(table)), np.zeros((len(table), SHAPE_FEATURES))
        self._scales[:count] = 1 / np.maximum(norms.cpu().numpy(), 1e-12)
        self._shapes[:count] = _SHAPE_WEIGHT * shapes
        ends = [token for token in frozen.ends if token < len(table)]
        self._scales[ends], self._shapes[ends] = 0, 0

    def features(self, tokens: Sequence[int] | Integers) -> Floats:
        """Return `e(v)` for each token, shape `(n_tokens, width)`."""
        rows = np.asarray(tokens, dtype=np.int64)
        centered = (self._table[torch.from_numpy(rows)].float() - self._mean).cpu().numpy()
        return np.hstack([centered * self._scales[rows, None], self._shapes[rows]])

    def values(self, theta: Floats) -> Floats:
        """Return `theta . e(v)` for every token."""
        direction = torch.tensor(theta[:-SHAPE_FEATURES]).to(self._mean)
        products = torch.cat([chunk.float() @ direction for chunk in self._table.split(_CHUNK)])
        centered = (products - self._mean @ direction).cpu().numpy()
        return np.asarray(centered * self._scales + self._shapes @ theta[-SHAPE_FEATURES:])


def _read_tokens(frozen: FrozenModel, count: int) -> tuple[list[str], Floats]:
    """Return each token's text and shape, which depend on the tokenizer alone."""
    if (key := (frozen.identity.tokenizer_hash, count)) not in _READINGS:
        # Some tokenizers drop the space that opens a text, so each token is read after another.
        anchor = frozen.tokenize("a")[-1:]
        opening, *pairs = frozen.tokenizer.batch_decode(
            [anchor, *([*anchor, token] for token in range(count))],
            clean_up_tokenization_spaces=False,
        )
        texts = [text.removeprefix(opening) for text in pairs]
        _READINGS[key] = texts, np.array([_shape(text) for text in texts])
    return _READINGS[key]


def _shape(text: str) -> tuple[float, ...]:
    bare = text.strip()
    return (
        1.0,
        (min(len(bare), 12) - 4) / 3,
        text.startswith(" "),
        "\n" in text,
        any(map(str.isdigit, bare)),
        not any(map(str.isalnum, bare)),
        bare[:1].isupper(),
    )
