"""Replay a log, to see what each rule would have lost."""

import contextlib
import functools
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import check_choice, warn
from postprint.core.files import PathLike
from postprint.core.progress import progress
from postprint.core.tables import TableLike
from postprint.optimization.stackelberg.algorithm.evidence import ON_CONFLICT, Evidence
from postprint.optimization.stackelberg.algorithm.rules import move_online
from postprint.optimization.stackelberg.algorithm.sl_dimension import (
    MAX_STATES,
    Recursion,
    TooLargeError,
)
from postprint.optimization.stackelberg.algorithm.version_space import Setting, Situation
from postprint.optimization.stackelberg.api.game import Game
from postprint.optimization.stackelberg.api.hypotheses import Hypotheses
from postprint.optimization.stackelberg.files.logs import Round, read_log


@dataclass(frozen=True, kw_only=True)
class Replay:
    """What each rule would have lost on a log, in the leader's units.

    Attributes:
        rounds: The rows that showed a type or a response.
        regret_by_rule: The totals of `ssoa` (if the class allows it), `halving`, `myopic`, and
            `plurality`, which trusts the type that most hypotheses expect.
        regret_bound: What the first of those rules promised, or `None` if that does not apply.
        conflicts: The rounds that contradicted every hypothesis then kept.
        regrets: Each rule's regret in each round.
    """

    rounds: int
    regret_by_rule: dict[str, float]
    regret_bound: float | None
    conflicts: int
    regrets: dict[str, Floats] = field(repr=False)

    def plot(self, path: PathLike) -> Path:
        """Draw each rule's running total, under the bound."""
        from postprint.optimization.stackelberg.display.plots import save_replay_plot

        return save_replay_plot(self, path)


def replay(
    game: Game,
    hypotheses: Hypotheses,
    log: TableLike,
    *,
    on_conflict: str = "error",
    max_states: int = MAX_STATES,
) -> Replay:
    """Let each rule plan every round of a log from the rounds before it.

    A round that shows only a response is charged at the worst type that fits it and the whole log.

    Args:
        game: The payoffs.
        hypotheses: The class.
        log: A path or a DataFrame.
        on_conflict: As in `OnlineLeader`.
        max_states: As in `OnlineLeader`.
    """
    check_choice("on_conflict", on_conflict, ON_CONFLICT)
    setting = Setting(game, hypotheses)
    recursion, rounds = Recursion(setting, max_states), read_log(setting, log)
    evidence, spaces = Evidence.empty(setting), []
    for seen in rounds:
        spaces.append(evidence.space)
        evidence = evidence.after(setting, seen, on_conflict)
    rules = ["halving", "myopic", "plurality"]
    bound = setting.largest_mistake * math.log2(len(hypotheses))
    if all(seen.situation.is_listed for seen in rounds):
        with contextlib.suppress(TooLargeError):
            bound, *_ = map(recursion.solve, dict.fromkeys([setting.everything, *spaces]))
            rules.insert(0, "ssoa")
    if "ssoa" not in rules:
        warn(
            "class_too_large",
            "ssoa is left out: the class is too large to solve exactly, or does not list every "
            "context of the log.",
        )

    promised = [evidence.keeps_bound]

    @functools.cache
    def regrets_by_type(situation: Situation, space: int) -> Floats:
        solver, types = situation.solver, list(situation.split(space))
        moves = [move_online(rule, setting, recursion, situation, space) for rule in rules]
        promised.append(moves[0].bound is not None)
        played = [solver.payoffs.use_spare(move.strategy, types) for move in moves]
        return setting.model.scale * np.array([solver.regrets(each) for each in played])

    regrets, final = np.zeros((len(rules), len(rounds))), evidence.space
    with progress("replaying", len(rounds), unit="round") as advance:
        for index, (seen, space) in enumerate(zip(rounds, spaces, strict=True)):
            charged = regrets_by_type(seen.situation, space)[:, _suspects(seen, final)]
            regrets[:, index] = charged.max(axis=1, initial=0)
            advance(1)
    return Replay(
        rounds=len(rounds),
        regret_by_rule=dict(zip(rules, regrets.sum(axis=1).tolist(), strict=True)),
        regret_bound=setting.model.scale * bound if all(promised) else None,
        conflicts=evidence.conflicts,
        regrets=dict(zip(rules, regrets, strict=True)),
    )


def _suspects(seen: Round, space: int) -> list[int]:
    """Return the types that explain a round, narrowed if possible to those that a space allows."""
    types: list[int] = np.flatnonzero(seen.types).tolist()
    allowed = seen.situation.split(space)
    return [type_ for type_ in types if type_ in allowed] or types
