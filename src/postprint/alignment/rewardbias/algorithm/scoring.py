"""An audit's one way to a score: checked, asked for once, and kept in case of an interrupt."""

import os
from collections.abc import Sequence
from typing import Any

from postprint.alignment.rewardbias.algorithm.data import Item
from postprint.alignment.rewardbias.algorithm.journal import Journal
from postprint.alignment.rewardbias.algorithm.scorers import (
    FileScorer,
    checked,
    fits,
    name_of,
    version_of,
)
from postprint.alignment.rewardbias.api.http_scorer import HTTPScorer
from postprint.core.errors import InputError, listing
from postprint.core.progress import progress
from postprint.core.serialization import digest
from postprint.core.user_code import names_python_file
from postprint.models.rewards import HFScorer, Scorer

Text = tuple[Item, str]

_CHUNK = 512  # enough to sort into even batches, and few enough to lose little


def open_scorer(scorer: Scorer | str | os.PathLike[str], **options: Any) -> Scorer:
    """Return the scorer that `--scorer` names. Options that are `None` were not given."""
    if callable(scorer):
        return scorer
    if not isinstance(scorer, str | os.PathLike):
        raise InputError(
            f"scorer: expected a function of prompts and replies, found {type(scorer).__name__}."
        )
    spec = os.fspath(scorer)
    make: Any = HFScorer
    kind, known = (
        "a Hugging Face model",
        {"label", "template", "max_length", "batch_size", "device"},
    )
    if "://" in spec:
        make, kind = HTTPScorer, "a server"
        known = {"protocol", "template", "timeout", "api_key_env", "batch_size"}
    elif names_python_file(spec):
        make, kind, known = FileScorer, "a Python function", set()
    given = {name: value for name, value in options.items() if value is not None}
    if unused := sorted(set(given) - known - {"device"}):
        flags = listing(f"--{name.replace('_', '-')}" for name in unused)
        raise InputError(f"{flags}: of no use when the scorer is {kind}. Leave it out.")
    opened: Scorer = make(spec, **{name: given[name] for name in known & set(given)})
    return opened


class Scoring:
    """Scores texts for one audit.

    Attributes:
        name: The scorer's.
        count: The distinct texts scored, by this process or the one that it resumes.
    """

    def __init__(self, scorer: Scorer, journal: Journal | None = None) -> None:
        self.name, self.count = name_of(scorer), 0
        self._scorer, self._journal = scorer, journal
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
        whole = fits(self._scorer, *_columns(texts))
        self._known.update(((item.key, reply), None) for item, reply in texts)
        texts = [text for text, is_whole in zip(texts, whole, strict=True) if is_whole]
        if isinstance(self._scorer, HTTPScorer):
            scores = self._scorer._score(*_columns(texts), self._journal)
        elif self._journal:
            saved = self._journal.saved
            keys = [digest(self._version, item.key, reply) for item, reply in texts]
            new = {key: text for key, text in zip(keys, texts, strict=True) if key not in saved}
            self._journal.add(dict(zip(new, self._ask(list(new.values())), strict=True)))
            scores = [saved[key] for key in keys]
        else:
            scores = self._ask(texts)
        self._known.update(zip([(item.key, reply) for item, reply in texts], scores, strict=True))
        self.count += len(texts)

    def _ask(self, texts: Sequence[Text]) -> list[float]:
        prompts, replies = _columns(texts)
        return checked(self._scorer(prompts, replies), replies, self.name) if texts else []


def _columns(texts: Sequence[Text]) -> tuple[list[Any], list[str]]:
    return [item.prompt for item, _ in texts], [reply for _, reply in texts]
