"""How hard a class is to learn in a game, beside how hard it is to classify."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

from postprint.core.checks import check_number
from postprint.core.errors import warn
from postprint.core.progress import progress
from postprint.optimization.stackelberg.algorithm.search import Solver
from postprint.optimization.stackelberg.algorithm.shattering import Choice, largest_shattered
from postprint.optimization.stackelberg.algorithm.sl_dimension import (
    MAX_STATES,
    Recursion,
    TooLargeError,
)
from postprint.optimization.stackelberg.algorithm.version_space import Setting
from postprint.optimization.stackelberg.api.game import Game
from postprint.optimization.stackelberg.api.hypotheses import Hypotheses


@dataclass(frozen=True, kw_only=True)
class Dimensions:
    """The dimensions of a class in a game.

    Attributes:
        sl: The Stackelberg-Littlestone dimension, in the leader's units: the least total regret
            that a deterministic learner can promise. If not `exact`, the halving rule's bound.
        littlestone: The most wrong guesses of the type that can be forced. `None` if not `exact`.
        sn: The Stackelberg-Natarajan dimension, which bounds from below the samples needed.
        natarajan: The same, if every mistaken type were costly.
        sg: The Stackelberg graph dimension, which bounds them from above.
        graph: The same, if every mistaken type were costly.
        witnesses: For each of those four, a largest shattered set. Each entry has a `context`
            and `types`: the two labels, or for `sg` and `graph` the one to agree with or not.
        states: The sets of hypotheses that learning can reach. `None` if not `exact`.
        exact: Whether `sl` is the dimension itself.
        witnesses_exact: Whether no larger shattered set exists. If not, the four are lower bounds.
    """

    sl: float
    littlestone: int | None
    sn: int
    natarajan: int
    sg: int
    graph: int
    witnesses: dict[str, list[dict[str, Any]]]
    states: int | None
    exact: bool
    witnesses_exact: bool


def check_gamma(gamma: float) -> float:
    """Refuse a cut-off that is no share of the leader's range."""
    remedy = "It is a share of the range of the leader's payoffs."
    return check_number("gamma", gamma, most=1, remedy=remedy)


def dimensions(
    game: Game, hypotheses: Hypotheses, gamma: float = 0.05, max_states: int = MAX_STATES
) -> Dimensions:
    """Measure what learning can cost, online and from a sample.

    Args:
        game: The payoffs.
        hypotheses: The class.
        gamma: The regret that counts as costly, as a share of the leader's range of payoffs.
        max_states: The most sets of hypotheses to solve. They are counted first.
    """
    gamma, setting = check_gamma(gamma), Setting(game, hypotheses)
    recursion = Recursion(setting, max_states)
    try:
        sl = recursion.solve(setting.everything)
        littlestone, states = recursion.littlestone()[setting.everything], len(recursion.values)
    except TooLargeError as error:
        warn(
            "class_too_large",
            f"the class is too large to solve exactly: {error}. So sl is the halving rule's "
            "bound. Raise --max-states to try longer.",
        )
        sl, littlestone, states = setting.largest_mistake * math.log2(len(hypotheses)), None, None
    found = {
        name: largest_shattered(choices, setting.everything)
        for name, choices in _list_choices(setting, gamma).items()
    }
    witnesses = {
        name: [
            {"context": each.context, "types": [game.types[type_] for type_ in each.types]}
            for each in chosen
        ]
        for name, (chosen, _) in found.items()
    }
    return Dimensions(
        sl=setting.model.scale * sl,
        littlestone=littlestone,
        **{name: len(witness) for name, witness in witnesses.items()},
        witnesses=witnesses,
        states=states,
        exact=states is not None,
        witnesses_exact=all(is_exact for _, is_exact in found.values()),
    )


def _list_choices(setting: Setting, gamma: float) -> dict[str, list[Choice]]:
    @functools.cache
    def is_costly(solver: Solver, types: tuple[int, ...]) -> bool:
        return solver.exceeds(types, gamma)

    choices: dict[str, list[Choice]] = {"sn": [], "natarajan": [], "sg": [], "graph": []}
    with progress("comparing types", len(setting.distinct), unit="context") as advance:
        for each in setting.distinct:
            parts, has_costly_pair = each.parts, False
            for pair in itertools.combinations(parts, 2):
                choices["natarajan"].append(Choice(each.name, pair, parts[pair[0]], parts[pair[1]]))
                if is_costly(each.solver, pair):
                    choices["sn"].append(choices["natarajan"][-1])
                    has_costly_pair = True
            against = [
                Choice(each.name, (type_,), part, setting.everything & ~part)
                for type_, part in parts.items()
            ]
            choices["graph"] += against
            if has_costly_pair or is_costly(each.solver, tuple(parts)):
                choices["sg"] += against
            advance(1)
    return choices
