"""What follows from the mean gradient g and mean square q of B examples, in either framework."""

import abc
import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from postprint.core.checks import check_number
from postprint.core.errors import InputError, listing, warn
from ..options import Level

Variant = Literal["micro", "var", "msq"]
Placement = Literal["late", "middle", "early"]


@dataclass(frozen=True, eq=False)
class Estimators(abc.ABC):
    """The part of `GradStats` that JAX and PyTorch share. A tree is shaped like the parameters.

    Attributes:
        mean: The mean gradient, a tree in at least single precision.
        stats: For each statistic's name, the tree of its means.
        count: The number of examples, without padding.
        norms: The length of each example's whole gradient, if that was asked for.
        level: `example` or `token`.
    """

    mean: Any
    stats: dict[str, Any]
    count: Any
    norms: Any
    level: Level = dataclasses.field(metadata={"static": True})

    def variance(self) -> Any:
        """Return `(q - g^2) B / (B - 1)`: the unbiased variance of one example's gradient."""
        squares, correction = self._squares(), self._correction()
        return self._map(lambda g, q: (q - g * g).clip(min=0) * correction, self.mean, squares)

    def mean_squared(self) -> Any:
        """Return `g^2 - variance / B`: the true gradient's square without bias, often negative."""
        return self._map(lambda g, noise: g * g - noise / self.count, self.mean, self.variance())

    def snr(self) -> Any:
        """Return the tree of `mean_squared / variance`, with 0 where there is no gradient."""
        return self._map(
            lambda signal, noise: signal / (noise + (signal == 0)),
            self.mean_squared(),
            self.variance(),
        )

    def noise_scale(self) -> Any:
        """Return `sum(variance) / sum(mean_squared)`: the batch size whose noise equals its signal.

        It is rough until `count` is above it, and then warns `noisy_gradient`, except under `jit`.
        It is NaN if no signal shows at all.
        """
        noise, signal = (
            sum(leaf.sum() for leaf in self._leaves(tree))
            for tree in (self.variance(), self.mean_squared())
        )
        with contextlib.suppress(TypeError):  # a traced sum has no value yet
            warn_if_noisy(noise, signal, self.count)
        return noise / self._where(signal > 0, signal, math.nan)

    def merge(self, other: Self) -> Self:
        """Return the statistics of both sets of examples, taken at the same parameters."""
        mine, theirs = ((x.level, sorted(x.stats), x.norms is not None) for x in (self, other))
        if mine != theirs:
            raise InputError(
                f"merge: the level, statistics and norms differ: {mine} and {theirs}. "
                "Measure both with the same options."
            )
        count = self.count + other.count
        share = other.count / (count + (count == 0))

        def blend(first: Any, second: Any) -> Any:
            return self._map(lambda a, b: a * (1 - share) + b * share, first, second)

        return dataclasses.replace(
            self,
            mean=blend(self.mean, other.mean),
            stats={name: blend(tree, other.stats[name]) for name, tree in self.stats.items()},
            count=count,
            norms=None if self.norms is None else self._join([self.norms, other.norms]),
        )

    def check_finite(self) -> None:
        """Raise an `InputError` if a gradient is not finite. With `norms` it names the examples."""
        if all(math.isfinite(abs(leaf).sum()) for leaf in self._leaves(self.mean)):
            return
        if self.norms is None:
            raise InputError("a gradient is not finite. Pass norms=True to learn its example.")
        norms = self.norms.tolist()
        raise not_finite([index for index, norm in enumerate(norms) if not math.isfinite(norm)])

    def _squares(self) -> Any:
        return example_statistic(self, "square", "the variance")

    def _correction(self) -> Any:
        with contextlib.suppress(TypeError):  # a traced count has no value yet
            if self.count < 2:
                raise InputError(
                    f"a variance needs at least 2 examples, found {self.count}. "
                    "Use a larger batch, or merge several."
                )
        enough = self.count > 1  # or else, under jit, the result is NaN
        return self.count * enough / ((self.count - 1) * enough)

    @staticmethod
    @abc.abstractmethod
    def _map(function: Callable[..., Any], *trees: Any) -> Any: ...

    @staticmethod
    @abc.abstractmethod
    def _leaves(tree: Any) -> list[Any]: ...

    @staticmethod
    @abc.abstractmethod
    def _where(condition: Any, value: Any, otherwise: float) -> Any: ...

    @staticmethod
    @abc.abstractmethod
    def _join(vectors: list[Any]) -> Any: ...


def warn_if_noisy(noise: Any, signal: Any, examples: Any) -> bool:
    """Warn if the mean of so many examples' gradients has more noise than signal."""
    is_noisy = bool(signal * examples <= noise)
    if is_noisy:
        warn(
            "noisy_gradient",
            f"the mean gradient of {int(examples):,} examples is mostly noise, so the noise scale "
            "and the signal-to-noise ratios are rough. Measure more batches.",
        )
    return is_noisy


def example_statistic(found: Estimators | None, name: str, user: str) -> Any:
    """Return the tree of an example-level statistic, or say why `user` cannot have it."""
    if not isinstance(found, Estimators):
        raise InputError(
            f"{user} needs per-example statistics. Pass them as grad_stats=, or give "
            "transformers' Trainer a GradientNoiseCallback."
        )
    if found.level != "example":
        raise InputError(
            f'{user} needs statistics of examples, and these are of tokens. Use level="example".'
        )
    if name not in found.stats:
        raise InputError(f'{user} needs the statistic "{name}". Add it to stats=.')
    return found.stats[name]


def not_finite(examples: Sequence[int]) -> InputError:
    """Return the error for examples whose gradients hold NaN or infinity."""
    culprit = f"example {listing(examples)} (counted from 0)" if examples else "the batch"
    return InputError(
        f"the gradient of {culprit} is not finite. Look for missing values in the data, a "
        "logarithm or root of 0, or an overflow."
    )


def second_moment(found: Estimators | None, variant: Variant) -> Any:
    """Return the tree that a variant of Adam averages in place of the squared gradient."""
    squares = example_statistic(found, "square", "MicroAdam")
    assert found is not None
    if variant == "micro":
        return squares
    return found.variance() if variant == "var" else found.mean_squared()


def check_settings(*, decays: dict[str, Any], amounts: dict[str, Any]) -> None:
    """Refuse a decay outside [0, 1) or a negative amount. Schedules and traced values pass."""
    for name, value in (decays | amounts).items():
        if isinstance(value, int | float):
            check_number(name, value, below=1 if name in decays else None)
