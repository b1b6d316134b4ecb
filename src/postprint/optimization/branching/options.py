"""The options of the search and of its solves. Light enough for `--help`."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import typer

from postprint.core.checks import MAX_ITEMS, check_count, check_number, check_seed
from postprint.core.console import flags
from postprint.core.errors import check_choice

DEFAULT_TIME_LIMIT = 300.0

Objective = Literal["nodes", "time", "gap"]
Verdict = Literal["use_policy", "use_settings", "keep_default"]
Parameters = dict[str, bool | int | float | str]  # SCIP's, by name
KeepSettings = Annotated[
    bool, typer.Option("--keep-settings", help="Try no settings other than those given.")
]
SettingsName = Annotated[
    str, typer.Option(metavar="NAME", help="SCIP's settings: default, paper, lean or a .set file.")
]


@dataclass(frozen=True, kw_only=True)
class SolveOptions:
    """How a verb's many solves are run."""

    settings: SettingsName = "default"
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest that any one solve may take.")
    ] = DEFAULT_TIME_LIMIT
    jobs: flags.Jobs = 1
    cluster: flags.Cluster = None
    seed: flags.Seed = 0


@dataclass(frozen=True, kw_only=True)
class TuneOptions(SolveOptions):
    """How a program's parameters are tuned."""

    calls: Annotated[
        int, typer.Option(min=1, metavar="N", help="Sets of parameter values to try for a program.")
    ] = 24
    objective: Annotated[
        Objective,
        typer.Option(help="What to minimize. Use gap if the problems do not finish in time."),
    ] = "nodes"


@dataclass(frozen=True, kw_only=True)
class DiscoverOptions:
    """How programs are proposed, and for how long."""

    llm: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="hf/NAME or openai/MODEL. If unset, mutation proposes."),
    ] = None
    iterations: Annotated[
        int, typer.Option(min=0, metavar="N", help="The most programs to propose.")
    ] = 20
    budget: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="End the search after this much solver CPU time."),
    ] = None
    search_settings: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Settings for the policy's search alone."),
    ] = None
    keep_settings: KeepSettings = False


def check_conditions(objective: object, time_limit: object, calls: object, seed: object) -> None:
    """Refuse the options that `tune` and `discover` share, if they are wrong."""
    check_choice("objective", objective, get_args(Objective))
    check_number("time_limit", time_limit, above=0)
    check_count("calls", calls, most=MAX_ITEMS)
    check_seed(seed)
