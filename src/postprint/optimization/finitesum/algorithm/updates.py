"""SAG, SAGA and IAG as one update, on any finite sum.

With y_i the last gradient of f_i, and m their mean, a step that visits i takes

    D = grad f_i(x) - y_i,    x <- x - a (m + scale * D)

where the scale is 1 for SAGA, and 1 / N for SAG and IAG.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from .inputs import reported_as_input

_GRADIENT_ERROR = 1e-5  # relative; the user's gradients may be in single precision


class Run:
    """The point, each component's last gradient, and when that was stored."""

    def __init__(self, grad: Callable[[int, Floats], ArrayLike], x0: ArrayLike, n: int) -> None:
        with reported_as_input():
            self.x = np.array(x0, dtype=np.float64)
        if not np.isfinite(self.x).all():
            raise InputError("x0: found NaN or infinity. Start from a finite point.")
        self._grad = grad
        self.table = [self.gradient(i) for i in range(n)]
        self.mean = sum(self.table, np.zeros_like(self.x)) / n
        self.visited, self.max_delay = [0] * n, 0
        self.start, self.first_gradient = self.x, self.mean.copy()
        self._longest_gradient = float(max(map(np.linalg.norm, self.table)))

    def gradient(self, i: int) -> Floats:
        """Return one component's gradient here."""
        # Both are copies: the function may change its argument, or reuse its result.
        gradient = np.array(self._grad(i, self.x.copy()), dtype=np.float64)
        if gradient.shape != self.x.shape:
            raise InputError(
                f"grad({i}, x): expected the shape of x0, {self.x.shape}, found {gradient.shape}."
            )
        if not np.isfinite(gradient).all():
            raise InputError(
                f"grad({i}, x): found NaN or infinity, where the largest entry of x is "
                f"{np.abs(self.x).max():.3g}. If that is huge the run diverged: raise the "
                "smoothness, or take a smaller step."
            )
        return gradient

    def take_step(self, k: int, i: int, size: float, scale: float) -> None:
        """Take step `k`, which visits component `i`."""
        gradient = self.gradient(i)
        change = gradient - self.table[i]
        self.x = self.x - size * (self.mean + scale * change)
        self.mean += change / len(self.table)
        self.max_delay = max(self.max_delay, k - self.visited[i])
        self.table[i], self.visited[i] = gradient, k

    def refutation(self, gradient: Floats, smoothness: float, mu: float) -> str | None:
        """Say which constant the true gradients, here and at the start, show to be wrong."""
        move, change = self.x - self.start, gradient - self.first_gradient
        distance, length, reach = map(np.linalg.norm, (move, change, self.x))
        error = _GRADIENT_ERROR * (self._longest_gradient + smoothness * (reach + distance))
        if length > smoothness * distance + error:
            return f"smoothness: it is at least {length / distance:.3g}, not {smoothness:g}."
        if mu and (bend := np.vdot(move, change)) < (mu * distance - error) * distance:
            return f"mu: it is at most {bend / distance**2:.3g}, not {mu:g}."
        return None
