"""`postprint pergrad`. Heavy imports are inside the verbs, so that `--help` stays quick.

Only `demo` needs JAX. The other verbs ask for the framework of the model that they are given.
"""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.files import check_output_folder, write_output
from postprint.core.serialization import plain
from .display import text
from .options import LevelFlag, SourceOptions

_EXAMPLE = "files/example_transformer.py"

app = method_app(
    "pergrad",
    details="A JAX model needs the pergrad extra, a PyTorch one torch, and one from the hub hf.",
    example=["postprint pergrad stats model.py:build", "postprint pergrad demo"],
)


@verb(
    app,
    needs_extra=False,
    example=[
        "postprint pergrad stats model.py:build --batches 8 --out stats.npz --plot noise.png",
        "postprint pergrad stats distilbert/distilgpt2 --text notes.txt",
    ],
)
def stats(
    *,
    given: SourceOptions,
    batches: Annotated[int, typer.Option(min=1, metavar="N", help="The batches to read.")] = 8,
    level: LevelFlag = "example",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write every element, as .npz.")
    ] = None,
    plot: flags.Plot = None,
) -> Result:
    """Measure each parameter's gradient signal and noise, and find the largest gradients."""
    from .api.survey import survey

    found = survey(given, batches=batches, level=level, out=out, plot=plot)
    return finish(found, text.describe_survey(found), [out, plot])


@verb(app, needs_extra=False, example="postprint pergrad explain model.py:build")
def explain(*, given: SourceOptions, level: LevelFlag = "example") -> Result:
    """Show the rule that each parameter gets, and the memory that it takes."""
    from .api.sources import open_source

    with open_source(given) as source:
        workload, batches = source.load(given.seed)
        leaves = plain(workload.explain(next(batches), level))
    return Result({"leaves": leaves}, text.tabulate(leaves, list(leaves[0])))


@verb(app, needs_extra=False, example="postprint pergrad bench model.py:build")
def bench(*, given: SourceOptions) -> Result:
    """Time the mean and mean square of one batch's gradients, beside the other ways."""
    from .api.benchmark import benchmark, warn_if_vmap_is_enough
    from .api.sources import open_source

    with open_source(given) as source:
        workload, batches = source.load(given.seed)
        rows = benchmark(workload, next(batches))
    warn_if_vmap_is_enough(rows)
    columns = ["name", "seconds", "ratio", "temp_bytes", "max_error"]
    return Result({"variants": rows}, text.tabulate(rows, columns))


@verb(
    app,
    needs_extra=False,
    example="postprint pergrad compare model.py:build --optimizers adam,micro_adam_msq --steps 500",
)
def compare(
    *,
    given: SourceOptions,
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
    from .api import comparison

    names, rates = flags.split_names(optimizers), flags.split_names(learning_rates)
    runs = comparison.compare(given, names, rates, steps=steps, seeds=seeds, out=out)
    return Result({"runs": runs, "files": [out] if out else []}, text.describe_comparison(runs))


@verb(app, example="postprint pergrad demo --out pergrad-demo")
def demo(*, out: flags.DemoFolder = Path("pergrad-demo"), seed: flags.Seed = 0) -> Result:
    """Write a small Transformer in JAX, and run the ordinary commands on it."""
    code = (resources.files("postprint.optimization.pergrad") / _EXAMPLE).read_bytes()
    model = write_output(check_output_folder(out) / "model.py", code)
    source = [f"{model}:build", "--seed", seed]
    return run_demo(
        app,
        intro="Example: a one-layer character Transformer, on the text of Python's help topics. "
        "bench and compare take the same file.",
        inputs=[model],
        commands=[
            ["explain", *source],
            ["stats", *source, "--out", out / "stats.npz", "--plot", out / "noise.png"],
        ],
    )
