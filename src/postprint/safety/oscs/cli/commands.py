"""`postprint oscs`. Heavy imports are inside the verbs, so that `--help` stays quick."""

import contextlib
import dataclasses
import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from postprint.core.console import Redirected, Result, finish, flags, method_app, run_demo, verb
from postprint.core.console.verbs import current_session
from postprint.core.errors import InputError
from postprint.core.extras import require
from postprint.core.files import check_output, check_output_folder, check_plot, together
from postprint.core.tables import TableOptions
from ..display.text import (
    describe_calibration,
    describe_evaluation,
    describe_status,
    describe_totals,
)
from ..options import GateOptions
from . import pipes
from .signals import stopping_on_signals

app = method_app(
    "oscs",
    details="The false-acceptance rate is attacks accepted / all items accepted. It is not the "
    "share of attacks that get through.",
    example=["postprint oscs demo", "postprint oscs fit benign.csv --out gate.json"],
)

_GATE_HELP = "The file that `fit` wrote."
_Benign = Annotated[
    Path,
    typer.Argument(
        metavar="BENIGN", help="Scores of benign traffic: a table, NPY, or one number a line."
    ),
]
_State = Annotated[Path | None, typer.Option(metavar="GATE", help="GATE, as a flag.")]
_Column = Annotated[str, typer.Option("--column", metavar="COLUMN", help="The column of scores.")]
_CheckpointEvery = Annotated[
    int,
    typer.Option(min=1, metavar="N", help="Flush to disk after so many items, and within 5 s."),
]
_Attacks = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Scores of known attacks, read as BENIGN is.")
]


@dataclasses.dataclass(frozen=True)
class _GateFlags:
    gate: Annotated[Path | None, typer.Argument(metavar="GATE", help=_GATE_HELP)] = None
    state: _State = None

    @property
    def path(self) -> Path:
        given = [path for path in (self.gate, self.state) if path]
        if len(given) != 1:
            raise InputError("GATE: name the gate's file once, as an argument or with --state.")
        return given[0]


@verb(app, example="postprint oscs fit benign.csv --column score --alpha 0.05 --out gate.json")
def fit(
    *,
    benign: _Benign,
    out: Annotated[Path, typer.Option(metavar="GATE", help="The JSON file to write.")],
    attacks: _Attacks = None,
    column: _Column = "score",
    options: GateOptions,
    table: TableOptions,
) -> Result:
    """Calibrate a new gate on benign scores, and save it."""
    from ..api.saved_gates import fit_file

    found = fit_file(out, benign, attacks, column, table, options).status()
    return finish(found, f"Calibrated on {describe_calibration(found)}.", [out])


@verb(app, example="my-detector | postprint oscs stream gate.json --only accepted | my-model")
def stream(
    *,
    gate: _GateFlags,
    field: Annotated[
        str, typer.Option(metavar="KEY", help="The score's key in objects.")
    ] = "score",
    only: Annotated[
        Literal["accepted", "rejected"] | None, typer.Option(help="Write only these items.")
    ] = None,
    checkpoint_every: _CheckpointEvery = 1000,
) -> Result:
    """Decide each line of standard input.

    A line is a number or a JSON object. It is written as JSON, with accept, risk, reason and t
    added. --json changes nothing.
    """
    from ..api.saved_gates import checkpointing
    from .streaming import filter_lines

    if sys.stdin is None or sys.stdout is None:
        raise InputError("standard input or output is closed. Pipe scores in, and decisions out.")
    if session := current_session.get():
        session.json = False  # a closing object would be taken for one more item

    with (
        stopping_on_signals() as stop,
        pipes.logging_warnings(),
        checkpointing(gate.path, every=checkpoint_every) as checkpointer,
        contextlib.suppress(BrokenPipeError),
    ):
        read, write = partial(pipes.read_input, stop), partial(pipes.write_output, stop)
        wanted = None if only is None else only == "accepted"
        filter_lines(checkpointer, read, write, field=field, only=wanted)
    return _stopped(checkpointer.status(), gate.path, 128 + stop.signal if stop.signal else 0)


