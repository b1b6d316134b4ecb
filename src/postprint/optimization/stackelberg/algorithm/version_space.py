"""A game's payoffs and the candidate hypotheses.

Those that still fit the log (the version space, `space` in the code) are stored as a bit mask.
"""

import functools
from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Mask
from postprint.core.errors import InputError, suggest_name
from postprint.core.text import quoted
from .game import GameModel
from .hypotheses import HypothesisClass, Labels
from .search import Solver


def pack(chosen: Mask) -> int:
    """Return a set of hypotheses as an integer.

    Examples:
        >>> pack(np.array([True, False, True]))
        5
    """
    return int.from_bytes(np.packbits(chosen, bitorder="little").tobytes(), "little")


def unpack(space: int, count: int) -> Mask:
    """Return which of `count` hypotheses a set holds."""
    packed = np.frombuffer(space.to_bytes((count + 7) // 8, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").astype(bool)


@dataclass(frozen=True, eq=False)
class Context:
    """One context: its payoffs, and the type that each hypothesis expects."""

    name: str
    solver: Solver
    labels: Labels
    index: int | None = None  # among the contexts that the class was made with, if it is one

    @functools.cached_property
    def parts(self) -> dict[int, int]:
        """The hypotheses that expect each type."""
        return {type_: pack(self.labels == type_) for type_ in np.unique(self.labels).tolist()}

    def split(self, space: int) -> dict[int, int]:
        """Return the types that a space allows here, each with what would be left of it."""
        return {type_: left for type_, part in self.parts.items() if (left := space & part)}


class Problem:
    """The contexts of a class, in a game's terms.

    Attributes:
        everything: The space of all hypotheses.
        recode: The game's number for each of the class's types.
    """

    def __init__(self, model: GameModel, hypotheses: HypothesisClass) -> None:
        self.model, self.hypotheses = model, hypotheses
        types, contexts = self.model.types, self.model.contexts
        for name in hypotheses.types.all:
            if types.get(name) is None:
                types.find(name, hypotheses.place("type", name) or "the hypotheses")
        for name in hypotheses.contexts.all:
            if contexts is not None and contexts.get(name) is None:
                place = hypotheses.place("context", name) or "the hypotheses"
                raise InputError(
                    f"{place}: the game has no payoffs for the "
                    f"context {quoted(name)}. {suggest_name(name, contexts.all)}"
                )
        self.recode = np.array([types.find(name) for name in hypotheses.types.all], np.int16)
        self.everything = (1 << len(hypotheses)) - 1
        columns = np.ascontiguousarray(self.recode[hypotheses.labels].T)
        self.listed = [
            Context(name, self.model.solver(name), columns[index], index)
            for index, name in enumerate(hypotheses.contexts.all)
        ]

    @functools.cached_property
    def distinct(self) -> list[Context]:
        """The first of each group of contexts that have the same payoffs and labels."""
        firsts: dict[tuple[Solver, bytes], Context] = {}
        for each in self.listed:
            firsts.setdefault((each.solver, each.labels.tobytes()), each)
        return list(firsts.values())

    @functools.cached_property
    def largest_mistake(self) -> float:
        """The largest regret of one type's optimal strategy against another type."""
        return max(float(solver.cross_regrets.max()) for solver in self.model.solvers)
