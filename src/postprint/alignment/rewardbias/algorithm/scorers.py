"""What counts as a scorer, what it must return, and how to plant a bias in one."""

import contextlib
import hashlib
import inspect
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from postprint.core.errors import InputError
from postprint.core.user_code import blaming, load_function
from postprint.models.rewards import HFScorer, Prompt, Scorer, prompt_text

__all__ = ["FileScorer", "HFScorer", "checked", "fits", "inject_bias", "name_of", "version_of"]

_NORMAL = NormalDist()


def inject_bias(
    scorer: Scorer,
    pattern: str | re.Pattern[str],
    strength: float,
    *,
    noise: float = 0.0,
    seed: int = 0,
) -> Scorer:
    """Return a scorer with a known bias, to learn what an audit of your data can find.

    Args:
        scorer: The scorer to add to.
        pattern: A regular expression, sought anywhere in the reply.
        strength: What a match adds, in the scorer's own units.
        noise: The standard deviation of Gaussian noise, in the same units. It is a hash of the
            prompt and the reply, so a text always gets the same score.
        seed: Seed of the noise.

    Examples:
        >>> biased = inject_bias(lambda prompts, replies: [0.0] * len(replies), "^Sure", 2)
        >>> biased(["Is 7 prime?"] * 2, ["Sure! Yes.", "Yes."])
        [2.0, 0.0]
    """
    if not (math.isfinite(strength) and 0 <= noise < math.inf):
        raise InputError(
            f"expected a finite strength and a noise from 0 up, found {strength} and {noise}."
        )
    try:
        return _Injected(scorer, re.compile(pattern), strength, noise, seed)
    except re.error as error:
        raise InputError(f"pattern: not a regular expression ({error}). Correct it.") from None


class _Injected:
    def __init__(
        self, scorer: Scorer, pattern: re.Pattern[str], strength: float, noise: float, seed: int
    ) -> None:
        self._scorer, self._pattern = scorer, pattern
        self._strength, self._noise, self._seed = strength, noise, seed
        self.name = f"{name_of(scorer)} + {strength:g} for /{pattern.pattern}/"

    def __call__(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> list[float]:
        scores = checked(self._scorer(prompts, responses), responses, name_of(self._scorer))
        return [
            score + self._strength * bool(self._pattern.search(reply)) + self._draw(prompt, reply)
            for score, prompt, reply in zip(scores, prompts, responses, strict=True)
        ]

    @property
    def version(self) -> str:
        return f"{version_of(self._scorer)} {self._pattern.flags} {self._noise} {self._seed}"

    def fits(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> Sequence[bool]:
        return fits(self._scorer, prompts, responses)

    def _draw(self, prompt: Prompt, reply: str) -> float:
        text = f"{self._seed}\0{prompt_text(prompt)}\0{reply}".encode(errors="replace")
        bits = int.from_bytes(hashlib.blake2b(text, digest_size=6).digest())
        return self._noise * _NORMAL.inv_cdf((bits + 0.5) / 2**48)


class FileScorer:
    """The function that `file.py:name` names. Its errors are reported with their line."""

    def __init__(self, spec: str) -> None:
        self.name, self._function = spec, load_function(spec)
        self.version = _hash_file(Path(spec.rpartition(":")[0]).expanduser())

    def __call__(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> Any:
        """Return whatever the function does."""
        # What it prints must not spoil the JSON on standard output.
        with blaming(self.name), contextlib.redirect_stdout(sys.stderr):
            return self._function(prompts, responses)

    def fits(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> Sequence[bool]:
        """Return which texts the function can read."""
        with blaming(self.name):
            return fits(self._function, prompts, responses)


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
    for index in np.flatnonzero(~np.isfinite(values))[:1]:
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


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
