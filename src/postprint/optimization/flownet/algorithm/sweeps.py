"""The language of `sweep`: which number in the rules to vary, and over what values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from postprint.core.errors import InputError, listing
from .constraint_parser import find_numbers

MOST_VALUES = 200
_USUAL_STEPS = 10


@dataclass(frozen=True)
class Sweep:
    """Some rules, with the characters from `start` to `stop` of one of them left open."""

    rules: tuple[str, ...]
    index: int
    start: int
    stop: int
    values: list[float]

    @classmethod
    def parse(cls, text: str, rules: Sequence[str]) -> "Sweep":
        """Read `20=10:30`, `20=10:30:5` or `20=10,15,40`, and find that 20 in the rules.

        Examples:
            >>> sweep = Sweep.parse("20=10:30:10", ["a >= 2", "a + b20 <= 20"])
            >>> sweep.rule, sweep.values, sweep.rules_at(10)
            ('a + b20 <= ?', [10.0, 20.0, 30.0], ['a >= 2', 'a + b20 <= 10'])
        """
        spelled, _, span = (part.strip() for part in str(text).partition("="))
        try:
            number, values = float(spelled), _values(span)
        except ValueError:
            raise InputError(
                "sweep: expected a number in a rule and the values that it should take, as in "
                f'20=10:30, 20=10:30:5 or 20=10,15,40; found "{text}".'
            ) from None
        if len(values) > MOST_VALUES:
            raise InputError(f"sweep: over {MOST_VALUES} values. Take a larger step.")
        places = [
            (index, start, stop)
            for index, rule in enumerate(rules)
            for first, stop in find_numbers(rule)
            for start in {first, first - rule[:first].endswith("-")}
            if float(rule[start:stop]) == number and (start == first or number < 0)
        ]
        places = [(i, a, b) for i, a, b in places if rules[i][a:b] == spelled] or places
        if not places:
            raise InputError(f"sweep: no rule in `where` has the number {spelled}. Add that rule.")
        if len(places) > 1:
            held = listing(dict.fromkeys(f'"{rules[index]}"' for index, _, _ in places))
            other = f"{spelled}0" if "." in spelled else f"{spelled}.0"
            raise InputError(
                f"sweep: {spelled} stands {len(places)} times in {held}. Write the one to vary as "
                f"{other}, both there and in `sweep`."
            )
        return cls(tuple(rules), *places[0], values)

    @property
    def rule(self) -> str:
        """The rule, with a question mark for the number."""
        return self._filled("?")

    def rules_at(self, value: float) -> list[str]:
        """Return all the rules, with this value for the number."""
        rules = list(self.rules)
        rules[self.index] = self._filled(f"{value:.15g}")
        return rules

    def _filled(self, number: str) -> str:
        rule = self.rules[self.index]
        before = rule[: self.start]
        # The sign of -5 is part of the number, but in "a -5" it also joins two terms.
        joins = rule[self.start] == "-" and before.rstrip()[-1:] not in "<>=(*/+-"
        return f"{before}{'+ ' if joins else ''}{number}{rule[self.stop :]}"


def round_step(span: float, steps: int, *, whole: bool) -> float:
    """Return the least of 1, 2 and 5 times a power of ten that covers a span in so many steps."""
    power = 10.0 ** math.floor(math.log10(span / steps))
    step = next(size * power for size in (1, 2, 5, 10) if size * power * steps >= span)
    return max(step, 1.0) if whole else step


def _values(text: str) -> list[float]:
    numbers = [float(part) for part in text.split(":" if ":" in text else ",")]
    if not np.isfinite(numbers).all():
        raise ValueError
    if ":" in text:
        low, high, *given = numbers
        if len(given) > 1 or low >= high or min(given, default=1) <= 0:
            raise ValueError
        whole = low.is_integer() and high.is_integer() and high - low > 1
        step = given[0] if given else round_step(high - low, _USUAL_STEPS, whole=whole)
        count = int(min((high - low) / step + 1e-9, MOST_VALUES))
        numbers = [float(f"{low + step * place:.14g}") for place in range(count + 1)]
        numbers = [0.0 if abs(number) < 1e-9 * step else number for number in numbers] + [high]
    return sorted(set(numbers))
