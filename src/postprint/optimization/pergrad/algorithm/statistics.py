"""The functions whose means are measured, and the plan by which a parameter's are computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, get_args

import numpy as np

from postprint.core.errors import InputError, check_choice
from ..options import Level

Rule = Literal["factored", "streamed", "embedding", "summed", "direct"]
# For c > 0, each built-in statistic has f(c g) = c ** power * f(g).
POWERS = {"square": 2, "abs": 1, "sign": 0}


@dataclass(frozen=True)
class Stat:
    """An element-wise function, to be averaged over per-example gradients.

    Attributes:
        name: Its key in `GradStats.stats`.
        fn: Takes and returns an array of your framework. It must be finite at 0.
        multiplicative: Whether `fn(a * b) == fn(a) * fn(b)`, as for powers. That allows the
            `factored` rule and the token level, and is checked on some numbers.
    """

    name: str
    fn: Callable[[Any], Any]
    multiplicative: bool = False


@dataclass(frozen=True)
class Shifted:
    """A statistic less its value at zero.

    A zero gradient then adds nothing to a sum, so padding, absent embedding rows and unused
    parameters need no care. `at_zero` is added back to the mean.
    """

    stat: Stat
    at_zero: float

    def __call__(self, gradient: Any) -> Any:
        """Apply it to an array."""
        value = self.stat.fn(gradient)
        return value - self.at_zero if self.at_zero else value


def square(gradient: Any) -> Any:
    """Return the element-wise square."""
    return gradient * gradient


def resolve(
    stats: Sequence[str | Stat] | str | Stat, level: str, framework: ModuleType
) -> dict[str, Shifted]:
    """Check what the user asked for, and return each function by its name.

    Args:
        stats: Names of built-in statistics, or the user's own.
        level: `example` or `token`.
        framework: `jax.numpy` or `torch`.
    """
    check_choice("level", level, get_args(Level))
    built_in = {"square": square, "abs": framework.abs, "sign": framework.sign}
    resolved: dict[str, Shifted] = {}
    for stat in [stats] if isinstance(stats, str | Stat) else stats:
        if isinstance(stat, Stat):
            if stat.name in built_in or stat.name in resolved:
                raise InputError(f'stats: the name "{stat.name}" is taken. Choose another.')
            resolved[stat.name] = _probe(stat, framework)
            if level == "token" and not stat.multiplicative:
                raise InputError(
                    f'stats: "{stat.name}" is not multiplicative, which the token level needs. '
                    'Use level="example".'
                )
        else:
            check_choice("stats", stat, built_in)
            resolved[stat] = Shifted(Stat(stat, built_in[stat], multiplicative=True), 0.0)
    return resolved


def _probe(stat: Stat, framework: ModuleType) -> Shifted:
    def apply(values: Any) -> Any:
        result = stat.fn(framework.asarray(values))
        if getattr(result, "shape", None) != values.shape:
            raise InputError(f'stats: "{stat.name}" changes the shape. It must be element-wise.')
        return np.array(result.tolist(), dtype=float)

    factors = np.array([0, 0.002, -0.03, 0.4, -0.7, 1, -1.5, 6, -40], dtype=np.float32)
    alone = apply(factors)
    if not np.isfinite(alone[0]):
        raise InputError(
            f'stats: "{stat.name}" gives {alone[0]} at 0, and gradients hold zeros. '
            "Make it finite there, as log(abs(g) + 1e-12) is."
        )
    if stat.multiplicative:
        whole, parts = apply(np.outer(factors, factors)), np.outer(alone, alone)
        wrong = np.argwhere(~np.isclose(whole, parts, rtol=1e-4, atol=1e-30))
        if wrong.size:
            first, second = wrong[-1]
            raise InputError(
                f'stats: "{stat.name}" is not multiplicative: at a = {factors[first]:g} and '
                f"b = {factors[second]:g}, fn(a * b) is {whole[first, second]:g} but "
                f"fn(a) * fn(b) is {parts[first, second]:g}. Leave out multiplicative=True."
            )
    return Shifted(stat, float(alone[0]))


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
