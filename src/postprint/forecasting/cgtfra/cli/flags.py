"""The groups of flags that several of cgtfra's verbs share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from postprint.core.console import flags

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A table: a time column and a column for each series, or unique_id, ds and y.",
    ),
]
Horizon = Annotated[int | None, typer.Option(min=1, metavar="H", help="The rows to forecast.")]
Load = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Use a model that `fit` saved, and fit none.")
]
Level = Annotated[
    str, typer.Option(metavar="A,B", help="Levels of the intervals, in percent, or none.")
]
Model = Annotated[
    Literal["cgtfra", "itransformer", "ridge", "seasonal_naive", "naive", "auto"] | None,
    typer.Option(help="The model, if not cgtfra. auto takes a baseline if one wins on validation."),
]


@dataclass(frozen=True)
class LayoutFlags:
    """How the table is laid out, where it does not show that."""

    time_col: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The dates or steps; none to count the rows."),
    ] = None
    id_col: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="In a long table, what names the series."),
    ] = None
    value_col: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="In a long table, the values.")
    ] = None
    columns: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="The series to use. By default all.")
    ] = None
    duplicates: Annotated[
        Literal["error", "mean", "sum", "last"] | None,
        typer.Option(help="What a repeated stamp gives. By default an error."),
    ] = None
    day_first: Annotated[
        bool | None,
        typer.Option(
            "--day-first/--month-first",
            "--dayfirst",
            help="Whether 01/02/2024 is in February or in January.",
            show_default=False,
        ),
    ] = None
    year_first: Annotated[
        bool | None, typer.Option("--year-first", help="Read 24/01/02 as 2 January 2024.")
    ] = None
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The stamps' zone, such as Europe/Berlin.")
    ] = None


@dataclass(frozen=True)
class FitFlags:
    """How to fit."""

    lookback: Annotated[
        int | None,
        typer.Option(min=2, metavar="L", help="Rows read; by default 2 horizons or 4 seasons."),
    ] = None
    freq: Annotated[
        str | None,
        typer.Option(metavar="ALIAS", help="The rows' frequency: 15min, h, D, B, W, MS, QS ..."),
    ] = None
    season: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Rows in a season; by default from the frequency."),
    ] = None
    parts: Annotated[str, typer.Option(metavar="A,B", help="cgtfra's parts, or none.")] = (
        "fmr,dgl,cal"
    )
    d_model: Annotated[
        int | None, typer.Option(metavar="D", help="Token width: 128, or 64 for a short table.")
    ] = None
    layers: Annotated[int, typer.Option(min=1, metavar="N", help="Transformer layers.")] = 2
    epochs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The most passes: 4, or 20 for a short table."),
    ] = None
    learning_rate: Annotated[
        float | None,
        typer.Option(metavar="RATE", help="The first rate: 5e-4, or 1e-3 for a short table."),
    ] = None
    lr_decay: Annotated[
        float | None,
        typer.Option(
            metavar="FACTOR",
            help="The rate's factor for each epoch: 0.5, or 0.9 for a short table.",
        ),
    ] = None
    batch_size: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Windows in a step: 64, or 32 for a short table."),
    ] = None
    loss: Annotated[Literal["mae", "mse"], typer.Option(help="What training lowers.")] = "mae"
    align_weight: Annotated[
        float, typer.Option(metavar="WEIGHT", help="Weight of the alignment loss.")
    ] = 0.1
    intervals: Annotated[
        Literal["scaled", "fixed"],
        typer.Option(help="scaled intervals widen after a volatile window."),
    ] = "scaled"
    seed: flags.Seed = 0
