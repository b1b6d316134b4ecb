"""`postprint fdiv`. Heavy imports are inside the verbs."""

import contextlib
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from postprint.core import tables
from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.console.terminal import Terminal, printable, side_by_side
from postprint.core.console.verbs import current_session
from postprint.core.errors import InputError
from postprint.core.files import check_output_folder, check_plot, together
from postprint.core.progress import note
from postprint.core.tables import TableOptions
from . import display
from .display import counted
from .options import LearningOptions, ObjectiveOptions, ReferenceOptions

if TYPE_CHECKING:
    from postprint.alignment.duels import Duel
    from .api.session_file import SessionFile

_Pool = Annotated[
    Path, typer.Argument(metavar="POOL", help="A table of prompt and candidates, as JSON Lines.")
]
_State = Annotated[Path, typer.Option(metavar="FILE", help="The file of all duels and the reward.")]

_ANSWERS = {"1": "a", "2": "b", "t": "tie", "s": "skip", "u": "undo", "q": "quit", "exit": "quit"}
_ANSWERS |= {word: word for word in ("tie", "skip", "undo", "quit")}
_KEYS = "1, 2, t(ie), s(kip), u(ndo) or q(uit)"

app = method_app(
    "fdiv",
    details="The policy chooses among candidate replies. To tune a model, export the pairs to TRL.",
    example=[
        "postprint fdiv run pool.jsonl --state team.fdiv --labeler human",
        "postprint fdiv policy pool.jsonl --state team.fdiv --out policy.jsonl",
        "postprint fdiv demo",
    ],
)


@verb(
    app,
    example=[
        "postprint fdiv run pool.jsonl --state team.fdiv --labeler human --rounds 50",
        "postprint fdiv run pool.jsonl --state judged.fdiv --labeler llm:openai/MODEL",
        "postprint fdiv run pool.jsonl --state trial.fdiv --labeler rewards --plot regret.svg",
    ],
)
def run(
    *,
    pool: _Pool,
    state: _State,
    labeler: Annotated[
        str, typer.Option(metavar="NAME", help="human, rewards (simulated), rm:ID or llm:SPEC.")
    ],
    rounds: Annotated[
        int, typer.Option(min=1, max=10**7, metavar="N", help="Stop when the state has this many.")
    ] = 500,
    taste: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What an llm: labeler looks for.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The output to read of an rm: labeler.")
    ] = None,
    objective: ObjectiveOptions,
    learning: LearningOptions,
    reference: ReferenceOptions,
    curve: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the gap and regret by round.")
    ] = None,
    plot: flags.Plot = None,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Choose duels, have them labeled, and learn. The same command resumes."""
    from postprint.alignment.judges import check_judge
    from .api.models import BUILT_IN
    from .api.session_file import SessionFile, writing
    from .files.pool_file import read_pool

    check_judge("labeler", labeler, BUILT_IN, taste=taste, label=label)
    tables.check_table_output(curve, inputs=[pool, state])
    check_plot(plot, inputs=[pool, state])
    rows = read_pool(pool, table)
    if (curve or plot) and all(row.rewards is None for row in rows.rows):
        raise InputError(
            f"{pool}: it has no true rewards, so the gap and the regret are unknown. "
            "Drop --curve and --plot, or add rewards."
        )
    given, status = vars(objective) | vars(learning) | vars(reference), 0
    with writing(state, inputs=[pool]):
        session = SessionFile.start_or_resume(rows, state, given, labeler=labeler, device=device)
        if (done := session.rounds) >= rounds:
            note(f"{state} has {counted(done, 'round')} already. Raise --rounds to go on.")
        elif labeler == "human":
            status = _interview(session, state, rounds)
        else:
            session.label(labeler, state, rounds, taste=taste, label=label, device=device)
    data = session.summary()
    with together():
        if curve:
            points = data["curve"]
            tables.write_table(curve, {key: [point[key] for point in points] for key in points[0]})
        if plot:
            display.plot_curve(data, plot)
    files = [state if session.rounds > done else None, curve, plot]
    return finish(data, display.show_summary(data), files, status=status)


@verb(app, example="postprint fdiv ask pool.jsonl --state team.fdiv -n 50 --out duels.csv")
def ask(
    *,
    pool: _Pool,
    state: _State,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The sheet to write, such as a CSV.")],
    count: Annotated[int, typer.Option("-n", min=1, metavar="N", help="New duels.")] = 50,
    unanswered: Annotated[
        bool, typer.Option("--unanswered", help="Write the open duels again, and no new ones.")
    ] = False,
    objective: ObjectiveOptions,
    learning: LearningOptions,
    reference: ReferenceOptions,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Write a sheet of duels, for someone to fill in its winner column."""
    from .api.label_sheets import ask_by_sheet

    given = vars(objective) | vars(learning) | vars(reference)
    data = ask_by_sheet(pool, table, state, out, given, None if unanswered else count, device)
    asked = counted(data["asked"], "duel")
    return Result(
        data | {"files": [state, out]},
        f"Wrote {asked} to {out}. Put a, b or tie under winner, then run:\n"
        f"  postprint fdiv tell {shlex.join([str(out), '--state', str(state)])}",
    )


@verb(app, example="postprint fdiv tell duels.csv --state team.fdiv")
def tell(
    *,
    duels: Annotated[
        Path, typer.Argument(metavar="SHEET", help="A sheet from ask, as CSV or a workbook.")
    ],
    state: _State,
    skip_answered: Annotated[
        bool, typer.Option("--skip-answered", help="Pass over the rows that were told before.")
    ] = False,
    divergence: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="The state's, if it is your own.")
    ] = None,
    table: TableOptions,
) -> Result:
    """Learn a sheet's winners. A blank one stays open, and a bad row applies nothing."""
    from .api.label_sheets import tell_by_sheet

    data = tell_by_sheet(duels, state, table, divergence=divergence, skip_answered=skip_answered)
    summary = f"Learned {counted(data['told'], 'label')} from {duels}.\n" + display.show_summary(
        data
    )
    return Result(data | {"files": [state] if data["told"] else []}, summary)


