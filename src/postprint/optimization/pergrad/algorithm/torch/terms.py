"""One use of a parameter, held as the factors of its per-example gradients.

Every tensor here has a leading axis of examples, and a gradient is flat, as `(rows, columns)`.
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

    def by_token(self, function: Function) -> Tensor:
        """Return `f(left)' f(right)`: a multiplicative f, summed over positions and examples."""
        left, right = (function(_by_group(factor)) for factor in (self.left, self.right))
        return (left.mT @ right).flatten(0, 1)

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
        ids: Shape `(examples, positions)`.
        rows: Shape `(examples, positions, columns)`.
        height: The number of rows in the table.
    """

    ids: Tensor
    rows: Tensor
    height: int

    @property
    def columns(self) -> int:
        """The width of the gradient."""
        return self.rows.shape[-1]

    def add_to(self, gradients: Tensor, examples: slice, *, overwrite: bool) -> None:
        """Add these examples' gradients into a buffer, or put them in its place."""
        ids, rows = self.ids[examples], self.rows[examples]
        tables = (gradients.zero_() if overwrite else gradients).view(-1, self.height, self.columns)
        tables.scatter_add_(1, ids[..., None].expand_as(rows), rows)

    def by_token(self, function: Function) -> Tensor:
        """Return the sum of a function over all positions and examples."""
        rows = function(self.rows).flatten(0, 1)
        return rows.new_zeros(self.height, rows.shape[1]).index_add_(0, self.ids.flatten(), rows)

    def project(self, vector: Tensor) -> Tensor:
        """Return the sum of the batch's gradients, times a vector."""
        weights = (self.rows @ vector).flatten()
        return weights.new_zeros(self.height).index_add_(0, self.ids.flatten(), weights)

    def magnitude(self) -> Tensor:
        """Return how long that sum would be if none of its summands cancelled."""
        return length(self.rows)

    def merged(self) -> "Lookup":
        """Return the same gradients, with each id's rows added into one and zeros in the others."""
        ordered, order = self.ids.sort(dim=1)
        first = order.gather(1, torch.searchsorted(ordered.contiguous(), self.ids.contiguous()))
        places = first[..., None].expand_as(self.rows)
        rows = torch.zeros_like(self.rows).scatter_add_(1, places, self.rows)
        return Lookup(self.ids, rows, self.height)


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

    def by_token(self, function: Function) -> Tensor:
        """Return the sum of a function over all positions and examples."""
        return function(self.parts).sum((0, 1))

    def project(self, vector: Tensor) -> Tensor:
        """Return the sum of the batch's gradients, times a vector."""
        return self.parts.sum((0, 1)).view(-1, len(vector)) @ vector

    def magnitude(self) -> Tensor:
        """Return how long that sum would be if none of its summands cancelled."""
        return length(self.parts)


Term = Outer | Lookup | Formed


def widen(tensor: Tensor) -> Tensor:
    """Return a tensor in at least single precision, since half precision cannot square."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _by_group(factor: Tensor) -> Tensor:
    """Join the examples with their positions."""
    return factor.transpose(0, 1).flatten(1, 2)
