"""A search's decisions, as the user declares them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from postprint.core.voice import if_flags
from ..algorithm.categories import MOST_VALUES, category_key, lay_out
from ..algorithm.checking.optimum import Plan
from ..algorithm.columns import Columns, select_columns
from ..algorithm.constraint_parser import unquote
from ..algorithm.minimize.bounds import Bounds, checked_bound
from ..algorithm.minimize.region import Region, Where
from ..algorithm.search.space import Space

Choices = Mapping[str, Iterable[Any]]

MOST_DECISIONS = 100
MOST_NUMBERS = 1_000  # in one list
_FEW_WHOLE = 10  # a longer range with a fraction may well be a count, up to budget / price
_NUMBER = re.compile(r"[-+]?(?!0[0-9])([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


@dataclass(frozen=True, eq=False)
class Decisions:
    """A space, and for each list the user's own value of each number or text in it."""

    space: Space
    originals: Mapping[str, Mapping[float | str, Any]]

    @classmethod
    def declare(
        cls,
        bounds: Bounds | None,
        where: Where = (),
        continuous: str | Sequence[str] = (),
        choices: Choices | None = None,
    ) -> "Decisions":
        """Check the arguments of a search. The bounded decisions come first."""
        bounds, choices = {} if bounds is None else bounds, {} if choices is None else choices
        if not isinstance(choices, Mapping):
            raise InputError('choices: expected names and values, such as {"threads": [1, 2, 4]}.')
        if not (isinstance(bounds, Mapping) and 1 <= len(bounds) + len(choices) <= MOST_DECISIONS):
            raise InputError(
                f"a search needs a bound or choices for each of 1 to {MOST_DECISIONS} decisions, "
                + if_flags("such as --bound trucks=0:20.", otherwise='such as {"trucks": (0, 20)}.')
            )
        ends = {str(name): _both_ends(name, given) for name, given in bounds.items()}
        fractional = np.array(list(ends), dtype=str)[
            select_columns(continuous, list(ends), option="continuous")
        ]
        for name, (least, most) in ends.items():
            if name not in fractional and (least % 1 or most % 1) and most - least < _FEW_WHOLE:
                raise InputError(
                    f'bound of "{name}": {least:g} to {most:g} has a fraction, but a decision '
                    "takes whole numbers unless `continuous` names it. Name it there, or give "
                    "whole ends."
                )
        originals = {str(name): _checked_values(name, given) for name, given in choices.items()}
        if both := [name for name in originals if name in ends]:
            raise InputError(f'"{both[0]}" has both `bounds` and `choices`. Keep one.')
        texts = {n: list(map(str, values)) for n, values in originals.items() if _is_text(values)}
        lists = {name: np.sort(list(originals[name])) for name in originals if name not in texts}
        names, categories = lay_out([*ends, *originals], texts)
        ends |= {name: (values[0], values[-1]) for name, values in lists.items()}
        low, high = np.array([ends.get(name, (0, 1)) for name in names], dtype=np.float64).T
        whole = [name not in fractional and not np.any(lists.get(name, 0) % 1) for name in names]
        columns = Columns(names, np.array(whole), low, high, categories=categories)
        listed = {names.index(name): values for name, values in lists.items()}
        return cls(Space(Region.parse(columns, where, ends), listed), originals)

    def plan(self, point: Floats) -> Plan:
        """Return a point as the user's values by name."""
        return self.restored(self.space.columns.plan(point))

    def restored(self, plan: Plan) -> Plan:
        """Return a plan with the very objects that the user listed, such as `None` for "None"."""
        return {n: self.originals.get(n, {}).get(value, value) for n, value in plan.items()}


def parse_choices(texts: Sequence[str]) -> dict[str, list[Any]]:
    """Read lists such as `threads=1,2,4` and `codec=lz4,zstd`. Codes such as 007 stay text.

    Examples:
        >>> parse_choices(["share=0.5, 1", "shop=007,12"])
        {'share': [0.5, 1], 'shop': ['007', '12']}
    """
    choices: dict[str, list[Any]] = {}
    for text in texts:
        name, _, listed = (part.strip() for part in text.partition("="))
        name, values = unquote(name), [value.strip() for value in listed.split(",")]
        if not name or "" in values or name in choices:
            raise InputError(
                f'`choices` "{text}": expected NAME=A,B once for each name, such as cores=1,2,4.'
            )
        choices[name] = list(values)
        # Versions such as 1.1 and 1.10 are no numbers either.
        if all(map(_NUMBER.fullmatch, values)) and len({*map(float, values)}) == len({*values}):
            choices[name] = [int(x) if x.lstrip("-+").isdigit() else float(x) for x in values]
    return choices


def _both_ends(name: str, given: object) -> tuple[float, float]:
    if isinstance(given, list) and (len(given) > 2 or any(isinstance(x, str) for x in given)):
        raise InputError(f'bound of "{name}": expected (low, high). A list goes in `choices`.')
    low, high = checked_bound(name, given)
    if low is None or high is None or math.isinf(high - low):
        raise InputError(f'bound of "{name}": a search needs both ends. Give LOW:HIGH.')
    return low, high


def _checked_values(name: str, given: object) -> dict[float | str, Any]:
    """Return listed values by their number, or by their text unless all are numbers."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    values = [x.item() if isinstance(x, np.generic) else x for x in given] if is_list else []  # type: ignore[attr-defined]
    if isinstance(given, set | frozenset):  # its order changes from run to run
        values.sort(key=str)
    if not values:
        raise InputError(f'choices of "{name}": expected a list of values, found {given!r}.')
    if all(
        isinstance(x, Real) and not isinstance(x, bool) and abs(float(x)) <= 1e15 for x in values
    ):
        found: dict[float | str, Any] = {float(value): value for value in values}
        most = MOST_NUMBERS
    else:
        found, most = {str(value): value for value in values}, MOST_VALUES
        if len({category_key(str(value)) for value in values}) < len(set(map(repr, values))):
            raise InputError(
                f'choices of "{name}": two values differ only in case, spaces or type, so a sheet '
                "could not tell them apart. Rename one."
            )
    if len(found) > most:
        raise InputError(f'choices of "{name}": {len(found):,} values. List at most {most:,}.')
    return found


def _is_text(values: Iterable[float | str]) -> bool:
    return isinstance(next(iter(values)), str)
