"""The rules that choose a strategy from a context and the hypotheses that are left."""

import math
from dataclasses import dataclass

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from postprint.core.tables import quoted
from postprint.optimization.stackelberg.algorithm.search import Solution
from postprint.optimization.stackelberg.algorithm.sl_dimension import Recursion, TooLargeError
from postprint.optimization.stackelberg.algorithm.version_space import Setting, Situation


@dataclass(frozen=True)
class Move:
    """A strategy, the rule behind it, and the rule's bound as a share of the leader's range."""

    strategy: Floats
    rule: str
    bound: float | None = None


def move_by_plurality(situation: Situation, space: int) -> Move:
    """Play the optimum against the type that most hypotheses expect."""
    split = situation.split(space)
    likeliest = max(split, key=lambda type_: split[type_].bit_count())
    return Move(situation.solver.minimax([likeliest]).strategy, "plurality")


def move_online(
    rule: str, setting: Setting, recursion: Recursion, situation: Situation, space: int
) -> Move:
    """Minimize, against the worst type, this round's regret plus a price on what is left."""
    if rule == "plurality":
        return move_by_plurality(situation, space)
    split, solver = situation.split(space), situation.solver
    if rule == "myopic":
        return Move(solver.minimax(list(split)).strategy, rule)
    if rule != "halving":
        try:
            if not situation.is_listed:
                raise TooLargeError(f"it does not list the context {quoted(situation.name)}")
            bound = recursion.solve(space)
        except TooLargeError as error:
            if rule == "ssoa":
                raise InputError(
                    f"rule: ssoa cannot solve this class, since {error}. Use --rule halving, "
                    "which also has a bound, or raise --max-states."
                ) from None
        else:
            offsets = [recursion.values[part] for part in split.values()]
            return _promise(solver.minimax(list(split), offsets), "ssoa", bound)
    price = setting.largest_mistake
    offsets = [price * math.log2(part.bit_count()) for part in split.values()]
    bound = price * math.log2(space.bit_count())
    return _promise(solver.minimax(list(split), offsets), "halving", bound)


def _promise(found: Solution, rule: str, bound: float) -> Move:
    return Move(found.strategy, rule, bound if found.is_proven else None)
