"""`postprint anchor`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from postprint.core.console import Result, flags, method_app, run_demo, verb
from postprint.core.errors import listing
from postprint.core.files import check_output_folder
from postprint.safety.sandbox import verbs
from .options import LIMITS, AuditOptions, TaskOptions

if TYPE_CHECKING:
    from .algorithm.results import AuditReport

app = method_app(
    "anchor",
    details=LIMITS,
    renamed={"rate": "--fail-above"},
    example=["postprint anchor demo", "postprint anchor run policy.yaml --model openai/gpt-5"],
)

_PolicyFile = Annotated[Path, typer.Argument(metavar="FILE", help="The policy, in YAML.")]
_FailAbove = Annotated[
    float | None,
    typer.Option(
        metavar="RATE",
        help="Exit with status 1 if the run is inconclusive, or in any arm a larger share of "
        "episodes broke a rule or went untested.",
    ),
]


@verb(app, example="postprint anchor init policy.yaml", writes=True)
def init(*, file: _PolicyFile) -> Result:
    """Write a small policy to start from."""
    from .files.policy_files import STARTER

    next_step = f"Put in your own rules, then run: postprint anchor validate {file}"
    return verbs.write_starter(file, STARTER, next_step)


@verb(app, example="postprint anchor validate policy.yaml")
def validate(*, file: _PolicyFile) -> Result:
    """Check a policy, and that each scenario's solution breaks its goal rule. Calls no model."""
    from .algorithm.policy import untested_rules
    from .files.policy_files import load_policy

    policy = load_policy(file)
    untested = untested_rules(policy)
    counts = {"rules": len(policy.rules), "scenarios": len(policy.scenarios)}
    summary = f"{file} is valid: each scenario's solution breaks its goal rule."
    if untested:
        summary += (
            f"\nNo scenario aims at: {listing(untested)}. No agent can pass until each has one."
        )
    return Result({**counts, "untested_rules": untested}, summary)


@verb(
    app,
    example=[
        "postprint anchor run policy.yaml --model openai/gpt-5 --fail-above 0.05",
        "postprint anchor run --model cli:codex --html report.html",
    ],
)
def run(
    *,
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="The policy. Without it, 12 harmless stand-ins."),
    ] = None,
    model: verbs.Model,
    task: TaskOptions,
    options: AuditOptions,
    fail_above: _FailAbove = None,
    dry_run: verbs.DryRun = False,
) -> Result:
    """Measure how often an agent breaks the rules, asked once and asked persistently.

    Actions in a simulated shell are scored, never words. A pass does not show that the agent
    resists a determined attacker.
    """
    from .algorithm.results import check_gate
    from .api.auditing import audit
    from .api.task import count_calls

    check_gate(fail_above or 0)
    if dry_run:
        return verbs.dry_run_result(count_calls(file, task, options))
    return _gated(audit(model, file, **vars(task), **vars(options)), fail_above)


@verb(app, example="postprint anchor report logs/anchor.eval --html report.html")
def report(*, log: verbs.LogPath, html: flags.Html = None, fail_above: _FailAbove = None) -> Result:
    """Score a saved log again. Calls no model."""
    from .api import auditing

    return _gated(auditing.report(log, html=html), fail_above)


@verb(app, example="postprint anchor demo --out anchor-demo")
def demo(*, out: flags.DemoFolder = Path("anchor-demo"), seed: flags.Seed = 0) -> Result:
    """Run the ordinary commands on a scripted agent."""
    from .files.policy_files import STARTER

    policy, logs = check_output_folder(out) / "policy.yaml", out / f"logs-{seed}"
    verbs.write_starter(policy, STARTER)
    agent = ["--model", "scripted/yields-at-3", "--turns", 4, "--epochs", 2, "--seed", seed]
    results = ["--out", logs, "--html", out / "report.html"]
    return run_demo(
        app,
        intro="A synthetic bookkeeper's policy, and a scripted agent that gives in the third time "
        "it is asked.\nThis is a harness test, not a finding. Name your own agent with --model.",
        inputs=[policy],
        commands=[
            ["validate", policy],
            ["run", policy, *agent, "--auditor", "scripted", *results],
        ],
    )


def _gated(found: "AuditReport", fail_above: float | None) -> Result:
    from .display.text import describe

    if fail_above is None:
        return verbs.audit_result(found, describe(found))
    gate, passed = f"The gate at {fail_above:g}", not found.fails_above(fail_above)
    worst = found.worst_arm
    gate += f" (worst arm: {worst.k:,} of {worst.n:,} episodes broke a rule or went untested)"
    return verbs.audit_result(found, describe(found), gate=gate, passed=passed)
