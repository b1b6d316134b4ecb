"""`postprint stackelberg`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from postprint.core import tables
from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError, listing
from postprint.core.files import check_output, check_output_folder, check_plot, together
from postprint.core.serialization import plain
from postprint.core.tables import TableOptions
from .options import (
    GAMMA,
    MAX_STATES,
    BatchOptions,
    Gamma,
    Margin,
    MaxStates,
    OnConflict,
    OnlineOptions,
)

if TYPE_CHECKING:
    from . import Game, Hypotheses, Plan

_LOG_HELP = (
    "Past rounds: context, and type or else response with a plan_NAME column for each action."
)

_Log = Annotated[Path, typer.Option(metavar="FILE", help=_LOG_HELP)]
_Rosters = Annotated[int, typer.Option(min=0, metavar="N", help="Rosters to draw from the plan.")]
_RosterSeed = Annotated[
    int | None,
    typer.Option(
        "--seed",
        min=0,
        max=2**32 - 1,
        metavar="N",
        help="Make the rosters repeat. By default they are drawn afresh, and cannot be foreseen.",
    ),
]


_PARK = "park.csv --resources 2 --stumps contexts.csv"

app = method_app(
    "stackelberg",
    details="From payoff tables and a log: today's random plan, rosters, and what learning costs.",
    example=[
        f"postprint stackelberg plan {_PARK} --log log.csv --context q2-wet",
        "postprint stackelberg demo",
    ],
)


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
        from . import Game

        return Game.from_table(tables.read_table(self.game, options), self.resources)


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
        from . import Hypotheses

        if self.hypotheses and not self.stumps:
            return Hypotheses.from_table(tables.read_table(self.hypotheses, options))
        if self.stumps and not self.hypotheses:
            return Hypotheses.stumps(tables.read_table(self.stumps, options), game.types)
        raise InputError("the hypotheses come from --hypotheses or from --stumps. Give just one.")


@verb(
    app, example="postprint stackelberg solve park.csv --resources 2 --context q2-wet --rosters 7"
)
def solve(
    *,
    payoffs: GameFlags,
    types: Annotated[
        list[str] | None,
        typer.Option("--type", metavar="NAME", help="A type that may come. By default, all."),
    ] = None,
    prior: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of type and probability: plan for the mean."),
    ] = None,
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed if the payoffs depend on it.")
    ] = None,
    margin: Margin = None,
    rosters: _Rosters = 0,
    seed: _RosterSeed = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Find the plan with the least regret against the worst type, or under a prior."""
    check_plot(plot, inputs=[payoffs.game, prior])
    game = payoffs.read(table)
    named = flags.split_names(types, game.types) or None
    weights = tables.read_table(prior, table) if prior else None
    found = game.solve(named, context, weights, margin=margin)
    return _plan_result(found, found.sample(rosters, seed), [found.plot(plot)] if plot else [])


@verb(app, example=f"postprint stackelberg dimensions {_PARK}")
def dimensions(
    *,
    payoffs: GameFlags,
    given: ClassFlags,
    gamma: Gamma = GAMMA,
    max_states: MaxStates = MAX_STATES,
    table: TableOptions,
) -> Result:
    """Measure the most that learning can cost, and how hard the class is to learn from a sample."""
    from .api import learning_cost
    from .display import text

    game = payoffs.read(table)
    hypotheses = given.read(game, table)
    found = learning_cost.dimensions(game, hypotheses, gamma, max_states)
    return Result(found, text.describe_dimensions(found, len(hypotheses)))


@verb(app, example=f"postprint stackelberg plan {_PARK} --log log.csv --context q2-wet --rosters 1")
def plan(
    *,
    payoffs: GameFlags,
    given: ClassFlags,
    log: Annotated[Path | None, typer.Option(metavar="FILE", help=_LOG_HELP)] = None,
    context: Annotated[str, typer.Option(metavar="NAME", help="Today's context.")],
    options: OnlineOptions,
    margin: Margin = None,
    rosters: _Rosters = 0,
    seed: _RosterSeed = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the log with today's plan added. May be --log."),
    ] = None,
    new_round: Annotated[
        bool,
        typer.Option("--new-round", help="Keep today's open row, and plan a further round."),
    ] = False,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Give today's plan from the log so far, and the most that learning can still cost."""
    from . import OnlineLeader
    from .files.plan_tables import open_log, row_for, write_log

    inputs = [payoffs.game, given.hypotheses, given.stumps]
    check_plot(plot, inputs=[*inputs, log])
    with open_log(log, out, table, context=context, inputs=inputs) as rows:
        game = payoffs.read(table)
        hypotheses = given.read(game, table)
        leader = OnlineLeader(game, hypotheses, **vars(options), margin=margin)
        if rows is not None:
            leader.observe_log(rows)
        found = leader.act(context)
        row = row_for(rows, context, is_new=new_round)
        drawn = found.sample(rosters, seed, day=row)
        with together():
            files = [found.plot(plot)] if plot else []
            files += [write_log(out, rows, found, row)] if out else []
    note = ""
    if rows is not None and row < len(rows):
        note = (
            f"\n\nThis plan stands for the open round in {rows.place(row)}. For a further round, "
            "fill that row in, or give --new-round."
        )
    return _plan_result(found, drawn, files, note)


