"""The groups of flags that several of flownet's verbs share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from postprint.core.console import flags
from postprint.core.errors import InputError

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` or `run` saved.")]
Continuous = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help='Decisions that take fractions, or "all".')
]
Maximize = Annotated[
    bool, typer.Option("--maximize", help="The target is a gain, so higher is better.")
]


@dataclass(frozen=True)
class FitFlags:
    """What to learn from a table, and how."""

    features: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The decision columns. By default, all but the target."),
    ] = None
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Columns to leave out, such as an id.")
    ] = None
    continuous: Continuous = None
    levels: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Decisions such as 1, 10, 100, to model by rank."),
    ] = None
    weight: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of row weights.")
    ] = None
    maximize: Maximize = False
    log_target: Annotated[
        bool, typer.Option("--log-target", help="Fit the logarithm of a long-tailed target.")
    ] = False
    loss: Annotated[
        Literal["auto", "huber", "squared"],
        typer.Option(
            help="auto learns the mean cost, but for a few enormous slips; squared heeds every "
            "row; huber learns a typical cost."
        ),
    ] = "auto"
    structure: Annotated[
        Literal["auto", "general", "stiff", "mconvex", "quadratic"],
        typer.Option(
            help="The network's shape. auto races all four, and tries ranks and logarithms."
        ),
    ] = "auto"
    epochs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Passes over the rows; about 100 if unset."),
    ] = None
    seed: flags.Seed = 0


@dataclass(frozen=True)
class RegionFlags:
    """Which plans are allowed."""

    where: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help='A constraint, such as "a + 2*b <= 10". Repeatable.'),
    ] = None
    bound: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=LOW:HIGH",
            help="A decision's range; a=7 fixes it. Repeatable. A model's default is its table's.",
        ),
    ] = None


@dataclass(frozen=True)
class SolveFlags:
    """How far to search."""

    trust: Annotated[
        Literal["box", "hull"],
        typer.Option(help="hull keeps the plan to mixtures of the table's rows."),
    ] = "box"
    time_limit: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="The longest search. It then gives its best plan and gap."
        ),
    ] = 60

    def __post_init__(self) -> None:
        if not self.time_limit > 0:  # known before a fit starts
            raise InputError(f"--time-limit: expected seconds above 0, found {self.time_limit}.")
