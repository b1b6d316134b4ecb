"""Dynamic Fisher-subspace compensation (DFSC): weigh a block's error by what it does downstream.

With `e` the block's error and `g` a probe, whose second moment is the Fisher matrix, the loss is

    L1 / L1' + lambda L2 / L2',    L1 = `Subspace`'s metric of e,    L2 = mean <g, e>^2,

where a prime marks the value at the last refresh. `L1` takes the Fisher matrix to be the product of
a matrix over positions and a low-rank and diagonal one over channels. `L2` uses each sample's own
probes.

A loss that looks in few directions is easily met on the calibration data and nowhere else. So the
more weights a block has for each value that the loss sees, the more it becomes squared error: the
floor under every channel rises, and both matrices are raised to a power that falls from 1 to 1/2.
"""

import itertools
import math
from collections import deque
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .losses import Forward, Objective, Problem, Slope, combined, inverse_value
from .tracing.activation_cache import Cached
from .tracing.batches import count_covering
from .tracing.layers import quantized_layers

_FLOOR = 0.1
_MOST_CHANNELS = 4096
_NEGLIGIBLE_WEIGHT = 0.1


def _flattened(spectrum: Tensor, power: float) -> Tensor:
    """Return a power of the values, scaled to keep their sum."""
    powers = spectrum**power
    return powers * (spectrum.sum() / powers.sum())


@dataclass(frozen=True)
class Subspace:
    """The metric `sum_t w_t m(e_t) + c m(sum_t e_t)`, with `m(e) = |B^T e|^2 + <d, e^2>`."""

    basis: Tensor
    diagonal: Tensor
    positions: Tensor | None
    coupling: float

    @classmethod
    def fit(
        cls,
        channels: Tensor,
        positions: Tensor | None,
        coupling: float,
        *,
        rank: int,
        floor: float,
        power: float = 1.0,
    ) -> Self:
        """Keep the largest directions of the channels' second moment, and its diagonal.

        Args:
            channels: The mean of `g g^T`, or only its diagonal.
            positions: The mean of `g^2` at each position, if samples have the same positions.
            coupling: The mean product of `g` at two positions, on the same scale.
            rank: The number of directions.
            floor: What every channel gets in addition, as a share of the mean.
            power: Below 1, it flattens the spectra of the channels and of the positions.
        """
        if channels.ndim == 2:
            values, vectors = torch.linalg.eigh(channels.cpu().double())
            scaled = (vectors * _flattened(values.clamp(min=0), power).sqrt()).to(channels)
            diagonal, basis = scaled.square().sum(1), scaled.flip(1)[:, :rank]
        else:
            diagonal, basis = _flattened(channels, power), channels.new_zeros(len(channels), 0)
        rest = (diagonal - basis.square().sum(1)).clamp(min=0) + floor * diagonal.mean()
        if positions is None:
            return cls(basis, rest, None, coupling)
        weights = _flattened(positions, power) + _FLOOR * positions.mean()
        return cls(basis, rest, weights[:, None], coupling)

    def slope(self, _: int, error: Tensor) -> Tensor:
        """Return half the metric's gradient."""
        slope = (error @ self.basis @ self.basis.T).addcmul_(error, self.diagonal)
        if self.positions is None:
            return slope
        pooled = self.coupling * slope.sum(1, keepdim=True)
        return slope.mul_(self.positions).add_(pooled)


class FisherSubspace(Objective):
    """The loss of sharpq. Each refresh probes the next part of the samples."""

    refreshes = 4

    def __init__(
        self, problem: Problem, generator: torch.Generator, *, rank: int, steps: int
    ) -> None:
        super().__init__(problem, generator)
        batches, (_, positions, channels) = problem.batches, problem.target(0).shape
        samples = sum(map(len, batches))
        weights = sum(layer.weight.numel() for layer in quantized_layers(problem.module))
        coverage = min(1.0, samples * positions * max(rank, 1) / max(weights, 1))
        self._has_positions = problem.has_one_shape() and all(x.mask is None for x in batches)
        self._rank = rank if channels <= _MOST_CHANNELS else 0
        self._floor, self._power = _FLOOR / math.sqrt(coverage), (1 + coverage) / 2
        self._sample_weight = coverage * min(1.0, 2 * samples / (positions * channels))
        # However many samples there are, probes must stay cheap beside the steps.
        few = 2 * problem.step_size
        probed = max(min(math.ceil(samples / 2), 3 * steps * problem.step_size // 128), few)
        if self._sample_weight < _NEGLIGIBLE_WEIGHT:  # only means are needed, so a few will do
            self._sample_weight, probed = 0.0, few
        self._count = count_covering(batches, probed)
        self._turns = itertools.cycle(range(len(batches)))
        self._moments: list[Tensor] = []
        self._probes: list[deque[Cached]] = [deque(maxlen=2) for _ in batches]
        self._terms: list[tuple[Slope, float]] = []

    def refresh(self, forward: Forward) -> None:
        """Probe the rest of the model from the block's present output."""
        problem, errors, sums = self._problem, {}, [torch.zeros(())] * 3
        for index in itertools.islice(self._turns, self._count):
            output = forward(index)
            errors[index] = problem.cache.keep(problem.error(index, output))
            probe = self._probe(index, output)
            sums = [total + part for total, part in zip(sums, self._sums(probe), strict=True)]
            if self._sample_weight:
                self._probes[index].append(problem.cache.keep(probe))
        energy = float(sums[1].sum())
        if not 0 < energy < math.inf:
            return
        latest = [total / energy for total in sums]
        pairs = zip(self._moments or latest, latest, strict=True)
        self._moments = [(earlier + now) / 2 for earlier, now in pairs]
        shared = self._subspace().slope
        self._terms = [(shared, inverse_value(shared, errors))]
        if self._sample_weight:
            weight = self._sample_weight * inverse_value(self._along_probes, errors)
            self._terms.append((self._along_probes, weight))

    def slope(self, index: int, error: Tensor) -> Tensor:
        """Return half the gradient of the loss on a batch."""
        return combined(self._terms, index, error)

    def _sums(self, probe: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the squares by channel, by position, and of the sum over positions."""
        rows, squares = probe.flatten(0, 1), probe.square()
        return (
            rows.T @ rows if self._rank else squares.sum((0, 1)),
            squares.sum((0, 2)) if self._has_positions else squares.sum(),
            probe.sum(1).square().sum(),
        )

    def _subspace(self) -> Subspace:
        channels, positions, pooled = self._moments
        pairs = max(positions.numel() * (positions.numel() - 1), 1)
        coupling = self._sample_weight * max(float(pooled - positions.sum()), 0.0) / pairs
        by_position = positions if self._has_positions else None
        return Subspace.fit(
            channels, by_position, coupling, rank=self._rank, floor=self._floor, power=self._power
        )

    def _along_probes(self, index: int, error: Tensor) -> Tensor:
        slope, probes = torch.zeros_like(error), self._probes[index]
        for kept in probes:
            probe = kept.take()
            slope.addcmul_(probe, (probe * error).sum((1, 2), keepdim=True) / len(probes))
        return slope
