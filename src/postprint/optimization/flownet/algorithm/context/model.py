"""A network whose supplies and linear term also depend on a context.

    f(x, c) = network(x - phi(c) @ shift) + phi(c) @ level

The supplies are then `A x + B phi(c) + b` with `B = -A shift.T`: a busy day moves the whole cost
along the decisions. For any one context this is an ordinary network with another origin, so it is
convex in `x` whatever the features, and the solver needs no change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats
from ..network import Network
from .features import Encoder


@dataclass(frozen=True, eq=False)
class ShiftedNetwork:
    """One fit.

    Attributes:
        network: The cost in the average context.
        shift: How far each feature moves each decision, shape `(features, decisions)`.
        level: What each feature adds to the cost.
        whole: Shifts are rounded, which keeps an M-convex network so.
    """

    network: Network
    shift: Floats
    level: Floats
    whole: bool

    def moves(self, features: Floats) -> Floats:
        """Return how far some contexts move the decisions."""
        return np.rint(features @ self.shift) if self.whole else features @ self.shift

    def cost(self, x: Floats, features: Floats) -> Floats:
        """Return the cost of each plan, in its own context or all in one."""
        return self.network.evaluate(x - self.moves(features)) + features @ self.level

    def given(self, features: Floats) -> Network:
        """Return the network of one context."""
        origin, level = self.network.origin + self.moves(features), float(features @ self.level)
        return replace(self.network, origin=origin, center=self.network.center + level)

    def to_arrays(self, prefix: str = "") -> dict[str, NDArray[Any]]:
        """Return the parameters as arrays, for saving."""
        arrays = {**self.network.to_arrays(), "shift": self.shift, "level": self.level}
        return {f"{prefix}{name}": array for name, array in arrays.items()}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, NDArray[Any]], prefix: str = "", *, whole: bool
    ) -> "ShiftedNetwork":
        """Rebuild and check saved parameters."""
        own = {
            name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)
        }
        network, shift, level = Network.from_arrays(own), own["shift"], own["level"]
        if shift.shape != (*level.shape, *network.origin.shape) or not (
            np.isfinite(shift).all() and np.isfinite(level).all()
        ):
            raise ValueError("the context's effects do not match the network")
        return cls(network, shift, level, whole)


@dataclass(frozen=True, eq=False)
class ContextModel:
    """All that a fit with context has beyond a `Surrogate`.

    Attributes:
        encoder: The features of a context.
        features: Those of the training rows.
        habit: How the table's own decisions follow the features, shaped like a shift.
        fit: The fit to all rows.
        folds: The fits that each left some rows out. Their spread shows how sure `fit` is.
        misfit: By how much its held-out squared error exceeds that of boosted trees, or 0.
    """

    encoder: Encoder
    features: Floats
    habit: Floats
    fit: ShiftedNetwork
    folds: list[ShiftedNetwork]
    misfit: float
