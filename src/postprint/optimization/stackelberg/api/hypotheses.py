"""A class of hypotheses: the ways in which context might decide the follower's type."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from postprint.core.errors import InputError
from postprint.core.tables import Table, TableLike, as_table
from ..algorithm.game import MAX_TYPES
from ..algorithm.hypotheses import Estimators, HypothesisClass, check_size, encode
from ..algorithm.names import Names
from ..algorithm.version_space import Problem
from ..files.contexts import place_of, read_contexts
from ..files.name_tables import read_grid, read_names
from .game import Game


class Hypotheses:
    """A finite class of maps from context to type, one of which is taken to be true.

    Examples:
        >>> seasons = {"context": ["dry", "wet"], "rain": [0, 9]}
        >>> Hypotheses.stumps(seasons, ["a", "b"]).names
        ['always a', 'always b', 'rain <= 4.5: a, else b', 'rain <= 4.5: b, else a']
    """

    def __init__(self, found: HypothesisClass, source: Table | None = None) -> None:
        if source is not None:
            found = dataclasses.replace(found, place=functools.partial(place_of, source))
        self._class = found

    def __len__(self) -> int:
        return len(self._class)

    @classmethod
    def from_table(cls, table: TableLike) -> Self:
        """Read a path or a DataFrame with a `type` for each `hypothesis` and `context`."""
        source = as_table(table)
        (names, contexts), rows = read_grid(source, ["hypothesis", "context"])
        types, codes = read_names(source, "type")
        _check_types(types, source.path)
        return cls(
            HypothesisClass(names.all, contexts, types, codes[rows].astype(np.int16)), source
        )

    @classmethod
    def stumps(cls, contexts: TableLike, types: Iterable[object]) -> Self:
        """Take every rule "feature <= threshold, or = category: one type, else another".

        Rules that agree on all the given contexts count once. They apply to new contexts too.

        Args:
            contexts: A path or a DataFrame, with `context` and a column for each feature.
            types: The follower's types, as in `Game.types`.
        """
        source, names, features = read_contexts(contexts)
        named = Names("type", types)
        _check_types(named, "types")
        return cls(HypothesisClass.of_stumps(names, features, named, source.path), source)

    @classmethod
    def from_estimators(
        cls, models: Iterable[Any] | Mapping[str, Any], contexts: TableLike
    ) -> Self:
        """Take each fitted scikit-learn classifier as a hypothesis, for new contexts too.

        Args:
            models: A list, or a mapping by name. Each predicts types from the features.
            contexts: A path or a DataFrame, with `context` and a column for each feature.
        """
        source, names, features = read_contexts(contexts)
        pairs = models.items() if isinstance(models, Mapping) else enumerate(models)
        is_numeric = {name: values.dtype.kind == "f" for name, values in features.items()}
        rules = Estimators({str(name): model for name, model in pairs}, is_numeric)
        if not rules.models:
            raise InputError("models: none is given. Give at least one fitted classifier.")
        check_size(len(rules.models), len(names), source.path)
        predictions = rules.predict(features)
        classes = [getattr(model, "classes_", ()) for model in rules.models.values()]
        seen = Names("type", set(itertools.chain(*predictions)))
        others = {name for each in classes for name in Names("type", each).all}
        types = Names("type", sorted({*seen.all, *others}))
        _check_types(types, "models")
        labels = encode(predictions, types)
        return cls(HypothesisClass(list(rules.models), names, types, labels, rules), source)

    @property
    def names(self) -> list[str]:
        """Each hypothesis's name. A stump's is its rule."""
        return list(self._class.names)

    @property
    def contexts(self) -> list[str]:
        """The contexts that the class was made with. Dimensions and bounds speak of these."""
        return list(self._class.contexts.all)


def _check_types(types: Names, place: object) -> None:
    if not 1 <= len(types) <= MAX_TYPES:
        raise InputError(
            f"{place}: expected from 1 to {MAX_TYPES} types, found {len(types):,}. Use the game's."
        )


def join(game: Game, hypotheses: Hypotheses) -> Problem:
    """Return a class in a game's terms."""
    if not (isinstance(game, Game) and isinstance(hypotheses, Hypotheses)):
        raise InputError("expected a Game, then Hypotheses. Make each with `from_table`.")
    return Problem(game._model, hypotheses._class)
