"""One use of a parameter, held as the factors of its per-example gradients.

A gradient here is flat, as `(rows, columns)`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]
length: Callable[..., Tensor] = torch.linalg.vector_norm


@dataclass(frozen=True, eq=False)
class Outer:
    """A sum of outer products over positions: a dense layer, or an unfolded convolution.

    Attributes:
        left: Shape `(examples, groups, positions, rows of a group)`.
        right: Shape `(examples, groups, positions, columns)`.
    """

    left: Tensor
    right: Tensor

    @property
    def columns(self) -> int:
        """The width of the gradient."""
        return self.right.shape[-1]

    def add_to(self, gradients: Tensor, examples: slice, *, overwrite: bool) -> None:
        """Add these examples' gradients into a buffer, or put them in its place."""
        left, right = self.left[examples].flatten(0, 1), self.right[examples].flatten(0, 1)
        products = gradients.view(len(left), -1, self.columns)
        products.baddbmm_(left.mT, right, beta=0 if overwrite else 1)

    def by_token(self, function: Function, scale: float) -> Tensor:
        """Return `scale f(left)' f(right)`: a multiplicative f, summed over all positions."""
        left, right = (function(_by_group(factor)) for factor in (self.left, self.right))
        return torch.baddbmm(left.new_empty(()), left.mT, right, beta=0, alpha=scale).flatten(0, 1)

    def project(self, vector: Tensor) -> Tensor:
        """Return the sum of the batch's gradients, times a vector."""
        weights = _by_group(self.right) @ vector
        return (weights[:, None] @ _by_group(self.left)).flatten()

    def magnitude(self) -> Tensor:
        """Return how long that sum would be if none of its summands cancelled."""
        return length(length(self.left, dim=-1) * length(self.right, dim=-1))


@dataclass(frozen=True, eq=False)
class Lookup:
    """Rows added into a table of zeros: an embedding.

    Attributes:
        ids: The row that each position reads, for all examples end to end.
        rows: Shape `(positions, columns)`.
        owners: Each position's example.
        examples: Their number.
        height: The number of rows in the table.
    """

    ids: Tensor
    rows: Tensor
    owners: Tensor
    examples: int
    height: int

    @property
    def columns(self) -> int:
        """The width of the gradient."""
        return self.rows.shape[-1]

    def add_to(self, gradients: Tensor, examples: slice, *, overwrite: bool) -> None:
        """Add these examples' gradients into a buffer, or put them in its place."""
        tables = (gradients.zero_() if overwrite else gradients).view(-1, self.columns)
        places = (self.owners - examples.start) * self.height + self.ids
        is_inside = (places >= 0) & (places < len(tables))
        if places.is_cpu:
            tables.index_add_(0, places[is_inside], self.rows[is_inside])
        else:  # where selecting would wait for the host
            tables.index_add_(0, places * is_inside, self.rows.where(is_inside[:, None], 0))

    def by_token(self, function: Function, scale: float) -> Tensor:
        """Return the sum of a function over all positions and examples, times a scale."""
        rows = function(self.rows)
        table = rows.new_zeros(self.height, rows.shape[1])
        return table.index_add_(0, self.ids, rows, alpha=scale)

    def project(self, vector: Tensor) -> Tensor:
        """Return the sum of the batch's gradients, times a vector."""
        weights = self.rows @ vector
        return weights.new_zeros(self.height).index_add_(0, self.ids, weights)

    def magnitude(self) -> Tensor:
        """Return how long that sum would be if none of its summands cancelled."""
        return length(self.rows)

    def merged(self) -> "Lookup":
        """Return the same gradients, with an example's rows of equal id added into the first."""
        keys = self.owners * self.height + self.ids
        ordered, order = keys.sort()
        first = order[torch.searchsorted(ordered, keys)]
        rows = torch.zeros_like(self.rows).index_add_(0, first, self.rows)
        return Lookup(self.ids, rows, self.owners, self.examples, self.height)


@dataclass(frozen=True, eq=False)
class Formed:
    """A gradient that is small enough to form, or has no factors.

    Attributes:
        parts: Shape `(examples, positions, elements)`. The gradient is one column.
        has_positions: Whether that axis really is one of positions, as for a bias.
    """

    parts: Tensor
    has_positions: bool = True
    columns = 1

    def add_to(self, gradients: Tensor, examples: slice, *, overwrite: bool) -> None:
        """Add these examples' gradients into a buffer, or put them in its place."""
        (gradients.zero_() if overwrite else gradients).add_(self.parts[examples].sum(1))

    def by_token(self, function: Function, scale: float) -> Tensor:
        """Return the sum of a function over all positions and examples, times a scale."""
        return function(self.parts).sum((0, 1)).mul_(scale)

    def project(self, vector: Tensor) -> Tensor:
        """Return the sum of the batch's gradients, times a vector."""
        return self.parts.sum((0, 1)).view(-1, len(vector)) @ vector

    def magnitude(self) -> Tensor:
        """Return how long that sum would be if none of its summands cancelled."""
        return length(self.parts)

    def merged(self) -> "Formed":
        """Return the same gradients, with each example's positions added into one."""
        return self if self.parts.size(1) == 1 else Formed(self.parts.sum(1, keepdim=True))


Term = Outer | Lookup | Formed


def widen(tensor: Tensor) -> Tensor:
    """Return a tensor in at least single precision, since half precision cannot square."""
    if tensor.dtype == torch.float32:  # as nearly always, and the calls below add up
        return tensor
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _by_group(factor: Tensor) -> Tensor:
    """Join the examples with their positions."""
    return factor.transpose(0, 1).flatten(1, 2)
