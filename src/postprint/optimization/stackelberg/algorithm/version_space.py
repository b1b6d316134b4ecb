"""A game joined to a class of hypotheses. A set of hypotheses is a space: a bit for each."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from postprint.core.arrays import Mask
from postprint.core.errors import InputError, listing, suggest_name
from postprint.core.tables import Table, TableLike, as_table, quoted
from postprint.optimization.stackelberg.algorithm.features import (
    Labels,
    check_size,
    read_known_features,
)
from postprint.optimization.stackelberg.algorithm.names import is_table, spell
from postprint.optimization.stackelberg.algorithm.search import Solver
from postprint.optimization.stackelberg.api.game import Game
from postprint.optimization.stackelberg.api.hypotheses import Hypotheses


def pack(chosen: Mask) -> int:
    """Return a set of hypotheses as an integer.

    Examples:
        >>> pack(np.array([True, False, True]))
        5
    """
    return int.from_bytes(np.packbits(chosen, bitorder="little").tobytes(), "little")


@dataclass(frozen=True, eq=False)
class Situation:
    """One context: its payoffs, and the type that each hypothesis expects."""

    name: str
    solver: Solver
    labels: Labels
    is_listed: bool  # among the contexts that the class was made with

    @functools.cached_property
    def parts(self) -> dict[int, int]:
        """The hypotheses that expect each type."""
        return {type_: pack(self.labels == type_) for type_ in np.unique(self.labels).tolist()}

    def split(self, space: int) -> dict[int, int]:
        """Return the types that a space allows here, each with what would be left of it."""
        return {type_: left for type_, part in self.parts.items() if (left := space & part)}


class Setting:
    """The contexts of a class, in a game's terms.

    Attributes:
        everything: The space of all hypotheses.
    """

    def __init__(self, game: Game, hypotheses: Hypotheses) -> None:
        if not (isinstance(game, Game) and isinstance(hypotheses, Hypotheses)):
            raise InputError("expected a Game, then Hypotheses. Make each with `from_table`.")
        self.game, self.hypotheses, self.model = game, hypotheses, game._model
        types, contexts = self.model.types, self.model.contexts
        for name in hypotheses._types.all:
            if types.get(name) is None:
                types.find(name, hypotheses._place("type", name))
        for name in hypotheses.contexts:
            if contexts is not None and contexts.get(name) is None:
                raise InputError(
                    f"{hypotheses._place('context', name)}: the game has no payoffs for the "
                    f"context {quoted(name)}. {suggest_name(name, contexts.all)}"
                )
        self._recode = np.array([types.find(name) for name in hypotheses._types.all], np.int16)
        self.everything = (1 << len(hypotheses)) - 1
        columns = np.ascontiguousarray(self._recode[hypotheses._labels].T)
        self.listed = [
            Situation(name, self.model.solver(name), labels, is_listed=True)
            for name, labels in zip(hypotheses.contexts, columns, strict=True)
        ]

    @functools.cached_property
    def distinct(self) -> list[Situation]:
        """The first of each group of contexts that have the same payoffs and labels."""
        firsts: dict[tuple[Solver, bytes], Situation] = {}
        for each in self.listed:
            firsts.setdefault((each.solver, each.labels.tobytes()), each)
        return list(firsts.values())

    @functools.cached_property
    def largest_mistake(self) -> float:
        """The largest regret of one type's optimal strategy against another type."""
        return max(float(solver.cross_regrets.max()) for solver in self.model.solvers)

    def locate(self, context: object) -> Situation:
        """Return a context that is given by its name, or as a mapping with its features."""
        if hasattr(context, "items"):
            row = {name: [value] for name, value in context.items()}
            return self.locate_rows(as_table({"context": ["new"]} | row))[0]
        index = self.hypotheses._contexts.get(context)
        if index is None:
            raise self._unknown(spell(context), "context")
        return self.listed[index]

    def locate_all(self, contexts: Iterable[object] | TableLike) -> list[Situation]:
        """Return the contexts of a list or of a table."""
        if is_table(contexts):
            return self.locate_rows(as_table(cast(TableLike, contexts)))
        return [self.locate(context) for context in cast(Iterable[object], contexts)]

    def locate_rows(self, table: Table) -> list[Situation]:
        """Return each row's context. One that the class does not list needs its features."""
        names, found = table.text("context"), []
        labeled = self._label_rows(table)
        for row, name in enumerate(names):
            index, labels = self.hypotheses._contexts.get(name), labeled.get(row)
            if index is None:
                place = table.place(row, "context")
                if labels is None:
                    raise self._unknown(name, place)
                solver = self.model.solver(name, place)
                found.append(Situation(name, solver, labels, is_listed=False))
            elif labels is None or np.array_equal(labels, self.listed[index].labels):
                found.append(self.listed[index])
            else:
                raise InputError(
                    f"{table.place(row)}: the context {quoted(name)} had other features when the "
                    "hypotheses were made. Give this one a name of its own."
                )
        return found

    def _label_rows(self, table: Table) -> Mapping[int, Labels]:
        rules = self.hypotheses._rules
        if rules is None:
            return {}
        features, whole = read_known_features(table, rules.is_numeric)
        rows = np.flatnonzero(whole).tolist()
        if not rows:
            return {}
        # A long log repeats its contexts, so only the distinct rows are labeled.
        cells = [values.tolist() for values in features.values()]
        keys = list(zip(*cells, strict=True)) if cells else [()] * len(rows)
        lasts = {key: at for at, key in enumerate(keys)}
        check_size(len(self.hypotheses), len(lasts), table.path)
        features = {name: values[list(lasts.values())] for name, values in features.items()}
        columns = self._recode[self.hypotheses._label(features, len(lasts))].T
        by_key = dict(zip(lasts, np.ascontiguousarray(columns), strict=True))
        return {row: by_key[key] for row, key in zip(rows, keys, strict=True)}

    def _unknown(self, name: str, place: str) -> InputError:
        remedy = suggest_name(name, self.hypotheses.contexts)
        if rules := self.hypotheses._rules:
            remedy += f" A new context needs its features: {listing(rules.is_numeric)}."
        return InputError(f"{place}: unknown context {quoted(name)}. {remedy}")
