"""The arguments and flags that several of branching's verbs share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from postprint.core.console import flags
from postprint.core.errors import InputError

PolicyName = Annotated[
    str,
    typer.Argument(metavar="POLICY", help="A .branch file, or a built-in policy: start, general."),
]
Files = Annotated[
    list[Path],
    typer.Argument(metavar="FILES...", help="MPS, LP or other files that SCIP reads, or folders."),
]
PolicyOut = Annotated[Path, typer.Option(metavar="P.branch", help="The policy file to write.")]
Settings = Annotated[
    str, typer.Option(metavar="NAME", help="SCIP's settings: default, paper, lean or a .set file.")
]
Calls = Annotated[
    int, typer.Option(min=1, metavar="N", help="Sets of parameter values to try for a program.")
]
Objective = Annotated[
    Literal["nodes", "time", "gap"],
    typer.Option(help="What to minimize. Use gap if the problems do not finish in the time limit."),
]


@dataclass(frozen=True)
class SolveFlags:
    """How a verb's many solves are run."""

    settings: Settings = "default"
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest that any one solve may take.")
    ] = 300
    jobs: flags.Jobs = 1
    cluster: flags.Cluster = None
    seed: flags.Seed = 0


def parse_size(text: str) -> tuple[int, int]:
    """Read `--size A,B`."""
    try:
        first, second = map(int, text.split(","))
    except ValueError:
        raise InputError(
            f'--size: expected two whole numbers, found "{text}". Write it as in 50,200.'
        ) from None
    return first, second
