"""The five rules, each of which sums a parameter's statistics over a batch."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...options import Level
from ..statistics import Leaf, Rule, Shifted, block_size, gram_is_cheaper, square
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
    """

    terms: Sequence[Term]
    gradient: Tensor
    examples: int
    stats: Mapping[str, Shifted]
    asked: Level

    @property
    def level(self) -> Level:
        """The level that this parameter can have."""
        first, *others = self.terms
        has_positions = not others and (not isinstance(first, Formed) or first.has_positions)
        return self.asked if has_positions else "example"

    @property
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
        """Return each statistic's sum, and if asked each example's squared norm."""
        first = self.terms[0]
        if self.rule == "embedding" and self.level == "example":
            assert isinstance(first, Lookup)
            first = first.merged()
        elif self.rule != "factored" and self.level == "example":
            return self._stream(self.stats, norms=norms)
        sums = {
            name: first.by_token(fn).view(self.gradient.shape) for name, fn in self.stats.items()
        }
        return sums, self.squared_norms() if norms else None

    def squared_norms(self) -> Tensor:
        """Return the squared length of each example's gradient."""
        match self.terms:
            case [Lookup() as term]:
                return term.merged().rows.square().sum((1, 2))
            case [Outer(left, right)] if gram_is_cheaper(left.size(2), left.size(3), right.size(3)):
                # Rounding can take a sum of signed terms below zero.
                return ((left @ left.mT) * (right @ right.mT)).sum((1, 2, 3)).clamp(min=0)
        _, squares = self._stream({}, norms=True)
        assert squares is not None
        return squares

    def adds_up(self, tolerance: float) -> bool:
        """Return whether the terms sum to autograd's gradient, judged along a random direction."""
        columns = max(term.columns for term in self.terms)
        vector = _direction(columns).to(self.gradient)
        residual = self.gradient.reshape(-1, columns) @ vector * self.examples
        size = float(length(residual))
        for term in self.terms:
            residual -= term.project(vector)
        error = float(length(residual))
        # Rounding grows with the summands, but measuring them costs a pass that is seldom needed.
        return math.isfinite(error) and (
            error <= tolerance * size
            or error <= tolerance * sum(float(term.magnitude()) for term in self.terms)
        )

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
        shaped = {name: total.view(self.gradient.shape) for name, total in sums.items()}
        return shaped, torch.cat(squares) if norms else None


@functools.lru_cache(maxsize=64)
def _direction(size: int) -> Tensor:
    """Return a random vector, without touching the user's generator. Signs could sum to zero."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(size, generator=generator, device="cpu")
