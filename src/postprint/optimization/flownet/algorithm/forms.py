"""The changes of scale around a network that `auto` tries. Nothing outside the model sees them."""

from dataclasses import dataclass, field

import numpy as np

from postprint.core.arrays import Floats
from .columns import MOST_LEVELS, Columns

_UNEVEN = 0.15  # how far, as a share of the range, some value must lie from its rank's place
_LOG_SPAN = 2.0  # over a narrower ratio of costs, a logarithm is nearly a straight line


@dataclass(frozen=True, eq=False)
class Form:
    """`cost(x) = link(network(ranks(x)))`.

    Attributes:
        ranked: The tried values of each column that the network sees by rank, by position. A value
            between two of them falls between their ranks, and one beyond them counts as the last.
        log: The network gives the cost's logarithm.
    """

    ranked: dict[int, Floats] = field(default_factory=dict)
    log: bool = False

    @property
    def changes(self) -> int:
        """How many of the two changes it makes."""
        return bool(self.ranked) + self.log

    def inputs(self, x: Floats) -> Floats:
        """Return what the network sees of some plans."""
        x = x.copy() if self.ranked else x
        for index, values in self.ranked.items():
            x[:, index] = np.interp(x[:, index], values, np.arange(len(values)))
        return x

    def outputs(self, cost: Floats) -> Floats:
        """Return what the network should give for these costs."""
        return np.log(cost) if self.log else cost

    def cost(self, outputs: Floats) -> Floats:
        """Convert the network's values."""
        return np.exp(np.minimum(outputs, 300)) if self.log else outputs


def plain_form(x: Floats, columns: Columns) -> Form:
    """Return the form that changes only what no solver could take: a few, far-flung values."""
    wide = {int(index): np.unique(x[:, index]) for index in np.flatnonzero(columns.wide)}
    return Form({index: values for index, values in wide.items() if len(values) <= MOST_LEVELS})


def forms_to_try(x: Floats, cost: Floats, columns: Columns, *, may_log: bool) -> list[Form]:
    """Return the plain form, and then those that may suit a table better."""
    plain = plain_form(x, columns).ranked
    uneven = {
        index: values
        for index, values in enumerate(map(np.unique, x.T))
        if index not in plain and _are_uneven_settings(values, len(x))
    }
    rankings = [plain, plain | uneven] if uneven else [plain]
    logs = [False, True] if may_log and 0 < _LOG_SPAN * cost.min() < cost.max() else [False]
    return [Form(ranked, log) for log in logs for ranked in rankings]


def _are_uneven_settings(values: Floats, rows: int) -> bool:
    if not 3 <= len(values) <= min(MOST_LEVELS, rows / 3):
        return False
    place = (values - values[0]) / (values[-1] - values[0])
    return bool(np.abs(place - np.linspace(0, 1, len(values))).max() > _UNEVEN)
