"""A class of hypotheses: the ways in which context might decide the follower's type."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from postprint.core.errors import InputError
from postprint.core.tables import Table, TableLike, as_table
from postprint.optimization.stackelberg.algorithm.features import (
    Estimators,
    Features,
    Labels,
    Stumps,
    check_size,
    encode,
    read_features,
)
from postprint.optimization.stackelberg.algorithm.model import MAX_TYPES
from postprint.optimization.stackelberg.algorithm.names import Names, read_grid, read_names


class Hypotheses:
    """A finite class of maps from context to type, one of which is taken to be true.

    Examples:
        >>> seasons = {"context": ["dry", "wet"], "rain": [0, 9]}
        >>> Hypotheses.stumps(seasons, ["a", "b"]).names
        ['always a', 'always b', 'rain <= 4.5: a, else b', 'rain <= 4.5: b, else a']
    """

    def __init__(
        self,
        names: list[str],
        contexts: Names,
        types: Names,
        labels: Labels,
        rules: Stumps | Estimators | None = None,
        source: Table | None = None,
    ) -> None:
        self._names, self._contexts, self._types = names, contexts, types
        self._labels, self._rules, self._source = labels, rules, source

    def __len__(self) -> int:
        return len(self._names)

    @classmethod
    def from_table(cls, table: TableLike) -> Self:
        """Read a path or a DataFrame with a `type` for each `hypothesis` and `context`."""
        source = as_table(table)
        (names, contexts), rows = read_grid(source, ["hypothesis", "context"])
        types, codes = read_names(source, "type")
        _check_types(types, source.path)
        return cls(names.all, contexts, types, codes[rows].astype(np.int16), source=source)

    @classmethod
    def stumps(cls, contexts: TableLike, types: Iterable[object]) -> Self:
        """Take every rule "feature <= threshold, or = category: one type, else another".

        Rules that agree on all the given contexts count once. They apply to new contexts too.

        Args:
            contexts: A path or a DataFrame, with `context` and a column for each feature.
            types: The follower's types, as in `Game.types`.
        """
        source, names, features = _read_contexts(contexts)
        named = Names("type", types)
        _check_types(named, "types")
        rules = Stumps.grow(features, len(named), source.path)
        labels = rules.label(features, len(names))
        return cls(rules.describe(named.all), names, named, labels, rules, source)

    @classmethod
    def from_estimators(
        cls, models: Iterable[Any] | Mapping[str, Any], contexts: TableLike
    ) -> Self:
        """Take each fitted scikit-learn classifier as a hypothesis, for new contexts too.

        Args:
            models: A list, or a mapping by name. Each predicts types from the features.
            contexts: A path or a DataFrame, with `context` and a column for each feature.
        """
        source, names, features = _read_contexts(contexts)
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
        return cls(list(rules.models), names, types, encode(predictions, types), rules, source)

    @property
    def names(self) -> list[str]:
        """Each hypothesis's name. A stump's is its rule."""
        return list(self._names)

    @property
    def contexts(self) -> list[str]:
        """The contexts that the class was made with. Dimensions and bounds speak of these."""
        return list(self._contexts.all)

    def _label(self, features: Features, count: int) -> Labels:
        if isinstance(self._rules, Estimators):
            return encode(self._rules.predict(features), self._types)
        assert self._rules is not None
        return self._rules.label(features, count)

    def _place(self, column: str, name: str) -> str:
        """Return where a name was first read, for an error."""
        source = self._source
        if source is None or not source.has(column) or name not in source.text(column):
            return "the hypotheses"
        return source.place(source.text(column).index(name), column)


def _read_contexts(contexts: TableLike) -> tuple[Table, Names, Features]:
    table = as_table(contexts)
    [names], _ = read_grid(table, ["context"])
    return table, names, read_features(table)


def _check_types(types: Names, place: object) -> None:
    if not 1 <= len(types) <= MAX_TYPES:
        raise InputError(
            f"{place}: expected from 1 to {MAX_TYPES} types, found {len(types):,}. Use the game's."
        )
