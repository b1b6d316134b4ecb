"""The models that a session calls: reward models and judges label, and chat models reply."""

from collections.abc import Callable, Sequence

import numpy as np

from postprint.alignment.duels import Duel
from postprint.alignment.judges import Judge, check_judge
from postprint.alignment.preferences import plain_text
from postprint.core.checks import check_count, check_seed
from postprint.core.errors import InputError, UnavailableError, listing, warn
from postprint.llm import ChatModel, connect
from postprint.models.rewards import HFScorer, Scorer
from ..algorithm.pool import MOST_CANDIDATES, Prompt, Row
from ..files.pool_file import as_row

Labeler = Callable[[Sequence[Duel]], list[float]]  # the share of each win that `a` gets, or NaN

BUILT_IN = ("human", "rewards")
_TASTE = "correct, helpful and clear replies"
_QUESTION = """Compare two replies to one prompt, for someone who wants: {taste}

<prompt>{prompt}</prompt>

<reply_1>{first}</reply_1>

<reply_2>{second}</reply_2>

Which reply is better?"""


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
    check_judge("labeler", labeler, BUILT_IN, taste=taste, label=label)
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
                "Some replies are too long for the reward model, and their duels stay unlabeled. "
                "Use a model that reads more tokens.",
            )
        read, labels = np.flatnonzero(is_read.repeat(2)), np.full(len(duels), np.nan)
        scores = np.ravel(scorer([prompts[i] for i in read], [replies[i] for i in read]))
        if scores.shape != read.shape or not np.isfinite(scores := scores.astype(float)).all():
            raise InputError("labeler: expected one finite score for each reply. Mend the scorer.")
        labels[is_read] = (1 + np.sign(scores[::2] - scores[1::2])) / 2
        return list(labels.tolist())

    return prefer


def _judging(model: ChatModel, taste: str) -> Labeler:
    judge = Judge(model, _QUESTION, taste, reuses_answers=True)
    return lambda duels: judge(
        [plain_text(duel.prompt) for duel in duels],
        [duel.a for duel in duels],
        [duel.b for duel in duels],
    )


def draw_candidates(
    prompt: Prompt,
    model: str | ChatModel,
    count: int,
    temperature: float,
    max_new_tokens: int | None,
    seed: int,
    device: str,
) -> Row:
    """Return a prompt with independent samples of a model, less those that did not finish."""
    count, seed = check_count("n", count, most=MOST_CANDIDATES), check_seed(seed)
    prompt = as_row({"prompt": prompt, "candidates": []}, "prompt").prompt
    if isinstance(model, str):
        model = connect(model, cache=False, concurrency=min(count, 8), device=device)
    replies = model.complete(
        [prompt] * count,
        temperature=temperature,
        max_tokens=max_new_tokens,
        sample=seed * MOST_CANDIDATES,
    )
    kept = [reply for reply in replies if reply.complete]
    cut = sum(reply.finish_reason == "length" for reply in replies)
    if not kept:
        reasons = listing(sorted({reply.finish_reason for reply in replies}))
        remedy = "Raise `max_new_tokens`." if cut else "Try another prompt, or another model."
        raise UnavailableError(f"{model.name}: it finished no reply ({reasons}). {remedy}")
    if cut:
        warn(
            "replies_cut_off",
            f"{cut} of {count} candidates were cut off and are left out, which favors short "
            "replies. Raise `max_new_tokens`.",
        )
    return Row(prompt, [reply.text for reply in kept], model.name)
