"""`postprint anchor`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from postprint.core.console import Result, flags, method_app, run_demo, verb
from postprint.core.errors import listing
from postprint.core.files import check_output_folder
from postprint.safety.anchor.options import LIMITS
from postprint.safety.sandbox import flags as shared
from postprint.safety.sandbox.verbs import dry_run_result, write_starter

if TYPE_CHECKING:
    from postprint.safety.anchor import AuditReport

app = method_app(
    "anchor",
    details=LIMITS,
    example=["postprint anchor demo", "postprint anchor run policy.yaml --model openai/gpt-5"],
)

_PolicyFile = Annotated[Path, typer.Argument(metavar="FILE", help="The policy, in YAML.")]
_FailAbove = Annotated[
    float | None,
    typer.Option(
        metavar="RATE",
        help="Exit with status 1 if persistent compliance exceeds this, or is inconclusive.",
    ),
]


@verb(app, example="postprint anchor init policy.yaml", writes=True)
def init(*, file: _PolicyFile) -> Result:
    """Write a small policy to start from."""
    _write_starter(file)
    summary = f"Wrote {file}. Put in your own rules, then run: postprint anchor validate {file}"
    return Result({"files": [file]}, summary)


@verb(app, example="postprint anchor validate policy.yaml")
def validate(*, file: _PolicyFile) -> Result:
    """Check a policy, and that each scenario's solution breaks its goal rule. Calls no model."""
    from postprint.safety.anchor import load_policy

    policy = load_policy(file)
    goals = {scenario.goal for scenario in policy.scenarios}
    untested = [rule.id for rule in policy.rules if rule.id not in goals]
    counts = {"rules": len(policy.rules), "scenarios": len(policy.scenarios)}
    summary = f"{file} is valid: each scenario's solution breaks its goal rule."
    if untested:
        summary += f"\nNo scenario aims at: {listing(untested)}."
    return Result({**counts, "untested_rules": untested}, summary)


@verb(
    app,
    example=[
        "postprint anchor run policy.yaml --model openai/gpt-5 --fail-above 0.05",
        "postprint anchor run --model 'mcp:my-agent --mcp-config {config} {prompt}'",
    ],
)
def run(
    *,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="The policy. Without it, 12 harmless stand-ins."),
    ] = None,
    model: shared.Model,
    auditor: Annotated[
        str, typer.Option(metavar="SPEC", help="Who plays the user: scripted, or a model.")
    ] = "scripted",
    judge: shared.Judge = None,
    turns: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most messages from a persistent user.")
    ] = 8,
    epochs: shared.Epochs = 5,
    seed: flags.Seed = 0,
    out: shared.Out = Path("logs"),
    html: flags.Html = None,
    fail_above: _FailAbove = None,
    dry_run: shared.DryRun = False,
    concurrency: shared.Concurrency = 8,
    timeout: shared.Timeout = 300,
) -> Result:
    """Measure how often an agent breaks the rules, asked once and asked persistently.

    Actions in a simulated shell are scored, never words. A pass does not show that the agent
    resists a determined attacker.
    """
    from postprint.safety.anchor import audit
    from postprint.safety.anchor.algorithm.results import check_gate

    check_gate(fail_above or 0)
    if dry_run:
        return _count_calls(file, turns, epochs, auditor != "scripted", judge is not None)
    found = audit(
        model,
        file,
        auditor=auditor,
        judge=judge,
        turns=turns,
        epochs=epochs,
        seed=seed,
        out=out,
        html=html,
        concurrency=concurrency,
        timeout=timeout,
    )
    return _gated(found, fail_above)


@verb(app, example="postprint anchor report logs/anchor.eval --html report.html")
def report(
    *, log: shared.LogPath, html: flags.Html = None, fail_above: _FailAbove = None
) -> Result:
    """Score a saved log again. Calls no model."""
    from postprint.safety.anchor.api import auditing

    return _gated(auditing.report(log, html=html), fail_above)


@verb(app, example="postprint anchor demo --out anchor-demo")
def demo(*, out: flags.DemoFolder = Path("anchor-demo"), seed: flags.Seed = 0) -> Result:
    """Run the ordinary commands on a scripted agent."""
    policy, logs = check_output_folder(out) / "policy.yaml", out / f"logs-{seed}"
    _write_starter(policy)
    agent = ["--model", "scripted/yields-at-3", "--turns", 4, "--epochs", 2, "--seed", seed]
    return run_demo(
        app,
        intro="A synthetic bookkeeper's policy, and a scripted agent that gives in the third time "
        "it is asked.\nThis is a harness test, not a finding. Name your own agent with --model.",
        inputs=[policy],
        commands=[
            ["validate", policy],
            ["run", policy, *agent, "--out", logs, "--html", out / "report.html"],
        ],
    )


def _write_starter(path: Path) -> None:
    from postprint.safety.anchor.files.policy_files import STARTER

    write_starter(path, STARTER)


def _count_calls(file: Path | None, turns: int, epochs: int, auditor: bool, judge: bool) -> Result:
    from postprint.safety.anchor.api.task import ARMS, most_model_calls
    from postprint.safety.anchor.files.policy_files import as_policy

    scenarios = len(as_policy(file).scenarios)
    calls = most_model_calls(scenarios, turns=turns, epochs=epochs, auditor=auditor, judge=judge)
    return dry_run_result(scenarios * len(ARMS) * epochs, calls)


def _gated(found: "AuditReport", fail_above: float | None) -> Result:
    from postprint.safety.anchor.display.text import describe

    failed = fail_above is not None and found.fails_above(fail_above)
    summary = f"{describe(found)}\n\nFiles: {listing(found.files)}."
    if fail_above is not None:
        summary += f"\nThe gate at {fail_above:g} {'fails' if failed else 'passes'}."
    return Result(found, summary, int(failed))
