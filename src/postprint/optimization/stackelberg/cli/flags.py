"""The groups of flags that stackelberg's verbs share, and what they stand for."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from postprint.core.errors import InputError
from postprint.core.tables import TableOptions

if TYPE_CHECKING:
    from .. import Game, Hypotheses

LOG_HELP = (
    "Past rounds: context, and type or else response with a plan_NAME column for each action."
)

Log = Annotated[Path, typer.Option(metavar="FILE", help=LOG_HELP)]
Rosters = Annotated[int, typer.Option(min=0, metavar="N", help="Rosters to draw from the plan.")]
RosterSeed = Annotated[
    int | None,
    typer.Option(
        "--seed",
        min=0,
        max=2**32 - 1,
        metavar="N",
        help="Make the rosters repeat. By default they are drawn afresh, and cannot be foreseen.",
    ),
]


@dataclass(frozen=True)
class GameFlags:
    """Where the payoffs are."""

    game: Annotated[
        Path, typer.Argument(metavar="GAME", help="A table of a security or a matrix game.")
    ]
    resources: Annotated[
        int | None,
        typer.Option(metavar="M", help="In a security game, the targets covered at once."),
    ] = None

    def read(self, options: TableOptions) -> "Game":
        """Read the game."""
        from postprint.core.tables import read_table
        from .. import Game

        return Game.from_table(read_table(self.game, options), self.resources)


@dataclass(frozen=True)
class ClassFlags:
    """Where the hypotheses come from."""

    hypotheses: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of hypothesis, context and type.")
    ] = None
    stumps: Annotated[
        Path | None,
        typer.Option(
            metavar="CONTEXTS", help="Or a table of context and features: take all one-split rules."
        ),
    ] = None

    def read(self, game: "Game", options: TableOptions) -> "Hypotheses":
        """Read or grow the class."""
        from postprint.core.tables import read_table
        from .. import Hypotheses

        if self.hypotheses and not self.stumps:
            return Hypotheses.from_table(read_table(self.hypotheses, options))
        if self.stumps and not self.hypotheses:
            return Hypotheses.stumps(read_table(self.stumps, options), game.types)
        raise InputError("the hypotheses come from --hypotheses or from --stumps. Give just one.")
