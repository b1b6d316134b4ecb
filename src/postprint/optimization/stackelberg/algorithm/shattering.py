"""The largest set of contexts on which a class takes every combination of two outcomes."""

import itertools
from dataclasses import dataclass
from typing import Any

from postprint.core.progress import progress
from .rules import IsCostly
from .version_space import Problem

MAX_STEPS = 2_000_000  # intersections of spaces, in one search


@dataclass(frozen=True, slots=True)
class Choice:
    """Two outcomes at one context, each as the hypotheses that give it."""

    context: str
    types: tuple[int, ...]
    first: int
    second: int


def largest_shattered(choices: list[Choice], everything: int) -> tuple[list[Choice], bool]:
    """Return the largest set that was found, and whether no larger one exists.

    A set of size `k` cuts the class into `2^k` cells, none empty. It grows only by choices that
    cut every cell, and only while each cell has hypotheses enough to beat the best set so far.
    """
    best: list[Choice] = []
    steps, cost = 0, 1 + everything.bit_length() // 2_000

    def grow(chosen: list[Choice], cells: list[int], candidates: list[Choice]) -> bool:
        nonlocal best, steps
        best = max(best, chosen, key=len)
        cells = sorted(cells, key=int.bit_count)  # the smallest is the likeliest to refuse
        if cells[0].bit_count() < 2 ** (len(best) + 1 - len(chosen)):
            return True
        steps += cost * len(candidates) * (1 + len(cells) // 8)
        for cell in cells:
            candidates = [each for each in candidates if cell & each.first and cell & each.second]
        for index, each in enumerate(candidates):
            if len(chosen) + len(candidates) - index <= len(best):
                break
            steps += cost * len(cells) + 20
            if steps > MAX_STEPS and chosen:
                return False
            halves = [cell & side for cell in cells for side in (each.first, each.second)]
            if not grow([*chosen, each], halves, candidates[index + 1 :]):
                return False
        return True

    # Two choices at one context can never both be taken: some pair of their sides is disjoint.
    distinct = {frozenset((each.first, each.second)): each for each in choices}
    ordered = sorted(
        distinct.values(),
        key=lambda each: -min(each.first.bit_count(), each.second.bit_count()),
    )
    is_exact = grow([], [everything], ordered)
    return best, is_exact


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


def list_choices(problem: Problem, gamma: float) -> dict[str, list[Choice]]:
    """Return the choices that each dimension may shatter, by the dimension's name."""
    is_costly = IsCostly(gamma)
    choices: dict[str, list[Choice]] = {"sn": [], "natarajan": [], "sg": [], "graph": []}
    with progress("comparing types", len(problem.distinct), unit="context") as advance:
        for each in problem.distinct:
            parts, has_costly_pair = each.parts, False
            for pair in itertools.combinations(parts, 2):
                choices["natarajan"].append(Choice(each.name, pair, parts[pair[0]], parts[pair[1]]))
                if is_costly(each.solver, pair):
                    choices["sn"].append(choices["natarajan"][-1])
                    has_costly_pair = True
            against = [
                Choice(each.name, (type_,), part, problem.everything & ~part)
                for type_, part in parts.items()
            ]
            choices["graph"] += against
            if has_costly_pair or is_costly(each.solver, tuple(parts)):
                choices["sg"] += against
            advance(1)
    return choices
