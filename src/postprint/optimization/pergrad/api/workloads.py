"""What the commands need of a model, whichever its framework."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ..algorithm.estimators import Estimators
from ..algorithm.statistics import Leaf
from ..options import Level


@dataclass(frozen=True)
class Variant:
    """One way to get a batch's gradient, ready to be timed.

    Attributes:
        run: Returns, when the work is done, the mean square of each parameter's per-example
            gradients, or `None` if that is not what it computes.
        temp_bytes: Its scratch memory, where the compiler tells.
    """

    run: Callable[[], Sequence[Any] | None]
    temp_bytes: int | None = None


class Workload(Protocol):
    """A model with its loss."""

    @property
    def on_cpu(self) -> bool:
        """Whether it runs on the CPU."""

    def explain(self, batch: Any, level: Level) -> list[Leaf]:
        """Return each parameter's plan."""

    def measure(self, batches: Iterable[Any], level: Level) -> Estimators:
        """Return mean squares and norms over all the batches, in dicts by parameter name."""

    def to_numpy(self, array: Any) -> Any:
        """Return one of the framework's arrays as NumPy's."""

    def gradient_bytes(self, batch: Any) -> int:
        """Return the size of all the batch's per-example gradients together."""

    def single_gradients(self, batch: Any) -> Iterable[Sequence[Any]]:
        """Yield each example's gradient by plain differentiation."""

    def variants(self) -> dict[str, Callable[[Any], Variant]]:
        """Return, by name, the functions that prepare each variant for a batch."""

    def train(
        self, optimizer: str, steps: Iterable[tuple[Any, float]], held_out: Sequence[Any], seed: int
    ) -> float:
        """Train a copy on each batch at its learning rate, and return its held-out loss."""
