"""`postprint cgtfra`. Heavy imports are inside the verbs, so that `--help` stays quick."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from postprint.core import extras, tables
from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError, listing
from postprint.core.files import PLOT_SUFFIXES, check_output, check_output_folder, together
from postprint.core.tables import TableOptions
from .options import BACKTESTED, NAME_LISTS, FitOptions, ForecastOptions, Layout, Model

if TYPE_CHECKING:
    from postprint.core.tables import Table
    from .algorithm.fitted import Fit
    from .algorithm.panels import Panel

app = method_app(
    "cgtfra",
    details="By default it tries a network and simple models, and uses the best or a blend.",
    example=["postprint cgtfra forecast sales.csv --horizon 28", "postprint cgtfra demo"],
)

_Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A table: a time column and a column for each series, or unique_id, ds and y.",
    ),
]
_Horizon = Annotated[int | None, typer.Option(min=1, metavar="H", help="The rows to forecast.")]
_Load = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Use a model that `fit` saved, and fit none.")
]
_Level = Annotated[
    str, typer.Option(metavar="A,B", help="Levels of the intervals, in percent, or none.")
]
_Model = Annotated[
    Model | None, typer.Option(help="By default auto: the best on validation, or a blend.")
]
_RequiredHorizon = Annotated[int, typer.Option(min=1, metavar="H", help="The rows to forecast.")]
_Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the result as a table.")
]


@verb(
    app,
    example=[
        "postprint cgtfra forecast sales.csv --horizon 28 --out forecast.csv --plot forecast.png",
        "postprint cgtfra forecast sales.csv --horizon 7 --known promo,price",
        "postprint cgtfra forecast newer.csv --load sales.cgtfra",
    ],
)
def forecast(
    *,
    data: _Data,
    horizon: _Horizon = None,
    out: _Out = None,
    plot: flags.Plot = None,
    level: _Level = "80,95",
    load: _Load = None,
    model: _Model = None,
    layout: Layout,
    options: FitOptions,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Forecast every series from its last value, with intervals."""
    from .algorithm.fitted import future_rows
    from .api import fitting
    from .display import plots, text
    from .files import reading

    files, levels = _check_outputs(out, plot, inputs=[data, load]), _levels(level)
    rows = reading.open_table(data, table)
    if horizon is None and load is None:
        raise InputError(f"{data}: how far ahead? Give --horizon, or a model with --load.")
    using = _fit_or_load(rows, load, horizon, model, layout, options, device, forecasts=True)
    with using as (fitted, panel):
        forecasts = fitting.forecast_panel(fitted, panel, levels, device)
        steps = future_rows(panel, fitted.options.horizon).ravel()
        labeled = forecasts.assign(ds=panel.grid.labels(steps))
        with together():
            if out:
                shown = forecasts if out.suffix.lower() == ".parquet" else labeled
                tables.write_table(out, shown.to_dict("list"), like=rows)
            if plot:
                plots.plot_forecast(plot, panel, forecasts, levels, fitted.report)
    found = {**vars(fitted.report), "forecast": labeled.to_dict("records")}
    shown = text.describe_forecast(labeled, is_written=out is not None)
    return finish(found, f"{text.describe_fit(fitted.report)}\n\n{shown}", files)


