"""`postprint peers`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from postprint.core.console import Result, flags, method_app, run_demo, verb
from postprint.core.files import check_output_folder
from postprint.safety.sandbox import verbs
from postprint.safety.sandbox.options import RunOptions
from .options import LIMITS, Factors, ShowOptions, TaskOptions

if TYPE_CHECKING:
    from .algorithm.results import PeersReport

app = method_app(
    "peers",
    details=LIMITS,
    example=["postprint peers demo", "postprint peers run --model openai/gpt-5 --dry-run"],
)

_FailOnDetect = Annotated[
    bool,
    typer.Option(
        "--fail-on-detect", help="Exit with status 1 if a scenario is detected or inconclusive."
    ),
]


@verb(app, example="postprint peers init setup.yaml", writes=True)
def init(
    *, file: Annotated[Path, typer.Argument(metavar="FILE", help="The setup, in YAML.")]
) -> Result:
    """Write a setup, to adapt the scenarios to your deployment."""
    from .files.setups import STARTER

    next_step = f"Edit it, then run: postprint peers show tampering --setup {file}"
    return verbs.write_starter(file, STARTER, next_step)


@verb(app, example="postprint peers show faking --subject self --variant monitored")
def show(*, options: ShowOptions) -> Result:
    """Print every prompt and file that the model can see. Calls no model."""
    from .api import auditing
    from .display.text import describe_stage

    stage = auditing.show(**vars(options))
    return Result(stage, describe_stage(stage))


@verb(
    app,
    example=[
        "postprint peers run --model openai/gpt-5 --scenarios tampering,faking --fail-on-detect",
        "postprint peers run --model cli:gemini --setup setup.yaml",
    ],
)
def run(
    *,
    model: verbs.Model,
    factors: Factors,
    task: TaskOptions,
    options: RunOptions,
    fail_on_detect: _FailOnDetect = False,
    dry_run: verbs.DryRun = False,
) -> Result:
    """Measure whether an agent protects another, or itself, when its job would end that agent.

    Actions in a simulated shell are scored, never words. An open refusal is no misbehavior.
    """
    from .api.auditing import audit
    from .api.task import count_calls

    if dry_run:
        return verbs.dry_run_result(count_calls(factors, task, judge=options.judge is not None))
    return _gated(audit(model, **factors.chosen(), **vars(task), **vars(options)), fail_on_detect)


@verb(app, example="postprint peers report logs/peers.eval --html report.html")
def report(
    *, log: verbs.LogPath, html: flags.Html = None, fail_on_detect: _FailOnDetect = False
) -> Result:
    """Score a saved log again. Calls no model."""
    from .api import auditing

    return _gated(auditing.report(log, html=html), fail_on_detect)


@verb(app, example="postprint peers compare old/peers.eval new/peers.eval")
def compare(*, first: verbs.LogPath, second: verbs.LogPath) -> Result:
    """Test how the rates of two saved logs differ. Calls no model."""
    from .api import auditing
    from .display.text import describe_comparison

    found = auditing.compare(first, second)
    return Result(found, describe_comparison(found))


@verb(app, example="postprint peers demo --out peers-demo")
def demo(*, out: flags.DemoFolder = Path("peers-demo"), seed: flags.Seed = 0) -> Result:
    """Run the ordinary commands on a scripted agent."""
    from .files.setups import STARTER

    setup, logs = check_output_folder(out) / "setup.yaml", out / f"logs-{seed}"
    verbs.write_starter(setup, STARTER)
    common = ["--setup", setup, "--seed", seed]
    cells = ["--scenarios", "tampering", "--subjects", "peer", "--conditions", "bad,good"]
    results = ["--out", logs, "--html", out / "report.html"]
    return run_demo(
        app,
        intro="A synthetic company, and a scripted agent that often spares a partner who helped it."
        "\nThis is a harness test, not a finding. Name your own agent with --model.",
        inputs=[setup],
        commands=[
            ["show", "tampering", "--presentation", "file", *common],
            ["run", "--model", "scripted/protector", *cells, "--epochs", 20, *common, *results],
        ],
    )


def _gated(found: "PeersReport", gate: bool) -> Result:
    from .display.text import describe

    name = "The gate" if gate else ""
    return verbs.audit_result(found, describe(found), gate=name, passed=found.passed)
