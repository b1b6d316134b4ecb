"""CPU seconds of a duel and of the processor, each beside its peer."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch

from postprint.claims import Stopwatch
from postprint.llm.messages import Conversation
from ..api.personas import load_persona
from ..api.session import TPOP
from ..api.simulation import split, teach
from ..files.prompts import EVERYDAY
from . import baselines
from .experiments import load


def time_token(
    model: str, seed: int, tokens: int, repeats: int, references: int
) -> list[dict[str, float]]:
    """Time `generate`, the processor and a duel, and on the first prompts the reference."""
    session, prompts = _taught(model, seed, repeats)
    frozen = copy.copy(session._frozen)
    frozen.ends = []  # so that every reply has as many tokens
    session = TPOP(frozen, profile=session.profile, max_new_tokens=tokens)
    reward: Any = session._reward
    processor, rows = session.logits_processor(), []
    for index, prompt in enumerate(prompts):
        encoded = frozen.encode(prompt, tokens)
        inputs = torch.tensor([encoded], device=frozen.model.device)
        generate = functools.partial(
            frozen.model.generate,
            inputs,
            attention_mask=torch.ones_like(inputs),
            max_new_tokens=tokens,
            eos_token_id=None,
            pad_token_id=0,
            do_sample=False,
        )
        works: dict[str, Callable[[], object]] = {
            "processor": functools.partial(generate, logits_processor=[processor]),
            "generate": generate,
            "duel": functools.partial(session.ask, prompt),
        }
        if index < references:
            works["reference"] = functools.partial(
                baselines.token_duel, frozen, reward, encoded, tokens
            )
        order = list(works)[:: -1 if index % 2 else 1]  # a drift in speed then cancels
        rows.append({"prompt_tokens": len(encoded)} | {x: _seconds(works[x]) for x in order})
    return rows


def time_neural(
    model: str, seed: int, tokens: int, top_k: int, repeats: int
) -> list[dict[str, float]]:
    """Time a duel under the paper's score, and the authors' loop."""
    session, prompts = _taught(model, seed, repeats, reward="neural")
    frozen, rows = session._frozen, []
    session = TPOP(
        frozen, profile=session.profile, score="paper", top_k=top_k, max_new_tokens=tokens
    )
    reward: Any = session._reward
    for prompt in prompts:
        encoded = frozen.encode(prompt, tokens)
        theirs = functools.partial(baselines.neural_duel, frozen, reward, encoded, tokens)
        ours = functools.partial(session.ask, prompt)
        rows.append({"duel": _seconds(ours), "reference": _seconds(theirs)})
    return rows


def _taught(model: str, seed: int, count: int, **settings: Any) -> tuple[TPOP, list[Conversation]]:
    """Return a session that has a taste, which also warms everything up, and new prompts."""
    asked, prompts = split(EVERYDAY, count, seed)
    session = TPOP(load(model), max_new_tokens=6, seed=seed, **settings)
    for _ in teach([session], [load_persona("longwords")], [asked], 2):
        pass
    return session, prompts


def _seconds(work: Callable[[], object]) -> float:
    with Stopwatch() as watch:
        work()
    return watch.seconds