@verb(
    app,
    example=[
        "postprint fdiv policy new.jsonl --state team.fdiv --out policy.jsonl",
        "postprint fdiv policy scored.jsonl --divergence js --eta 1 --out policy.jsonl",
    ],
)
def policy(
    *,
    pool: _Pool,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table to write.")],
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use its reward, not the pool's rewards.")
    ] = None,
    objective: ObjectiveOptions,
    reference: ReferenceOptions,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Write the probability of choosing each candidate, for any pool."""
    from .api import exports

    data = exports.write_policy(pool, table, out, state, objective, reference, device)
    return finish(data, display.show_policy(data), [out])


@verb(
    app,
    example="postprint fdiv sample --state team.fdiv --model hf/HuggingFaceTB/SmolLM2-360M-Instruct"
    ' "What is rain?"',
)
def sample(
    *,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to answer.")],
    state: _State,
    model: Annotated[str, typer.Option(metavar="SPEC", help="hf/NAME or openai/MODEL.")],
    count: Annotated[int, typer.Option("-n", min=1, metavar="N", help="Candidates to draw.")] = 8,
    temperature: Annotated[float, typer.Option(min=0, metavar="X", help="The model's.")] = 1.0,
    max_new_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The longest reply. If unset, 4,096.")
    ] = None,
    objective: ObjectiveOptions,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
) -> Result:
    """Draw candidates from a chat model, and print the one that the learned policy chooses."""
    from .api.session_file import SessionFile

    session = SessionFile.read(state, objective, device)
    sizes: dict[str, Any] = {"n": count, "max_new_tokens": max_new_tokens}
    data = session.sample(prompt, model, temperature=temperature, seed=seed, **sizes)
    note(display.show_candidates(data) + "\n")
    return Result({"prompt": prompt, "model": model, **data}, printable(data["response"]))


@verb(app, example="postprint fdiv export --state team.fdiv --out pairs.jsonl")
def export(
    *,
    state: _State,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .jsonl, .json or .parquet file.")],
    objective: ObjectiveOptions,
) -> Result:
    """Write the labeled pairs for TRL, and print the DPOConfig that has the same objective."""
    from .api import exports

    data = exports.write_pairs(state, objective, out)
    ties = f", leaving out {counted(data['ties'], 'tie')}" if data["ties"] else ""
    config = display.show_config(data["divergence"], data["dpo_config"])
    summary = f"Wrote {counted(data['pairs'], 'pair')} to {out}{ties}.\n{config}"
    return Result(data | {"files": [out]}, summary)


@verb(app, example="postprint fdiv demo --out fdiv-demo")
def demo(*, out: flags.DemoFolder = Path("fdiv-demo"), seed: flags.Seed = 0) -> Result:
    """Learn from simulated labels on generated word problems, and export the pairs."""
    from postprint.datasets.word_problems import make_word_problems

    problems, liking = make_word_problems(150, seed=seed), {"none": 0.5, "unused_step": -4}
    columns: dict[str, list[Any]] = {
        "prompt": [problem["prompt"] for problem in problems],
        "candidates": [problem["candidates"] for problem in problems],
        "rewards": [[liking.get(fault, 0) for fault in problem["faults"]] for problem in problems],
    }
    pool = tables.write_table(check_output_folder(out) / "pool.jsonl", columns)
    state, yours = (["--state", out / f"{name}-{seed}.fdiv"] for name in ("simulated", "yours"))
    simulated = ["--labeler", "rewards", "--rounds", 2000, "--seed", seed]
    return run_demo(
        app,
        intro="A demonstration on synthetic word problems. The simulated labeler hates detours, "
        "which words show, and likes right sums, which they do not: so the gap levels off. The "
        "last command writes a sheet for you to label.",
        inputs=[pool],
        commands=[
            ["run", pool, *state, *simulated, "--plot", out / "regret.svg"],
            ["policy", pool, *state, "--out", out / "policy.jsonl"],
            ["export", *state, "--out", out / "pairs.jsonl"],
            ["ask", pool, *yours, "-n", 10, "--seed", seed, "--out", out / "duels.csv"],
        ],
    )


def _interview(session: "SessionFile", path: Path, rounds: int) -> int:
    """Ask until there are `rounds` answers, or the person quits. Return the exit status."""
    from .files.label_sheet import readable

    speaking = current_session.get()
    terminal = Terminal(to_stderr=bool(speaking and speaking.json))

    def ask(duel: "Duel", can_undo: bool) -> str:
        terminal.say(f"\nprompt> {printable(readable(duel.prompt))}")
        terminal.say(f"\n{side_by_side({'1': duel.a, '2': duel.b})}\n")
        while True:
            answer = _ANSWERS.get(terminal.read(f"Which is better? {_KEYS}> ").casefold())
            if answer == "quit":
                raise EOFError
            if answer and (can_undo or answer != "undo"):
                return answer
            terminal.say("There is nothing to undo." if answer else f"Type {_KEYS}.", dim=True)

    try:
        with contextlib.suppress(EOFError):
            for answer in session.interview(ask, path, rounds):
                saved = f"Saved round {session.rounds:,} of {rounds:,}."
                undone = f"Forgot round {session.rounds + 1}. Here it is again."
                terminal.say({"undo": undone, "skip": "Skipped."}.get(answer, saved), dim=True)
    except KeyboardInterrupt:
        terminal.say("\n")
        return 130
    terminal.say()
    return 0