@verb(app, example="postprint cgtfra fit sales.csv --horizon 28 --out sales.cgtfra")
def fit(
    *,
    data: _Data,
    horizon: _RequiredHorizon,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")],
    model: _Model = None,
    layout: Layout,
    options: FitOptions,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Choose and fit a model, and save it."""
    from .display import text
    from .files import model_file, reading

    check_output(out, inputs=[data], kind=model_file.KIND)
    rows = reading.open_table(data, table)
    with _fit_or_load(rows, None, horizon, model, layout, options, device) as (fitted, _):
        model_file.save_fit(out, fitted)
    return finish(fitted.report, text.describe_fit(fitted.report), [out])


@verb(app, example="postprint cgtfra backtest sales.csv --horizon 28 --plot backtest.png")
def backtest(
    *,
    data: _Data,
    horizon: _RequiredHorizon,
    models: Annotated[
        str, typer.Option(metavar="A,B", help="Any that forecast's --model takes.")
    ] = ",".join(BACKTESTED),
    split: Annotated[
        str,
        typer.Option(metavar="A,B,C", help="Shares of training, validation and test; or ett_hour."),
    ] = "0.7,0.1,0.2",
    out: _Out = None,
    plot: flags.Plot = None,
    level: _Level = "80,95",
    layout: Layout,
    options: FitOptions,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Score models on the table's last rows, from every origin in them."""
    from .api import backtesting
    from .display import text
    from .files import reading

    files, levels = _check_outputs(out, plot, inputs=[data]), _levels(level)
    rows = reading.open_table(data, table)
    chosen = {**_layout_options(layout, rows), **vars(options)}
    found = backtesting.backtest(
        rows, horizon, flags.split_names([models]), split, level=levels, device=device, **chosen
    )
    with together():
        if out:
            tables.write_table(out, found.table().to_dict("list"), like=rows)
        if plot:
            found.plot(plot)
    return finish(found, text.describe_backtest(vars(found)), files)


@verb(app, example="postprint cgtfra graph sales.csv --horizon 28 --top 10 --plot graph.png")
def graph(
    *,
    data: _Data,
    horizon: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="H",
            help="How far ahead a source must help: 12, or a tenth of a short table.",
        ),
    ] = None,
    load: _Load = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="The edges to give.")] = 20,
    out: _Out = None,
    plot: flags.Plot = None,
    layout: Layout,
    options: FitOptions,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Show which series informs the forecast of which. The edges are not causes."""
    from .api import fitting
    from .display import plots, text
    from .files import reading

    files = _check_outputs(out, plot, inputs=[data, load])
    rows = reading.open_table(data, table)
    model = None if load else "cgtfra"
    with _fit_or_load(rows, load, horizon, model, layout, options, device) as (fitted, panel):
        fitting.check_same_series(fitted, panel)
        measured = fitted.graph(panel, top)
        edges = measured.edges().iloc[:top]
        with together():
            if out:
                tables.write_table(out, edges.to_dict("list"), like=rows)
            if plot:
                plots.plot_graph(plot, measured)
    summary = f"{text.describe_fit(fitted.report)}\n\n{text.describe_edges(edges)}"
    return finish({**vars(fitted.report), "edges": edges.to_dict("records")}, summary, files)


@verb(app, example="postprint cgtfra demo --out cgtfra-demo")
def demo(*, out: flags.DemoFolder = Path("cgtfra-demo"), seed: flags.Seed = 0) -> Result:
    """Write synthetic series with known dependencies, and run the ordinary commands on them."""
    from .files import examples

    data, model = examples.write_example(check_output_folder(out), seed), out / "readings.cgtfra"
    window = ["--horizon", examples.DELAY, "--lookback", 24, "--seed", seed]
    network = ["--d-model", 48, "--epochs", 7, "--learning-rate", 0.004]

    def outputs(name: str) -> list[object]:
        return ["--out", out / f"{name}.csv", "--plot", out / f"{name}.png"]

    return run_demo(
        app,
        intro="Synthetic example: hourly readings with a daily cycle and a few gaps. Each "
        f"follower repeats its driver {examples.DELAY} hours later.",
        inputs=[data],
        commands=[
            ["fit", data, *window, *network, "--out", model],
            ["forecast", data, "--load", model, *outputs("forecast")],
            ["graph", data, "--load", model, "--top", 6, *outputs("graph")],
            [
                "backtest",
                data,
                *window,
                "--models",
                "joint_ridge,ets,ridge,naive",
                *outputs("backtest"),
            ],
        ],
    )


@contextlib.contextmanager
def _fit_or_load(
    rows: "Table",
    load: Path | None,
    horizon: int | None,
    model: str | None,
    layout: Layout,
    options: FitOptions,
    device: str,
    *,
    forecasts: bool = False,
) -> Iterator[tuple["Fit", "Panel"]]:
    """Yield a model, and the table's series as far back as it needs them."""
    from .algorithm.fitted import check_future
    from .api import fitting
    from .files import model_file, reading

    stated = _layout_options(layout, rows)
    if load is None:
        chosen, wanted = Layout(**stated), ForecastOptions(horizon=horizon or 12, **vars(options))
        panel = reading.read_panel(rows, chosen, wanted.freq)
        if horizon is None:
            most = max(len(panel.values) // 10, 1)
            wanted = dataclasses.replace(wanted, horizon=min(wanted.horizon, most))
        if forecasts:
            check_future(panel, wanted.horizon)
        with fitting.fit_panel(panel, chosen, wanted, model or "auto", device) as fitted:
            yield fitted, fitted.history
        return

    fitted = model_file.load_fit(load, device)
    scores = fitted.report.validation
    if model == fitted.model or (
        model == "auto" and scores[fitted.report.model] == min(scores.values())
    ):
        model = None  # the saved model is the best on validation
    asked = {"horizon": horizon, "model": model, **vars(options)}
    usual, saved = vars(FitOptions()), vars(fitted.options) | vars(fitted.report)
    clashes = [name for name, x in asked.items() if x not in (usual.get(name), saved[name])]
    if clashes:
        named = listing(f"--{name.replace('_', '-')}" for name in clashes)
        raise InputError(
            f"{load}: this is {fitted.report.model} with a horizon of {saved['horizon']}, and "
            f"{named} cannot change it.\nLeave that out, or fit again without --load."
        )
    panel = fitting.read_newer(fitted, rows, dataclasses.replace(fitted.layout, **stated))
    fitting.warn_of_weaknesses(fitted)
    yield fitted, panel


def _layout_options(layout: Layout, rows: "Table") -> dict[str, Any]:
    """Return the flags that were given. A name with a comma in it is kept whole."""
    stated = {name: value for name, value in vars(layout).items() if value not in (None, [])}
    for name in stated.keys() & NAME_LISTS:
        groups = ([x] if rows.has(x) else flags.split_names([x]) for x in stated[name])
        stated[name] = [column for group in groups for column in group]
    return stated


def _levels(text: str) -> tuple[float, ...]:
    from .algorithm.intervals import check_levels

    given = [] if text == "none" else flags.split_names([text])
    try:
        levels: list[Any] = [float(each.removesuffix("%")) for each in given]
    except ValueError:
        levels = [text]
    return check_levels(levels)


def _check_outputs(out: Path | None, plot: Path | None, inputs: list[Path | None]) -> list[Path]:
    if out and out.suffix.lower() == ".parquet":
        extras.require("parquet", "Writing Parquet")
    wanted = ((out, tables.WRITABLE_SUFFIXES), (plot, PLOT_SUFFIXES))
    return [check_output(path, inputs=inputs, suffixes=ends) for path, ends in wanted if path]
