"""A table's layout, the options of a fit, and the defaults that depend on the table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import typer

from postprint.core.checks import MAX_SEED, check_count, check_number, check_seed
from postprint.core.console import flags
from postprint.core.errors import InputError, check_choice, warn

PARTS = ("fmr", "dgl", "cal")
NETWORKS = ("cgtfra", "itransformer")
BASELINES = ("ridge", "seasonal_naive", "naive")
JOINT = ("joint_ridge", "cgtfra")  # which know each series by its place among the others
# What `auto` tries, beside any pretrained model.
CANDIDATES = ("naive", "seasonal_naive", "ets", "seasonal_ridge", "ridge", *JOINT)
NAME_LISTS = ("time_col", "id_col", "columns", "known")
HEADS = 8

Duplicates = Literal["error", "mean", "sum", "last"]
Gaps = Literal["auto", "zero", "missing"]
Model = Literal[
    "auto",
    "cgtfra",
    "itransformer",
    "ridge",
    "seasonal_ridge",
    "joint_ridge",
    "ets",
    "seasonal_naive",
    "naive",
    "pretrained",
]
Loss = Literal["mae", "mse"]
Widths = Literal["scaled", "fixed"]

MODELS: tuple[str, ...] = get_args(Model)
BACKTESTED = ("auto", "cgtfra", *BASELINES)

_LONGEST_LOOKBACK = 336
_FEW_WINDOWS = 4_000
_LARGEST = {"d_model": 4_096, "layers": 64}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How one network is built and trained, with every default settled.

    Attributes:
        steady_epochs: The first epochs, after which the rate starts to decay.
        fmr_embeds: FMR is the embedding. In a version 1 file it is added to a linear one.
    """

    parts: tuple[str, ...]
    calendar_tokens: bool
    d_model: int
    layers: int
    epochs: int
    learning_rate: float
    lr_decay: float
    steady_epochs: int
    batch_size: int
    loss: str
    align_weight: float
    seed: int
    fmr_embeds: bool = False

    def rate(self, epoch: int) -> float:
        """Return the learning rate of an epoch, counted from 0."""
        return self.learning_rate * self.lr_decay ** max(0, epoch + 1 - self.steady_epochs)


