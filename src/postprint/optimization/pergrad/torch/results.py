"""The statistics of the tracked examples, by parameter name."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from postprint.optimization.pergrad.estimators import Estimators
from postprint.optimization.pergrad.statistics import Stat

__all__ = ["GradStats", "Stat"]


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
    """

    parameters: dict[str, torch.nn.Parameter] = dataclasses.field(repr=False)

    @staticmethod
    def _map(function: Callable[..., Any], *trees: Any) -> Any:
        return {name: function(*(tree[name] for tree in trees)) for name in trees[0]}

    @staticmethod
    def _leaves(tree: Any) -> list[Any]:
        return list(tree.values())

    @staticmethod
    def _join(vectors: list[Any]) -> Any:
        return torch.cat(vectors)
