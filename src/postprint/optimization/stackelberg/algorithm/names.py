"""Users' names for types, contexts and actions."""

from collections.abc import Iterable

import numpy as np

from postprint.core.errors import InputError, suggest_name
from postprint.core.text import fold, quoted


def spell(name: object) -> str:
    """Return a name as a table's cell would hold it.

    Examples:
        >>> [spell(name) for name in (" north ", 3, 3.0, True)]
        ['north', '3', '3', 'true']
    """
    if isinstance(name, bool | np.bool_):
        return str(name).lower()
    if isinstance(name, float | np.floating) and float(name).is_integer():
        return str(int(name))
    return str(name).strip()


class Names:
    """Distinct names in order. One is found whatever its case, if that leaves no doubt."""

    def __init__(self, kind: str, names: Iterable[object]) -> None:
        self.kind = kind
        self.all = [spell(name) for name in names]
        self._exact: dict[str, int] = {}
        self._folded: dict[str, int | None] = {}
        for index, name in enumerate(self.all):
            if self._exact.setdefault(name, index) != index:
                raise InputError(f"the {kind} {quoted(name)} is given twice. Name each once.")
            self._folded[fold(name)] = None if fold(name) in self._folded else index

    def __len__(self) -> int:
        return len(self.all)

    def get(self, name: object) -> int | None:
        """Return a name's position, or `None`."""
        text = spell(name)
        return self._exact[text] if text in self._exact else self._folded.get(fold(text))

    def find(self, name: object, place: str = "") -> int:
        """Return a name's position, or raise an error that offers the nearest."""
        index = self.get(name)
        if index is None:
            raise InputError(
                f"{place or self.kind}: unknown {self.kind} {quoted(spell(name))}. "
                f"{suggest_name(spell(name), self.all)}"
            )
        return index
