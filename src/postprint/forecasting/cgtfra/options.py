"""The options of a fit, and the defaults that depend on the table."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from postprint.core.checks import MAX_SEED, check_count, check_number, check_seed
from postprint.core.errors import InputError, check_choice, warn
from postprint.forecasting.cgtfra.algorithm.grids import Frequency

PARTS = ("fmr", "dgl", "cal")
NETWORKS = ("cgtfra", "itransformer")
BASELINES = ("ridge", "seasonal_naive", "naive")
MODELS = (*NETWORKS, *BASELINES, "auto")
HEADS = 8

_FEW_WINDOWS = 4_000
_LARGEST = {"d_model": 4_096, "layers": 64}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How one network is built and trained, with every default settled.

    Attributes:
        steady_epochs: The first epochs, after which the rate starts to decay.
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

    def rate(self, epoch: int) -> float:
        """Return the learning rate of an epoch, counted from 0."""
        return self.learning_rate * self.lr_decay ** max(0, epoch + 1 - self.steady_epochs)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the user chose. `Forecaster` describes the fields; `None` leaves one to the table."""

    horizon: int
    lookback: int | None = None
    parts: tuple[str, ...] = PARTS
    freq: str | None = None
    season: int | None = None
    d_model: int | None = None
    layers: int = 2
    epochs: int | None = None
    learning_rate: float | None = None
    lr_decay: float | None = None
    batch_size: int | None = None
    loss: str = "mae"
    align_weight: float = 0.1
    intervals: str = "scaled"
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", check_parts(self.parts))
        for name in ("horizon", "layers"):
            check_size(name, getattr(self, name))
        for name, least in (("lookback", 2), ("season", 1), ("epochs", 1), ("batch_size", 1)):
            if getattr(self, name) is not None:
                check_size(name, getattr(self, name), least=least)
        check_seed(self.seed)
        check_choice("loss", self.loss, ("mae", "mse"))
        check_choice("intervals", self.intervals, ("scaled", "fixed"))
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

    @property
    def frequency(self) -> Frequency | None:
        """The frequency that `freq` names."""
        return Frequency.parse(self.freq) if self.freq else None

    def choose_lookback(self, season: int, rows: int) -> int:
        """Return the lookback: two horizons or four seasons, if the table is long enough."""
        return self.lookback or max(2, min(max(2 * self.horizon, 4 * season), 336, rows // 5))

    def recipe(self, model: str, *, windows: int, dated: bool) -> Recipe:
        """Return the recipe of a network that has this many training windows."""
        few = windows < _FEW_WINDOWS
        return Recipe(
            parts=self.parts if model == "cgtfra" else (),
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
        chosen = tuple(part for part in chosen if part != "cal")
    return tuple(part for part in PARTS if part in chosen)


def as_names(names: Any) -> tuple[str, ...]:
    """Return one name, several or `None` as a tuple without repeats."""
    if names is None:
        return ()
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return tuple(dict.fromkeys(map(str, names if several else [names])))
