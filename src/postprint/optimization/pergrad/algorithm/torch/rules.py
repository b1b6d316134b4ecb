"""The five rules, each of which sums a parameter's statistics over a batch."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...options import Level
from ..statistics import POWERS, Leaf, Rule, Shifted, block_size, gram_is_cheaper, square
from . import kernel
from .terms import Formed, Lookup, Outer, Term, length


@dataclass(frozen=True, eq=False)
class Reducer:
    """How one parameter's statistics follow from its terms in one batch.

    Attributes:
        terms: One for each use of the parameter.
        gradient: The mean gradient that autograd found, in at least single precision.
        examples: The size of the batch.
        stats: The functions to sum.
        asked: The level that the user asked for.
        factor: What the terms are still to be multiplied by. Unless it is 1, the statistics
            must be among `POWERS`.
    """

    terms: Sequence[Term]
    gradient: Tensor
    examples: int
    stats: Mapping[str, Shifted]
    asked: Level
    factor: float

    @functools.cached_property
    def level(self) -> Level:
        """The level that this parameter can have."""
        first, *others = self.terms
        has_positions = not others and (not isinstance(first, Formed) or first.has_positions)
        return self.asked if has_positions else "example"

    @functools.cached_property
    def rule(self) -> Rule:
        """The cheapest rule that is exact."""
        first, *others = self.terms
        if all(isinstance(term, Formed) for term in self.terms):
            return "direct"
        if others:
            return "summed"
        if isinstance(first, Outer):
            factors = all(fn.stat.multiplicative for fn in self.stats.values())
            is_single = first.left.shape[2] == 1 or self.level == "token"
            return "factored" if factors and is_single else "streamed"
        return "embedding"

    def plan(self, name: str) -> Leaf:
        """Describe the computation."""
        formed = sum(isinstance(term, Formed) for term in self.terms) * self.examples
        streamed = self._block if self.rule in ("streamed", "summed") else 0
        return Leaf(name, self.rule, self.level, (formed + streamed) * self.gradient.nbytes)

    def reduce(self, *, norms: bool) -> tuple[dict[str, Tensor], Tensor | None]:
        """Return each statistic's mean, and if asked each example's squared norm."""
        first, *others = self.terms
        scales = {name: _at(fn, self.factor) / self.examples for name, fn in self.stats.items()}
        squares: Tensor | None = None
        if self._is_fused(norms=norms):
            assert isinstance(first, Outer)
            factors = first.left[:, 0], first.right[:, 0]
            means = {"square": kernel.sum_of_squares(*factors, scales["square"])}
        elif others or self.rule == "streamed":
            sums, squares = self._stream(self.stats, norms=norms)
            means = {name: total.mul_(scales[name]) for name, total in sums.items()}
        else:
            if self.level == "example" and not isinstance(first, Outer):
                first = first.merged()
            means = {name: first.by_token(fn, scales[name]) for name, fn in self.stats.items()}
        if norms:
            squares = self._squared_norms() if squares is None else squares
            squares = squares * self.factor**2
        return {name: mean.view(self.gradient.shape) for name, mean in means.items()}, squares

    def _squared_norms(self) -> Tensor:
        """Return the squared length of each example's gradient."""
        match self.terms:
            case [Lookup() as term]:
                parts = term.merged().rows.square().sum(1)
                return parts.new_zeros(self.examples).index_add_(0, term.owners, parts)
            case [Outer(left, right)] if gram_is_cheaper(left.size(2), left.size(3), right.size(3)):
                # Rounding can take a sum of signed terms below zero.
                return ((left @ left.mT) * (right @ right.mT)).sum((1, 2, 3)).clamp(min=0)
        _, squares = self._stream({}, norms=True)
        assert squares is not None
        return squares

    def misfit(self, tolerance: float, underflow: float) -> Tensor:
        """Return whether the terms miss autograd's gradient, judged along a random direction.

        Args:
            tolerance: The share by which they may differ.
            underflow: What each element may differ by besides.
        """
        columns = max(term.columns for term in self.terms)
        vector = _direction(columns, self.gradient.dtype, self.gradient.device)
        residual = self.gradient.reshape(-1, columns) @ vector * (self.examples / self.factor)
        size = length(residual)
        for term in self.terms:
            residual -= term.project(vector)
        # Rounding grows with the summands, even where they cancel.
        summands = torch.stack([term.magnitude() for term in self.terms]).sum()
        slack = tolerance * size.maximum(summands) + underflow * math.sqrt(self.gradient.numel())
        return ~(length(residual) <= slack)

    def _is_fused(self, *, norms: bool) -> bool:
        """Return whether the square alone is wanted, of a layer that suits the CPU's kernel."""
        match self.terms:
            case [Outer(left, right)] if self.rule == "streamed" and left.size(1) == 1:
                sizes = left.size(2), left.size(3), right.size(3)
                needs_gradients = list(self.stats) != ["square"] or (
                    norms and not gram_is_cheaper(*sizes)
                )
                return not needs_gradients and kernel.suits(left[:, 0], right[:, 0])
        return False

    @property
    def _block(self) -> int:
        return block_size(self.examples, self.gradient.nbytes, on_cpu=self.gradient.is_cpu)

    def _blocks(self) -> Iterator[Tensor]:
        """Yield a few examples' gradients at a time, in one buffer that stays in the cache."""
        block = self._block
        buffer = self.gradient.new_empty(block, self.gradient.numel())
        terms = sorted(self.terms, key=lambda term: isinstance(term, Lookup))  # spares the zeros
        for start in range(0, self.examples, block):
            gradients = buffer[: self.examples - start]
            for place, term in enumerate(terms):
                term.add_to(gradients, slice(start, start + block), overwrite=place == 0)
            yield gradients

    def _stream(
        self, stats: Mapping[str, Shifted], *, norms: bool
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        sums = {name: self.gradient.new_zeros(self.gradient.numel()) for name in stats}
        squares = []
        for gradients in self._blocks():
            for name, fn in stats.items():
                if fn.stat.fn is square and len(gradients) == 1:
                    sums[name].addcmul_(gradients[0], gradients[0])  # one pass instead of three
                else:
                    sums[name] += fn(gradients).sum(0)
            if norms:
                squares.append(torch.linalg.vecdot(gradients, gradients))
        return sums, torch.cat(squares) if norms else None


def _at(fn: Shifted, factor: float) -> float:
    """Return what a statistic grows by when the gradient grows by a factor."""
    return 1.0 if factor == 1 else factor ** POWERS[fn.stat.name]


@functools.lru_cache(maxsize=64)
def _direction(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return a random vector, without touching the user's generator. Signs could sum to zero."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(size, generator=generator, device="cpu").to(device, dtype)