@verb(
    app,
    example=["postprint oscs serve gate.json", "curl -d '{\"score\": 1.5}' 127.0.0.1:8377/decide"],
)
def serve(
    *,
    gate: _GateFlags,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 takes any free one.")
    ] = 8377,
    checkpoint_every: _CheckpointEvery = 1000,
) -> Result:
    """Decide over HTTP (extra: serve).

    The routes are POST /decide and /recalibrate, and GET /status, /metrics and /healthz.
    /recalibrate, and any address but loopback, need a token in POSTPRINT_OSCS_TOKEN. Once that is
    set, every route but /healthz asks for it.
    """
    require("serve", "postprint oscs serve")
    from ..api.saved_gates import checkpointing
    from . import server

    token = server.check_token(os.environ.get(server.TOKEN_VARIABLE))
    with (
        stopping_on_signals() as stop,
        pipes.logging_warnings(),
        checkpointing(gate.path, every=checkpoint_every) as checkpointer,
        server.listen(host, port, token) as listener,
        stop.at_once(),  # uvicorn takes the signal, shuts down, and then passes it on
    ):
        service = server.make_server(checkpointer, token)
        pipes.tell(f"Listening on {server.address_of(listener)}")
        service.run([listener])
    # SIGTERM is how a service is meant to end.
    return _stopped(checkpointer.status(), gate.path, 130 if stop.signal == signal.SIGINT else 0)


@verb(app, example="postprint oscs status gate.json")
def status(*, gate: _GateFlags) -> Result:
    """Show a gate's counters, estimates and warnings. It may be running."""
    from .. import OSCS

    found = OSCS.load(gate.path).status()
    return Result(found, describe_status(found))


@verb(app, example="postprint oscs recalibrate gate.json fresh-benign.csv")
def recalibrate(
    *,
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="GATE BENIGN", help=f"{_GATE_HELP} Then fresh benign scores."),
    ],
    state: _State = None,
    attacks: _Attacks = None,
    column: _Column = "score",
    table: TableOptions,
) -> Result:
    """Swap in fresh benign scores, keeping the counters.

    Stop `stream` first. A running server takes them at POST /recalibrate.
    """
    from ..api.saved_gates import recalibrate_file

    paths = [state, *paths] if state else paths
    if len(paths) != 2:
        raise InputError(f"expected two files, GATE and BENIGN, found {len(paths)}.")
    path, benign = paths
    found = recalibrate_file(path, benign, attacks, column, table).status()
    summary = f"Recalibrated on {describe_calibration(found)}."
    return finish(found, f"{summary}\n{describe_totals(found)}", [path])


@verb(app, example="postprint oscs evaluate benign.csv traffic.csv --label label --plot rate.png")
def evaluate(
    *,
    benign: _Benign,
    traffic: Annotated[
        Path, typer.Argument(metavar="STREAM", help="A table of scores and labels, in order.")
    ],
    attacks: _Attacks = None,
    column: _Column = "score",
    label: Annotated[
        str, typer.Option(metavar="COLUMN", help="The column that is 1 for attacks, and else 0.")
    ] = "label",
    plot: flags.Plot = None,
    options: GateOptions,
    table: TableOptions,
) -> Result:
    """Measure the rate on labeled traffic. A fixed and the best threshold are shown beside it."""
    from ..api import evaluation
    from ..files.score_files import read_attacks, read_benign, read_labeled

    check_plot(plot, inputs=[benign, traffic, attacks])
    found = evaluation.evaluate(
        read_benign(benign, column, table),
        *read_labeled(traffic, column, label, table),
        attack_scores=read_attacks(attacks, column, table),
        plot=plot,
        **vars(options),
    )
    return finish(found, describe_evaluation(found), [plot])


@verb(app, example="postprint oscs demo --out oscs-demo")
def demo(*, out: flags.DemoFolder = Path("oscs-demo"), seed: flags.Seed = 0) -> Result:
    """Run the ordinary commands on a real detector's scores."""
    from ..files.score_files import INTRO, write_example

    gate = check_output_folder(out) / "gate.json"
    with together():
        benign, traffic, fresh = write_example(out, seed)
        check_output(gate)
    return run_demo(
        app,
        intro=INTRO,
        inputs=[benign, traffic, fresh],
        commands=[
            ["evaluate", benign, traffic, "--plot", out / "rate.png"],
            ["fit", benign, "--out", gate],
            Redirected(["stream", gate], stdin=traffic, stdout=out / "decisions.jsonl"),
            ["status", gate],
            ["recalibrate", gate, fresh],
        ],
    )


def _stopped(found: dict[str, Any], path: Path, exit_status: int) -> Result:
    pipes.tell(f"{describe_totals(found)} Saved in {path}.")
    return Result({**found, "files": [path]}, "", exit_status)
