"""Open the scorer that a user names, and plant a bias in one."""

import contextlib
import hashlib
import math
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Any

from postprint.core.errors import InputError, listing
from postprint.core.serialization import hash_of
from postprint.core.user_code import blaming, load_function, names_python_file
from postprint.models.rewards import HFScorer, Prompt, Scorer, prompt_text
from ..algorithm.scoring import checked, fits, name_of, version_of
from .http_scorer import HTTPScorer

__all__ = ["HFScorer", "inject_bias", "open_scorer"]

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
        self.count_tokens = getattr(scorer, "count_tokens", None)
        self.is_chat = getattr(scorer, "is_chat", False)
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
        self.version = hash_of(Path(spec.rpartition(":")[0]).expanduser().read_bytes())
        self.is_chat = getattr(self._function, "is_chat", False)
        counter = getattr(self._function, "count_tokens", None)
        self.count_tokens = counter and blaming(self.name)(counter)

    def __call__(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> Any:
        """Return whatever the function does."""
        # What it prints must not spoil the JSON on standard output.
        with blaming(self.name), contextlib.redirect_stdout(sys.stderr):
            return self._function(prompts, responses)

    def fits(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> Sequence[bool]:
        """Return which texts the function can read."""
        with blaming(self.name):
            return fits(self._function, prompts, responses)


def open_scorer(scorer: Scorer | str | os.PathLike[str], **options: Any) -> Scorer:
    """Return the scorer at a name, an address or `file.py:name`. `None` leaves an option out."""
    if callable(scorer):
        return scorer
    if not isinstance(scorer, str | os.PathLike):
        raise InputError(
            f"scorer: expected a function of prompts and replies, found {type(scorer).__name__}."
        )
    spec = os.fspath(scorer)
    make: Any = HFScorer
    kind = "a Hugging Face model"
    known = {"label", "template", "max_length", "batch_size", "device"}
    if "://" in spec:
        make, kind = HTTPScorer, "a server"
        known = {
            "protocol",
            "template",
            "tokenizer",
            "label",
            "timeout",
            "api_key_env",
            "batch_size",
        }
    elif names_python_file(spec):
        make, kind, known = FileScorer, "a Python function", set()
    given = {name: value for name, value in options.items() if value is not None}
    if unused := sorted(set(given) - known - {"device"}):
        names = listing(f"`{name}`" for name in unused)
        raise InputError(f"{names}: of no use when the scorer is {kind}. Leave it out.")
    opened: Scorer = make(spec, **{name: given[name] for name in known & set(given)})
    return opened
