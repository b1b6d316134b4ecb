"""One layer's table: the vectors that its digits stand for, and the search among them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .indices import BITS, CODES

_KMEANS_ROUNDS = 10


class Table(nn.Module):
    """The `2 ** digit_bits` vectors that all `6 / digit_bits` blocks of a layer share."""

    shifts: Tensor
    digits: Tensor
    initialized: Tensor

    def __init__(self, dim: int, digit_bits: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.randn(1 << digit_bits, dim * digit_bits // BITS))
        shifts = torch.arange(BITS - digit_bits, -1, -digit_bits)  # the first block is highest
        digits = (torch.arange(CODES)[:, None] >> shifts) & (len(self.vectors) - 1)
        self.register_buffer("shifts", shifts, persistent=False)
        self.register_buffer("digits", digits, persistent=False)
        self.register_buffer("initialized", torch.tensor(False))

    def compose(self) -> Tensor:
        """Return the vector of each code, shape `(64, dim)`."""
        return functional.embedding(self.digits, self.vectors).flatten(1)

    def search(self, rows: Tensor) -> Tensor:
        """Return the nearest code to each row of shape `(n, dim)`."""
        blocks = rows.detach().reshape(-1, self.vectors.shape[1])
        digits = _nearest(blocks, self.vectors.detach().to(rows.dtype))
        return (digits.view(len(rows), len(self.shifts)) << self.shifts).sum(dim=1)

    def initialize(self, rows: Tensor) -> None:
        """Set the vectors by k-means on the blocks of these rows, if any is finite."""
        blocks = rows.detach().reshape(-1, self.vectors.shape[1])
        blocks = blocks[blocks.isfinite().all(dim=1)]
        with torch.no_grad():
            if len(blocks):
                self.vectors.copy_(_kmeans(blocks, len(self.vectors)))
                self.initialized.fill_(True)
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                # Each process saw its own batch, and only gradients are shared from here on.
                torch.distributed.broadcast(self.vectors, src=0)
                torch.distributed.broadcast(self.initialized, src=0)


def _nearest(blocks: Tensor, vectors: Tensor) -> Tensor:
    if len(vectors) == 2:  # which side of the plane halfway between them
        direction = vectors[1] - vectors[0]
        return (blocks @ direction > vectors.mean(dim=0) @ direction).long()
    scores = torch.addmm(vectors.square().sum(dim=1), blocks, vectors.T, alpha=-2)
    return scores.min(dim=1).indices


def _kmeans(blocks: Tensor, size: int) -> Tensor:
    count = len(blocks)
    chosen = torch.randperm(count)[:size] if count >= size else torch.randint(count, (size,))
    centers = blocks[chosen]
    # Noise parts equal starts, which a small or constant batch gives.
    centers = centers + torch.randn_like(centers) * (0.01 * blocks.std(correction=0) + 1e-4)
    for _ in range(_KMEANS_ROUNDS):
        nearest = _nearest(blocks, centers)
        members = torch.bincount(nearest, minlength=size)[:, None]
        sums = torch.zeros_like(centers).index_add_(0, nearest, blocks)
        centers = torch.where(members > 0, sums / members.clamp_min(1), centers)
    return centers
