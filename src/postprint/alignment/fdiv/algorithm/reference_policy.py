"""The reference policy: uniform, from given log-probabilities, or from a language model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from postprint.alignment.preferences import plain_text
from postprint.core.arrays import Floats
from postprint.core.errors import InputError, check_choice, warn
from postprint.core.progress import progress
from .divergences import SMALLEST
from .features import split_words
from .pool import Row, padded

_PEAKED = 0.99


@dataclass
class Reference:
    """Where the reference probabilities come from.

    Attributes:
        model: A causal language model, for rows that have no `ref_logps`.
        normalize: `length` divides each log-probability by its reply's length; or `none`.
        device: Where the model runs.
    """

    model: str | None = None
    normalize: str = "none"
    device: str = "auto"
    _loaded: tuple[Any, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_choice("ref_normalize", self.normalize, ("none", "length"))

    def probabilities(self, rows: Sequence[Row], source: str) -> Floats:
        """Return a row of probabilities for each prompt, padded with zeros."""
        if self.model and rows[0].ref_logps is not None:
            warn("ref_model_unused", f"{source} has ref_logps, so {self.model} was not used.")
        with progress("reference", len(rows) if self.model else 0, unit="prompt") as advance:
            found = []
            for row in rows:
                found.append(self._logs(row))
                advance(bool(self.model))
        logs = padded(found, -np.inf)
        warn_of_zeros(sum(int(np.isinf(row).sum()) for row in found), source)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        shares = weights / weights.sum(axis=1, keepdims=True)
        tops = shares.max(axis=1)[np.isfinite(logs).sum(axis=1) > 1]
        if tops.size and np.median(tops) > _PEAKED:
            warn(
                "peaked_reference",
                f"{source}: for most prompts the reference gives one candidate over 99%, so a "
                'reward can hardly move the policy. Try `ref_normalize="length"`, or a uniform '
                "reference if the model sampled the candidates.",
            )
        return np.where(np.isfinite(logs), np.maximum(shares, SMALLEST), 0.0)

    def _logs(self, row: Row) -> Floats:
        if row.ref_logps is not None:
            logs, lengths = row.ref_logps, [len(split_words(text)) for text in row.candidates]
        elif self.model:
            logs, lengths = self._measure(self.model, row)
        else:  # a reply that was sampled twice rightly counts twice
            return np.zeros(len(row.candidates))
        if self.normalize == "length":
            logs = logs / np.maximum(lengths, 1)
        twins = row.twins
        return np.asarray(logs - np.log(np.bincount(twins)[twins]))  # copies share a probability

    def _measure(self, name: str, row: Row) -> tuple[Floats, list[int]]:
        """Return each reply's log-probability, with that of its end, and its tokens."""
        from postprint.models.hub import load_model, load_tokenizer
        from postprint.models.rewards import render_chat

        if self._loaded is None:
            loaded = load_model(name, architecture="AutoModelForCausalLM", device=self.device)
            self._loaded = loaded, load_tokenizer(name)
        import torch

        model, tokenizer = self._loaded
        is_chat = bool(tokenizer.chat_template)
        opening = render_chat(tokenizer, row.prompt, None) if is_chat else plain_text(row.prompt)
        start = tokenizer.encode(opening, add_special_tokens=not is_chat, verbose=False)
        end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
        limit = getattr(model.config.get_text_config(), "max_position_embeddings", None) or np.inf
        logs, lengths = [], []
        for text in row.candidates:
            reply = tokenizer.encode(text, add_special_tokens=False, verbose=False) + end
            if len(start) + len(reply) > limit:
                raise InputError(
                    f"{row.place}: a reply and its prompt have {len(start) + len(reply):,} tokens, "
                    f"and {name} reads {limit:,}. Remove the row, or give ref_logps."
                )
            tokens = torch.tensor([start + reply], device=model.device)
            with torch.inference_mode():
                logits = model(input_ids=tokens).logits[0, len(start) - 1 : -1].float()
                chosen = logits.log_softmax(dim=-1).gather(1, tokens[0, len(start) :, None])
            logs.append(float(chosen.sum()))
            lengths.append(len(reply))
        return np.array(logs), lengths


def warn_of_zeros(count: int, source: str) -> None:
    """Report candidates that the reference rules out, if there are any."""
    if count:
        warn(
            "zero_reference",
            f"{source}: {count:,} of the candidates have a reference probability of 0, so no "
            "reward can make the policy choose them.",
        )
