"""The paper's convex baseline, `T * log(sum(exp((A z + b) / T)))`, and its program."""

from dataclasses import dataclass

import numpy as np
import scipy.optimize
import scipy.special
from scipy import sparse

from postprint.core.arrays import Floats
from ...algorithm.minimize.milp import Program
from ...algorithm.standardized import Samples

_PIECES = 100
_TEMPERATURES = 0.05, 0.3, 2.0
# Tangents so close stay within 2% of the exponential, and so within T / 50 of the output.
_TANGENTS = np.arange(-10, 0.1, 0.4)


@dataclass(frozen=True)
class LogSumExp:
    """A smooth maximum of planes, in standard units. The last row of `planes` is `b`."""

    planes: Floats
    temperature: float

    def predict(self, z: Floats) -> Floats:
        """Return the output for each row."""
        heights = (z @ self.planes[:-1] + self.planes[-1]) / self.temperature
        return np.asarray(self.temperature * scipy.special.logsumexp(heights, axis=1))

    def formulate(self, decisions: Program, scale: Floats, shift: Floats) -> Program:
        """Return a program that minimizes the output, for the input `scale * decisions + shift`.

        The output is the least `t` with `sum(exp(u)) <= 1`, for `u = (A z + b - t) / T`. Tangents
        stand in for each exponential, so only the decisions are whole.
        """
        slopes, count = self.planes[:-1].T, self.planes.shape[1]
        level = -(slopes @ shift + self.planes[-1])
        program = decisions.with_variables(np.eye(1, count + 1)[0], -np.inf, np.inf)
        own = np.column_stack([-np.ones(count), -self.temperature * np.eye(count)])
        program = program.with_rows(slopes * scale, own, low=level, high=level)
        program = program.with_variables(np.zeros(count), 0.0, 1.0)
        rises, eye = np.exp(_TANGENTS), sparse.eye_array(count)
        above = sparse.hstack([sparse.kron(x[:, None], eye) for x in (-rises, 1 + 0 * rises)])
        low = np.repeat(rises * (1 - _TANGENTS), count)
        program = program.with_rows(np.zeros((len(low), 0)), above, low=low, high=np.inf)
        return program.with_rows(np.zeros((1, 0)), np.ones((1, count)), low=0.0, high=1.0)


def train_log_sum_exp(
    training: Samples, validation: Samples, *, iterations: int, seed: int
) -> LogSumExp:
    """Train by L-BFGS at three temperatures, and return what did best on the validation rows."""
    z = np.column_stack([training.z, np.ones(len(training))])
    start = np.random.default_rng(seed).normal(0, z.shape[1] ** -0.5, z.shape[1] * _PIECES)

    def loss(values: Floats, temperature: float) -> tuple[float, Floats]:
        heights = z @ values.reshape(-1, _PIECES) / temperature
        shares = np.exp(np.maximum(heights - (top := heights.max(axis=1))[:, None], -50))
        errors = temperature * (top + np.log(total := shares.sum(axis=1))) - training.y
        return float(errors @ errors / 2), ((z.T * (errors / total)) @ shares).ravel()

    seen = []
    for temperature in _TEMPERATURES:
        values = start
        for _ in range(10):
            options = {"maxiter": max(iterations // 10, 1)}
            found = scipy.optimize.minimize(
                loss, values, (temperature,), "L-BFGS-B", jac=True, options=options
            )
            seen.append(LogSumExp((values := found.x).reshape(-1, _PIECES), temperature))
    return min(
        seen, key=lambda one: float(np.mean((one.predict(validation.z) - validation.y) ** 2))
    )
