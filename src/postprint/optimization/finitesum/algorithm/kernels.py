"""The compiled loops: a pass over dense or sparse rows, and the true gradient.

A linear model's gradient for a row is that row times a slope, so the table holds one number for
each row and output. Only the kernels that a fit needs are compiled, once for each type of input.

Shared arguments:
    rows: `(n, SLOPES + outputs)`. All that a step needs to know of a row, on one cache line.
    bias: `(2, outputs)`. The intercepts, and the means of their stored gradients.
    columns: `(columns, outputs, 4)` for sparse input, side by side for the same reason.
    coef, mean: `(outputs, columns)` for dense input, where `center` is taken off every row.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers
from postprint.core.compilation import inlined, kernel, vectorized_kernel

Values = NDArray[np.floating]
Indices = NDArray[np.unsignedinteger]  # unsigned, so that numba does not test for negative ones

SQUARED, LOGISTIC, MULTINOMIAL = range(3)
# Fields of `rows`. SCALE multiplies the change of the row's gradient in a step.
TARGET, WEIGHT, SCALE, SLOPES = range(4)
# Fields of `columns`. Lazy SAG has no step of its own for a column, and keeps a time there.
COEF, MEAN, STEP, SHRINK = range(4)
UPDATED = STEP

_AHEAD = 8  # steps between asking for a row and using it


def _define_prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start loading `array.flat[position]`. Rows come at random, which no processor foresees."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(start, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # read, keep, data

    return types.void(array, position), generate


_prefetch: Any = intrinsic(_define_prefetch)


@inlined
def _to_slopes(loss: int, scores: Floats, target: float, weight: float, valued: bool) -> float:
    """Replace a row's scores by the loss's slopes in them. Return the loss if it is `valued`."""
    if loss == SQUARED:
        error: float = scores[0] - target
        scores[0] = weight * error
        return weight * error * error / 2
    if loss == LOGISTIC:
        sign = 2 * target - 1
        margin: float = sign * scores[0]
        odds = math.exp(-abs(margin))
        scores[0] = -weight * sign * (odds if margin > 0 else 1.0) / (1 + odds)
        return weight * (math.log(1 + odds) - min(margin, 0.0)) if valued else 0.0
    top, total, right = scores[0], 0.0, scores[int(target)]
    for k in range(len(scores)):
        top = max(top, scores[k])
    for k in range(len(scores)):
        scores[k] = math.exp(scores[k] - top)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] *= weight / total
    scores[int(target)] -= weight
    return float(weight * (math.log(total) + top - right)) if valued else 0.0


@inlined
def _renew(rows: Floats, i: int, k: int, slope: float, bias: Floats, bias_step: float) -> float:
    """Store a row's new slope, step the intercept, and return how much the slope changed."""
    change: float = slope - rows[i, SLOPES + k]
    rows[i, SLOPES + k] = slope
    bias[0, k] -= bias_step * (rows[i, SCALE] * change + bias[1, k])
    bias[1, k] += change * (1 / len(rows))
    return change


@inlined
def _soft(value: float, threshold: float) -> float:
    return 0.0 if abs(value) <= threshold else value - math.copysign(threshold, value)


@inlined
def _dense_scores(
    x: Values, center: Floats, i: int, coef: Floats, bias: Floats, scores: Floats
) -> None:
    for k in range(len(scores)):
        score = 0.0
        for j in range(len(center)):
            score += (x[i, j] - center[j]) * coef[k, j]
        scores[k] = score + bias[0, k]


@vectorized_kernel
def dense_pass(
    x: Values,
    center: Floats,
    coef: Floats,
    mean: Floats,
    rows: Floats,
    bias: Floats,
    loss: int,
    order: Integers,
    step: float,
    bias_step: float,
    l1: float,
    l2: float,
) -> None:
    """Take a step of SAG or SAGA for each row in `order`."""
    scores, width = np.empty(len(coef)), len(center)
    threshold, shrink = step * l1, 1 / (1 + step * l2)
    for t in range(len(order)):
        i, soon = order[t], order[min(t + _AHEAD, len(order) - 1)]
        _prefetch(rows, soon * rows.shape[1])
        for j in range(0, min(width, 128), 8):  # the processor follows a longer row by itself
            _prefetch(x, soon * width + j)
        _dense_scores(x, center, i, coef, bias, scores)
        _to_slopes(loss, scores, rows[i, TARGET], rows[i, WEIGHT], False)
        for k in range(len(scores)):
            change = _renew(rows, i, k, scores[k], bias, bias_step)
            push, share = rows[i, SCALE] * change, change * (1 / len(rows))
            for j in range(width):
                value = x[i, j] - center[j]
                moved = coef[k, j] - step * (push * value + mean[k, j])
                coef[k, j] = shrink * (_soft(moved, threshold) if l1 else moved)
                mean[k, j] += share * value


