"""The options of the two leaders, which are also flags. Light enough for `--help`."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import typer

from postprint.core.checks import check_number
from postprint.core.errors import check_choice

GAMMA, MAX_STATES = 0.05, 20_000

ConflictRule = Literal["weigh", "error", "best"]
OnlineRule = Literal["auto", "ssoa", "halving", "myopic"]
BatchRule = Literal["guarded", "minimax"]

OnConflict = Annotated[
    ConflictRule,
    typer.Option(
        help="If the log fits no hypothesis: weigh them by their fit, refuse the log, or keep "
        "those with the fewest mistakes."
    ),
]
Margin = Annotated[
    float | None,
    typer.Option(
        metavar="AMOUNT",
        help="Expect any response within this much of the follower's best payoff. By default, "
        "only ties. 0 gives the textbook plan, whose ties go your way.",
    ),
]
Gamma = Annotated[
    float,
    typer.Option(metavar="G", help="Acceptable regret, as a share of the leader's payoff range."),
]
MaxStates = Annotated[
    int, typer.Option(min=1, metavar="N", help="The most sets of hypotheses to solve exactly.")
]


@dataclass(frozen=True)
class OnlineOptions:
    """The arguments of `OnlineLeader`, checked."""

    rule: Annotated[
        OnlineRule,
        typer.Option(help="auto is ssoa, which is optimal, or halving if the class is too large."),
    ] = "auto"
    on_conflict: OnConflict = "weigh"
    max_states: MaxStates = MAX_STATES

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, get_args(OnlineRule))
        check_choice("on_conflict", self.on_conflict, get_args(ConflictRule))


@dataclass(frozen=True)
class BatchOptions:
    """The arguments of `BatchLeader`, checked."""

    gamma: Gamma = GAMMA
    rule: Annotated[
        BatchRule,
        typer.Option(help="minimax always hedges; guarded only if regret stays within --gamma."),
    ] = "guarded"
    on_conflict: OnConflict = "weigh"

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, get_args(BatchRule))
        check_choice("on_conflict", self.on_conflict, get_args(ConflictRule))
        object.__setattr__(self, "gamma", check_gamma(self.gamma))


def check_margin(margin: float | None) -> float | None:
    """Refuse a margin that is no amount."""
    remedy = "It is in the units of the follower's payoffs."
    return None if margin is None else check_number("margin", margin, remedy=remedy)


def check_gamma(gamma: float) -> float:
    """Refuse a cut-off that is no share of the leader's range."""
    remedy = "It is a share of the range of the leader's payoffs."
    return check_number("gamma", gamma, most=1, remedy=remedy)
