"""Weighted sums over the rows: moments, lengths and Gram matrices. None copies the input."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from postprint.core.arrays import Floats, Integers
from postprint.core.compilation import kernel, vectorized_kernel
from .kernels import Indices, Values

Matrix: TypeAlias = Any  # an array or CSR, of any type that numba reads; SciPy has no types

_BLOCK_CELLS = 2**17
_MOST_BLOCK_ROWS = 2048  # a block is five times as tall as wide, or adding up products would tell


class Moments(NamedTuple):
    """For each column, the mean over rows of a weight times `x != 0`, `x` and `x^2`.

    They are wrong if `repeats`: a sparse row holds some column twice.
    """

    presence: Floats
    first: Floats
    second: Floats
    repeats: bool = False


def arrays_of(x: Matrix) -> tuple[NDArray[Any], ...]:
    """Return what a kernel takes for a matrix: itself, or its values, indices and row starts."""
    if not sparse.issparse(x):
        return (_read_only(x),)
    data, *places = (_read_only(np.ascontiguousarray(a)) for a in (x.data, x.indices, x.indptr))
    return data, *(array.view(f"u{array.itemsize}") for array in places)


def moments(x: Matrix, weights: Floats, origin: Floats | None = None) -> Moments:
    """Return the columns' moments, the last two about `origin`."""
    origin, shares = np.zeros(x.shape[1]) if origin is None else origin, weights / len(weights)
    if not sparse.issparse(x):
        sums = np.zeros((3, x.shape[1]))
        _dense_moments(_read_only(x), shares, origin, *sums)
        return Moments(sums[0], sums[1], sums[2])
    sums, (data, indices, indptr) = np.zeros((x.shape[1], 4)), arrays_of(x)
    repeats = _sparse_moments(data, indices, indptr, shares, sums)
    presence, first, second = sums.T[:3]
    if origin.any():
        pull = origin * shares.sum()
        first, second = first - pull, np.maximum(second - origin * (2 * first - pull), 0)
    return Moments(presence, first, second, repeats)


def squared_lengths(x: Matrix, center: Floats, factors: Floats) -> Floats:
    """Return `sum(factors * (row - center)^2)` for each row. Sparse rows are not centered."""
    lengths = np.empty(x.shape[0])
    if sparse.issparse(x):
        data, indices, indptr = arrays_of(x)
        _sparse_lengths(data, indices, indptr, factors, lengths)
    else:
        _dense_lengths(_read_only(x), center, factors, lengths)
    return lengths


def is_thin(x: Matrix) -> bool:
    """Return whether rows are so sparse that BLAS would be the slower way to their Gram matrix."""
    return bool(sparse.issparse(x) and x.nnz < 0.2 * x.shape[0] * x.shape[1])


