"""Simulated users teach profiles, which then answer held-out prompts beside their baselines."""

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from postprint.claims import Row
from postprint.datasets import locate
from postprint.llm.messages import Conversation
from ..algorithm.decoding import Arm
from ..algorithm.language_model import FrozenModel, as_conversation
from ..algorithm.rewards import Reward, TokenReward, bind
from ..api.loading import as_frozen
from ..api.personas import TASTES, load_persona
from ..api.profile import Profile
from ..api.session import TPOP
from ..api.simulation import answer, fluency, split, teach
from ..api.steering import strongest
from ..files.prompts import read_prompts

LONG_REPLY, LONG_PROMPTS = 128, 8


@functools.cache
def load(model: str) -> FrozenModel:
    """Return a model on the CPU, which all of a process's jobs share."""
    return as_frozen(model, device="cpu")


def questions() -> list[Conversation]:
    """Return the public prompts."""
    return read_prompts(locate("vicuna_questions") / "prompts.jsonl")


class _Exported(TokenReward):
    """What a server does with `profile export`: a few biases, and no mask."""

    def __init__(self, frozen: FrozenModel, profile: Profile) -> None:
        super().__init__(frozen, profile)
        biases = strongest(self, 300, 1.0)
        self.bias = np.zeros_like(self.bias)
        self.bias[list(biases)] = list(biases.values())

    def shortlist(self, scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        top, tokens = (scores + torch.tensor(self.bias)).topk(1)
        return tokens, top


@dataclass(frozen=True)
class _Learner:
    seed: int
    persona: str
    variant: str
    session: TPOP


def study(
    model: str,
    seeds: list[int],
    personas: list[str],
    rounds: int,
    tokens: int,
    held_out: int,
    settings: dict[str, Any],
    early: int = 0,
    baselines: bool = False,
) -> list[Row]:
    """Return a row for each seed, persona, variant and held-out prompt.

    Each seed shuffles the prompts its own way. The variant `final` is the profile after `rounds`,
    and `early` after that many. The baselines are `sample`, and on the first seed `exported`,
    `told` and, for `short`, `long`.
    """
    frozen, prefer = load(model), {name: load_persona(name, device="cpu") for name in personas}
    splits = {seed: split(questions(), held_out, seed) for seed in seeds}
    variants = {"final": "ucb", "sample": "sample"} if baselines else {"final": "ucb"}
    shared: dict[str, Any] = {"max_new_tokens": tokens, **settings}
    learners = [
        _Learner(seed, name, variant, TPOP(frozen, explore=explore, seed=seed, **shared))
        for seed in seeds
        for name in personas
        for variant, explore in variants.items()
    ]
    profiles = {(x.seed, x.persona, x.variant): x.session.profile for x in learners}
    blank = bind(frozen, TPOP(frozen, max_new_tokens=tokens).profile)
    sessions, asked = [x.session for x in learners], [splits[x.seed][0] for x in learners]
    for done in teach(sessions, [prefer[x.persona] for x in learners], asked, rounds):
        if done == early:
            finals = [(key, each) for key, each in profiles.items() if key[2] == "final"]
            profiles |= {(*key[:2], "early"): copy.copy(each) for key, each in finals}

    def compare(key: tuple[int, str, str], ours: list[Arm], theirs: list[Arm]) -> list[Row]:
        seed, name, variant = key
        texts = ([frozen.decode(arm.tokens) for arm in arms] for arms in (ours, theirs))
        prompts = splits[seed][1][: len(ours)]
        wins = prefer[name](prompts, *texts)
        return [
            {"seed": seed, "persona": name, "variant": variant, "prompt": prompt, "win": win}
            | {"changed": arm.tokens != other.tokens}
            | {"ended": arm.ended, "other_ended": other.ended}
            | fluency([arm])
            | {f"other_{figure}": value for figure, value in fluency([other]).items()}
            for prompt, win, arm, other in zip(prompts, wins, ours, theirs, strict=True)
        ]

    rows = []
    for seed, (_, tested) in splits.items():
        rewards: dict[tuple[int, str, str], Reward]
        rewards = {key: bind(frozen, each) for key, each in profiles.items() if key[0] == seed}
        sides = personas if baselines and seed == seeds[0] else []
        for name in sides:
            rewards[seed, name, "exported"] = _Exported(frozen, profiles[seed, name, "final"])
        plain, *steered = answer(frozen, [blank, *rewards.values()], tested)
        replies = dict(zip(rewards, steered, strict=True))
        rows += [row for key, arms in replies.items() for row in compare(key, arms, plain)]
        for name in sides:
            [told] = answer(frozen, [blank], _telling(TASTES[name], tested))
            rows += compare((seed, name, "told"), replies[seed, name, "final"], told)
        if "short" in sides:
            roomy = bind(frozen, TPOP(frozen, max_new_tokens=LONG_REPLY).profile)
            both = [roomy, rewards[seed, "short", "final"]]
            theirs, ours = answer(frozen, both, tested[:LONG_PROMPTS])
            rows += compare((seed, "short", "long"), ours, theirs)
    return rows


def _telling(taste: str, prompts: Sequence[Conversation]) -> list[Conversation]:
    return [[{"role": "system", "content": taste}, *as_conversation(each)] for each in prompts]
