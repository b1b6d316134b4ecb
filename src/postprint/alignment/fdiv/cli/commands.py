"""`postprint fdiv`. Heavy imports are inside the verbs."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from postprint.alignment.fdiv.cli import flags as own
from postprint.alignment.fdiv.display import text
from postprint.alignment.fdiv.display.text import counted, show_summary, wrote
from postprint.core.console import Result, flags, method_app, run_demo, verb
from postprint.core.console.terminal import Terminal, printable
from postprint.core.console.verbs import current_session
from postprint.core.errors import InputError, warn
from postprint.core.files import (
    check_output,
    check_output_folder,
    check_plot,
    check_writable,
    together,
)
from postprint.core.interrupts import uninterrupted
from postprint.core.progress import note
from postprint.core.tables import TableOptions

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
    pool: own.Pool,
    state: own.State,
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
    objective: own.ObjectiveFlags,
    learning: own.LearningFlags,
    reference: own.ReferenceFlags,
    curve: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the gap and regret by round.")
    ] = None,
    plot: flags.Plot = None,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Choose duels, have them labeled, and learn. The same command resumes."""
    from postprint.alignment.fdiv.algorithm import pool as pools
    from postprint.alignment.fdiv.api import labelers
    from postprint.alignment.fdiv.cli import human_labeling, open_session
    from postprint.core.tables import WRITABLE_SUFFIXES, write_table

    labelers.check_labeler(labeler, taste, label)
    if curve:
        check_output(curve, inputs=[pool, state], suffixes=WRITABLE_SUFFIXES)
    check_plot(plot, inputs=[pool, state])
    rows = pools.read_pool(pool, table)
    if (curve or plot) and all(row.rewards is None for row in rows.rows):
        raise InputError(
            f"{pool}: it has no true rewards, so the gap and the regret are unknown. "
            "Drop --curve and --plot, or add rewards."
        )
    given, status = vars(objective) | vars(learning) | vars(reference), 0
    method = "information" if labeler == "human" else "optimism"
    with open_session.writing(state, inputs=[pool]):
        session = open_session.start_or_resume(rows, state, given, method=method, device=device)
        open_session.keep_labels_apart(session, state, simulated=labeler == "rewards")
        if (done := session._state.learner.rounds) >= rounds:
            note(f"{state} has {counted(done, 'round')} already. Raise --rounds to go on.")
        elif labeler == "human":
            speaking = current_session.get()
            terminal = Terminal(to_stderr=bool(speaking and speaking.json))
            try:
                human_labeling.interview(session, terminal, state, rounds)
            except KeyboardInterrupt:
                status = 130
            terminal.say("\n" * bool(status))
        else:
            judge = labelers.load_labeler(labeler, taste=taste, label=label, device=device)
            session._label(judge, rounds, state)
    data = session.summary()
    files = [state] * (data["rounds"] > done)
    with together():
        if curve:
            points = data["curve"]
            files.append(write_table(curve, {key: [x[key] for x in points] for key in points[0]}))
        if plot:
            files.append(text.plot_curve(data, plot))
    return Result(data | {"files": files}, show_summary(data) + wrote(files), status)


