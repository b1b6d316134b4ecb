"""The rules that choose a strategy from a context and the hypotheses that are left."""

import math
from dataclasses import dataclass, field

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from postprint.core.text import quoted
from .search import Solution, Solver
from .sl_dimension import SLDimension, TooLargeError
from .version_space import Context, Problem


@dataclass
class IsCostly:
    """The test of whether no strategy is within `gamma` of the best for all of some types."""

    gamma: float
    known: dict[tuple[Solver, tuple[int, ...]], bool] = field(default_factory=dict)

    def __call__(self, solver: Solver, types: tuple[int, ...]) -> bool:
        """Return the answer for one context's payoffs, which is found only once."""
        if (solver, types) not in self.known:
            self.known[solver, types] = solver.exceeds(types, self.gamma)
        return self.known[solver, types]


@dataclass(frozen=True)
class Move:
    """A strategy, the rule behind it, and the rule's bound as a share of the leader's range."""

    strategy: Floats
    rule: str
    bound: float | None = None


def move_by_plurality(context: Context, space: int) -> Move:
    """Play the optimum against the type that most hypotheses expect."""
    split = context.split(space)
    likeliest = max(split, key=lambda type_: split[type_].bit_count())
    return Move(context.solver.minimax([likeliest]).strategy, "plurality")


def move_from_sample(context: Context, space: int, is_costly: IsCostly | None) -> Move:
    """Hedge between all possible types. Guarded by `is_costly`, trust the plurality if it is."""
    types = tuple(context.split(space))
    if is_costly and is_costly(context.solver, types):
        return move_by_plurality(context, space)
    return Move(context.solver.minimax(types).strategy, "minimax")


def move_online(
    rule: str, problem: Problem, dimension: SLDimension, context: Context, space: int
) -> Move:
    """Minimize, against the worst type, this round's regret plus a price on what is left."""
    if rule == "plurality":
        return move_by_plurality(context, space)
    split, solver = context.split(space), context.solver
    if rule == "myopic":
        return Move(solver.minimax(list(split)).strategy, rule)
    if rule != "halving":
        try:
            if not context.is_listed:
                raise TooLargeError(f"it does not list the context {quoted(context.name)}")
            bound = dimension.solve(space)
        except TooLargeError as error:
            if rule == "ssoa":
                raise InputError(
                    f'rule: ssoa cannot solve this class, since {error}. Use `rule="halving"`, '
                    "which also has a bound, or raise `max_states`."
                ) from None
        else:
            # SSOA: argmin_x max_j regret(x, j) + SL(V_j)
            offsets = [dimension.values[part] for part in split.values()]
            return _promise(solver.minimax(list(split), offsets), "ssoa", bound)
    # Halving: R log2 |V_j| stands in for SL(V_j), which it bounds.
    price = problem.largest_mistake
    offsets = [price * math.log2(part.bit_count()) for part in split.values()]
    bound = price * math.log2(space.bit_count())
    return _promise(solver.minimax(list(split), offsets), "halving", bound)


def _promise(found: Solution, rule: str, bound: float) -> Move:
    return Move(found.strategy, rule, bound if found.is_proven else None)
