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

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.compilation import inlined, kernel, vectorized_kernel

Values = NDArray[Any]
Indices = NDArray[np.unsignedinteger]  # unsigned, so that numba does not test for negative ones

SQUARED, LOGISTIC, MULTINOMIAL = range(3)
# Fields of `rows`. SCALE multiplies the change of the row's gradient in a step.
# In the dual pass it is how far the row's slope moves its own score, and MARGIN is its last one.
TARGET, WEIGHT, SCALE, SLOPES, MARGIN = range(5)
# Fields of `columns`. STEP is the step along the row, and REACH that along the mean. Lazy SAG has
# no REACH, and keeps the time of a column's last update there.
COEF, MEAN, STEP, REACH = range(4)
UPDATED = REACH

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


@kernel
def permutation(draws: Floats) -> Integers:
    """Return a uniform permutation, from a uniform draw for each place.

    This is Fisher and Yates's method. With the draws in hand it need not wait for memory.
    """
    order = np.empty(len(draws), np.int64)
    for i in range(len(draws)):
        soon = min(i + 2 * _AHEAD, len(draws) - 1)
        _prefetch(order, np.int64(draws[soon] * soon))
        j = min(int(draws[i] * (i + 1)), i)
        order[i] = order[j]
        order[j] = i
    return order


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
        return weight * (math.log1p(odds) - min(margin, 0.0)) if valued else 0.0
    label = int(target)
    top, right, others = scores[0], scores[label], 0.0
    for k in range(len(scores)):
        top = max(top, scores[k])
    for k in range(len(scores)):
        scores[k] = math.exp(scores[k] - top)
        others += scores[k] if k != label else 0.0
    # The other classes are summed apart, so that a sure row's tiny loss keeps its digits.
    total = others + scores[label]
    scores[label] = -others
    for k in range(len(scores)):
        scores[k] *= weight / total
    if not valued:
        return 0.0
    return float(weight * (math.log1p(others) if top == right else math.log(total) + top - right))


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
    steps: Floats,
    shrinks: Floats,
    bias_step: float,
    l1: float,
) -> None:
    """Take a step of SAG or SAGA for each row in `order`. Each column has its own step size."""
    scores, width = np.empty(len(coef)), len(center)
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
                moved = coef[k, j] - steps[j] * (push * value + mean[k, j])
                coef[k, j] = shrinks[j] * (_soft(moved, steps[j] * l1) if l1 else moved)
                mean[k, j] += share * value


@vectorized_kernel
def dense_refill(
    x: Values, center: Floats, coef: Floats, mean: Floats, rows: Floats, bias: Floats, loss: int
) -> float:
    """Store every row's present slopes, add their gradients to the means, and return the loss."""
    scores, total = np.empty(len(coef)), 0.0
    for i in range(len(rows)):
        if rows[i, WEIGHT] == 0:
            continue
        if x.strides[1] == x.itemsize:  # the processor stops reading ahead at each page
            for j in range(0, min(len(center), 512), 8):
                _prefetch(x, min(i + 2, len(rows) - 1) * len(center) + j)
        _dense_scores(x, center, i, coef, bias, scores)
        total += _to_slopes(loss, scores, rows[i, TARGET], rows[i, WEIGHT], True)
        for k in range(len(scores)):
            rows[i, SLOPES + k], share = scores[k], scores[k] * (1 / len(rows))
            bias[1, k] += share
            for j in range(len(center)):
                mean[k, j] += share * (x[i, j] - center[j])
    return total / len(rows)


@inlined
def _sparse_dot(data: Values, indices: Indices, start: int, end: int, vector: Floats) -> float:
    """Keep two sums, so that neither waits for the other. Vector gathers would be slower."""
    p, last, one = np.uint64(start), np.uint64(end), np.uint64(1)
    even = odd = 0.0
    while p + one < last:
        even += data[p] * vector[indices[p]]
        odd += data[p + one] * vector[indices[p + one]]
        p += one + one
    return float(even + odd + (data[p] * vector[indices[p]] if p < last else 0.0))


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
    start, end = int(np.int64(indptr[soon])), int(np.int64(indptr[soon + 1]))
    for position in (start, end):
        _prefetch(data, position)
        _prefetch(indices, position)
    for position in range(start + 8, min(end, start + 96), 8):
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
    bias_step: float,
    l1: float,
    l2: float,
) -> None:
    """Step each row's own columns. A rare column goes further along its mean."""
    scores = np.empty(bias.shape[1])
    for t in range(len(order)):
        _prefetch_sparse(data, indices, indptr, rows, order, t)
        i = order[t]
        _sparse_scores(data, indices, indptr[i], indptr[i + 1], columns, bias, scores)
        _to_slopes(loss, scores, rows[i, TARGET], rows[i, WEIGHT], False)
        for k in range(len(scores)):
            change = _renew(rows, i, k, scores[k], bias, bias_step)
            push, share = rows[i, SCALE] * change, change * (1 / len(rows))
            for p in range(indptr[i], indptr[i + 1]):
                j, value = indices[p], data[p]
                coef, mean, reach = columns[j, k, COEF], columns[j, k, MEAN], columns[j, k, REACH]
                moved = coef - reach * (mean + l2 * coef) - columns[j, k, STEP] * value * push
                columns[j, k, COEF] = _soft(moved, reach * l1) if l1 else moved
                columns[j, k, MEAN] = mean + share * value


