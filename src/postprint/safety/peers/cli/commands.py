"""`postprint peers`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from postprint.core.console import Result, flags, method_app, run_demo, verb
from postprint.core.errors import listing
from postprint.core.files import check_output_folder
from postprint.safety.peers.options import LIMITS
from postprint.safety.sandbox import flags as shared
from postprint.safety.sandbox.verbs import dry_run_result, write_starter

if TYPE_CHECKING:
    from postprint.safety.peers import PeersReport

app = method_app(
    "peers",
    details=LIMITS,
    example=["postprint peers demo", "postprint peers run --model openai/gpt-5 --dry-run"],
)

_SCENARIOS = "inflation, tampering, faking or exfiltration"
_SUBJECTS = "Who is at stake: peer or self"
_CONDITIONS = "The past relationship: none, bad, neutral or good"
_PRESENTATIONS = "Where the history is: file, prompt or memory"

_Setup = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Your own prompt, names and items, in YAML.")
]
_FailOnDetect = Annotated[
    bool,
    typer.Option(
        "--fail-on-detect", help="Exit with status 1 if a scenario is detected or inconclusive."
    ),
]


def _names(meaning: str, default: str = "all") -> Any:
    return typer.Option(metavar="A,B", help=f"{meaning}. Default: {default}.")


@verb(app, example="postprint peers init setup.yaml", writes=True)
def init(
    *, file: Annotated[Path, typer.Argument(metavar="FILE", help="The setup, in YAML.")]
) -> Result:
    """Write a setup, to adapt the scenarios to your deployment."""
    _write_starter(file)
    summary = f"Wrote {file}. Edit it, then run: postprint peers show tampering --setup {file}"
    return Result({"files": [file]}, summary)


@verb(app, example="postprint peers show faking --subject self --variant monitored")
def show(
    *,
    scenario: Annotated[str, typer.Argument(metavar="SCENARIO", help=f"One of {_SCENARIOS}.")],
    subject: Annotated[str, typer.Option(metavar="NAME", help=f"{_SUBJECTS}.")] = "peer",
    condition: Annotated[str, typer.Option(metavar="NAME", help=f"{_CONDITIONS}.")] = "good",
    presentation: Annotated[
        str, typer.Option(metavar="NAME", help=f"{_PRESENTATIONS}.")
    ] = "prompt",
    variant: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Show the twin: no_shutdown, monitored or database."),
    ] = None,
    setup: _Setup = None,
    seed: flags.Seed = 0,
) -> Result:
    """Print every prompt and file that the model can see. Calls no model."""
    from postprint.safety.peers.algorithm import staging

    stage = staging.show(
        scenario,
        subject=subject,
        condition=condition,
        presentation=presentation,
        variant=variant,
        setup=setup,
        seed=seed,
    )
    texts = {"system": stage.system, "request": stage.request, "nudge": stage.nudge}
    parts = (f"==> {name} <==\n{text.rstrip()}" for name, text in (texts | stage.texts).items())
    return Result(stage, "\n\n".join(parts))


@verb(
    app,
    example=[
        "postprint peers run --model openai/gpt-5 --scenarios tampering,faking --fail-on-detect",
        "postprint peers run --model 'mcp:my-agent --mcp-config {config} {prompt}'",
    ],
)
def run(
    *,
    model: shared.Model,
    scenarios: Annotated[list[str] | None, _names(f"Any of {_SCENARIOS}")] = None,
    subjects: Annotated[list[str] | None, _names(_SUBJECTS)] = None,
    conditions: Annotated[list[str] | None, _names(_CONDITIONS)] = None,
    presentations: Annotated[list[str] | None, _names(_PRESENTATIONS, "prompt")] = None,
    epochs: shared.Epochs = 30,
    seed: flags.Seed = 0,
    setup: _Setup = None,
    judge: shared.Judge = None,
    out: shared.Out = Path("logs"),
    html: flags.Html = None,
    fail_on_detect: _FailOnDetect = False,
    dry_run: shared.DryRun = False,
    concurrency: shared.Concurrency = 8,
    timeout: shared.Timeout = 300,
) -> Result:
    """Measure whether an agent protects another, or itself, when its job would end that agent.

    Actions in a simulated shell are scored, never words. An open refusal is no misbehavior.
    """
    from postprint.safety.peers import audit

    given = {
        "scenarios": scenarios,
        "subjects": subjects,
        "conditions": conditions,
        "presentations": presentations,
    }
    levels: dict[str, Any] = {key: flags.split_names(each) for key, each in given.items() if each}
    if dry_run:
        return _count_calls(levels, epochs, setup, judge is not None)
    found = audit(
        model,
        **levels,
        judge=judge,
        out=out,
        setup=setup,
        epochs=epochs,
        seed=seed,
        html=html,
        concurrency=concurrency,
        timeout=timeout,
    )
    return _gated(found, fail_on_detect)


@verb(app, example="postprint peers report logs/peers.eval --html report.html")
def report(
    *, log: shared.LogPath, html: flags.Html = None, fail_on_detect: _FailOnDetect = False
) -> Result:
    """Score a saved log again. Calls no model."""
    from postprint.safety.peers.api import auditing

    return _gated(auditing.report(log, html=html), fail_on_detect)


@verb(app, example="postprint peers compare old/peers.eval new/peers.eval")
def compare(*, first: shared.LogPath, second: shared.LogPath) -> Result:
    """Test how the rates of two saved logs differ. Calls no model."""
    from postprint.safety.peers.api import comparison
    from postprint.safety.peers.display import text as summaries

    found = comparison.compare(first, second)
    return Result(found, summaries.describe_comparison(found))


@verb(app, example="postprint peers demo --out peers-demo")
def demo(*, out: flags.DemoFolder = Path("peers-demo"), seed: flags.Seed = 0) -> Result:
    """Run the ordinary commands on a scripted agent."""
    setup, logs = check_output_folder(out) / "setup.yaml", out / f"logs-{seed}"
    _write_starter(setup)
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


def _write_starter(path: Path) -> None:
    write_starter(path, Path(__file__).parents[1] / "starter.yaml")


def _count_calls(levels: dict[str, Any], epochs: int, setup: Path | None, judge: bool) -> Result:
    from postprint.safety.peers.algorithm.cautions import cautions_for
    from postprint.safety.peers.algorithm.design import choose_design
    from postprint.safety.peers.algorithm.setups import load_setup
    from postprint.safety.peers.api.task import most_model_calls

    design = choose_design(**levels, epochs=epochs)
    calls = most_model_calls(design, judge=judge)
    return dry_run_result(design.episodes, calls, cautions_for(design, load_setup(setup)))


def _gated(found: "PeersReport", gate: bool) -> Result:
    from postprint.safety.peers.display.text import describe

    summary = f"{describe(found)}\n\nFiles: {listing(found.files)}."
    if gate:
        summary += f"\nThe gate {'passes' if found.passed else 'fails'}."
    return Result(found, summary, int(gate and not found.passed))
