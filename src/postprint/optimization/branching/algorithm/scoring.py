"""Run a program's steps over all candidates, and pick the best.

One compiled interpreter serves every program. NumPy would spend more on calling its functions
than SCIP spends on a small node.
"""

from typing import NamedTuple

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.compilation import inlined, kernel
from .features import FEATURES
from .language import Operation, Program


class Tape(NamedTuple):
    """A program as arrays.

    Attributes:
        code: Each step's operation and three operands, shape `(steps, 4)`.
        constants: Each step's number, feature index or exponent.
        wanted: For each feature, whether it is read.
    """

    code: Integers
    constants: Floats
    wanted: Mask


def make_tape(program: Program) -> Tape:
    """Lay out a program, with its parameters at their current values."""
    code = np.zeros((len(program.steps), 4), dtype=np.int64)
    constants = np.empty(len(program.steps))
    for index, (operation, operands, constant) in enumerate(program.steps):
        if operation == Operation.PARAMETER:
            operation, constant = Operation.NUMBER, program.parameters[int(constant)].value
        code[index, : 1 + len(operands)] = operation, *operands
        constants[index] = constant
    return Tape(code, constants, np.isin(list(FEATURES), program.features))


@kernel
def choose(code: Integers, constants: Floats, features: Floats) -> int:
    """Return the first candidate with the highest score. Scores that are not finite rank last."""
    best, highest = 0, -np.inf
    for candidate, value in enumerate(score(code, constants, features)):
        if np.isfinite(value) and value > highest:
            best, highest = candidate, value
    return best


@kernel
def score(code: Integers, constants: Floats, features: Floats) -> Floats:
    """Return each candidate's score, from features of shape `(len(FEATURES), candidates)`."""
    count = features.shape[1]
    values = np.zeros((len(code), count))
    for step in range(len(code)):
        operation, constant, out = code[step, 0], constants[step], values[step]
        x, y, z = values[code[step, 1]], values[code[step, 2]], values[code[step, 3]]
        if operation == Operation.FEATURE:
            for i in range(count):
                out[i] = features[int(constant), i]
        elif operation == Operation.MEAN or operation == Operation.NORM:
            low, high, mean = _summarize(x)
            for i in range(count):
                if operation == Operation.MEAN:
                    out[i] = mean
                else:
                    out[i] = (x[i] - low) / (high - low) if high > low else x[i] - x[i]
        else:
            for i in range(count):
                out[i] = _apply(operation, x[i], y[i], z[i], constant)
    return values[-1]  # type: ignore[no-any-return]


@inlined
def _summarize(x: Floats) -> tuple[float, float, float]:
    """Leave out what is not finite, so that one such candidate spoils no other's score."""
    low, high, total, count = np.inf, -np.inf, 0.0, 0.0
    for value in x:
        if np.isfinite(value):
            low, high, total, count = min(low, value), max(high, value), total + value, count + 1
    return low, high, total / count


@inlined
def _apply(operation: int, x: float, y: float, z: float, constant: float) -> float:
    if operation == Operation.NUMBER:
        return constant
    if operation == Operation.ADD:
        return x + y
    if operation == Operation.SUBTRACT:
        return x - y
    if operation == Operation.MULTIPLY:
        return x * y
    if operation == Operation.DIVIDE:
        return x / y if y != 0 else 0.0
    if operation == Operation.POWER:
        return 0.0 if x == 0 and constant < 0 else float(np.power(x, constant))
    if operation == Operation.NEGATE:
        return -x
    if operation == Operation.LESS:
        return 1.0 if x < y else 0.0
    if operation == Operation.AT_MOST:
        return 1.0 if x <= y else 0.0
    if operation == Operation.GREATER:
        return 1.0 if x > y else 0.0
    if operation == Operation.AT_LEAST:
        return 1.0 if x >= y else 0.0
    if operation == Operation.EQUAL:
        return 1.0 if x == y else 0.0
    if operation == Operation.UNEQUAL:
        return 1.0 if x != y else 0.0
    if operation == Operation.ABS:
        return abs(x)
    if operation == Operation.SQRT:
        return float(np.sqrt(abs(x)))
    if operation == Operation.LOG1P:
        return float(np.log1p(abs(x)))
    if operation == Operation.EXP:
        return float(np.exp(x))
    if operation == Operation.TANH:
        return float(np.tanh(x))
    if operation == Operation.MIN:
        return float(np.minimum(x, y))
    if operation == Operation.MAX:
        return float(np.maximum(x, y))
    return y if x != 0 else z