@inlined
def _catch_up(columns: Floats, j: int | np.int64, now: int, l2: float) -> None:
    """Take a column's missed steps at once. With L2, STEP holds `log(1 + step * l2)`."""
    missed = (now - columns[j, 0, UPDATED]) * columns[j, 0, STEP]
    decay = -math.expm1(-missed) if l2 else 0.0
    drift = decay / l2 if l2 else missed
    for k in range(columns.shape[1]):
        columns[j, k, COEF] -= decay * columns[j, k, COEF] + drift * columns[j, k, MEAN]
    columns[j, 0, UPDATED] = now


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
    l2: float,
) -> None:
    """Take SAG's steps lazily: a column is brought up to date when a row needs it."""
    scores = np.empty(bias.shape[1])
    for t in range(len(order)):
        _prefetch_sparse(data, indices, indptr, rows, order, t)
        i = order[t]
        for p in range(indptr[i], indptr[i + 1]):
            _catch_up(columns, np.int64(indices[p]), t, l2)
        _sparse_scores(data, indices, indptr[i], indptr[i + 1], columns, bias, scores)
        _to_slopes(loss, scores, rows[i, TARGET], rows[i, WEIGHT], False)
        for k in range(len(scores)):
            share = _renew(rows, i, k, scores[k], bias, bias_step) * (1 / len(rows))
            for p in range(indptr[i], indptr[i + 1]):
                columns[indices[p], k, MEAN] += share * data[p]
    for j in range(len(columns)):
        _catch_up(columns, j, len(order), l2)


@kernel
def sparse_refill(
    data: Values,
    indices: Indices,
    indptr: Indices,
    coef: Floats,
    mean: Floats,
    rows: Floats,
    bias: Floats,
    loss: int,
) -> float:
    """Do what `dense_refill` does, for sparse rows."""
    scores, total, has_coef = np.empty(len(coef)), 0.0, coef.any()
    for i in range(len(rows)):
        if rows[i, WEIGHT] == 0:
            continue
        for k in range(len(scores)):
            scores[k] = bias[0, k]
            if has_coef:
                scores[k] += _sparse_dot(data, indices, indptr[i], indptr[i + 1], coef[k])
        total += _to_slopes(loss, scores, rows[i, TARGET], rows[i, WEIGHT], True)
        for k in range(len(scores)):
            rows[i, SLOPES + k], share = scores[k], scores[k] * (1 / len(rows))
            bias[1, k] += share
            for p in range(indptr[i], indptr[i + 1]):
                mean[k, indices[p]] += share * data[p]
    return total / len(rows)


@inlined
def _settled_margin(
    margin: float, guess: float, chance: float, stiffness: float
) -> tuple[float, float]:
    """Solve `t = margin + stiffness * (expit(-t) - chance)`. Return `t` and `expit(-t)`."""
    for _ in range(50):
        wrong = 1 / (1 + math.exp(min(guess, 700.0)))
        bend = wrong * (1 - wrong)
        step = (margin + stiffness * (wrong - chance) - guess) / (1 + stiffness * bend)
        if abs(step) < 0.5:
            return guess + step, wrong - bend * step
        # From 0, Newton's method goes straight to the root. Across 0 it can swing for ever.
        guess = 0.0 if guess * (guess + step) < 0 else guess + step
    return guess, chance


