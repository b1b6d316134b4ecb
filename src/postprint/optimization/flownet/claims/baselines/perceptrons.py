"""The neural baselines in NumPy, and their formulations for a MILP solver."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.compilation import kernel
from ...algorithm.minimize.milp import Program
from ...algorithm.standardized import Samples

# Hidden sizes, peak learning rate and weight decay.
Recipe = tuple[Sequence[int], float, float]
RECIPES: tuple[Recipe, ...] = (
    ((64, 64), 0.003, 0.3),
    ((64, 64), 0.01, 0.03),
    ((128, 16), 0.01, 0.1),
)
CONVEX_RECIPE: Recipe = ((32, 32), 0.01, 0.01)
_BATCH_SIZE = 32


@dataclass(frozen=True)
class Perceptron:
    """A ReLU network in standard units.

    In an input-convex one, each later layer also sees the input, in the last rows of its weights,
    and its other weights are not negative.
    """

    weights: list[Floats]
    biases: list[Floats]
    convex: bool = False

    def layer_inputs(self, z: Floats) -> list[Floats]:
        """Return what each layer sees."""
        seen = [z]
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            active = np.maximum(seen[-1] @ weight + bias, 0)
            seen.append(np.hstack([active, z]) if self.convex else active)
        return seen

    def predict(self, z: Floats) -> Floats:
        """Return the output for each row."""
        return np.asarray(self.layer_inputs(z)[-1] @ self.weights[-1] + self.biases[-1])[:, 0]

    def formulate(self, decisions: Program, scale: Floats, shift: Floats) -> Program:
        """Return a program that minimizes the output, for the input `scale * decisions + shift`.

        Each neuron that can switch gets a binary, with big-M limits from interval arithmetic. An
        input-convex network needs none.
        """
        program, count = decisions, len(scale)
        first = np.diag(scale), shift
        mapping, offset = first  # the layer's input is `v @ mapping + offset`
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            rows, constant, width = (mapping @ weight).T, offset @ weight + bias, len(bias)
            ends = rows * program.lower[: len(mapping)], rows * program.upper[: len(mapping)]
            least = np.minimum(*ends).sum(axis=1) + constant
            most = np.maximum(*ends).sum(axis=1) + constant
            start, eye = len(program.cost), np.eye(width)
            program = program.with_variables(
                np.zeros(width), np.maximum(least, 0), np.maximum(most, 0)
            )
            always_on = np.where(least >= 0, constant, np.inf)
            program = program.with_rows(
                -rows, eye, low=constant, high=np.inf if self.convex else always_on
            )
            if not self.convex:
                switches = (least < 0) & (most > 0)
                program = program.with_variables(np.zeros(switches.sum()), 0, 1, whole=True)
                # on: the output is at most its input; off: it is at most 0
                when_on = np.hstack([eye[switches], -np.diag(least[switches])])
                when_off = np.hstack([eye[switches], -np.diag(most[switches])])
                limit = (constant - least)[switches]
                program = program.with_rows(-rows[switches], when_on, low=-np.inf, high=limit)
                program = program.with_rows(rows[switches, :0], when_off, low=-np.inf, high=0)
            mapping, offset = np.vstack([np.zeros((start, width)), eye]), np.zeros(width)
            if self.convex:
                mapping = np.hstack(
                    [mapping, np.pad(first[0], ((0, len(mapping) - count), (0, 0)))]
                )
                offset = np.append(offset, shift)
        cost = np.pad(mapping @ self.weights[-1][:, 0], (0, len(program.cost) - len(mapping)))
        return replace(
            program, cost=cost, constant=(offset @ self.weights[-1] + self.biases[-1])[0]
        )


def train_perceptron(
    training: Samples,
    validation: Samples,
    recipe: Recipe,
    *,
    epochs: int,
    seed: int,
    convex: bool = False,
) -> tuple[Perceptron, float]:
    """Train by AdamW under a cosine. Return the best epoch's network and its validation error."""
    hidden, peak, decay = recipe
    rng, inputs = np.random.default_rng(seed), training.z.shape[1]
    shapes = [
        (before + inputs * (convex and layer > 0), after)
        for layer, (before, after) in enumerate(pairwise([inputs, *hidden, 1]))
    ]
    start = [rng.uniform(-1, 1, (rows + 1, width)) / math.sqrt(rows) for rows, width in shapes]
    values = np.concatenate([layer.ravel() for layer in start])
    gradient, mean, square = np.zeros((3, len(values)))
    network, slopes = (_view(vector, shapes, convex) for vector in (values, gradient))
    positive = [weight[:-inputs] for weight in network.weights[1:]] if convex else []
    for weight in positive:
        weight[:] = np.abs(weight) / math.sqrt(len(weight))

    batches = math.ceil(len(training) / _BATCH_SIZE)
    best, best_error, step = values.copy(), np.inf, 0
    for _ in range(epochs):
        for rows in np.array_split(rng.permutation(len(training)), batches):
            _backward(network, slopes, training.z[rows], training.y[rows])
            rate = peak * (1 + math.cos(math.pi * step / (epochs * batches))) / 2
            step += 1
            _adamw(values, gradient, mean, square, rate, decay, step)
            for weight in positive:
                np.maximum(weight, 0, out=weight)
        error = float(np.mean((network.predict(validation.z) - validation.y) ** 2))
        if error < best_error:
            best, best_error = values.copy(), error
    return _view(best, shapes, convex), best_error


def _view(vector: Floats, shapes: Sequence[tuple[int, int]], convex: bool) -> Perceptron:
    ends = np.cumsum([(rows + 1) * width for rows, width in shapes])
    parts = zip(np.split(vector, ends[:-1]), shapes, strict=True)
    layers = [part.reshape(-1, width) for part, (_, width) in parts]
    return Perceptron([layer[:-1] for layer in layers], [layer[-1] for layer in layers], convex)


def _backward(network: Perceptron, slopes: Perceptron, z: Floats, y: Floats) -> None:
    """Write the gradient of the mean squared error into `slopes`."""
    seen = network.layer_inputs(z)
    pull = (seen[-1] @ network.weights[-1] + network.biases[-1] - y[:, None]) * (2 / len(y))
    for layer in reversed(range(len(seen))):
        np.matmul(seen[layer].T, pull, out=slopes.weights[layer])
        pull.sum(axis=0, out=slopes.biases[layer])
        if layer:
            width = len(network.biases[layer - 1])
            pull = (pull @ network.weights[layer][:width].T) * (seen[layer][:, :width] > 0)


@kernel
def _adamw(
    values: Floats,
    gradient: Floats,
    mean: Floats,
    square: Floats,
    rate: float,
    decay: float,
    step: int,
) -> None:
    corrected = rate * math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    for index in range(values.size):
        # The tiny terms keep a dead neuron's averages out of the slow, subnormal range.
        mean[index] = 0.9 * mean[index] + 0.1 * gradient[index] + 1e-100
        square[index] = 0.999 * square[index] + 0.001 * gradient[index] ** 2 + 1e-100
        move = corrected * mean[index] / (math.sqrt(square[index]) + 1e-8)
        values[index] -= rate * decay * values[index] + move
