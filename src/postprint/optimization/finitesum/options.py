"""The options of a fit to a file, which are the verbs' flags. Light enough for `--help`."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from postprint.core.checks import check_number
from postprint.core.console import flags
from postprint.core.errors import InputError

Data = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="A table (CSV, xlsx, JSON, Parquet) or an svmlight file."),
]
Step = Annotated[
    str,
    typer.Option(metavar="SIZE", help="auto (fast), safe or paper (proven, slow), or a number."),
]


@dataclass(frozen=True)
class TaskOptions:
    """What to learn from a file."""

    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column to learn. svmlight files need none."),
    ] = None
    loss: Annotated[
        Literal["logistic", "squared"] | None,
        typer.Option(help="logistic (the default) for classes, squared for amounts."),
    ] = None
    l2: Annotated[
        str | None,
        typer.Option(
            metavar="X",
            help="L2 penalty on the mean loss. In a fit, 1/rows if unset, or auto to choose it.",
        ),
    ] = None
    l1: Annotated[
        str | None,
        typer.Option(metavar="X", help="L1 penalty on the mean loss. In a fit, auto chooses it."),
    ] = None
    weight: flags.Weight = None
    features: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The columns to learn from. By default, all the others."),
    ] = None
    ignore: flags.Ignore = None
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns whose numbers are categories.")
    ] = None

    def __post_init__(self) -> None:
        l1, l2 = self.penalty("l1"), self.penalty("l2")
        if self.chosen and (l1 or l2):
            raise InputError(
                "`l1` and `l2` are chosen together. Make both auto, or leave the other one out."
            )

    @property
    def chosen(self) -> list[str]:
        """The penalties that cross-validation is to choose."""
        return [name for name in ("l1", "l2") if getattr(self, name) == "auto"]

    def penalty(self, name: str) -> float | None:
        """Return `l1` or `l2`, if it was given as a number."""
        given = getattr(self, name)
        if given in (None, "auto"):
            return None
        with contextlib.suppress(ValueError):
            given = float(given)
        return check_number(name, given, remedy="Give one, or in a fit, auto.")


@dataclass(frozen=True)
class FitOptions:
    """When a fit stops, and how it is scored."""

    tolerance: Annotated[
        float, typer.Option(metavar="X", help="About the relative error left in the predictions.")
    ] = 1e-4
    epochs: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most passes over the rows.")
    ] = 1000
    folds: Annotated[
        int,
        typer.Option(min=0, max=100, metavar="N", help="Folds for the held-out score; 0 for none."),
    ] = 5

    def __post_init__(self) -> None:
        check_number("tolerance", self.tolerance)
        if self.folds == 1:
            raise InputError("folds: one fold leaves no row to learn from. Give 0, or 2 or more.")


@dataclass(frozen=True)
class MethodOptions:
    """Which method visits the rows, and in what order."""

    method: Annotated[
        Literal["auto", "saga", "sag", "iag"] | None,
        typer.Option(help="The solver: auto if unset, or to certify, saga. iag is sag in a cycle."),
    ] = None
    sampling: Annotated[
        Literal["auto", "iid", "shuffle", "cyclic", "importance"],
        typer.Option(help="The order of the rows."),
    ] = "auto"
    chain: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Follow a Markov chain instead: a square table of probabilities, from each row "
            "of DATA (down) to each (across).",
        ),
    ] = None
    seed: flags.Seed = 0

    def __post_init__(self) -> None:
        if self.chain and self.sampling != "auto":
            raise InputError("`chain` and `sampling` both set the order. Give only one.")
