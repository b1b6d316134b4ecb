"""The options of a fit and of the search for a plan. Light enough for `--help`."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from postprint.core.checks import check_count, check_number
from postprint.core.console import flags
from postprint.core.errors import InputError, check_choice

MOST_PLANS = 50

Graph = Literal["general", "stiff", "mconvex", "quadratic", "separable", "coupled"]
Structure = Literal[Graph, "tables", "dips"]
Loss = Literal["auto", "huber", "squared"]

Continuous = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help='Decisions that take fractions, or "all".')
]
Given = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The context to plan for, one row an occasion.")
]
Maximize = Annotated[
    bool, typer.Option("--maximize", help="The target is a gain, so higher is better.")
]


@dataclass(frozen=True)
class ColumnOptions:
    """What a table's columns are, beside its target."""

    features: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The decision columns. By default, all but the target."),
    ] = None
    context: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Columns that are known but not chosen, such as a date."),
    ] = None
    ignore: flags.Ignore = None
    continuous: Continuous = None
    levels: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Decisions such as 1, 10, 100, to model by rank."),
    ] = None
    weight: flags.Weight = None
    gains: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Among several targets, those where higher is better."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options of a fit that are also flags."""

    maximize: Maximize = False
    log_target: Annotated[
        bool, typer.Option("--log-target", help="Fit the logarithm of a long-tailed target.")
    ] = False
    loss: Annotated[
        Loss,
        typer.Option(
            help="auto learns the mean cost, but for a few enormous slips; squared heeds every "
            "row; huber learns a typical cost."
        ),
    ] = "auto"
    structure: Annotated[
        Literal["auto", Structure],
        typer.Option(
            metavar="NAME",
            help="auto keeps what predicts best of general, stiff, mconvex, quadratic, separable, "
            "coupled, tables and dips.",
        ),
    ] = "auto"
    epochs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Passes over the rows; about 100 if unset."),
    ] = None
    seed: flags.Seed = 0


@dataclass(frozen=True, kw_only=True)
class FitOptions(ModelOptions):
    """All arguments of `FlowNetRegressor`, which describes them, checked."""

    hidden: Sequence[int] = (8,)
    parallel_arcs: int = 4
    batch_size: int = 32
    learning_rate: float | None = None
    validation_fraction: float = 0.15
    continuous: str | Sequence[str | int] = ()
    levels: str | Sequence[str | int] = ()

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


@dataclass(frozen=True)
class RegionOptions:
    """Which plans are allowed."""

    where: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help='Such as "a + 2*b <= 10" or "mode != air". Repeatable.'),
    ] = None
    bound: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=LOW:HIGH",
            help="A decision's range; a=7 fixes it. Repeatable. A model's default is its table's.",
        ),
    ] = None


@dataclass(frozen=True)
class GoalOptions:
    """What to minimize, and among which plans."""

    objective: Annotated[
        str | None,
        typer.Option("--minimize", metavar="SUM", help='Your own objective, such as "3*a + cost".'),
    ] = None
    choose_from: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of the only plans that exist.")
    ] = None


@dataclass(frozen=True)
class SolveOptions:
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
        check_choice("trust", self.trust, ("box", "hull"))
        if not (isinstance(self.time_limit, Real) and self.time_limit > 0):
            raise InputError(f"time_limit: expected seconds above 0, found {self.time_limit!r}.")


@dataclass(frozen=True)
class QuestionOptions:
    """A planner's further questions."""

    start: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", help="Today's plan, as a table of one row."),
    ] = None
    max_change: Annotated[
        float | None, typer.Option(metavar="N", help="The most summed absolute change from it.")
    ] = None
    top: Annotated[int, typer.Option(metavar="K", help="List the K best plans.")] = 1
    differ: Annotated[
        float | None, typer.Option(metavar="M", help="The least summed difference between them.")
    ] = None
    sweep: Annotated[
        str | None,
        typer.Option(metavar="N=LOW:HIGH", help="Vary the number N in a rule, as in 20=10:30."),
    ] = None

    def __post_init__(self) -> None:
        check_question(self.start is not None, self.max_change, self.top, self.differ)


def check_question(
    has_start: bool, max_change: float | None, top: int, differ: float | None
) -> None:
    """Refuse further questions that make no sense on any model."""
    check_count("top", top, most=MOST_PLANS)
    if max_change is not None:
        check_number("max_change", max_change, most=1e15)
        if not has_start:
            raise InputError("max_change: a change from what? Give today's plan with `start`.")
    if differ is not None:
        check_number("differ", differ, above=0, most=1e15)
        if top == 1:
            raise InputError("differ: there is only one plan. Ask for more with `top`.")