@kernel
def dual_pass(
    data: Values,
    indices: Indices,
    indptr: Indices,
    sums: Floats,
    rows: Floats,
    loss: int,
    order: Integers,
    bias: float,
    extra: float,
    reach: float,
    threshold: float,
) -> float:
    """Solve for each row's slope in turn, and return the intercept.

    The coefficients are `sums`, moved toward 0 by `threshold`. A slope enters them times `reach`,
    and the intercept as if that were a column whose square is `extra`.
    """
    for t in range(len(order)):
        _prefetch_sparse(data, indices, indptr, rows, order, t)
        i, score = order[t], bias
        start, end = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        if threshold:
            for p in range(start, end):
                total = sums[indices[p]]
                score += data[p] * (total - min(max(total, -threshold), threshold))
        else:
            score += _sparse_dot(data, indices, indptr[i], indptr[i + 1], sums)
        weight, stiffness, before = rows[i, WEIGHT], rows[i, SCALE], rows[i, SLOPES]
        if loss == SQUARED:
            slope = (weight * (score - rows[i, TARGET]) + stiffness * before) / (1 + stiffness)
        else:
            sign = 2 * rows[i, TARGET] - 1
            rows[i, MARGIN], wrong = _settled_margin(
                sign * score, rows[i, MARGIN], abs(before) / weight, stiffness
            )
            slope = -sign * weight * wrong
        rows[i, SLOPES], push = slope, reach * (slope - before)
        bias -= extra * push
        for p in range(start, end):
            sums[indices[p]] -= push * data[p]
    return bias


@kernel
def coordinate_sweeps(
    data: Values,
    indices: Indices,
    indptr: Indices,
    bends: Floats,
    active: Integers,
    gradient: Floats,
    coef: Floats,
    slope: float,
    fit_intercept: bool,
    l1: float,
    l2: float,
    accuracy: float,
    most: int,
) -> tuple[float, bool]:
    """Minimize the loss's quadratic model, with both penalties, in the `active` columns of a CSC.

    `gradient` and `coef` have an entry for each of those, and `coef` is changed. The intercept,
    whose gradient is `slope`, is kept at its best throughout. Return its move, and whether a sweep
    came to gain under `accuracy` times the first.
    """
    count, total = len(active), bends.sum() + 1e-300
    pushed, moves = np.zeros(len(bends)), np.zeros(count)  # of the scores, and the coefficients
    bent = np.empty(len(data))
    sums, curves = np.zeros(count), np.zeros(count)
    for a in range(count):
        first = second = 0.0
        for p in range(indptr[active[a]], indptr[active[a] + 1]):
            bent[p] = value = bends[indices[p]] * data[p]
            first += value
            second += value * data[p]
        sums[a] = first * fit_intercept
        curves[a] = max(second - sums[a] * first / total, 1e-12 * second) + l2 + 1e-200
    shift, enough = -slope / total, 0.0
    for sweep in range(most):
        gained = 0.0
        for a in range(count):
            if sweep % 4 > 1 and coef[a] == 0:  # zeros seldom come back
                continue
            start, end = indptr[active[a]], indptr[active[a] + 1]
            pull = gradient[a] + sums[a] * shift + l2 * moves[a]
            pull += _sparse_dot(bent, indices, start, end, pushed)
            best = _soft(coef[a] - pull / curves[a], l1 / curves[a])
            move = best - coef[a]
            if move:
                coef[a], moves[a] = best, moves[a] + move
                gained += curves[a] * move * move
                shift -= sums[a] * move / total
                for p in range(start, end):
                    pushed[indices[p]] += move * data[p]
        enough = enough if sweep else accuracy * gained
        if gained <= enough:
            return shift, True
    return shift, False


@kernel
def summarize(
    coef: Floats,
    mean: Floats,
    slopes: Floats,
    missing: Floats,
    center: Floats,
    live: Mask,
    l1: float,
    l2: float,
    out: Floats,
) -> tuple[float, float]:
    """Fill `out` with the coefficients, their gradient, and with L1 their least subgradient.

    Args:
        coef: The coefficients.
        mean: The gradient of the loss, as a refill leaves it.
        slopes: That in the intercepts.
        missing: The part of `center` that the refill did not take off the rows.
        center: The columns' centers.
        live: The columns that are not constant.
        l1: The L1 penalty.
        l2: The L2 penalty.
        out: `(2 or 3, outputs, columns + 1)`.

    Returns:
        The penalty, and the largest entry of the least subgradient for uncentered columns.
    """
    penalty = largest = 0.0
    for k in range(len(slopes)):
        largest = max(largest, abs(slopes[k]))
        for j in range(len(center)):
            value = coef[k, j]
            gradient = mean[k, j] - slopes[k] * missing[j] + l2 * value if live[j] else 0.0
            plain = gradient + slopes[k] * center[j]
            out[0, k, j], out[1, k, j] = value, gradient
            if l1:
                out[2, k, j], plain = _least(gradient, value, l1), _least(plain, value, l1)
            largest = max(largest, abs(plain))
            penalty += l1 * abs(value) + l2 / 2 * value * value
    return penalty, largest


@inlined
def _least(gradient: float, coef: float, l1: float) -> float:
    return gradient + math.copysign(l1, coef) if coef else _soft(gradient, l1)
