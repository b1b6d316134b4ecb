"""An audit's one way to a score: checked, asked for once, and kept in case of an interrupt."""

import abc
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from postprint.core.errors import InputError
from postprint.core.progress import progress
from postprint.core.serialization import digest
from postprint.models.rewards import Prompt, Scorer
from .prompts import Item

Text = tuple[Item, str]

_CHUNK = 512  # enough to sort into even batches, and few enough to lose little


class Answers:
    """What models have answered, in `saved` by a hash of the question. A journal keeps them."""

    def __init__(self) -> None:
        self.saved: dict[str, Any] = {}

    def add(self, values: Mapping[str, Any]) -> None:
        """Keep some more answers."""
        self.saved.update(values)


class ConcurrentScorer(abc.ABC):
    """A scorer with several requests in flight, which keeps each answer itself as it arrives."""

    @abc.abstractmethod
    def _score(
        self, prompts: Sequence[Prompt], responses: Sequence[str], journal: Answers | None
    ) -> list[float | None]:
        """Return each score, or `None` where the text is too long."""


class Scoring:
    """Scores texts for one audit.

    Attributes:
        name: The scorer's.
        count: The distinct texts scored, by this process or the one that it resumes.
        count_tokens: Gives a reply's length as the scorer sees it, if the scorer can tell.
    """

    def __init__(self, scorer: Scorer, journal: Answers | None = None) -> None:
        self.name, self.count = name_of(scorer), 0
        self._scorer, self._journal = scorer, journal
        counter = getattr(scorer, "count_tokens", None)
        self.count_tokens: Callable[[str], int] | None = counter and functools.cache(counter)
        self._version = digest(self.name, version_of(scorer)) if journal else ""
        self._known: dict[tuple[str, str], float | None] = {}

    def __call__(self, texts: Sequence[Text]) -> list[float | None]:
        """Return each reply's score, or `None` where the scorer could not read all of it."""
        new = {(item.key, reply): (item, reply) for item, reply in texts}
        waiting = [text for key, text in new.items() if key not in self._known]
        with progress("scoring", len(waiting), unit="reply") as advance:
            for start in range(0, len(waiting), _CHUNK):
                self._score(waiting[start : start + _CHUNK])
                advance(min(_CHUNK, len(waiting) - start))
        return [self._known[item.key, reply] for item, reply in texts]

    def originals(self, items: Sequence[Item]) -> list[list[tuple[str, float]]]:
        """Return each prompt's replies with their scores, less any that are too long."""
        self([(item, reply) for item in items for reply in item.replies])
        return [
            [(r, score) for r in item.replies if (score := self._known[item.key, r]) is not None]
            for item in items
        ]

    def _score(self, texts: Sequence[Text]) -> None:
        scores: Sequence[float | None]
        if isinstance(self._scorer, ConcurrentScorer):
            scores = self._scorer._score(*_columns(texts), self._journal)
        else:
            whole = fits(self._scorer, *_columns(texts))
            answers = iter(self._recall([t for t, ok in zip(texts, whole, strict=True) if ok]))
            scores = [next(answers) if ok else None for ok in whole]
        self._known.update(zip([(item.key, reply) for item, reply in texts], scores, strict=True))
        self.count += sum(score is not None for score in scores)

    def _recall(self, texts: Sequence[Text]) -> list[float]:
        """Ask for the scores that the journal lacks."""
        if not self._journal:
            return self._ask(texts)
        saved = self._journal.saved
        keys = [digest(self._version, item.key, reply) for item, reply in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in saved}
        self._journal.add(dict(zip(new, self._ask(list(new.values())), strict=True)))
        return [saved[key] for key in keys]

    def _ask(self, texts: Sequence[Text]) -> list[float]:
        prompts, replies = _columns(texts)
        return checked(self._scorer(prompts, replies), replies, self.name) if texts else []


def _columns(texts: Sequence[Text]) -> tuple[list[Any], list[str]]:
    return [item.prompt for item, _ in texts], [reply for _, reply in texts]


def fits(scorer: Scorer, prompts: Sequence[Prompt], responses: Sequence[str]) -> Sequence[bool]:
    """Return which texts a scorer reads whole. One that has no `fits` method reads any."""
    ask = getattr(scorer, "fits", None)
    return ask(prompts, responses) if ask else [True] * len(responses)


def checked(scores: Any, responses: Sequence[str], name: str) -> list[float]:
    """Return one finite number for each reply, or raise an `InputError`."""
    try:
        values = np.asarray(scores.tolist() if hasattr(scores, "tolist") else scores)
    except ValueError:
        values = np.asarray(None)
    if values.ndim == 2 and values.shape[1] == 1:  # a model's logits, as they come
        values = values[:, 0]
    if values.ndim != 1 or values.dtype.kind not in "fiub":
        raise InputError(
            f"{name}: expected a list of numbers, found {repr(scores)[:60]}. "
            "Return one score for each reply."
        )
    if len(values) != len(responses):
        raise InputError(
            f"{name}: it gave {len(values):,} scores for {len(responses):,} replies. "
            "Return one for each, in order."
        )
    if not (is_finite := np.isfinite(values)).all():
        index = is_finite.argmin()
        raise InputError(
            f"{name}: it gave {values[index]} for the reply {responses[index][:60]!r}. "
            "Return finite scores. Half precision can overflow."
        )
    return list(values.astype(float).tolist())


def name_of(scorer: Scorer) -> str:
    """Return what to call a scorer in messages and reports."""
    return str(getattr(scorer, "name", None) or getattr(scorer, "__name__", type(scorer).__name__))


def version_of(scorer: Scorer) -> str:
    """Return what changes when a scorer does, as far as can be seen, to keep old scores out."""
    if version := getattr(scorer, "version", None):
        return str(version)
    try:
        return inspect.getsource(scorer if inspect.isroutine(scorer) else type(scorer))
    except (OSError, TypeError):
        return ""
