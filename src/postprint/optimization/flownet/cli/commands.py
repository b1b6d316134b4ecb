"""`postprint flownet`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from postprint.core import tables
from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError
from postprint.core.files import check_output, check_output_folder, together
from postprint.core.progress import note
from postprint.core.serialization import plain
from postprint.core.tables import TableOptions
from postprint.core.text import format_table
from ..options import (
    ColumnOptions,
    Continuous,
    Given,
    GoalOptions,
    Maximize,
    ModelOptions,
    QuestionOptions,
    RegionOptions,
    SolveOptions,
)
from .grouped_help import GroupedCommand

app = method_app(
    "flownet",
    details="The model's best plan is proven. That plan is then checked against "
    "the table's rows, and comes with a verdict, a range and plans to measure next.",
    example=["postprint flownet run", "postprint flownet demo"],
    renamed={"batch_size": "-n", "bounds": "--bound", "sample_weight": "--weight"},
)

_Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` or `run` saved.")]
_DATA_HELP = "A table with a row for each plan: CSV, TSV, xlsx, JSON Lines, JSON or Parquet."
_MORE_HELP = f"{_DATA_HELP} Further tables, such as filled-in trials, add rows to it."
_Targets = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="The column to learn, or several: A,B.")
]
_MODEL_KIND = "flownet.model"


@verb(
    app,
    example=[
        "postprint flownet run --example bakery",
        'postprint flownet run plans.csv --target cost --where "sum(*) <= 100"',
        'postprint flownet run tiers.csv --target ms --minimize "3*a + 5*b" --where "ms <= 200"',
        "postprint flownet run plans.csv flownet-run/trials.csv --target cost",
    ],
)
def run(
    *,
    data: Annotated[list[Path] | None, typer.Argument(metavar="[DATA]...", help=_MORE_HELP)] = None,
    example: Annotated[
        Literal["bikes", "bakery"] | None, typer.Option(help="Run a bundled table instead of DATA.")
    ] = None,
    target: _Targets = None,
    region: RegionOptions,
    goal: GoalOptions,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Folder for the model, plan, trials and report.")
    ] = Path("flownet-run"),
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report here instead.")
    ] = None,
    given: Given = None,
    question: QuestionOptions,
    solve: SolveOptions,
    columns: ColumnOptions,
    options: ModelOptions,
    table: TableOptions,
) -> Result:
    """Fit a table and find its best plan. With no DATA, place 128 bikes in San Francisco."""
    from ..api.estimator import fit_of
    from ..api.planning import Rules, require_given
    from ..display.text import describe_fit, describe_trials
    from ..files import examples
    from ..files.context_table import check_given
    from ..files.sheets import claim_trials_sheet, write_plans
    from ..files.training_table import for_further_tables, read_training_table
    from . import steps

    if data and example:
        raise InputError("example: it takes the place of DATA. Give only one.")
    if example == "bakery":
        note(
            f"{examples.BAKERY_INTRO} It stands for: run {examples.BAKERY_LOG} --target cost "
            f"--context {','.join(examples.BAKERY_CONTEXT)} --given {examples.BAKERY_WEEK}"
        )
        data, target, given = (
            [examples.BAKERY_LOG],
            target or ["cost"],
            given or examples.BAKERY_WEEK,
        )
        columns = replace(columns, context=columns.context or examples.BAKERY_CONTEXT)
    elif not data:
        note(examples.BIKE_INTRO)
        data, target = [examples.BIKE_PLANS], target or [examples.BIKE_TARGET]
        where = region.where or []
        sizes_fleet = any("sum(*)" in rule.replace(" ", "").lower() for rule in where)
        if not sizes_fleet:
            region = RegionOptions([f"sum(*) == {examples.BIKE_FLEET}", *where], region.bound)
    if target is None:
        raise InputError(f"{data[0]}: which column holds the cost? Name it with --target COLUMN.")
    check_output_folder(out)
    inputs = [*data, question.start, given, goal.choose_from]
    model_path = check_output(out / "model.flownet", inputs=inputs, kind=_MODEL_KIND)
    plan_path = check_output(out / "plan.csv", inputs=inputs)
    rows = read_training_table(data, target, columns, table)
    names, context = list(rows.x.columns), list(rows.context.columns)
    trials_path = None if context else claim_trials_sheet(out, data, rows)
    files = [model_path, plan_path, trials_path]
    report_path = check_output(html or out / "report.html", inputs=[*inputs, *files])
    further = for_further_tables(table)
    rules = steps.read_rules(region, goal, further)
    unfitted = Rules(**rules, trust=solve.trust)
    decisions = steps.check_rules(unfitted, question.sweep, rows, columns, options)
    occasions = tables.read_table(given, further) if given else None
    if occasions is None:
        require_given(context)
    else:
        check_given(occasions, rows.context, names, list(rows.targets))
    asked = steps.read_question(question, decisions, occasions, further)

    with steps.fitting(rows, columns, options, model_path) as model:
        plans = steps.find_plans(model, rules | vars(solve), asked, occasions)
        with together():
            model.save(model_path)
            write_plans(plan_path, names, plans, occasions)
            if trials_path:
                trials = {name: [trial[name] for trial in plans[0].trials] for name in names}
                blanks = {name: [None] * len(plans[0].trials) for name in rows.targets}
                tables.write_table(trials_path, trials | blanks, like=rows.source)
            model.save_report(report_path, plans if len(plans) > 1 else plans[0])
    files.append(report_path)
    found = steps.answer(model, plans)
    fitted = {"model": model_path, **plain(model.report_)}
    summary = found.summary
    if trials_path and plans[0].trials:
        summary += f"\n{describe_trials(plans[0])} Fill in {trials_path}, and add it to DATA."
    summary += f"\n\n{describe_fit(fit_of(model))}"
    return finish({"fit": fitted, "minimize": found.data}, summary, files, status=found.status)


@verb(app, example="postprint flownet fit plans.csv --target cost --out cost.flownet")
def fit(
    *,
    data: Annotated[list[Path], typer.Argument(metavar="DATA...", help=_MORE_HELP)],
    target: _Targets,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    columns: ColumnOptions,
    options: ModelOptions,
    table: TableOptions,
) -> Result:
    """Learn the cost in a table, and save the model."""
    from ..api.estimator import fit_of
    from ..display.text import describe_fit
    from ..files.training_table import read_training_table
    from . import steps

    check_output(out, inputs=data, kind=_MODEL_KIND)
    rows = read_training_table(data, target or [], columns, table)
    with steps.fitting(rows, columns, options, out) as model:
        model.save(out)
    return finish({"model": out, **plain(model.report_)}, describe_fit(fit_of(model)), [out])


@verb(app, example="postprint flownet predict cost.flownet plans.csv --out scored.csv")
def predict(
    *,
    model: _Model,
    data: Annotated[Path, typer.Argument(metavar="DATA", help=_DATA_HELP)],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help='Write the table with a "prediction" column.'),
    ] = None,
    table: TableOptions,
) -> Result:
    """Predict the cost of each row. Columns are matched by name."""
    from ..api.estimator import FlowNetRegressor, fit_of, predict_table

    tables.check_table_output(out, inputs=[model, data])
    fitted, rows = FlowNetRegressor.load(model), tables.read_table(data, table)
    predictions, outside = predict_table(fitted, rows)
    added = {"prediction": predictions}
    if predictions.ndim > 1:
        names = [f"predicted_{name}" for name in fit_of(fitted).targets]
        added = dict(zip(names, predictions.T, strict=True))
    if out:
        tables.write_beside(out, rows, added)
        summary = f"Predicted {len(rows):,} rows."
    else:
        summary = format_table(["line", *added], zip(rows.lines, *added.values(), strict=True))
    return finish({"predictions": predictions, "rows_outside_range": outside}, summary, [out])


@verb(
    app,
    example=[
        'postprint flownet minimize cost.flownet --where "a + 2*b <= 10" --bound c=0:20',
        "postprint flownet minimize cost.flownet --from today.csv --max-change 20 --top 3",
        'postprint flownet minimize cost.flownet --where "sum(*) <= 20" --sweep 20=10:30',
        "postprint flownet minimize cost.flownet --given tomorrow.csv --out plans.csv",
    ],
)
def minimize(
    *,
    model: _Model,
    region: RegionOptions,
    goal: GoalOptions,
    given: Given = None,
    question: QuestionOptions,
    solve: SolveOptions,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the plan, or one for each given row.")
    ] = None,
    html: flags.Html = None,
    table: TableOptions,
) -> Result:
    """Find the best plan under constraints. The exit status is 1 if there is none."""
    from ..api.estimator import FlowNetRegressor, fit_of
    from ..files.sheets import write_plans
    from ..files.training_table import for_further_tables
    from . import steps

    inputs = [model, question.start, given, goal.choose_from]
    tables.check_table_output(out, inputs=inputs)
    if html:
        check_output(html, inputs=[*inputs, out])
    fitted, further = FlowNetRegressor.load(model), for_further_tables(table)
    occasions, columns = (
        tables.read_table(given, table) if given else None,
        fit_of(fitted).surrogate.columns,
    )
    asked = steps.read_question(question, columns, occasions, further if given else table)
    rules = steps.read_rules(region, goal, further if given or question.start else table)
    plans = steps.find_plans(fitted, rules | vars(solve), asked, occasions)
    with together():
        if out:
            write_plans(out, columns.decisions, plans, occasions)
        if html:
            fitted.save_report(html, plans if len(plans) > 1 else plans[0])
    found = steps.answer(fitted, plans)
    return finish(found.data, found.summary, [out, html], status=found.status)


@verb(app, example='postprint flownet export cost.flownet --where "sum(*) <= 100" --out cost.lp')
def export(
    *,
    model: _Model,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .lp or .mps file to write.")],
    region: RegionOptions,
    goal: GoalOptions,
    given: Given = None,
) -> Result:
    """Write the model and constraints as a program for any MILP solver."""
    from ..api.estimator import FlowNetRegressor
    from .steps import read_rules

    check_output(out, inputs=[model, given, goal.choose_from])
    rules = read_rules(region, goal, TableOptions())
    occasion = tables.read_table(given) if given else None
    written = FlowNetRegressor.load(model).export(out, **rules, given=occasion)
    summary = f"Wrote {out}: {written.variables:,} variables, {written.constraints:,} constraints."
    if renamed := [pair for pair in written.names.items() if pair[0] != pair[1]]:
        summary += "\n\n" + format_table(["column", "name in the file"], renamed)
    return Result(written, summary)


@verb(
    app,
    example=[
        f"postprint flownet suggest {sheets}--target cost --bound a=0:30 --bound b=0:30 "
        f"--evaluations 100 --out {out}"
        for sheets, out in (("", "batch1.csv"), ("batch1.csv ", "batch2.csv"))
    ],
)
def suggest(
    *,
    data: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DATA]...", help="Every sheet so far; none for the first batch."),
    ] = None,
    target: flags.Target,
    region: RegionOptions,
    evaluations: Annotated[int, typer.Option(min=1, metavar="N", help="The whole budget.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The sheet to write, costs blank.")],
    count: Annotated[int, typer.Option("-n", min=1, metavar="N", help="Plans in the batch.")] = 20,
    choices: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="A decision's values, numbers or text. Repeatable."),
    ] = None,
    continuous: Continuous = None,
    maximize: Maximize = False,
    seed: flags.Seed = 0,
    table: TableOptions,
) -> Result:
    """Plan the next experiments. Once the budget is spent, give the best plan."""
    from ..algorithm.minimize.bounds import parse_bounds
    from ..algorithm.surrogate import Target
    from ..api import optimize
    from ..api.search_space import parse_choices
    from ..display.search import describe_search

    where, bounds = region.where or [], parse_bounds(region.bound or [])
    state = optimize.suggest(
        data or [],
        bounds,
        target=target,
        out=out,
        choices=parse_choices(choices or []),
        where=where,
        continuous=flags.split_names(continuous, bounds),
        evaluations=evaluations,
        batch_size=count,
        maximize=maximize,
        seed=seed,
        table=table,
    )
    if state.best:
        summary = describe_search(state.best, Target(target, maximize), state.evaluated)
        return Result(state, summary, int(state.best.x is None))
    summary = (
        f"Wrote {len(state.plans)} plans to {out} ({state.evaluated} evaluated so far, "
        f'{state.remaining} left to plan).\nFill in "{target}", or "failed", then run this again '
        "with every sheet as DATA."
    )
    return Result(state, summary)


@verb(app, example="postprint flownet demo --out flownet-demo")
def demo(*, out: flags.DemoFolder = Path("flownet-demo"), seed: flags.Seed = 0) -> Result:
    """Write a synthetic stock problem, and run the ordinary commands on it."""
    from ..files.examples import write_stock_example

    plans, candidates = write_stock_example(check_output_folder(out), seed)
    model, rules = out / "cost.flownet", ["--where", "sum(*) <= 90", "--where", "bolts >= 2*gears"]
    return run_demo(
        app,
        intro="Synthetic example: stock of 8 parts, and what each plan cost in a simulation.",
        inputs=[plans, candidates],
        commands=[
            ["fit", plans, "--target", "cost", "--seed", seed, "--out", model],
            ["predict", model, candidates],
            ["minimize", model, *rules, "--html", out / "report.html"],
            ["export", model, *rules, "--out", out / "cost.lp"],
        ],
    )


for _command in app.registered_commands:
    _command.cls = GroupedCommand
