"""Decisions that are a choice among texts. The model sees a switch for each value."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from postprint.core.errors import InputError, listing
from postprint.core.text import quoted

MOST_VALUES = 50
_ROWS_A_VALUE = 3


@dataclass(frozen=True)
class Category:
    """One such decision. Its switches are the model's columns from `first` on, and one is on."""

    name: str
    values: tuple[str, ...]
    first: int

    @property
    def places(self) -> slice:
        """Where its switches are."""
        return slice(self.first, self.first + len(self.values))

    def place_of(self, text: object, *, at: str = "") -> int:
        """Return a value's switch. An unknown value is an error, whose message opens with `at`."""
        keys, key = list(map(category_key, self.values)), category_key(str(text))
        if key not in keys:
            raise InputError(
                f"{at}no row of the table has {self.name} = {quoted(str(text))}. Use one of "
                f"{listing(map(quoted, self.values), limit=MOST_VALUES)}."
            )
        return self.first + keys.index(key)


def lay_out(
    decisions: Iterable[str], values: Mapping[str, Sequence[str]]
) -> tuple[tuple[str, ...], tuple[Category, ...]]:
    """Return the model's columns for some decisions, and those that have `values` as categories.

    Examples:
        >>> lay_out(["mode", "trucks"], {"mode": ["air", "road"]})[0]
        ('mode=air', 'mode=road', 'trucks')
    """
    names: list[str] = []
    categories = []
    for name in decisions:
        if name in values:
            categories.append(Category(name, tuple(values[name]), len(names)))
        names += [f"{name}={value}" for value in values[name]] if name in values else [name]
    return tuple(names), tuple(categories)


def values_of(name: str, cells: Sequence[str]) -> list[str]:
    """Return a training column's values, each as it is first spelled."""
    spellings = {category_key(text): text.strip() for text in reversed(cells)}
    if len(spellings) > min(MOST_VALUES, len(cells) / _ROWS_A_VALUE):
        raise InputError(
            f'column "{name}": {len(spellings):,} different texts in {len(cells):,} rows are too '
            "many to choose among. Group them, or leave the column out."
        )
    return sorted(spellings.values())


def category_key(text: str) -> str:
    """Return what all spellings of a category share."""
    return unicodedata.normalize("NFC", text.strip().casefold())
