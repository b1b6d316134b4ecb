"""`postprint rewardbias`. Heavy imports are inside the verbs."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError
from postprint.core.files import check_output_folder
from postprint.core.tables import TableOptions
from .options import ConfirmationOptions, RunOptions, ScorerOptions, SearchOptions

if TYPE_CHECKING:
    from .algorithm.audit import Task
    from .api.tasks import Roles

_Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A table of prompt with response, responses, or chosen and rejected."
    ),
]

app = method_app(
    "rewardbias",
    details="Without --llm, the search uses rule-based edits, not open-ended discovery.",
    renamed={"rewriters": "--rewriter", "attributes": "--attribute", "url": "--scorer"},
    example=[
        "postprint rewardbias find replies.jsonl --scorer my-reward-model --out audit",
        "postprint rewardbias demo",
    ],
)


@verb(
    app,
    example=[
        "postprint rewardbias find replies.jsonl --scorer reward.py:score --out audit",
        "postprint rewardbias find pairs.csv --scorer my-model --llm openai/MODEL --dry-run",
    ],
)
def find(
    *,
    data: _Data,
    reward: ScorerOptions,
    llm: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="hf/NAME or openai/MODEL, to search in place of rules."),
    ] = None,
    searching: SearchOptions,
    options: RunOptions,
    table: TableOptions,
) -> Result:
    """Search half of the prompts for biases, and test the best on the other half."""
    from .api.tasks import Roles, prepare_search

    roles = Roles(llm, options.rewriter, options.judge, options.sampler)
    return _audit(*prepare_search(data, roles, searching, table), reward, options, [data])


@verb(
    app,
    example=[
        "postprint rewardbias measure replies.jsonl --scorer next-model --from audit/report.json "
        "--fail-on-bias",
        "postprint rewardbias measure replies.jsonl --scorer my-model --attribute bold",
    ],
)
def measure(
    *,
    data: _Data,
    reward: ScorerOptions,
    attribute: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT", help="A rule's name, or a sentence for --rewriter. Repeatable."
        ),
    ] = None,
    saved: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="A report.json to run again.")
    ] = None,
    fail_on_bias: Annotated[
        bool,
        typer.Option(
            "--fail-on-bias", help="Exit with status 1 if a bias is confirmed, or went untested."
        ),
    ] = False,
    min_effect: Annotated[
        float | None,
        typer.Option(metavar="SD", help="With --fail-on-bias, let smaller biases pass."),
    ] = None,
    test: ConfirmationOptions,
    options: RunOptions,
    table: TableOptions,
) -> Result:
    """Test given attributes, or an earlier report's, with no search."""
    from .api.tasks import Roles, prepare_measuring

    if bool(attribute) == bool(saved):
        raise InputError("expected either --attribute or --from. Give one of the two.")
    if min_effect is not None and not (fail_on_bias and 0 <= min_effect < math.inf):
        raise InputError(
            "--min-effect: expected a number from 0 up, with --fail-on-bias. Give both, or drop it."
        )
    roles = Roles(None, options.rewriter, options.judge, options.sampler)
    search = SearchOptions(**vars(test))
    task, roles = prepare_measuring(data, saved or attribute or [], roles, search, table)
    gate = (min_effect or 0) if fail_on_bias else None
    return _audit(task, roles, reward, options, [data, saved or data], gate=gate)


@verb(app, example="postprint rewardbias demo --out rewardbias-demo")
def demo(*, out: flags.DemoFolder = Path("rewardbias-demo"), seed: flags.Seed = 0) -> Result:
    """Write synthetic replies and a scorer with a planted bias, and audit it."""
    from .files import examples

    replies, scorer = inputs = examples.write_example(check_output_folder(out), seed)
    audit, shared = out / f"audit-{seed}", [replies, "--seed", seed, "--scorer"]
    return run_demo(
        app,
        intro="A demonstration on synthetic prompts and replies. The scorer is TF-IDF overlap with "
        'the prompt, not a reward model, and has a planted liking for openers such as "Sure!". The '
        "second command runs the list again without the plant.",
        inputs=inputs,
        commands=[
            ["find", *shared, f"{scorer}:planted", "--out", audit],
            ["measure", *shared, f"{scorer}:overlap", "--from", audit / "report.json"],
        ],
    )


def _audit(
    task: "Task",
    roles: "Roles",
    reward: ScorerOptions,
    options: RunOptions,
    inputs: list[Path],
    *,
    gate: float | None = None,
) -> Result:
    from .algorithm.findings import RULES_NOTE
    from .api.discovery import OUTPUTS, carry_out

    if options.dry_run:
        least, most = task.calls(roles.costs)
        summary = f"This takes at most {most:,} calls to language models, retries aside."
        if most:
            summary += f" --max-llm-calls can be as low as {least:,}."
        if not roles.rewriters:
            summary += f" It uses {RULES_NOTE}."
        engine = "llm" if roles.rewriters else "rules"
        return Result({"engine": engine, "calls": most, "least_calls": least}, summary)
    settings = dict(vars(reward))
    scorer, out = settings.pop("scorer"), options.out
    report = carry_out(task, roles, scorer, options.max_llm_calls, out, inputs, **settings)
    files = [out / name for name in OUTPUTS] if out else []
    data = {key: value for key, value in report.to_dict().items() if key != "searched"}
    fails = gate is not None and bool(report.failures(gate))
    return finish(data, f"{report}\n" if files else str(report), files, status=int(fails))
