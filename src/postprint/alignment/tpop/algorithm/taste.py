"""One user's answers and what was learned from them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.llm.messages import Message
from ..options import SessionOptions
from . import linear, network


@dataclass(frozen=True, kw_only=True)
class Identity:
    """A model, wherever it lies and in whatever precision it is loaded.

    Attributes:
        name: Where it was loaded from, which is not compared.
        tokenizer_hash: Of the vocabulary.
        shape: The rows and columns of its input embeddings, and its layers.
        probe: A few of those embeddings' values.
    """

    name: str
    tokenizer_hash: str
    shape: list[int]
    probe: list[float]

    def difference(self, other: "Identity") -> str | None:
        """Return what the other has that differs, if anything."""
        if self.tokenizer_hash != other.tokenizer_hash:
            return "another tokenizer"
        distance = np.linalg.norm(np.subtract(self.probe, other.probe))
        is_near = distance <= 0.005 * np.linalg.norm(self.probe)  # bfloat16 rounds by up to 0.4%
        return None if self.shape == other.shape and is_near else "other weights"


@dataclass(frozen=True, kw_only=True)
class Answer:
    """An answered duel.

    Attributes:
        id: The duel's.
        prompt: The conversation so far.
        replies: The texts of `a` and `b`.
        tokens: Theirs, without an end token.
        prompt_length: The tokens of the prompt that the neural reward's embedding covers.
        max_new_tokens: The limit under which they were written.
        label: The share of the win that went to `a`.
        margin: The reward of `a` less that of `b`, before this answer was learned.
        pooling: How the neural reward's encoder pooled its tokens.
        features: What the reward knows of the two replies.
    """

    id: str
    prompt: list[Message]
    replies: list[str]
    tokens: list[list[int]]
    prompt_length: int = 0
    max_new_tokens: int
    label: float = 0.5
    margin: float = 0.0
    pooling: str = "mean"
    features: NDArray[Any] = field(default_factory=lambda: np.zeros(0), compare=False)


class Taste:
    """The answers, and the reward's state after them. Users know it as a `Profile`."""

    def __init__(self, identity: Identity, settings: SessionOptions) -> None:
        # None of these is changed in place, so a shallow copy is a snapshot.
        self._identity, self._settings = identity, settings
        self._answers: tuple[Answer, ...] = ()
        self._state: linear.State = {}

    def _forget(self) -> None:
        features, labels = _evidence(self._answers)
        if len(labels) == 1:
            state = {}
        elif self._settings.reward == "token":
            state = linear.forget(self._state, features, labels)
        else:
            state = network.forget(self._state, features, labels, self._settings.seed)
        self._answers, self._state = self._answers[:-1], state

    def _add(self, answer: Answer) -> None:
        width, seed = answer.features.shape[-1], self._settings.seed
        features, labels = _evidence((*self._answers, answer))
        if self._settings.reward == "token":
            before = self._state or linear.start(width)
            margin = linear.margin(before, answer.features)
            state = linear.learn(before, features, labels)
        else:
            before = self._state or network.start(width, seed)
            margin = network.margin(before, answer.features) if self._state else 0.0
            state = network.learn(before, features, labels, seed)
        self._answers, self._state = (*self._answers, replace(answer, margin=margin)), state


def _evidence(answers: tuple[Answer, ...]) -> tuple[list[NDArray[Any]], list[float]]:
    return [answer.features for answer in answers], [answer.label for answer in answers]