def gram(
    x: Matrix, weights: Floats, columns: Integers, center: Floats, scales: Floats, dtype: DTypeLike
) -> Floats:
    """Return the mean of `weight * z z^T`, where `z` is `(row[columns] - center) * scales` and a 1.

    Dense rows are multiplied in `dtype`, a block at a time, and the blocks added in double.
    """
    size, rows = len(columns) + 1, np.flatnonzero(weights)
    total = np.zeros((size, size))
    if is_thin(x):
        places, (data, indices, indptr) = np.full(x.shape[1], -1), arrays_of(x)
        places[columns] = np.arange(size - 1)
        _sparse_gram(data, indices, indptr, rows, weights, places, scales, total)
        total = total + total.T
        np.fill_diagonal(total, total.diagonal() / 2)
        shift = np.append(center * scales, 0)
        cross = np.outer(shift, total[-1] - total[-1, -1] / 2 * shift)
        total -= cross
        total -= cross.T
    else:
        height = max(min(5 * size, _MOST_BLOCK_ROWS), _BLOCK_CELLS // size)
        buffer = np.empty((min(height, len(rows)), size), dtype)
        product = np.empty((size, size), dtype)
        for start in range(0, len(rows), height):
            chosen = rows[start : start + height]
            block = buffer[: len(chosen)]
            source, roots = x, np.sqrt(weights[chosen])
            if sparse.issparse(x):
                source, chosen = x[chosen].toarray(), np.arange(len(chosen))
            _gather(_read_only(source), chosen, roots, columns, center, scales, block)
            total += np.matmul(block.T, block, out=product)
    total /= len(weights)
    return total


def scores_of(x: Matrix, coef: Floats, rows: Integers | None = None) -> Floats:
    """Return `x[rows] @ coef.T`. NumPy alone would first convert all of `x` to double."""
    if sparse.issparse(x):
        return np.asarray((x if rows is None else x[rows]) @ coef.T)
    return np.concatenate([block @ coef.T for block in _blocks(x, rows)])


def _blocks(x: Values, rows: Integers | None) -> Iterator[Values]:
    height = max(1, _BLOCK_CELLS // x.shape[1])
    for start in range(0, len(x if rows is None else rows), height):
        yield x[start : start + height] if rows is None else x[rows[start : start + height]]


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view, or numba would compile again for the arrays that joblib shares."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


@vectorized_kernel
def _dense_moments(
    x: Values, shares: Floats, origin: Floats, presence: Floats, first: Floats, second: Floats
) -> None:
    for i in range(len(shares)):
        share = shares[i]
        for j in range(len(origin)):
            value = x[i, j] - origin[j]
            presence[j] += share if x[i, j] != 0 else 0.0
            first[j] += share * value
            second[j] += share * value * value


@kernel
def _sparse_moments(
    data: Values, indices: Indices, indptr: Indices, shares: Floats, sums: Floats
) -> bool:
    """Find repeats on the way. SciPy's test would have unsorted rows, as text's are, copied."""
    repeats = False
    for i in range(len(shares)):
        share = shares[i]
        for p in range(indptr[i], indptr[i + 1]):
            j, value = indices[p], data[p]
            sums[j, 0] += share
            sums[j, 1] += share * value
            sums[j, 2] += share * value * value
            repeats |= sums[j, 3] == i + 1
            sums[j, 3] = i + 1
    return repeats


@vectorized_kernel
def _dense_lengths(x: Values, center: Floats, factors: Floats, lengths: Floats) -> None:
    for i in range(len(lengths)):
        total = 0.0
        for j in range(len(center)):
            value = x[i, j] - center[j]
            total += factors[j] * value * value
        lengths[i] = total


@kernel
def _sparse_lengths(
    data: Values, indices: Indices, indptr: Indices, factors: Floats, lengths: Floats
) -> None:
    for i in range(len(lengths)):
        total = 0.0
        for p in range(indptr[i], indptr[i + 1]):
            total += factors[indices[p]] * data[p] * data[p]
        lengths[i] = total


@kernel
def _gather(
    x: Values,
    rows: Integers,
    roots: Floats,
    columns: Integers,
    center: Floats,
    scales: Floats,
    block: Values,
) -> None:
    for r in range(len(rows)):
        i, root = rows[r], roots[r]
        if len(columns) == x.shape[1]:  # which lets the loop use vector instructions
            for a in range(len(columns)):
                block[r, a] = (x[i, a] - center[a]) * scales[a] * root
        else:
            for a in range(len(columns)):
                block[r, a] = (x[i, np.uint64(columns[a])] - center[a]) * scales[a] * root
        block[r, len(columns)] = root


@kernel
def _sparse_gram(
    data: Values,
    indices: Indices,
    indptr: Indices,
    rows: Integers,
    weights: Floats,
    places: Integers,
    scales: Floats,
    total: Floats,
) -> None:
    """Add each product on one side of the diagonal or the other."""
    kept, values = np.empty(len(total), np.uint64), np.empty(len(total))
    for i in rows:
        count = 0
        for p in range(indptr[i], indptr[i + 1]):
            place = places[indices[p]]
            if place >= 0:
                kept[count], values[count] = place, data[p] * scales[place]
                count += 1
        kept[count], values[count] = len(total) - 1, 1.0
        for a in range(count + 1):
            j, weighted = kept[a], weights[i] * values[a]
            for b in range(a, count + 1):
                total[j, kept[b]] += weighted * values[b]
