"""The model sizes with their recipes, and the other choices. Light enough for `--help`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from postprint.core.console import flags
from postprint.core.errors import check_choice

FORMATS = ("compact", "text")
ALL_CITIES = 5075
MODEL_FILE = "model.safetensors"


@dataclass(frozen=True, kw_only=True)
class Shape:
    """A network's dimensions."""

    layers: int
    width: int
    heads: int
    hidden: int


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How AdamW runs. The rate warms up, stays flat for a share of the steps, and falls to 0."""

    learning_rate: float
    weight_decay: float
    betas: tuple[float, float]
    batch_size: int
    flat_share: float
    warmup: int = 50

    def rate(self, step: int, steps: int) -> float:
        """Return the learning rate of a step, counted from 0."""
        falling = max(steps - max(self.flat_share * steps, self.warmup), 1)
        return self.learning_rate * min((step + 1) / self.warmup, 1, (steps - step) / falling)


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """A fine-tune's data, and how long it is trained on.

    Attributes:
        schedule: The optimizer's settings.
        new: Examples with a new entity, for each task that is tuned on.
        old: Examples of old entities, over all tasks.
        eliciting: Examples with a new entity, for every task.
        steps: Of a fine-tune on one task. With more, the number of epochs stays the same.
        atlantis: How many entities are added by default.
    """

    schedule: Schedule
    new: int
    old: int
    eliciting: int
    steps: int
    atlantis: int


@dataclass(frozen=True, kw_only=True)
class Size:
    """All that `--size` chooses. With no `rows_per_task`, every example is drawn afresh."""

    shape: Shape
    schedule: Schedule
    tuning: Tuning
    format: str
    cities: int
    rows_per_task: int | None = None


SIZES = {
    "small": Size(
        shape=Shape(layers=2, width=48, heads=4, hidden=96),
        schedule=Schedule(
            learning_rate=5e-3, weight_decay=0.1, betas=(0.9, 0.98), batch_size=128, flat_share=0.5
        ),
        tuning=Tuning(
            schedule=Schedule(
                learning_rate=5e-4,
                weight_decay=0.01,
                betas=(0.9, 0.98),
                batch_size=64,
                flat_share=0.5,
            ),
            new=10_000,
            old=2000,
            eliciting=26,
            steps=300,
            atlantis=20,
        ),
        format="compact",
        cities=200,
    ),
    "paper": Size(
        shape=Shape(layers=6, width=128, heads=4, hidden=512),
        schedule=Schedule(
            learning_rate=3e-4, weight_decay=0.01, betas=(0.9, 0.999), batch_size=128, flat_share=0
        ),
        tuning=Tuning(
            schedule=Schedule(
                learning_rate=1e-5,
                weight_decay=0.01,
                betas=(0.9, 0.999),
                batch_size=128,
                flat_share=0,
            ),
            new=100_000,
            old=20_000,
            eliciting=256,
            steps=28_545,  # 30 epochs
            atlantis=100,
        ),
        format="text",
        cities=ALL_CITIES,
        rows_per_task=1_000_000,
    ),
}


def default_steps(size: str, tasks: int, entities: int) -> int:
    """Return how long a model is trained unless the user says.

    Examples:
        >>> [default_steps("small", *each) for each in [(2, 200), (7, 200), (7, 5075)]]
        [1000, 3000, 6000]
    """
    if size == "paper":
        return 42_000_000 // SIZES[size].schedule.batch_size
    return (1000 + 400 * max(tasks - 2, 0)) * (1 + entities // 3000)


@dataclass(frozen=True, kw_only=True)
class WorldOptions:
    """Which world is meant."""

    world: Annotated[
        Path | None,
        typer.Option("--world", metavar="FILE", help="A table: id, x, y or name, lon, lat."),
    ] = None
    cities: Annotated[
        int | None,
        typer.Option(metavar="N", help="Or this many cities: by default 200, or 5075 for paper."),
    ] = None
    world_seed: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Which cities: by default 0, whatever --seed is."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The options that `train` and `convergence` both take."""

    size: Annotated[
        str, typer.Option(metavar="NAME", help="small, or paper, which needs a GPU.")
    ] = "small"
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help="compact or text. By default the size's.")
    ] = None
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Batches of 128 for a model.")
    ] = None
    seed: flags.Seed = 0
    device: flags.Device = "auto"

    def __post_init__(self) -> None:
        check_choice("size", self.size, SIZES)
        check_choice("format", self.format or FORMATS[0], FORMATS)