@vectorized_kernel
def dense_refill(
    x: Values, center: Floats, coef: Floats, mean: Floats, rows: Floats, bias: Floats, loss: int
) -> float:
    """Store every row's present slopes, add their gradients to the means, and return the loss."""
    scores, total = np.empty(len(coef)), 0.0
    for i in range(len(rows)):
        _dense_scores(x, center, i, coef, bias, scores)
        total += _to_slopes(loss, scores, rows[i, TARGET], rows[i, WEIGHT], True)
        for k in range(len(scores)):
            rows[i, SLOPES + k], share = scores[k], scores[k] * (1 / len(rows))
            bias[1, k] += share
            for j in range(len(center)):
                mean[k, j] += share * (x[i, j] - center[j])
    return total / len(rows)


@inlined
def _sparse_scores(
    data: Values, indices: Indices, start: int, end: int, columns: Floats, bias: Floats, out: Floats
) -> None:
    for k in range(len(out)):
        score = 0.0
        for p in range(start, end):
            score += data[p] * columns[indices[p], k, COEF]
        out[k] = score + bias[0, k]


@inlined
def _prefetch_sparse(
    data: Values, indices: Indices, indptr: Indices, rows: Floats, order: Integers, t: int
) -> None:
    later, soon = order[min(t + 2 * _AHEAD, len(order) - 1)], order[min(t + _AHEAD, len(order) - 1)]
    _prefetch(indptr, later)
    _prefetch(rows, later * rows.shape[1])
    for position in (np.uint64(indptr[soon]), np.uint64(indptr[soon + 1])):
        _prefetch(data, position)
        _prefetch(indices, position)


@kernel
def sparse_saga_pass(
    data: Values,
    indices: Indices,
    indptr: Indices,
    columns: Floats,
    rows: Floats,
    bias: Floats,
    loss: int,
    order: Integers,
    step: float,
    bias_step: float,
    l1: float,
) -> None:
    """Step each row's own columns. A rare column takes a longer STEP along its mean."""
    scores = np.empty(bias.shape[1])
    for t in range(len(order)):
        _prefetch_sparse(data, indices, indptr, rows, order, t)
        i = order[t]
        _sparse_scores(data, indices, indptr[i], indptr[i + 1], columns, bias, scores)
        _to_slopes(loss, scores, rows[i, TARGET], rows[i, WEIGHT], False)
        for k in range(len(scores)):
            change = _renew(rows, i, k, scores[k], bias, bias_step)
            push, share = step * rows[i, SCALE] * change, change * (1 / len(rows))
            for p in range(indptr[i], indptr[i + 1]):
                j, value = indices[p], data[p]
                own_step, mean = columns[j, k, STEP], columns[j, k, MEAN]
                moved = columns[j, k, COEF] - own_step * mean - push * value
                if l1:
                    moved = _soft(moved, own_step * l1)
                columns[j, k, COEF] = moved * columns[j, k, SHRINK]
                columns[j, k, MEAN] = mean + share * value


@inlined
def _catch_up(columns: Floats, j: int | np.int64, now: int, decay: Floats, drift: Floats) -> None:
    for k in range(columns.shape[1]):
        missed = now - int(columns[j, k, UPDATED])
        coef, mean = columns[j, k, COEF], columns[j, k, MEAN]
        columns[j, k, COEF] = decay[missed] * coef - drift[missed] * mean
        columns[j, k, UPDATED] = now


@kernel
def sparse_sag_pass(
    data: Values,
    indices: Indices,
    indptr: Indices,
    columns: Floats,
    rows: Floats,
    bias: Floats,
    loss: int,
    order: Integers,
    bias_step: float,
    decay: Floats,
    drift: Floats,
) -> None:
    """Take SAG's steps lazily: `s` missed steps make `decay[s] * coef - drift[s] * mean`."""
    scores = np.empty(bias.shape[1])
    for t in range(len(order)):
        _prefetch_sparse(data, indices, indptr, rows, order, t)
        i = order[t]
        for p in range(indptr[i], indptr[i + 1]):
            _catch_up(columns, np.int64(indices[p]), t, decay, drift)
        _sparse_scores(data, indices, indptr[i], indptr[i + 1], columns, bias, scores)
        _to_slopes(loss, scores, rows[i, TARGET], rows[i, WEIGHT], False)
        for k in range(len(scores)):
            share = _renew(rows, i, k, scores[k], bias, bias_step) * (1 / len(rows))
            for p in range(indptr[i], indptr[i + 1]):
                columns[indices[p], k, MEAN] += share * data[p]
    for j in range(len(columns)):
        _catch_up(columns, j, len(order), decay, drift)


@kernel
def sparse_refill(
    data: Values,
    indices: Indices,
    indptr: Indices,
    columns: Floats,
    rows: Floats,
    bias: Floats,
    loss: int,
) -> float:
    """Do what `dense_refill` does, for sparse rows."""
    scores, total = np.empty(bias.shape[1]), 0.0
    for i in range(len(rows)):
        _sparse_scores(data, indices, indptr[i], indptr[i + 1], columns, bias, scores)
        total += _to_slopes(loss, scores, rows[i, TARGET], rows[i, WEIGHT], True)
        for k in range(len(scores)):
            rows[i, SLOPES + k], share = scores[k], scores[k] * (1 / len(rows))
            bias[1, k] += share
            for p in range(indptr[i], indptr[i + 1]):
                columns[indices[p], k, MEAN] += share * data[p]
    return total / len(rows)
