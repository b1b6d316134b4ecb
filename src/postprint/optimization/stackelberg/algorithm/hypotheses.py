"""A class of hypotheses, and the rules that label new contexts: stumps and fitted estimators."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Mask
from postprint.core.errors import InputError
from postprint.core.text import fold, quoted
from .names import Names, spell

Labels = NDArray[np.int16]  # (hypotheses, contexts): positions among the types
Features = dict[str, NDArray[Any]]
Split = tuple[str, float | str]  # a feature, and the threshold or the category

MAX_LABELS = 50_000_000


def check_size(hypotheses: int, contexts: int, place: object) -> None:
    """Refuse a class whose labels would not fit."""
    if hypotheses * contexts > MAX_LABELS:
        raise InputError(
            f"{place}: {hypotheses:,} hypotheses on {contexts:,} contexts are over the limit of "
            f"{MAX_LABELS:,} labels. Round the features, or use fewer contexts."
        )


@dataclass(frozen=True)
class Stumps:
    """Each type everywhere; then, for each split, each pair of types on its two sides."""

    splits: list[Split]
    types: int

    @classmethod
    def grow(cls, features: Features, types: int, place: object) -> "Stumps":
        """Take every split that parts the contexts in a new way."""
        candidates: list[Split] = []
        for name, values in features.items():
            if values.dtype.kind == "f":
                steps = np.unique(values)
                candidates += [(name, cut) for cut in (steps[:-1] / 2 + steps[1:] / 2).tolist()]
            else:
                candidates += [(name, category) for category in dict.fromkeys(values.tolist())]
        contexts = len(next(iter(features.values())))
        check_size(types + len(candidates) * types * (types - 1), contexts, place)
        distinct: dict[bytes, Split] = {}
        for split, side in zip(candidates, _sides(candidates, features), strict=True):
            if side.any() and not side.all():
                distinct.setdefault(np.packbits(side == side[0]).tobytes(), split)
        return cls(list(distinct.values()), types)

    @property
    def is_numeric(self) -> dict[str, bool]:
        """The features that are needed."""
        return {name: not isinstance(cut, str) for name, cut in self.splits}

    def describe(self, types: Sequence[str]) -> list[str]:
        """Return each stump in words."""
        tests = [
            f"{name} = {cut}" if isinstance(cut, str) else f"{name} <= {cut:.12g}"
            for name, cut in self.splits
        ]
        pairs = list(itertools.permutations(types, 2))
        return [f"always {name}" for name in types] + [
            f"{test}: {first}, else {second}" for test in tests for first, second in pairs
        ]

    def label(self, features: Features, count: int) -> Labels:
        """Return each stump's type for each of `count` contexts."""
        pairs = np.array(list(itertools.permutations(range(self.types), 2)), dtype=np.int16)
        pairs = pairs.reshape(-1, 2)
        constants = np.repeat(np.arange(self.types, dtype=np.int16)[:, None], count, axis=1)
        sides = _sides(self.splits, features)
        return np.concatenate(
            [constants, *(np.where(side, pairs[:, :1], pairs[:, 1:]) for side in sides)]
        )


def _sides(splits: Sequence[Split], features: Features) -> list[Mask]:
    folded = {
        name: np.array([fold(cell) for cell in values.tolist()])
        for name, values in features.items()
        if values.dtype.kind != "f"
    }
    return [
        folded[name] == fold(cut) if isinstance(cut, str) else features[name] <= cut
        for name, cut in splits
    ]


@dataclass(frozen=True)
class Estimators:
    """Fitted classifiers, each of which predicts a type."""

    models: dict[str, Any]
    is_numeric: dict[str, bool]

    def predict(self, features: Features) -> list[list[str]]:
        """Return the name that each model gives each context."""
        import pandas as pd

        frame, predictions = pd.DataFrame(features), []
        for name, model in self.models.items():
            try:
                columns = getattr(model, "feature_names_in_", None)
                rows = frame.to_numpy() if columns is None else frame[list(columns)]
                predicted = np.reshape(model.predict(rows), len(frame))
            except (ValueError, KeyError, AttributeError, TypeError) as error:
                raise InputError(
                    f"the model {quoted(name)} could not predict ({str(error)[:200]}). "
                    "Fit it on the contexts' features, with types as labels."
                ) from error
            predictions.append([spell(label) for label in predicted])
        return predictions


def encode(predictions: list[list[str]], types: Names) -> Labels:
    """Return predicted names as positions among the types."""
    places = {name: types.find(name, "a model") for name in set(itertools.chain(*predictions))}
    return np.array([[places[name] for name in row] for row in predictions], dtype=np.int16)


def _nowhere(column: str, name: str) -> None:
    return None


@dataclass(frozen=True, eq=False)
class HypothesisClass:
    """The type that each hypothesis expects in each listed context.

    Attributes:
        rules: What labels a new context from its features, if anything can.
        place: Gives where a column's name was first read, if it was, for errors.
    """

    names: list[str]
    contexts: Names
    types: Names
    labels: Labels
    rules: Stumps | Estimators | None = None
    place: Callable[[str, str], str | None] = _nowhere

    @classmethod
    def of_stumps(cls, contexts: Names, features: Features, types: Names, place: object) -> Self:
        """Return every stump that parts the contexts in a way of its own."""
        rules = Stumps.grow(features, len(types), place)
        labels = rules.label(features, len(contexts))
        return cls(rules.describe(types.all), contexts, types, labels, rules)

    def __len__(self) -> int:
        return len(self.names)

    def label(self, features: Features, count: int) -> Labels:
        """Return each hypothesis's type for `count` new contexts."""
        if isinstance(self.rules, Estimators):
            return encode(self.rules.predict(features), self.types)
        assert self.rules is not None
        return self.rules.label(features, count)

    def draw_truth(self, rng: np.random.Generator) -> dict[str, str]:
        """Return the type in each context, under one hypothesis drawn at random."""
        types = [self.types.all[label] for label in self.labels[rng.integers(len(self))]]
        return dict(zip(self.contexts.all, types, strict=True))
