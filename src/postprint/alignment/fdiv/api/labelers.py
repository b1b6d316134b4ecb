"""Reward models and judges. Each returns, for some duels, the share of the win that `a` gets."""

from collections.abc import Callable, Sequence

import numpy as np

from postprint.alignment.duels import Duel
from postprint.alignment.judges import Judge
from postprint.alignment.preferences import plain_text
from postprint.core.errors import InputError, suggest_name, warn
from postprint.llm import ChatModel, connect
from postprint.models.rewards import HFScorer, Scorer

__all__ = ["Labeler", "Scorer", "check_labeler", "load_labeler"]

Labeler = Callable[[Sequence[Duel]], list[float]]

_TASTE = "correct, helpful and clear replies"
_QUESTION = """Compare two replies to one prompt, for someone who wants: {taste}

<prompt>{prompt}</prompt>

<reply_1>{first}</reply_1>

<reply_2>{second}</reply_2>

Which reply is better? Answer 1 or 2 alone."""


def check_labeler(name: str, taste: str | None = None, label: str | None = None) -> None:
    """Refuse an unknown labeler, or an option that it would ignore."""
    kind, _, rest = name.partition(":")
    if name not in ("human", "rewards") and not (kind in ("rm", "llm") and rest):
        advice = suggest_name(name, ["human", "rewards", "rm:ID", "llm:SPEC"])
        raise InputError(f'--labeler: unknown value "{name}". {advice}')
    if taste is not None and kind != "llm":
        raise InputError("--taste belongs to a labeler that starts with llm:. Drop it.")
    if label is not None and kind != "rm":
        raise InputError("--label belongs to a labeler that starts with rm:. Drop it.")


def load_labeler(
    labeler: str | Scorer | ChatModel,
    *,
    taste: str | None = None,
    label: str | None = None,
    device: str = "auto",
) -> Labeler | None:
    """Return a labeler with its model loaded, or `None` for `rewards`, which is simulated."""
    if isinstance(labeler, ChatModel):
        return _judging(labeler, taste or _TASTE)
    if not isinstance(labeler, str):
        return _scoring(labeler)
    check_labeler(labeler, taste, label)
    kind, _, rest = labeler.partition(":")
    if kind == "human":
        raise InputError("labeler: in Python, a person answers through `ask` and `tell`.")
    if kind == "llm":
        return _judging(connect(rest, device=device), taste or _TASTE)
    return _scoring(HFScorer(rest, label=label, device=device)) if kind == "rm" else None


def _scoring(scorer: Scorer) -> Labeler:
    def prefer(duels: Sequence[Duel]) -> list[float]:
        prompts = [duel.prompt for duel in duels for _ in "ab"]
        replies = [reply for duel in duels for reply in (duel.a, duel.b)]
        fits = getattr(scorer, "fits", lambda *texts: [True] * len(replies))(prompts, replies)
        is_read = np.reshape(fits, (-1, 2)).all(axis=1)
        if not is_read.all():
            warn(
                "too_long_to_score",
                "Some replies are too long for the reward model, and their duels count as ties. "
                "Use a model that reads more tokens.",
            )
        read, labels = np.flatnonzero(is_read.repeat(2)), np.full(len(duels), 0.5)
        scores = np.ravel(scorer([prompts[i] for i in read], [replies[i] for i in read]))
        if scores.shape != read.shape or not np.isfinite(scores := scores.astype(float)).all():
            raise InputError("labeler: expected one finite score for each reply. Mend the scorer.")
        labels[is_read] += np.sign(scores[::2] - scores[1::2]) / 2
        return list(labels.tolist())

    return prefer


def _judging(model: ChatModel, taste: str) -> Labeler:
    judge = Judge(model, _QUESTION, taste, must_answer=True, reuses_answers=True)
    return lambda duels: judge(
        [plain_text(duel.prompt) for duel in duels],
        [duel.a for duel in duels],
        [duel.b for duel in duels],
    )
