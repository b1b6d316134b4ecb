"""Trying personalization on a simulated user, with a learning curve on held-out prompts."""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from postprint.alignment.duels import LABELS
from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.errors import InputError, UnavailableError
from postprint.core.progress import progress
from postprint.core.statistics import estimate_proportion
from postprint.llm.messages import Conversation
from postprint.models.rewards import Scorer
from ..algorithm.decoding import Arm, Writer, write
from ..algorithm.language_model import FrozenModel
from ..algorithm.rewards import Reward, bind
from ..files.prompts import EVERYDAY
from .personas import Persona, load_persona, scoring
from .profile import Profile
from .session import TPOP, ask_together, check_prompts

_WINNERS = {label: winner for winner, label in LABELS.items()}
_CURVE_POINTS = 4
_BATCH_ROWS = 50


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """How the replies to held-out prompts changed, in the eyes of the user who taught them.

    Attributes:
        win_rate: How often the user prefers the steered reply to the model's own. A tie is half.
        interval: Its 95% interval, by Wilson's formula.
        nll: The frozen model's loss per token on the steered replies, in nats.
        distinct2: The share of a steered reply's token pairs that do not repeat.
        curve: `round`, `tokens` in a reply and the figures above, from round 0 (unsteered) on.
        examples: Each `prompt` with its `response` and the `unsteered` one.
    """

    win_rate: float
    interval: tuple[float, float]
    nll: float
    distinct2: float
    curve: list[dict[str, Any]]
    examples: list[dict[str, Any]]


def simulate(
    session: TPOP,
    persona: str | Scorer = "short",
    *,
    rounds: int = 20,
    prompts: Sequence[Conversation] = EVERYDAY,
    held_out: int = 10,
    taste: str | None = None,
    label: str | None = None,
) -> Simulation:
    """Have a simulated user answer a session's duels, and measure what that taught it.

    Args:
        session: It keeps the answers. Its seed shuffles the prompts.
        persona: `short`, `longwords`, `uplifting`, `rm:ID` for a reward model, `llm:SPEC` for a
            chat model, or a function from prompts and replies to scores.
        rounds: Duels to ask.
        prompts: Those that are not held out are asked in turn, and again if they run out.
        held_out: How many prompts to measure on.
        taste: What an `llm:` persona likes, in words.
        label: The output of an `rm:` persona to read, if it has several.
    """
    check_count("rounds", rounds, most=MAX_ITEMS)
    frozen, settings = session._frozen, session.profile._settings
    asked, tested = split(prompts, held_out, settings.seed)
    check_prompts(session, [*asked[:rounds], *tested])
    if isinstance(persona, str):
        prefer = load_persona(persona, taste=taste, label=label, device=str(frozen.model.device))
    else:
        prefer = scoring(persona)

    marks = {-(-rounds * point // _CURVE_POINTS) for point in range(1, _CURVE_POINTS + 1)}
    profiles = {0: Profile(frozen.identity, settings)}
    for done in teach([session], [prefer], [asked], rounds):
        if done in marks:
            profiles[done] = copy.copy(session.profile)
    replies = answer(frozen, [bind(frozen, profile) for profile in profiles.values()], tested)
    texts = [[frozen.answer_in(arm.tokens) for arm in arms] for arms in replies]
    curve = []
    for done, arms, steered in zip(profiles, replies, texts, strict=True):
        wins = prefer(tested, steered, texts[0]) if done else [0.5] * len(tested)
        if not (wins := [win for win in wins if not math.isnan(win)]):
            raise UnavailableError(
                "persona: it gave no verdict on any held-out prompt, so there is no win rate. "
                "Use a more capable model, or one that reads more tokens."
            )
        interval = win_interval(wins) if done else (0.5, 0.5)
        curve.append({"round": done, "win_rate": fmean(wins), "interval": interval} | fluency(arms))
    examples = [
        {"prompt": prompt, "response": steered, "unsteered": plain}
        for prompt, steered, plain in zip(tested, texts[-1], texts[0], strict=True)
    ]
    last: dict[str, Any] = {k: v for k, v in curve[-1].items() if k not in ("round", "tokens")}
    return Simulation(**last, curve=curve, examples=examples)


def split(
    prompts: Sequence[Conversation], held_out: int, seed: int
) -> tuple[list[Conversation], list[Conversation]]:
    """Return the distinct prompts, shuffled: those to learn from, and those to measure on."""
    check_count("held_out", held_out, most=MAX_ITEMS)
    distinct = [prompts] if isinstance(prompts, str) else [*{repr(x): x for x in prompts}.values()]
    if len(distinct) <= held_out:
        raise InputError(
            f"there are {len(distinct)} distinct prompts, and {held_out} are held out, so none is "
            "left to learn from. Add prompts, or lower `held_out`."
        )
    shuffled = [distinct[i] for i in np.random.default_rng(seed).permutation(len(distinct))]
    return shuffled[held_out:], shuffled[:held_out]


def teach(
    sessions: Sequence[TPOP],
    personas: Sequence[Persona],
    prompts: Sequence[Sequence[Conversation]],
    rounds: int,
) -> Iterator[int]:
    """Have each persona answer its session's duels on its prompts, and yield the rounds done."""
    with progress("learning", rounds, unit="round") as advance:
        for done in range(rounds):
            duels = ask_together(sessions, [own[done % len(own)] for own in prompts])
            for session, prefer, duel in zip(sessions, personas, duels, strict=True):
                if duel.a == duel.b:
                    continue
                [share] = prefer([duel.prompt], [duel.a], [duel.b])
                if not math.isnan(share):
                    session.tell(duel.id, _WINNERS[share])
            advance(1)
            yield done + 1


def answer(
    frozen: FrozenModel, rewards: Sequence[Reward], prompts: Sequence[Conversation]
) -> list[list[Arm]]:
    """Return each reward's greedy reply to each prompt."""
    limit, size = rewards[0].settings.max_new_tokens, max(1, _BATCH_ROWS // len(rewards))
    encoded = [frozen.encode(prompt, limit) for prompt in prompts]
    writers = [Writer(reward, tokens) for tokens in encoded for reward in rewards]
    with progress("measuring", len(prompts), unit="prompt") as advance:
        for start in range(0, len(writers), size * len(rewards)):
            batch = writers[start : start + size * len(rewards)]
            write(frozen, batch, limit)
            advance(len(batch) // len(rewards))
    return [[x.arms[0] for x in writers[i :: len(rewards)]] for i in range(len(rewards))]


def fluency(arms: Sequence[Arm]) -> dict[str, float]:
    """Return the mean over replies of `nll`, `distinct2` and `tokens`."""
    pairs = [list(itertools.pairwise(arm.tokens)) for arm in arms]
    return {
        "nll": fmean(fmean(arm.losses) for arm in arms),
        "distinct2": fmean(len(set(own)) / len(own) if own else 1.0 for own in pairs),
        "tokens": fmean(len(arm.tokens) for arm in arms),
    }


def win_interval(wins: Sequence[float]) -> tuple[float, float]:
    """Return Wilson's interval. Half a win left over widens it both ways."""
    fewer, more = int(np.floor(sum(wins))), int(np.ceil(sum(wins)))
    low, high = (estimate_proportion(count, len(wins)).interval for count in (fewer, more))
    return low[0], high[1]
