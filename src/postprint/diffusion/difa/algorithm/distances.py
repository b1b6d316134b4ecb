"""Distances between two sets of feature vectors, each of shape `(n, dimension)`."""

import numpy as np
from scipy import linalg, special

from postprint.core.arrays import Floats
from postprint.core.statistics import CONFIDENCE, Estimate

_BLOCK = 1024


def frechet_distance(first: Floats, second: Floats) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to two sets.

    With covariances `F'F` and `G'G`, the trace of their product's square root is the sum of the
    singular values of `F G'`. That is real however few the samples are.
    """
    left, right = _covariance_factor(first), _covariance_factor(second)
    shift = np.sum((first.mean(axis=0) - second.mean(axis=0)) ** 2)
    overlap = linalg.svdvals(left @ right.T).sum()
    return max(float(shift + np.sum(left**2) + np.sum(right**2) - 2 * overlap), 0.0)


def kernel_distance(first: Floats, second: Floats) -> float:
    """Return the unbiased squared MMD under `(u.v / dimension + 1) ** 3`. It can be negative."""
    across, _ = _kernel_means(first, second)
    return float(_self_means(first).mean() + _self_means(second).mean() - 2 * across.mean())


def kernel_difference(first: Floats, second: Floats, reference: Floats) -> Estimate:
    """Return `first`'s kernel distance to `reference` less `second`'s, with a jackknife interval.

    Row `i` of the two sets came from the same noise, so pairs are left out together. The
    reference is a sample too, and leaving out each of its rows adds its share of the variance.
    """
    n, m = len(first), len(reference)
    within = _self_means(first) - _self_means(second)
    means = zip(_kernel_means(first, reference), _kernel_means(second, reference), strict=True)
    by_pair, by_reference = (own - other for own, other in means)
    value = float(within.mean() - 2 * by_pair.mean())
    # Up to a constant, these are the pseudo-values of each pair and of each reference row.
    pairs, references = 2 * (n - 1) / (n - 2) * within - 2 * by_pair, 2 * by_reference
    error = np.sqrt(pairs.var(ddof=1) / n + references.var(ddof=1) / m)
    margin = float(special.stdtrit(min(n, m) - 1, (1 + CONFIDENCE) / 2) * error)
    return Estimate(value, (value - margin, value + margin), n)


def _covariance_factor(rows: Floats) -> Floats:
    factor: Floats = (rows - rows.mean(axis=0)) / np.sqrt(len(rows) - 1)
    # With more rows than columns, QR's triangle has the same Gram matrix, and is smaller.
    return np.asarray(np.linalg.qr(factor, mode="r")) if len(rows) > rows.shape[1] else factor


def _kernel(products: Floats, dimension: int) -> Floats:
    base = products / dimension + 1
    return base * base * base


def _kernel_means(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """Return the kernel matrix's row means and column means, without holding all of it."""
    rows, columns = [], np.zeros(len(second))
    for start in range(0, len(first), _BLOCK):
        block = _kernel(first[start : start + _BLOCK] @ second.T, first.shape[1])
        rows.append(block.mean(axis=1))
        columns += block.sum(axis=0)
    return np.concatenate(rows), columns / len(first)


def _self_means(rows: Floats) -> Floats:
    """Return each row's mean kernel with the others."""
    diagonal = _kernel(np.einsum("ij,ij->i", rows, rows), rows.shape[1])
    return (len(rows) * _kernel_means(rows, rows)[0] - diagonal) / (len(rows) - 1)
