"""The rules that choose a strategy from a context and the hypotheses that are left."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from postprint.core.text import quoted
from .evidence import Belief
from .margin import Aim
from .search import Solver
from .sl_dimension import SLDimension, TooLargeError
from .version_space import Context, Problem

_RARE = 0.05  # of the likeliest type's probability: a type with less is not planned for
_MOST_IN_A_MEAN = 6  # types, the likeliest: the search for a mean over more is too slow
_SLIGHT = 1e-3  # of the leader's range: a smaller regret is not worth a probe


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
    """A rule's textbook strategy.

    Attributes:
        aim: What it minimizes.
        types: Those that may come.
        bound: The rule's, as a share of the leader's range.
    """

    strategy: Floats
    rule: str
    aim: Aim
    types: tuple[int, ...]
    bound: float | None = None


def move_by_minimax(solver: Solver, types: tuple[int, ...], rule: str = "minimax") -> Move:
    """Minimize the regret against the worst type."""
    return Move(solver.minimax(types).strategy, rule, Aim(types), types)


def move_by_mean(solver: Solver, types: tuple[int, ...], weights: Floats, rule: str) -> Move:
    """Minimize the mean regret over the types."""
    weights = weights / weights.sum()
    aim = Aim(types, weights=tuple(weights.tolist()))
    return Move(solver.expected(types, weights).strategy, rule, aim, types)


def move_by_plurality(context: Context, belief: Belief) -> Move:
    """Play the optimum against the type that most hypotheses expect."""
    votes = belief.votes(context)
    likeliest = (max(votes, key=votes.__getitem__),)
    strategy = context.solver.minimax(likeliest).strategy
    return Move(strategy, "plurality", Aim(likeliest), tuple(votes))


def move_by_posterior(context: Context, belief: Belief, types: int) -> Move:
    """Minimize the mean regret over the likely types. If the opponent often errs, all are."""
    chances = belief.chances(context, types)
    shares = (chances / chances.max()).round(2)  # so that like days share a search
    likely = np.flatnonzero(shares >= _RARE)
    main = np.sort(likely[np.argsort(-shares[likely], kind="stable")[:_MOST_IN_A_MEAN]])
    move = move_by_mean(context.solver, tuple(main.tolist()), shares[main], "posterior")
    return replace(move, types=tuple(likely.tolist()))


def _probe(solver: Solver, move: Move, suspects: list[int]) -> Move:
    """Play one suspect's optimum in place of a hedge to which all would respond alike.

    A log of responses learns nothing from such a hedge, and would pay for it in every round.
    """

    def tells_apart(strategy: Floats) -> bool:
        return len(set(solver.payoffs.offers(strategy)[suspects].argmax(axis=1))) > 1

    if len(suspects) > 1 and not tells_apart(move.strategy):
        regrets = solver.regrets(move.strategy)
        for type_ in suspects:
            strategy = solver.minimax([type_]).strategy
            if regrets[type_] > _SLIGHT and tells_apart(strategy):
                return Move(strategy, "probe", Aim((type_,)), move.types)
    return move


def move_from_sample(context: Context, belief: Belief, is_costly: IsCostly | None) -> Move:
    """Hedge between all possible types. Guarded by `is_costly`, trust the plurality if it is."""
    types = tuple(context.split(belief.space))
    if is_costly and is_costly(context.solver, types):
        return move_by_plurality(context, belief)
    return move_by_minimax(context.solver, types)


def move_online(
    rule: str, problem: Problem, dimension: SLDimension, context: Context, belief: Belief
) -> Move:
    """Minimize, against the worst type, this round's regret plus a price on what is left."""
    if rule == "plurality":
        return move_by_plurality(context, belief)
    # A price on what is left assumes that each round shows the true type.
    if belief.weights is not None:
        move = move_by_posterior(context, belief, len(problem.model.types))
        if not belief.is_blind:
            return move
        chances = belief.chances(context, len(problem.model.types)).round(9)
        return _probe(context.solver, move, sorted(move.types, key=lambda x: -chances[x]))
    space = belief.space
    split, solver = context.split(space), context.solver
    if rule == "myopic":
        return move_by_minimax(solver, tuple(split), rule)
    if rule != "halving":
        try:
            if context.index is None:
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
            return _promise(solver, Aim(tuple(split), tuple(offsets)), "ssoa", bound)
    # Halving: R log2 |V_j| stands in for SL(V_j), which it bounds.
    price = problem.largest_mistake
    offsets = [price * math.log2(part.bit_count()) for part in split.values()]
    bound = price * math.log2(space.bit_count())
    return _promise(solver, Aim(tuple(split), tuple(offsets)), "halving", bound)


def _promise(solver: Solver, aim: Aim, rule: str, bound: float) -> Move:
    found = solver.minimax(aim.types, aim.offsets)
    return Move(found.strategy, rule, aim, aim.types, bound if found.is_proven else None)
