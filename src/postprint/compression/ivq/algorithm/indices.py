"""Six-bit codes as indices: checking them, and counting how they are used."""

from typing import TypedDict

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from postprint.core.arrays import Integers
from postprint.core.errors import InputError

BITS = 6
CODES = 1 << BITS

Codes = NDArray[np.uint8]


class Usage(TypedDict):
    """For each layer, the share of its 64 codes that occur, and their perplexity."""

    utilization: list[float]
    perplexity: list[float]


def usage(indices: torch.Tensor | ArrayLike) -> Usage:
    """Return each layer's `utilization`, from 0 to 1, and `perplexity`, up to 64.

    Both grow with the number of tokens: compare them on 3,000 or more.

    Args:
        indices: Shape `(..., layers)`, or one axis for a single layer. -1 is not counted.

    Examples:
        >>> usage([[0, 5], [1, 5], [-1, -1]])
        {'utilization': [0.03125, 0.015625], 'perplexity': [2.0, 1.0]}
    """
    return summarize_counts(count_codes(indices))


def count_codes(indices: torch.Tensor | ArrayLike) -> Integers:
    """Return how often each layer took each code, shape `(layers, 64)`."""
    checked = as_indices(indices).cpu().numpy()
    layers = np.moveaxis(checked, -1, 0) if checked.ndim > 1 else checked[None]
    counts = [np.bincount(layer.ravel() + 1, minlength=CODES + 1)[1:] for layer in layers]
    return np.array(counts, dtype=np.int64).reshape(-1, CODES)


def summarize_counts(counts: Integers) -> Usage:
    """Return the usage of codes that were counted. A layer with no token has perplexity 0."""
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    entropy = -(shares * np.log2(np.where(counts, shares, 1))).sum(axis=1)
    return Usage(
        utilization=(counts > 0).mean(axis=1).tolist(),
        perplexity=(2**entropy * counts.any(axis=1)).tolist(),
    )


def as_indices(values: torch.Tensor | ArrayLike) -> torch.Tensor:
    """Return codes as an int64 tensor, or raise an `InputError` unless they lie in -1 to 63."""
    indices = values if isinstance(values, torch.Tensor) else torch.from_numpy(np.array(values))
    if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
        raise InputError(
            f"indices: expected whole numbers, found {indices.dtype}. Pass the layer's second "
            "output."
        )
    indices = indices.long()
    if indices.numel():
        low, high = (int(bound) for bound in indices.aminmax())
        if low < -1 or high >= CODES:
            raise InputError(
                f"indices: expected 0 to {CODES - 1}, or -1 for no code, found {low} to {high}. "
                "Pass the indices of an IVQ layer."
            )
    return indices
