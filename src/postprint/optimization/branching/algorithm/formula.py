"""A policy as the search sees it, and the two that are built in."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from postprint.core.errors import InputError
from .language import Program, parse_program

BUILTINS = {
    "start": """\
a = param(1.0, 0, 2)
b = param(1.0, 0, 2)
gain = norm(sqrt(pc_up * pc_down))
score = a*gain + b*centrality
""",
    "general": """\
a = param(1.0, 0, 2)
b = param(1.0, 0, 2)
c = param(0.5, 0, 2)
d = param(0.5, 0, 2)
gain = norm(sqrt(pc_up * pc_down))
score = a*gain + b*norm(dual_weight * centrality) + c*norm(active_rows * centrality) + d*centrality
""",
}

ORIGIN = re.compile(r"user|builtin|mutation|llm:.+")


@dataclass(frozen=True)
class Formula:
    """A program's text, parsed, and who wrote it. `Policy` adds its file."""

    text: str
    origin: str = "user"
    _program: Program = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not ORIGIN.fullmatch(self.origin):
            raise InputError(
                f'unknown origin "{self.origin[:60]}". Use user, builtin, mutation or llm:<model>.'
            )
        object.__setattr__(self, "text", with_line_feeds(self.text).rstrip())
        object.__setattr__(self, "_program", parse_program(self.text))

    @property
    def features(self) -> tuple[str, ...]:
        """The features that the score depends on."""
        return self._program.features

    @property
    def parameters(self) -> dict[str, float]:
        """The value of each parameter that the score depends on."""
        return {each.name: each.value for each in self._program.parameters}

    def __str__(self) -> str:
        return self.text


def builtin(name: str) -> Formula:
    """Return `start` or `general`."""
    return Formula(BUILTINS[name], "builtin")


def with_values(policy: Formula, values: Sequence[float]) -> Formula:
    """Return the same text with other parameter values, rounded to a thousandth of their range."""
    text = policy.text.encode()
    changes = zip(policy._program.parameters, values, strict=True)
    for parameter, value in sorted(changes, key=lambda pair: pair[0].span, reverse=True):
        digits = 3 - math.floor(math.log10(parameter.high - parameter.low))
        rounded = min(max(round(float(value), digits), parameter.low), parameter.high)
        start, end = parameter.span
        text = text[:start] + repr(rounded + 0.0).encode() + text[end:]
    return Formula(text.decode(), policy.origin)


def with_line_feeds(text: str) -> str:
    """Return a text without a byte-order mark, and with plain line ends."""
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
