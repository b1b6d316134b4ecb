"""The model sizes with their recipes, and the other choices. Light enough for `--help`."""

from dataclasses import dataclass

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
