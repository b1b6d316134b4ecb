"""Holding a local model's answer to a JSON schema, with llguidance."""

import math
from collections.abc import Sequence
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
import torch

from postprint.core.errors import InputError
from postprint.llm.reasoning import CLOSING, OPENING

# With free whitespace, a weak model can write nothing else until its tokens run out.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammars:
    """A tokenizer as llguidance needs it, which takes about a second to build."""

    def __init__(self, name: str, tokenizer: Any, ends: list[int]) -> None:
        try:
            self._vocabulary = llguidance.hf.from_tokenizer(tokenizer, eos_token=ends or None)
        except ValueError as error:
            raise InputError(
                f"{name}: its tokenizer cannot be held to a JSON schema ({error}). "
                "Name another model."
            ) from None
        self._tokenizer = tokenizer
        self._opening = tokenizer.get_vocab().get(OPENING)

    def constraint(self, schema: dict[str, Any], reasoning: Sequence[bool]) -> "_Constraint":
        """Return the logits processor of a batch. `reasoning` marks the rows that begin in it."""
        grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=_LAYOUT)
        matcher = llguidance.LLMatcher(self._vocabulary, grammar, log_level=0)
        if matcher.is_error():
            raise InputError(f"schema: {matcher.get_error().splitlines()[0]}. Simplify it.")
        return _Constraint(matcher, reasoning, self._tokenizer, self._opening)


class _Constraint:
    """Masks the tokens that would leave the schema. Reasoning before the answer is left free."""

    def __init__(
        self, matcher: Any, reasoning: Sequence[bool], tokenizer: Any, opening: int | None
    ) -> None:
        self._matchers = [matcher.deep_copy() for _ in reasoning]
        self._is_reasoning = list(reasoning)
        self._tokenizer, self._opening, self._steps = tokenizer, opening, 0

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        allowed = np.zeros(scores.shape, dtype=bool)
        for row, matcher in enumerate(self._matchers):
            if self._steps:
                self._follow(row, tokens[row, -min(self._steps, len(CLOSING)) :].tolist())
            if self._is_reasoning[row]:
                allowed[row] = True
                continue
            mask = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: scores.shape[1]]
            allowed[row, : len(mask)] = mask > 0
            if not self._steps and self._opening is not None:
                allowed[row, self._opening] = True
        self._steps += 1
        return scores.masked_fill(~torch.from_numpy(allowed).to(scores.device), -math.inf)

    def _follow(self, row: int, latest: list[int]) -> None:
        if self._is_reasoning[row]:
            self._is_reasoning[row] = CLOSING not in self._tokenizer.decode(latest)
        elif self._steps == 1 and latest[-1] == self._opening:
            self._is_reasoning[row] = True
        elif not self._matchers[row].is_stopped():
            self._matchers[row].consume_token(latest[-1])
