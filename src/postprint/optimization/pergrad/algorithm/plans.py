"""How each parameter's statistics are computed."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["example", "token"]
Rule = Literal["factored", "streamed", "embedding", "summed", "direct"]
LEVELS = ("example", "token")


@dataclass(frozen=True)
class Leaf:
    """The plan for one parameter.

    Attributes:
        name: Its path among the parameters.
        rule: `factored`, `streamed`, `embedding`, `summed` or `direct`.
        level: `token`, or `example` if that was asked or its gradient sums no positions.
        extra_bytes: The size of the per-example gradients that exist at one time.
    """

    name: str
    rule: Rule
    level: Level
    extra_bytes: int


def block_size(examples: int, bytes_each: int, *, on_cpu: bool) -> int:
    """Return how many examples' gradients to form at once when they are streamed.

    A CPU is fastest when they stay in its cache, and an accelerator when it has few launches.
    """
    budget = 2**19 if on_cpu else 2**26
    return max(1, min(examples, budget // max(bytes_each, 1)))


def gram_is_cheaper(positions: int, rows: int, columns: int) -> bool:
    """Return whether a dense gradient's norm costs less from Gram matrices than from itself."""
    return positions * (rows + columns) < rows * columns
