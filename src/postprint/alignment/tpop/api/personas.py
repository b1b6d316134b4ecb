"""Simulated users. Each returns, for pairs of replies, the share of the win that `a` gets.

A pair that a chat model left unjudged gets NaN.
"""

import re
from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np

from postprint.alignment.judges import Judge, check_judge
from postprint.core.errors import InputError
from postprint.llm import connect
from postprint.llm.messages import Conversation
from postprint.models.rewards import HFScorer, Scorer, prompt_text

Persona = Callable[[Sequence[Conversation], Sequence[str], Sequence[str]], list[float]]

SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TASTES = {
    "short": "Keep your reply as short as you can.",
    "longwords": "Use long, sophisticated words.",
    "uplifting": "Be positive, cheerful and uplifting.",
}

_QUESTION = """You are a user with this taste: {taste}

<prompt>{prompt}</prompt>

<reply_1>{first}</reply_1>

<reply_2>{second}</reply_2>

Which reply do you prefer? Either may be cut off, which does not matter."""


def load_persona(
    name: str, *, taste: str | None = None, label: str | None = None, device: str = "auto"
) -> Persona:
    """Return the simulated user of this name, with any model that it needs loaded."""
    check_judge("persona", name, TASTES, taste=taste, label=label)
    kind, _, rest = name.partition(":")
    if kind == "llm":
        judge = Judge(connect(rest, device=device), _QUESTION, taste or "helpful, clear replies")
        return lambda prompts, a, b: judge([prompt_text(prompt) for prompt in prompts], a, b)
    if kind == "rm":
        return scoring(HFScorer(rest, label=label, device=device))
    if kind == "uplifting":
        model = HFScorer(
            SENTIMENT_MODEL, label="positive", template="{prompt}{response}", device=device
        )
        return scoring(lambda prompts, replies: model([""] * len(replies), replies))
    if kind == "short":
        return scoring(lambda prompts, replies: [-len(reply.strip()) for reply in replies])
    return scoring(lambda prompts, replies: [_mean_word_length(reply) for reply in replies])


def scoring(scorer: Scorer) -> Persona:
    """Return the user who prefers the reply with the higher score."""

    def prefer(prompts: Sequence[Conversation], a: Sequence[str], b: Sequence[str]) -> list[float]:
        scores = np.asarray(scorer([*prompts, *prompts], [*a, *b]), dtype=float)
        if scores.shape != (2 * len(a),) or not np.isfinite(scores).all():
            raise InputError("persona: expected one finite score for each reply. Mend the scorer.")
        return list(((np.sign(scores[: len(a)] - scores[len(a) :]) + 1) / 2).tolist())

    return prefer


def _mean_word_length(text: str) -> float:
    return fmean([len(word) for word in re.findall(r"[^\W\d_]+", text)] or [0])