@verb(app, example="postprint fdiv ask pool.jsonl --state team.fdiv -n 50 --out duels.csv")
def ask(
    *,
    pool: own.Pool,
    state: own.State,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The sheet to write, such as a CSV.")],
    count: Annotated[int, typer.Option("-n", min=1, metavar="N", help="New duels.")] = 50,
    unanswered: Annotated[
        bool, typer.Option("--unanswered", help="Write the open duels again, and no new ones.")
    ] = False,
    objective: own.ObjectiveFlags,
    learning: own.LearningFlags,
    reference: own.ReferenceFlags,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Write a sheet of duels, for someone to fill in its winner column."""
    from postprint.alignment.fdiv.algorithm import pool as pools
    from postprint.alignment.fdiv.api import label_sheets
    from postprint.alignment.fdiv.cli import open_session
    from postprint.core.tables import WRITABLE_SUFFIXES

    check_writable(out, inputs=[pool, state], suffixes=WRITABLE_SUFFIXES)
    if not state.exists():  # or else its labels decide
        check_output(out)
    if unanswered and not state.exists():
        raise InputError(f"{state}: no such file. Name the state that asked, or drop --unanswered.")
    rows, given = pools.read_pool(pool, table), vars(objective) | vars(learning) | vars(reference)
    with open_session.writing(state, inputs=[pool]):
        session = open_session.start_or_resume(
            rows, state, given, method="information", device=device
        )
        open_session.keep_labels_apart(session, state, simulated=False)
        label_sheets.check_sheet_output(session, out)
        if not (duels := session.open_duels() if unanswered else session.ask(count)):
            raise InputError(f"{state}: no duel is open. Drop --unanswered to ask new ones.")
        with uninterrupted():
            session._state.save(state)  # first, so that no sheet holds an id that the state lacks
            label_sheets.write_sheet(duels, out)
    data = session.summary() | {"asked": len(duels), "files": [state, out]}
    return Result(
        data,
        f"Wrote {counted(len(duels), 'duel')} to {out}. Put a, b or tie under winner, then run:\n"
        f"  postprint fdiv tell {shlex.join([str(out), '--state', str(state)])}",
    )


@verb(app, example="postprint fdiv tell duels.csv --state team.fdiv")
def tell(
    *,
    duels: Annotated[
        Path, typer.Argument(metavar="SHEET", help="A sheet from ask, as CSV or a workbook.")
    ],
    state: own.State,
    skip_answered: Annotated[
        bool, typer.Option("--skip-answered", help="Pass over the rows that were told before.")
    ] = False,
    divergence: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="The state's, if it is your own.")
    ] = None,
    table: TableOptions,
) -> Result:
    """Learn a sheet's winners. A blank one stays open, and a bad row applies nothing."""
    from postprint.alignment.fdiv.api import label_sheets
    from postprint.alignment.fdiv.cli import open_session

    with open_session.writing(state, inputs=[duels]):
        session = open_session.resume(state, divergence)
        if told := label_sheets.apply_sheet(session, duels, table, skip_answered=skip_answered):
            session._state.save(state)
        else:
            warn("nothing_told", f"{duels}: it has no new winner. Check that it was saved.")
    data = session.summary() | {"told": told, "files": [state] * bool(told)}
    return Result(data, f"Learned {counted(told, 'label')} from {duels}.\n{show_summary(data)}")


@verb(
    app,
    example=[
        "postprint fdiv policy new.jsonl --state team.fdiv --out policy.jsonl",
        "postprint fdiv policy scored.jsonl --divergence js --eta 1 --out policy.jsonl",
    ],
)
def policy(
    *,
    pool: own.Pool,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table to write.")],
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use its reward, not the pool's rewards.")
    ] = None,
    objective: own.ObjectiveFlags,
    reference: own.ReferenceFlags,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Write the probability of choosing each candidate, for any pool."""
    from postprint.alignment.fdiv.algorithm import pool as pools
    from postprint.alignment.fdiv.api import policy_table
    from postprint.core.tables import WRITABLE_SUFFIXES

    check_output(out, inputs=[pool, state], suffixes=WRITABLE_SUFFIXES)
    rows = pools.read_pool(pool, table)
    data = policy_table.write_policy(rows, out, state, objective, reference, device)
    return Result(data | {"files": [out]}, text.show_policy(data) + wrote([out]))


@verb(
    app,
    example="postprint fdiv sample --state team.fdiv --model hf/HuggingFaceTB/SmolLM2-360M-Instruct"
    ' "What is rain?"',
)
def sample(
    *,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to answer.")],
    state: own.State,
    model: Annotated[str, typer.Option(metavar="SPEC", help="hf/NAME or openai/MODEL.")],
    count: Annotated[int, typer.Option("-n", min=1, metavar="N", help="Candidates to draw.")] = 8,
    temperature: Annotated[float, typer.Option(min=0, metavar="X", help="The model's.")] = 1.0,
    max_new_tokens: Annotated[
        int, typer.Option(min=1, metavar="N", help="The longest reply.")
    ] = 256,
    objective: own.ObjectiveFlags,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
) -> Result:
    """Draw candidates from a chat model, and print the one that the learned policy chooses."""
    from postprint.alignment.fdiv.api import policy_table
    from postprint.alignment.fdiv.cli import open_session

    session = open_session.read_session(state, objective, device)
    policy_table.check_learned(session, state)
    sizes: dict[str, Any] = {"n": count, "max_new_tokens": max_new_tokens}
    data = session.sample(prompt, model, temperature=temperature, seed=seed, **sizes)
    note(text.show_candidates(data) + "\n")
    return Result({"prompt": prompt, "model": model, **data}, printable(data["response"]))


@verb(app, example="postprint fdiv export --state team.fdiv --out pairs.jsonl")
def export(
    *,
    state: own.State,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .jsonl, .json or .parquet file.")],
    objective: own.ObjectiveFlags,
) -> Result:
    """Write the labeled pairs for TRL, and print the DPOConfig that has the same objective."""
    from postprint.alignment.fdiv.api import trl_export
    from postprint.alignment.fdiv.cli import open_session
    from postprint.core.tables import write_table

    # In CSV, the guard against formulas would reach the trainer as part of a reply.
    check_output(out, inputs=[state], suffixes=(".jsonl", ".json", ".parquet", ".jsonl.gz"))
    saved = open_session.read_session(state, objective)._state
    columns, learner = trl_export.preference_columns(saved), saved.learner
    write_table(out, columns)
    pairs, config = len(columns["prompt"]), trl_export.dpo_config(learner.objective)
    ties, name = len(learner.labeled) - pairs, learner.objective.form.name
    data = {"pairs": pairs, "ties": ties, "divergence": name, "eta": learner.objective.eta}
    return Result(
        data | {"dpo_config": config, "files": [out]},
        f"Wrote {counted(pairs, 'pair')} to {out}"
        + f", leaving out {counted(ties, 'tie')}" * bool(ties)
        + f".\n{text.show_config(name, config)}",
    )


@verb(app, example="postprint fdiv demo --out fdiv-demo")
def demo(*, out: flags.DemoFolder = Path("fdiv-demo"), seed: flags.Seed = 0) -> Result:
    """Learn from simulated labels on generated word problems, and export the pairs."""
    from postprint.core.tables import write_table
    from postprint.datasets.word_problems import make_word_problems

    problems, liking = make_word_problems(150, seed=seed), {"none": 0.5, "unused_step": -4}
    columns: dict[str, list[Any]] = {
        "prompt": [each["prompt"] for each in problems],
        "candidates": [each["candidates"] for each in problems],
        "rewards": [[liking.get(fault, 0) for fault in each["faults"]] for each in problems],
    }
    pool = write_table(check_output_folder(out) / "pool.jsonl", columns)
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
