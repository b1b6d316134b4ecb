"""`postprint pergrad`. Heavy imports are inside the verbs, so that `--help` stays quick.

Only `demo` needs JAX. The other verbs ask for the framework of the model that they are given.
"""

import contextlib
import hashlib
import math
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from postprint.core.console import Result, flags, method_app, run_demo, verb
from postprint.core.errors import InputError, check_choice
from postprint.core.files import (
    check_output,
    check_output_folder,
    read_input,
    remove_output,
    write_output,
)
from postprint.core.serialization import plain
from postprint.optimization.pergrad.api import sources
from postprint.optimization.pergrad.cli.flags import LevelFlag, SourceFlags
from postprint.optimization.pergrad.display import text as summaries

app = method_app(
    "pergrad",
    details="A JAX model needs the pergrad extra, a PyTorch one torch, and one from the hub hf.",
    example=["postprint pergrad stats model.py:build", "postprint pergrad demo"],
)


@verb(
    app,
    needs_extra=False,
    example=[
        "postprint pergrad stats model.py:build --batches 8 --out stats.npz",
        "postprint pergrad stats distilbert/distilgpt2 --text notes.txt",
    ],
)
def stats(
    *,
    given: SourceFlags,
    batches: Annotated[int, typer.Option(min=1, metavar="N", help="The batches to read.")] = 8,
    level: LevelFlag = "example",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write every element, as .npz.")
    ] = None,
) -> Result:
    """Measure each parameter's gradient signal and noise, and find the largest gradients."""
    from postprint.optimization.pergrad.api.survey import survey

    inputs = [sources.input_file(given)]
    files = [check_output(out, inputs=inputs, suffixes=[".npz"])] if out else []
    with sources.open_source(given) as source:
        found = survey(source, batches=batches, level=level, seed=given.seed, out=out)
    wrote = f"\nWrote {out}." if out else ""
    return Result({**found, "files": files}, summaries.describe_survey(found) + wrote)


@verb(app, needs_extra=False, example="postprint pergrad explain model.py:build")
def explain(*, given: SourceFlags, level: LevelFlag = "example") -> Result:
    """Show the rule that each parameter gets, and the memory that it takes."""
    with sources.open_source(given) as source:
        workload, batches = source.load(given.seed)
        leaves = plain(workload.explain(next(batches), level))
    return Result({"leaves": leaves}, summaries.tabulate(leaves, list(leaves[0])))


@verb(app, needs_extra=False, example="postprint pergrad bench model.py:build")
def bench(*, given: SourceFlags) -> Result:
    """Time the mean and mean square of one batch's gradients, beside the other ways."""
    from postprint.optimization.pergrad.api.benchmark import benchmark, warn_if_vmap_is_enough

    with sources.open_source(given) as source:
        workload, batches = source.load(given.seed)
        rows = benchmark(workload, next(batches))
    warn_if_vmap_is_enough(rows)
    columns = ["name", "seconds", "ratio", "temp_bytes", "max_error"]
    return Result({"variants": rows}, summaries.tabulate(rows, columns))


@verb(
    app,
    needs_extra=False,
    example="postprint pergrad compare model.py:build --optimizers adam,micro_adam_msq --steps 500",
)
def compare(
    *,
    given: SourceFlags,
    optimizers: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="By default all: adam, micro_adam, micro_adam_var, micro_adam_msq, sign_late, "
            "sign_middle, sign_early.",
        ),
    ] = None,
    learning_rates: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="The rates to try. By default 0.001 to 0.3, six in all."),
    ] = None,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="Steps of each training.")] = 300,
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="Runs at the best rate.")] = 3,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep finished runs here, and resume them.")
    ] = None,
) -> Result:
    """Train with each optimizer at its own best learning rate, and compare held-out losses."""
    from postprint.core.runs import open_run
    from postprint.optimization.pergrad.algorithm.updates import OPTIMIZERS
    from postprint.optimization.pergrad.api import comparison

    names = list(dict.fromkeys(flags.split_names(optimizers) or OPTIMIZERS))
    for name in names:
        check_choice("--optimizers", name, OPTIMIZERS)
    rates = _rates(flags.split_names(learning_rates))
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(sources.open_source(given))
        if out:
            settings = {**_identity(given), "steps": steps}
            if not (out / "run.json").exists():  # then no losses there are this run's
                remove_output(check_output_folder(out) / "losses.json")
            stack.enter_context(open_run(out, kind="pergrad.comparison", settings=settings))
        runs = comparison.compare(
            source, names, rates, steps=steps, seeds=seeds, seed=given.seed, folder=out
        )
    return Result(
        {"runs": runs, "files": [out] if out else []}, summaries.describe_comparison(runs)
    )


@verb(app, example="postprint pergrad demo --out pergrad-demo")
def demo(*, out: flags.DemoFolder = Path("pergrad-demo"), seed: flags.Seed = 0) -> Result:
    """Write a small Transformer in JAX, and run the ordinary commands on it."""
    code = (
        resources.files("postprint.optimization.pergrad.files")
        .joinpath("example_transformer.py")
        .read_bytes()
    )
    model = write_output(check_output_folder(out) / "model.py", code)
    source = [f"{model}:build", "--seed", seed]
    return run_demo(
        app,
        intro="Example: a one-layer character Transformer, on the text of Python's help topics. "
        "bench and compare take the same file.",
        inputs=[model],
        commands=[["explain", *source], ["stats", *source, "--out", out / "stats.npz"]],
    )


def _rates(texts: list[str]) -> list[float]:
    with contextlib.suppress(ValueError):
        rates = sorted({float(text) for text in texts}) or [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
        if all(0 < rate < math.inf for rate in rates):
            return rates
    raise InputError(
        f'--learning-rates: expected positive numbers such as 0.01,0.03, found "{",".join(texts)}".'
    )


def _identity(given: SourceFlags) -> dict[str, object]:
    """Return what a kept loss depends on, apart from its optimizer, rate and seed."""
    file = sources.input_file(given)
    return {
        "source": given.source,
        "file_sha256": file and hashlib.sha256(read_input(file)).hexdigest(),
        "length": given.length,
        "batch_size": given.batch_size,
        "encoding": given.encoding,
    }
