"""Causal attention over short sequences that lie end to end, with no padding. For the CPU.

With some six tokens a sequence, torch's kernels spend their time starting tiny matrix products.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from postprint.core.arrays import Integers
from postprint.core.compilation import vectorized_kernel

# A constant, so that the compiler unrolls the loops over a head.
HEAD = 12
_SCALE = np.float32(HEAD**-0.5)

Singles = NDArray[np.float32]


def attend(
    queries: torch.Tensor, memory: torch.Tensor, first: Integers, last: Integers
) -> torch.Tensor:
    """Return each query's mix of the values from its `first` row of memory to its `last`.

    Args:
        queries: Shape `(n, width)`, in heads of `HEAD`.
        memory: Each token's keys and then its values, shape `(tokens, 2 * width)`.
        first: Shape `(n,)`.
        last: Likewise, and included.
    """
    mixed: torch.Tensor = _Attention.apply(queries, memory, first, last)  # type: ignore[no-untyped-call]
    return mixed


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, queries: torch.Tensor, memory: torch.Tensor, first: Integers, last: Integers
    ) -> torch.Tensor:
        arrays = queries.detach().numpy(), memory.detach().numpy()
        heads = queries.shape[1] // HEAD
        weights = np.empty(heads * int((last - first + 1).sum()), dtype=np.float32)
        mixed = np.zeros_like(arrays[0])
        _score(*arrays, first, last, weights)
        _mix(arrays[1], first, last, np.exp(weights, out=weights), mixed)
        context.kept = (*arrays, first, last, weights)
        return torch.from_numpy(mixed)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        queries, memory, first, last, weights = context.kept
        gradient, spare = gradients[0].contiguous().numpy(), np.empty_like(weights)
        to_queries, to_memory = np.zeros_like(queries), np.zeros_like(memory)
        _backward(queries, memory, first, last, weights, gradient, to_queries, to_memory, spare)
        return torch.from_numpy(to_queries), torch.from_numpy(to_memory), None, None


# Rows are counted unsigned, which spares every access a test for a negative index.


@vectorized_kernel
def _score(
    queries: Singles, memory: Singles, first: Integers, last: Integers, scores: Singles
) -> None:
    at = 0
    for query in range(len(queries)):
        count = last[query] - first[query] + 1
        for head in range(queries.shape[1] // HEAD):
            highest = np.float32(-np.inf)
            for key in range(count):
                row, score = np.uint64(first[query] + key), np.float32(0)
                for index in range(HEAD):
                    column = head * HEAD + index
                    score += queries[query, column] * memory[row, column]
                scores[np.uint64(at + key)] = score
                highest = score if score > highest else highest
            for key in range(count):
                scores[np.uint64(at + key)] = (scores[np.uint64(at + key)] - highest) * _SCALE
            at += count


@vectorized_kernel
def _mix(
    memory: Singles, first: Integers, last: Integers, weights: Singles, mixed: Singles
) -> None:
    at, width = 0, mixed.shape[1]
    for query in range(len(mixed)):
        count = last[query] - first[query] + 1
        for head in range(width // HEAD):
            total = np.float32(0)
            for key in range(count):
                total += weights[np.uint64(at + key)]
            for key in range(count):
                row, weight = np.uint64(first[query] + key), weights[np.uint64(at + key)] / total
                weights[np.uint64(at + key)] = weight
                for index in range(HEAD):
                    column = head * HEAD + index
                    mixed[query, column] += weight * memory[row, np.uint64(width + column)]
            at += count


@vectorized_kernel
def _backward(
    queries: Singles,
    memory: Singles,
    first: Integers,
    last: Integers,
    weights: Singles,
    gradient: Singles,
    to_queries: Singles,
    to_memory: Singles,
    to_weights: Singles,
) -> None:
    at, width = 0, queries.shape[1]
    for query in range(len(queries)):
        count = last[query] - first[query] + 1
        for head in range(width // HEAD):
            mean = np.float32(0)
            for key in range(count):
                row, weight = np.uint64(first[query] + key), weights[np.uint64(at + key)]
                slope = np.float32(0)
                for index in range(HEAD):
                    column = head * HEAD + index
                    slope += gradient[query, column] * memory[row, np.uint64(width + column)]
                    to_memory[row, np.uint64(width + column)] += weight * gradient[query, column]
                to_weights[key] = slope
                mean += weight * slope
            for key in range(count):
                row = np.uint64(first[query] + key)
                slope = weights[np.uint64(at + key)] * (to_weights[key] - mean) * _SCALE
                for index in range(HEAD):
                    column = head * HEAD + index
                    to_queries[query, column] += slope * memory[row, column]
                    to_memory[row, column] += slope * queries[query, column]
            at += count
