"""The statistics of the tracked examples, by parameter name."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from ..estimators import Estimators
from .terms import widen


@dataclass(frozen=True, eq=False)
class GradStats(Estimators):
    """Means over per-example gradients. Each tree is a dict of tensors by parameter name.

    Attributes:
        mean: The mean gradient, in at least single precision.
        stats: For each statistic's name, its means.
        count: The number of examples.
        norms: The length of each example's whole gradient, or `None`.
        level: `example` or `token`.
        parameters: The parameters themselves, by which an optimizer finds its statistics.
        is_finite: False after an overflow in mixed precision. The optimizers then skip the step.
    """

    parameters: dict[str, torch.nn.Parameter] = dataclasses.field(repr=False)
    is_finite: bool = True

    def merge(self, other: Self) -> Self:
        """Return the statistics of both sets of examples, taken at the same parameters."""
        is_finite = self.is_finite and other.is_finite
        return dataclasses.replace(super().merge(other), is_finite=is_finite)

    @staticmethod
    def _map(function: Callable[..., Any], *trees: Any) -> Any:
        return {name: function(*(tree[name] for tree in trees)) for name in trees[0]}

    @staticmethod
    def _leaves(tree: Any) -> list[Any]:
        return list(tree.values())

    @staticmethod
    def _where(condition: Any, value: Any, otherwise: float) -> Any:
        return torch.where(condition, value, otherwise)

    @staticmethod
    def _join(vectors: list[Any]) -> Any:
        return torch.cat(vectors)


class RunningMeans:
    """Means over a growing number of examples. A batch that skips a parameter adds zeros.

    Means are kept instead of sums, so that the usual single batch is never copied.
    """

    def __init__(self) -> None:
        self._means: dict[str, tuple[Tensor, int]] = {}

    def add(self, name: str, mean: Tensor, before: int, examples: int) -> None:
        """Take over the mean of a batch that follows `before` other examples."""
        count = before + examples
        if before:
            mean.mul_(examples / count)
        if name in self._means:
            earlier, seen = self._means[name]
            mean.add_(earlier, alpha=seen / count)
        self._means[name] = mean, count

    def over(self, count: int, name: str, parameter: Tensor) -> Tensor:
        """Return a parameter's mean over all `count` examples."""
        if name not in self._means:
            return widen(torch.zeros_like(parameter))
        mean, seen = self._means[name]
        return mean if seen == count else mean * (seen / count)
