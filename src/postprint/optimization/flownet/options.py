"""The options of a fit, checked once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from postprint.core.checks import check_count, check_number
from postprint.core.errors import InputError, check_choice
from postprint.optimization.flownet.algorithm.standardized import Loss
from postprint.optimization.flownet.algorithm.structures import Structure


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`FlowNetRegressor` describes the fields."""

    structure: str = "auto"
    hidden: Sequence[int] = (8,)
    parallel_arcs: int = 4
    epochs: int | None = None
    batch_size: int = 32
    learning_rate: float | None = None
    validation_fraction: float = 0.15
    maximize: bool = False
    continuous: str | Sequence[str | int] = ()
    levels: str | Sequence[str | int] = ()
    log_target: bool = False
    loss: Loss = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("structure", self.structure, ("auto", *get_args(Structure)))
        check_choice("loss", self.loss, get_args(Loss))
        if not isinstance(self.hidden, Sequence):
            raise InputError(f"hidden: expected layer sizes such as (8,), found {self.hidden!r}.")
        for size in self.hidden:
            check_count("hidden", size, most=1_000)
        check_count("parallel_arcs", self.parallel_arcs, most=1_000)
        check_count("batch_size", self.batch_size)
        if self.epochs is not None:
            check_count("epochs", self.epochs)
        rate, fraction = self.learning_rate, self.validation_fraction
        if rate is not None:
            check_number("learning_rate", rate, above=0, most=10)
        check_number("validation_fraction", fraction, below=1)
        if self.structure == "auto" and not fraction:
            raise InputError(
                'validation_fraction: "auto" chooses on held-out rows, and 0 leaves none. '
                "Raise it, or name a structure."
            )
