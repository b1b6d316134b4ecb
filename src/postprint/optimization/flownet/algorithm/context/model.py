"""A network whose supplies and linear term also depend on a context.

    f(x, c) = network(u) + phi(c) @ (level + tilt @ (u - origin)),  u = x - phi(c) @ shift

The supplies are then `A x + B phi(c) + b` with `B = -A shift.T`: a busy day moves the whole cost
along the decisions, and a price tilts it. For any one context this is an ordinary network with
another origin and slope, so it is convex in `x` whatever the features, and the solver needs no
change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats
from ..network import Network
from .features import Encoder, Occasion


@dataclass(frozen=True, eq=False)
class ShiftedNetwork:
    """One fit.

    Attributes:
        network: The cost in the average context.
        shift: How far each feature moves each decision, shape `(features, decisions)`.
        level: What each feature adds to the cost.
        tilt: What each feature adds to the cost of a unit of each decision.
        whole: Shifts are rounded, which keeps an M-convex network so.
    """

    network: Network
    shift: Floats
    level: Floats
    tilt: Floats
    whole: bool

    def moves(self, features: Floats) -> Floats:
        """Return how far some contexts move the decisions."""
        return np.rint(features @ self.shift) if self.whole else features @ self.shift

    def cost(self, x: Floats, features: Floats) -> Floats:
        """Return the cost of each plan, in its own context or all in one."""
        moved = x - self.moves(features)
        tilted = ((features @ self.tilt) * (moved - self.network.origin)).sum(axis=1)
        return np.asarray(self.network.evaluate(moved) + features @ self.level + tilted)

    def given(self, features: Floats) -> Network:
        """Return the network of one context."""
        network = self.network
        return replace(
            network,
            origin=network.origin + self.moves(features),
            center=network.center + float(features @ self.level),
            slope=network.slope + features @ self.tilt * network.spread / network.scale,
        )

    def to_arrays(self, prefix: str = "") -> dict[str, NDArray[Any]]:
        """Return the parameters as arrays, for saving."""
        arrays = {**self.network.to_arrays(), "shift": self.shift, "level": self.level}
        if self.tilt.any():
            arrays["tilt"] = self.tilt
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
        tilt = own.get("tilt", np.zeros_like(shift))
        if {shift.shape, tilt.shape} != {(*level.shape, *network.origin.shape)} or not all(
            np.isfinite(part).all() for part in (shift, level, tilt)
        ):
            raise ValueError("the context's effects do not match the network")
        return cls(network, shift, level, tilt, whole)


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

    def average(self, occasion: Occasion) -> Floats:
        """Return all of a context's features, with what is blank taken to be average."""
        return np.asarray(self.encoder.with_products(np.nan_to_num(occasion.features)[None])[0])
