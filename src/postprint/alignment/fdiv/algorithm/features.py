"""From texts to the vectors that the reward is linear in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from postprint.alignment.preferences import plain_text
from postprint.core.arrays import Floats
from postprint.core.errors import InputError, warn
from .pool import Row, padded

GIVEN, TFIDF = "features", "tfidf"

_MOST_WORDS = 20_000
# A word or a mark. Chinese and Japanese have no spaces, so there each character counts.
_WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")


def split_words(text: str) -> list[str]:
    """Return a text's words and marks, in lower case."""
    return _WORD.findall(text.lower())


@dataclass
class Encoder:
    """Turns candidates into features that are centered within their prompt.

    Attributes:
        name: `features` for the pool's own vectors, `tfidf`, or a Hugging Face model.
        length: The number of features.
        scale: What gave the pool's features a mean squared norm of 1.
        words: The vocabulary of `tfidf`.
        arrays: Its `idf`, and the `components` that reduce a text's vector.
        device: Where a model runs.
        pooling: How a model pools its tokens, once that is known.
    """

    name: str
    length: int = 0
    scale: float = 1.0
    words: list[str] = field(default_factory=list)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    device: str = "auto"
    pooling: str | None = None
    _model: Any = field(default=None, repr=False)

    @classmethod
    def fit(
        cls, rows: Sequence[Row], name: str, *, components: int = 32, device: str = "auto"
    ) -> tuple[Self, Floats]:
        """Return an encoder for a pool, and the pool's features, padded with zeros."""
        if rows[0].features is not None:
            if name != TFIDF:
                warn("encoder_unused", f"The pool has features, so {name} was not used.")
            encoder = cls(GIVEN)
            raw = [row.features for row in rows]
        else:
            encoder = cls(name, device=device)
            if name == TFIDF:
                encoder._learn_words(rows)
            prompts, replies = encoder._embed(rows)
            encoder.arrays["components"] = _main_directions(rows, replies, components)
            raw = encoder._reduce(rows, prompts, replies)
        features = _centered(raw)
        size = np.sqrt(np.square(features).sum() / sum(len(row.candidates) for row in rows))
        if not size > 1e-12 * max(np.abs(x).max() for x in raw if x is not None):
            raise InputError(
                f"{rows[0].place} and all after it: the candidates of a prompt have the same "
                "features, so nothing can be learned. Give other features, or another `encoder`."
            )
        encoder.length, encoder.scale = features.shape[2], float(1 / size)
        return encoder, features * encoder.scale

    def encode(self, rows: Sequence[Row]) -> Floats:
        """Return the features of any rows, padded with zeros."""
        if self.name != GIVEN:
            return _centered(self._reduce(rows, *self._embed(rows))) * self.scale
        for row in rows:
            if row.features is None or row.features.shape[1] != self.length:
                raise InputError(
                    f"{row.place}: the reward was learned on the pool's own features. "
                    f"Give each candidate its {self.length} features."
                )
        return _centered([row.features for row in rows]) * self.scale

    def _learn_words(self, rows: Sequence[Row]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        texts = [text for row in rows for text in (plain_text(row.prompt), *row.candidates)]
        fitted = TfidfVectorizer(analyzer=split_words, max_features=_MOST_WORDS).fit(texts)
        self.words, self.arrays["idf"] = fitted.get_feature_names_out().tolist(), fitted.idf_

    def _embed(self, rows: Sequence[Row]) -> tuple[Any, Any]:
        """Return sparse matrices of unit vectors: one for each prompt, and one for each reply."""
        from scipy import sparse

        texts = [plain_text(row.prompt) for row in rows]
        texts += [text for row in rows for text in row.candidates]
        if self.name == TFIDF:
            from sklearn.feature_extraction.text import TfidfVectorizer

            if self._model is None:
                self._model = TfidfVectorizer(analyzer=split_words, vocabulary=self.words)
                self._model.idf_ = self.arrays["idf"]
            vectors = self._model.transform(texts)
        else:
            from postprint.models.encoders import TextEncoder

            if self._model is None:
                self._model = TextEncoder(self.name, pooling=self.pooling, device=self.device)
                self.pooling = self._model.pooling
            vectors = self._model.encode(texts, normalize=True)
        vectors = sparse.csr_array(vectors, dtype=float)
        return vectors[: len(rows)], vectors[len(rows) :]

    def _reduce(self, rows: Sequence[Row], prompts: Any, replies: Any) -> list[Any]:
        """Return for each reply its components, its log length, and its cosine with the prompt."""
        counts, components = [len(row.candidates) for row in rows], self.arrays["components"]
        if replies.shape[1] != len(components):
            raise InputError(f"{self.name}: not the encoder that it was when the state was made.")
        cosines = (prompts[np.repeat(np.arange(len(rows)), counts)] * replies).sum(axis=1)
        lengths = np.log1p([len(text.strip()) for row in rows for text in row.candidates])
        columns = np.column_stack([replies @ components, lengths, cosines])
        return np.split(columns, np.cumsum(counts)[:-1])


def _main_directions(rows: Sequence[Row], replies: Any, count: int) -> NDArray[np.float32]:
    """Return the directions in which the replies to one prompt differ most.

    Those of the raw vectors would mostly tell topics apart, which no duel ever does.
    """
    from scipy import sparse
    from sklearn.utils.extmath import randomized_svd

    counts = np.array([len(row.candidates) for row in rows])
    owners = np.repeat(np.arange(len(rows)), counts)
    averaging = sparse.csr_array((1 / counts[owners], (owners, np.arange(len(owners)))))
    centered = replies - (averaging @ replies)[owners]
    _, sizes, directions = randomized_svd(centered, min(count, *centered.shape), random_state=0)
    return np.asarray(directions[sizes > 1e-6].T, dtype=np.float32)


def _centered(raw: Sequence[Any]) -> Floats:
    return padded([vectors - vectors.mean(axis=0) for vectors in raw])