@verb(app, example=f"postprint stackelberg replay {_PARK} --log log.csv --plot regret.png")
def replay(
    *,
    payoffs: GameFlags,
    given: ClassFlags,
    log: _Log,
    on_conflict: OnConflict = "weigh",
    max_states: MaxStates = MAX_STATES,
    margin: Margin = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Show what each rule would have lost on your log."""
    from .api import learning_cost
    from .display import text

    check_plot(plot, inputs=[payoffs.game, given.hypotheses, given.stumps, log])
    game = payoffs.read(table)
    hypotheses, rows = given.read(game, table), tables.read_table(log, table)
    found = learning_cost.replay(
        game, hypotheses, rows, on_conflict=on_conflict, max_states=max_states, margin=margin
    )
    data = {name: value for name, value in vars(found).items() if name != "regrets"}
    return finish(data, text.describe_replay(found), [found.plot(plot)] if plot else [])


@verb(app, example=f"postprint stackelberg fit {_PARK} --log log.csv --out park.model")
def fit(
    *,
    payoffs: GameFlags,
    given: ClassFlags,
    log: _Log,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")],
    options: BatchOptions,
    margin: Margin = None,
    table: TableOptions,
) -> Result:
    """Keep the hypotheses that fit the log, and save a model that plans for any context."""
    from .api.batch import BatchLeader, tally

    inputs = [payoffs.game, given.hypotheses, given.stumps, log]
    check_output(out, inputs=inputs, kind="stackelberg.batch")
    game = payoffs.read(table)
    hypotheses = given.read(game, table)
    leader = BatchLeader(game, hypotheses, **vars(options), margin=margin)
    leader.fit(tables.read_table(log, table))
    data = tally(leader)
    left = leader.remaining
    summary = (
        f"After {data['rounds']:,} rounds, {len(left):,} of {len(hypotheses):,} hypotheses are "
        f"left: {listing((f'[{name}]' for name in left), limit=4)}."
    )
    return finish(data, summary, [leader.save(out)])


@verb(app, example="postprint stackelberg predict park.model contexts.csv --out plans.csv")
def predict(
    *,
    model: Annotated[Path, typer.Argument(metavar="FILE", help="A model that `fit` saved.")],
    contexts: Annotated[
        Path,
        typer.Argument(metavar="CONTEXTS", help="A table of context and, for new ones, features."),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a row for each context's plan.")
    ] = None,
    table: TableOptions,
) -> Result:
    """Give the plan for each context. With a response column added, --out's table is a log."""
    from . import BatchLeader
    from .display import text
    from .files.plan_tables import write_plans

    tables.check_table_output(out, inputs=[model, contexts])
    leader, rows = BatchLeader.load(model), tables.read_table(contexts, table)
    plans = leader.predict(rows)
    files = [write_plans(out, rows, plans)] if out else []
    return finish({"plans": plans}, text.describe_predictions(plans), files)


@verb(app, example="postprint stackelberg demo --out stackelberg-demo")
def demo(*, out: flags.DemoFolder = Path("stackelberg-demo"), seed: flags.Seed = 0) -> Result:
    """Write a synthetic park's payoffs, contexts and log, and run the ordinary commands on them."""
    from .files.examples import RESOURCES, write_park

    park, contexts, log = write_park(check_output_folder(out), seed)
    game = [park, "--resources", RESOURCES]
    learning = [*game, "--stumps", contexts, "--log", log]
    today = ["--context", "q2-wet", "--rosters", 3, "--seed", seed]
    return run_demo(
        app,
        intro="Synthetic data: a park with 5 targets, 2 patrols and 3 types of poacher.",
        inputs=[park, contexts, log],
        commands=[
            ["solve", *game, *today],
            ["dimensions", *game, "--stumps", contexts],
            ["plan", *learning, *today, "--out", out / "next.csv", "--plot", out / "coverage.png"],
            ["replay", *learning, "--plot", out / "regret.png"],
            ["fit", *learning, "--out", out / "park.model"],
            ["predict", out / "park.model", contexts, "--out", out / "plans.csv"],
        ],
    )


def _plan_result(
    found: "Plan", rosters: list[list[str]], files: list[Path], note: str = ""
) -> Result:
    from .display.text import describe_plan

    return finish({**plain(found), "rosters": rosters}, describe_plan(found, rosters) + note, files)
