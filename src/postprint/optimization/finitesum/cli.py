"""`postprint finitesum`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from postprint.core import tables
from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError
from postprint.core.files import check_output, check_output_folder, check_plot
from postprint.core.tables import TableOptions
from postprint.core.text import format_table
from .options import Data, FitOptions, MethodOptions, Step, TaskOptions

app = method_app(
    "finitesum",
    details="Logistic, ridge, lasso and elastic-net models, on dense or sparse tables.",
    renamed={
        "tol": "--tolerance",
        "max_iter": "--epochs",
        "sample_weight": "--weight",
        "cv": "--folds",
    },
    example=[
        "postprint finitesum fit flights.csv --target late --out late.model",
        "postprint finitesum demo",
    ],
)

_SHOWN_ROWS = 20


@verb(app, example="postprint finitesum fit flights.csv --target late --l2 auto --out late.model")
def fit(
    *,
    data: Data,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    what: TaskOptions,
    how: MethodOptions,
    step: Step = "auto",
    effort: FitOptions,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Fit a linear model, score it on held-out rows, and save it. --plot draws an auto penalty."""
    from .api.report import fit_file
    from .display.text import describe_fit

    if plot and not what.chosen:
        raise InputError("--plot: it draws the choice of a penalty. Add --l2 auto or --l1 auto.")
    check_output(out, inputs=[data, how.chain], kind="finitesum.model")
    check_plot(plot, inputs=[data, how.chain, out])
    model, found = fit_file(data, what, how, step, effort, table)
    model.save(out)
    return finish(found, describe_fit(found), [out], plot, lambda path: model.plot_path(path))


@verb(app, example="postprint finitesum predict late.model tomorrow.csv --out scored.csv")
def predict(
    *,
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` saved.")],
    data: Data,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the table with the predictions.")
    ] = None,
    table: TableOptions,
) -> Result:
    """Predict each row, and for classes their probabilities. Columns are matched by name."""
    from .api.estimators import LinearModel
    from .api.task import predict_file

    tables.check_table_output(out, inputs=[model, data])
    found, rows = predict_file(LinearModel.load(model), data, table)
    columns = {"prediction": found["predictions"]}
    for index, label in enumerate(found.get("classes", ())):
        columns[f"probability_{label}"] = found["probabilities"][:, index]
    if not out:
        return Result(found, _preview(columns))
    if rows is None:
        tables.write_table(out, columns)
    else:
        tables.write_beside(out, rows, columns)
    return finish(found, f"Predicted {len(columns['prediction']):,} rows.", [out])


@verb(app, example="postprint finitesum certify cells.csv --target kind --l2 0.05 --plot gap.png")
def certify(
    *,
    data: Data,
    what: TaskOptions,
    how: MethodOptions,
    step: Step = "paper",
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="Steps to take.")] = 200_000,
    delta: Annotated[
        float, typer.Option(metavar="P", help="The allowed chance that a delay passes its bound.")
    ] = 0.05,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Check the convergence proof on one run. Needs --l2. The exit status is 1 if it fails."""
    from .api import certificate
    from .api.task import read_task, solver_options

    if what.penalty("l1"):
        raise InputError(
            "--l1: the linear rate is proven only for smooth objectives. Leave it out."
        )
    if not what.penalty("l2"):
        raise InputError("--l2: a linear rate needs strong convexity. Give a penalty above 0.")
    check_plot(plot, inputs=[data, how.chain])
    options, (task, _) = solver_options(how, step), read_task(data, what, table)
    options |= {"steps": steps, "delta": delta, "seed": how.seed, "sample_weight": task.weights}
    found = certificate.certify(task.x, task.y, loss=task.loss, l2=task.l2, **options)
    lines = [
        f"The certificate {'holds' if found.holds else 'does not hold'} for {steps:,} steps of "
        f"size {found.step:.3g} (L = {found.L:.4g}, mu = {found.mu:g}).",
        *found.failures,
        format_table(
            ["", "observed", "bound"],
            [
                ["longest delay", found.max_delay, found.tau],
                ["worst Lyapunov ratio", found.worst_lyapunov_ratio, 1],
                [f"gap, from {found.initial_gap:.4g}", found.gap, found.gap_bound],
            ],
        ),
    ]
    figures = {each.name: getattr(found, each.name) for each in fields(found) if each.repr}
    return finish(figures, "\n".join(lines), [], plot, found.plot, status=int(not found.holds))


@verb(app, example="postprint finitesum bench flights.csv --target late")
def bench(
    *, data: Data, what: TaskOptions, how: MethodOptions, step: Step = "auto", table: TableOptions
) -> Result:
    """Time whole fits to a relative gap of 1e-6, beside each of scikit-learn's solvers."""
    from .api.benchmark import compare_solvers
    from .api.task import read_task, solver_options

    options, (task, _) = solver_options(how, step), read_task(data, what, table)
    searches, compiling = compare_solvers(task, seed=how.seed, options=options)
    timings = [search.timing for search in searches]
    finished = [each for each in timings if each.reached]
    fastest = min(finished, key=lambda each: each.seconds).solver if finished else "none"
    rows = [(each.solver, each.seconds, each.epochs, each.gap, each.reached) for each in timings]
    summary = (
        f"{format_table(['solver', 'seconds', 'epochs', 'gap', 'reached'], rows)}\n"
        f"Fastest to a gap of 1e-6: {fastest}. Compiling or loading our kernels took a further "
        f"{compiling:.2f} s."
    )
    return Result({"solvers": timings, "compile_seconds": compiling}, summary)


@verb(app, example="postprint finitesum demo --out finitesum-demo")
def demo(*, out: flags.DemoFolder = Path("finitesum-demo"), seed: flags.Seed = 0) -> Result:
    """Write scikit-learn's breast-cancer rows as tables, and run the ordinary commands on them."""
    from .files.examples import write_tumors

    known, new = write_tumors(check_output_folder(out), seed)
    model, shared = out / "tumors.model", ["--target", "diagnosis", "--seed", seed]
    proof = ["--l2", 1, "--method", "iag", "--step", "safe", "--steps", 1_000_000]
    return run_demo(
        app,
        intro="Real data: the Wisconsin breast-cancer measurements that ship with scikit-learn.",
        inputs=[known, new],
        commands=[
            ["fit", known, *shared, "--l1", "auto", "--out", model, "--plot", out / "path.png"],
            ["predict", model, new],
            ["certify", known, *shared, *proof, "--plot", out / "certificate.png"],
            ["bench", known, *shared, "--l2", 0.01],
        ],
    )


def _preview(columns: dict[str, Any]) -> str:
    shown = zip(*(column[:_SHOWN_ROWS].tolist() for column in columns.values()), strict=True)
    hidden = len(columns["prediction"]) - _SHOWN_ROWS
    rest = f"\n... and {hidden:,} more rows. --out writes them all." if hidden > 0 else ""
    return format_table(list(columns), shown) + rest
