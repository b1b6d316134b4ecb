"""The options of a fit to a file, which are the verbs' flags. Light enough for `--help`."""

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
        float | None,
        typer.Option(metavar="X", help="L2 penalty on the mean loss. In a fit, 1/rows if unset."),
    ] = None
    l1: Annotated[float, typer.Option(metavar="X", help="L1 penalty on the mean loss.")] = 0.0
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
        check_number("l2", self.l2 or 0)
        check_number("l1", self.l1)


@dataclass(frozen=True)
class MethodOptions:
    """Which method visits the rows, and in what order."""

    method: Annotated[
        Literal["saga", "sag", "iag"], typer.Option(help="The solver. iag is sag in a fixed order.")
    ] = "saga"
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