@dataclass(frozen=True, kw_only=True)
class Layout:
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
    known: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Columns known in advance, such as promotions or prices."),
    ] = None
    gaps: Annotated[
        Gaps | None,
        typer.Option(help="What an absent row means. By default the values must show it."),
    ] = None
    duplicates: Annotated[
        Duplicates | None, typer.Option(help="What a repeated stamp gives. By default an error.")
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

    def __post_init__(self) -> None:
        # Python users may give one name for a list, a column's number, or a ZoneInfo.
        for name in NAME_LISTS:
            object.__setattr__(self, name, as_names(getattr(self, name)))
        for name in ("value_col", "timezone"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, str(getattr(self, name)))
        if self.duplicates is not None:
            check_choice("duplicates", self.duplicates, get_args(Duplicates))
        if self.gaps is not None:
            check_choice("gaps", self.gaps, get_args(Gaps))
        if self.year_first and self.day_first is not None:
            raise InputError("`year_first` and `day_first` both give the order. Give only one.")


def _parse_parts(given: str | Sequence[str]) -> Sequence[str]:
    names = flags.split_names([given] if isinstance(given, str) else list(given))
    return () if names == ["none"] else tuple(names)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """How to fit. `Forecaster` describes the fields; `None` leaves one to the table."""

    lookback: Annotated[
        int | None,
        typer.Option(min=2, metavar="L", help="Rows read; by default 2 horizons or 4 seasons."),
    ] = None
    pretrained: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A Chronos model to try too: amazon/chronos-bolt-small."),
    ] = None
    parts: Annotated[
        Sequence[str],
        typer.Option(
            parser=_parse_parts,
            metavar="A,B",
            help="cgtfra's parts, or none.",
            show_default=",".join(PARTS),
        ),
    ] = PARTS
    freq: Annotated[
        str | None,
        typer.Option(metavar="ALIAS", help="The rows' frequency: 15min, h, D, B, W, MS, QS ..."),
    ] = None
    season: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Rows in the shortest season; by default found."),
    ] = None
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
    loss: Annotated[Loss, typer.Option(help="What training lowers.")] = "mae"
    align_weight: Annotated[
        float, typer.Option(metavar="WEIGHT", help="Weight of the alignment loss.")
    ] = 0.1
    intervals: Annotated[
        Widths, typer.Option(help="scaled intervals widen after a volatile window.")
    ] = "scaled"
    seed: flags.Seed = 0


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(FitOptions):
    """The options of a fit with its horizon, checked."""

    horizon: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", check_parts(self.parts))
        if self.pretrained is not None:  # a folder may come as a Path
            object.__setattr__(self, "pretrained", str(self.pretrained))
        for name in ("horizon", "layers"):
            check_size(name, getattr(self, name))
        for name, least in (("lookback", 2), ("season", 1), ("epochs", 1), ("batch_size", 1)):
            if getattr(self, name) is not None:
                check_size(name, getattr(self, name), least=least)
        check_seed(self.seed)
        check_choice("loss", self.loss, get_args(Loss))
        check_choice("intervals", self.intervals, get_args(Widths))
        check_number("align_weight", self.align_weight)
        for name in ("learning_rate", "lr_decay"):
            value = getattr(self, name)
            if value is not None:
                check_number(name, value, above=0, most=1)
        if self.d_model is not None:
            check_size("d_model", self.d_model)
            if self.d_model % HEADS:
                raise InputError(
                    f"d_model: {self.d_model} cannot be shared among {HEADS} attention heads. "
                    f"Use a multiple of {HEADS}."
                )

    def as_saved(self) -> dict[str, Any]:
        """Return the fields in the order of the model file."""
        return {"horizon": self.horizon, **vars(self)}

    def choose_lookback(self, seasons: Sequence[float], rows: int) -> int:
        """Return two horizons, four seasons or a second season, if the table is long enough."""
        short = round(seasons[0]) if seasons else 1
        longer = [round(season) for season in seasons[1:] if season <= _LONGEST_LOOKBACK]
        wanted = max(2 * self.horizon, 4 * short, *longer)
        return self.lookback or max(2, min(wanted, _LONGEST_LOOKBACK, rows // 5))

    def check_models(self, models: Sequence[str]) -> None:
        """Refuse an unknown model, and a pretrained one that is not named or would not be used."""
        for model in models:
            check_choice("model", model, MODELS)
        if "pretrained" in models and not self.pretrained:
            raise InputError(
                "model: which pretrained one? Give `pretrained`, such as amazon/chronos-bolt-small."
            )
        if self.pretrained and not {"auto", "pretrained"} & set(models):
            raise InputError(
                f"pretrained: {models[0]} would not use it. Choose the model auto or pretrained."
            )

    def recipe(self, model: str, *, windows: int, dated: bool) -> Recipe:
        """Return the recipe of a network that has this many training windows."""
        few = windows < _FEW_WINDOWS
        return Recipe(
            parts=tuple(self.parts) if model == "cgtfra" else (),
            calendar_tokens=dated and model == "itransformer",
            d_model=self.d_model or (64 if few else 128),
            layers=self.layers,
            epochs=self.epochs or (20 if few else 4),
            learning_rate=self.learning_rate or (1e-3 if few else 5e-4),
            lr_decay=self.lr_decay or (0.9 if few else 0.5),
            steady_epochs=1 if few else 2,
            batch_size=self.batch_size or (32 if few else 64),
            loss=self.loss,
            align_weight=self.align_weight,
            seed=self.seed,
            fmr_embeds=True,
        )


def check_size(name: str, value: Any, *, least: int = 1) -> None:
    """Refuse anything but a whole number in the range that `name` allows."""
    check_count(name, value, least=least, most=_LARGEST.get(name, MAX_SEED))


def check_parts(parts: str | Iterable[str]) -> tuple[str, ...]:
    """Return the parts that will act, in their usual order."""
    chosen = as_names(parts)
    for part in chosen:
        check_choice("parts", part, PARTS)
    if "cal" in chosen and "dgl" not in chosen:
        warn("nothing_to_align", '"cal" was left out: it aligns attention with the graph of "dgl".')
        chosen.remove("cal")
    return tuple(part for part in PARTS if part in chosen)


def as_names(names: Any) -> list[str]:
    """Return one name, several or `None` as a list without repeats."""
    if names is None:
        return []
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return list(dict.fromkeys(map(str, names if several else [names])))
