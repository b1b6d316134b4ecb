"""A fitted network, with all that is needed to use it in the user's own terms."""

from dataclasses import dataclass, field

import numpy as np

from postprint.core.arrays import Floats, Mask
from ..options import Graph
from .columns import Columns
from .constraints import Constraint
from .forms import Form
from .network import Network
from .nonconvex.parts import Parts


@dataclass(frozen=True)
class Target:
    """The observed column, and how it becomes the convex *cost* that the network models."""

    name: str
    maximize: bool = False
    log: bool = False

    @property
    def sign(self) -> float:
        """What turns a cost back into the target, or into its logarithm."""
        return -1.0 if self.maximize else 1.0

    @property
    def modelled(self) -> str:
        """The quantity that scores, exports and embeddings concern."""
        return f"log {self.name}" if self.log else self.name

    def to_cost(self, observed: Floats) -> Floats:
        """Convert observations."""
        return self.sign * (np.log(observed) if self.log else observed)

    def from_cost(self, cost: Floats | float) -> Floats:
        """Convert the network's values to the target's own units."""
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(self.sign * cost) if self.log else self.sign * cost)


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A network and the rows that it learned from.

    Attributes:
        network: The rounded model.
        structure: Its graph.
        columns: The decisions.
        target: The observed column.
        x: The training rows, in model units.
        observed: Their targets.
        held_out: Marks the rows that were kept for validation.
        validation_rmse: The error on those rows, in units of cost; `None` if there were none.
        relations: Linear equations that all rows satisfy.
        form: The changes of scale between model units and the network, and from it to the cost.
        parts: What the model has beside the network, if it is not convex.
    """

    network: Network
    structure: Graph
    columns: Columns
    target: Target
    x: Floats
    observed: Floats
    held_out: Mask
    validation_rmse: float | None = None
    relations: tuple[Constraint, ...] = ()
    form: Form = field(default_factory=Form)
    parts: Parts = field(default_factory=Parts)

    def outputs(self, x: Floats) -> Floats:
        """Return the model's values for rows in model units, before `form` makes costs of them."""
        return self.parts.evaluate(self.network, self.form.inputs(x))

    def cost(self, x: Floats) -> Floats:
        """Return the predicted cost of rows in model units."""
        return self.form.cost(self.outputs(x))

    def predict(self, x: Floats) -> Floats:
        """Return the target's predicted value for rows in model units."""
        return self.target.from_cost(self.cost(x))

    def with_usual_sign(self, values: Floats) -> Floats:
        """Return values of the target, with 0 in place of any whose sign no row has."""
        low = 0.0 if self.observed.min() >= 0 else -np.inf
        return np.asarray(np.clip(values, low, 0.0 if self.observed.max() <= 0 else np.inf))
