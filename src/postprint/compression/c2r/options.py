"""How a set is distilled, and how a network trains on it. Nothing heavy is imported."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from postprint.core.checks import (
    MAX_CEILING,
    MAX_ITEMS,
    MAX_REPEATS,
    check_count,
    check_number,
    check_seed,
)
from postprint.core.console import flags
from postprint.core.errors import InputError, check_choice

METHODS = ("c2r", "dm", "rome", "guard", "random")
READINGS = (
    "real_anchors",
    "synthetic_anchors",
    "self_attack",
    "fitted_classifier",
    "networks_only",
)
DEFAULT_READING = "self_attack"
DEFAULT_ATTACKS = ("fgsm", "pgd", "cw", "vmi", "jitter")
ATTACKS = (*DEFAULT_ATTACKS, "autoattack")
DEFAULT_EPS = 2 / 255
MIN_SIDE, MAX_SIDE = 8, 512
MAX_WIDTH = 1_024
MAX_DISTILLED = 10_000
_EPS_HELP = "The most that an attack moves a pixel, from 0 to 1."


def parse_eps(text: str | float) -> float:
    """Return a radius that is written as a number or a fraction.

    Examples:
        >>> parse_eps("51/255"), parse_eps("0.03")
        (0.2, 0.03)
    """
    top, slash, bottom = str(text).partition("/")
    try:
        return float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise typer.BadParameter(
            f"expected a number such as 8/255 or 0.03, found {text!r}."
        ) from None


def parse_attacks(names: str | Iterable[str]) -> list[str]:
    """Return the names in a list, or in a text with commas."""
    return flags.split_names([names] if isinstance(names, str) else list(map(str, names)))


Attacks = Annotated[
    Sequence[str],
    typer.Option(
        parser=parse_attacks,
        metavar="NAMES",
        help=f"Any of {','.join(ATTACKS)}; or all. Give no spaces.",
    ),
]
Seeds = Annotated[int, typer.Option(metavar="N", help="Networks to train and attack.")]
MOST_TEST_IMAGES = typer.Option("-n", min=1, metavar="N", help="The most test images to score on.")


@dataclass(frozen=True, kw_only=True)
class DistillOptions:
    """All that a distillation depends on beside its images. A set's recipe holds these fields."""

    method: Annotated[str, typer.Option(metavar="NAME", help=f"{', '.join(METHODS)}.")] = "c2r"
    ipc: Annotated[int, typer.Option(metavar="N", help="Images per class.")] = 10
    eps: Annotated[
        float, typer.Option(parser=parse_eps, metavar="X", show_default="2/255", help=_EPS_HELP)
    ] = DEFAULT_EPS
    eta: Annotated[
        float | None,
        typer.Option(metavar="X", help="The robust term's weight, if not the paper's."),
    ] = None
    steps: Annotated[int, typer.Option(metavar="N", help="Updates of the images.")] = 500
    width: Annotated[int, typer.Option(metavar="N", help="The networks' channels.")] = 32
    pool: Annotated[int, typer.Option(metavar="N", help="Networks to distill with.")] = 4
    curriculum: Annotated[bool, typer.Option(help="Take the hardest samples as anchors.")] = True
    reading: Annotated[
        str,
        typer.Option(metavar="NAME", help=f"The loss's way to the pixels: {', '.join(READINGS)}."),
    ] = DEFAULT_READING
    seed: flags.Seed = 0

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("reading", self.reading, READINGS)
        check_count("ipc", self.ipc, most=MAX_ITEMS)
        check_count("steps", self.steps)
        check_count("width", self.width, most=MAX_WIDTH)
        check_count("pool", self.pool, most=MAX_REPEATS)
        check_seed(self.seed)
        check_eps(self.eps)
        check_number("eta", self.robust_weight, most=1)
        object.__setattr__(self, "eta", self.robust_weight)

    @property
    def robust_weight(self) -> float:
        """`eta`, or else the paper's value for this many images per class."""
        if self.eta is not None:
            return self.eta
        return 0.6 if self.ipc >= 50 else 0.4

    @property
    def attacks_real_images(self) -> bool:
        """Whether the pixels' loss needs the embeddings of real images under attack."""
        if self.method == "c2r":
            return self.reading not in ("self_attack", "networks_only")
        return self.method == "rome"


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What else `postprint c2r distill` takes: how to read, to score and to write."""

    image_size: Annotated[
        int | None,
        typer.Option(
            min=MIN_SIDE,
            max=MAX_SIDE,
            metavar="N",
            help="Pixels a side. By default 32, or the images' own size if that is smaller.",
        ),
    ] = None
    training_steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Batches that the recipe trains for.")
    ] = None
    n: Annotated[int, MOST_TEST_IMAGES] = 1000
    export_images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the set as class folders.")
    ] = None
    plot: flags.Plot = None
    device: flags.Device = "auto"


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a fresh network trains on a set: by SGD, with a rate that falls as a cosine.

    Attributes:
        shift: The largest random shift of an image, as a share of its side.
    """

    steps: int
    width: int = 32
    batch_size: int = 50
    learning_rate: float = 0.03
    momentum: float = 0.9
    weight_decay: float = 5e-4
    shift: float = 1 / 16

    def __post_init__(self) -> None:
        check_count("training_steps", self.steps, most=MAX_CEILING)
        check_count("width", self.width, most=MAX_WIDTH)
        check_count("batch_size", self.batch_size, most=MAX_CEILING)
        for name in ("learning_rate", "momentum", "weight_decay", "shift"):
            check_number(name, getattr(self, name), most=1)


def default_training_steps(images: int) -> int:
    """Return 300, or enough batches of 50 to see every image 30 times."""
    return max(300, 30 * images // 50)


def check_eps(eps: Any) -> None:
    """Raise an `InputError` unless `eps` is a radius for pixels in [0, 1]."""
    remedy = "Pixels run from 0 to 1, so write 8 gray levels as 8/255."
    check_number("eps", eps, most=0.5, remedy=remedy)


@dataclass(frozen=True)
class AttackProtocol:
    """How a set is scored. `evaluate` describes the fields."""

    attacks: Attacks = DEFAULT_ATTACKS
    eps: Annotated[
        float | None,
        typer.Option(parser=parse_eps, metavar="X", help=f"{_EPS_HELP} By default the set's own."),
    ] = None
    seeds: Seeds = 3
    adversarial_training: Annotated[
        bool, typer.Option("--adversarial-training", help="Train on PGD's attacks of the set.")
    ] = False
    seed: flags.Seed = 0

    def __post_init__(self) -> None:
        names = [name.lower() for name in self.attacks]
        if not names:
            raise InputError('attacks: expected at least one. Name "pgd", or "all".')
        for name in names:
            check_choice("attacks", name, (*ATTACKS, "all"))
        object.__setattr__(self, "attacks", ATTACKS if "all" in names else [*dict.fromkeys(names)])
        if self.eps is not None:
            check_eps(self.eps)
        check_count("seeds", self.seeds, most=MAX_REPEATS)
        check_seed(self.seed)
