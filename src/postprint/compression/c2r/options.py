"""How a set is distilled, and how a network trains on it. Nothing heavy is imported."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from postprint.core.checks import (
    MAX_CEILING,
    MAX_ITEMS,
    MAX_REPEATS,
    check_count,
    check_number,
    check_seed,
)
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


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that a distillation depends on beside its images. `distill` describes the fields."""

    method: str = "c2r"
    ipc: int = 10
    eps: float = DEFAULT_EPS
    eta: float = 0.4
    steps: int = 500
    width: int = 32
    pool: int = 4
    curriculum: bool = True
    reading: str = DEFAULT_READING
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("reading", self.reading, READINGS)
        check_count("ipc", self.ipc, most=MAX_ITEMS)
        check_count("steps", self.steps)
        check_count("width", self.width, most=MAX_WIDTH)
        check_count("pool", self.pool, most=MAX_REPEATS)
        check_seed(self.seed)
        check_eps(self.eps)
        check_number("eta", self.eta, most=1)

    @property
    def attacks_real_images(self) -> bool:
        """Whether the pixels' loss needs the embeddings of real images under attack."""
        if self.method == "c2r":
            return self.reading not in ("self_attack", "networks_only")
        return self.method == "rome"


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


def default_eta(ipc: int) -> float:
    """Return the paper's weight of the robust term."""
    check_count("ipc", ipc, most=MAX_ITEMS)
    return 0.6 if ipc >= 50 else 0.4


def default_training_steps(images: int) -> int:
    """Return 300, or enough batches of 50 to see every image 30 times."""
    return max(300, 30 * images // 50)


def check_eps(eps: Any) -> None:
    """Raise an `InputError` unless `eps` is a radius for pixels in [0, 1]."""
    remedy = "Pixels run from 0 to 1, so write 8 gray levels as 8/255."
    check_number("eps", eps, most=0.5, remedy=remedy)


def parse_eps(text: str) -> float:
    """Return a radius that is written as a number or a fraction.

    Examples:
        >>> parse_eps("51/255"), parse_eps("0.03")
        (0.2, 0.03)
    """
    top, slash, bottom = text.partition("/")
    try:
        eps = float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f'eps: expected a number such as 8/255 or 0.03, found "{text}".') from None
    check_eps(eps)
    return eps


def choose_attacks(names: str | Iterable[str]) -> list[str]:
    """Return the named attacks once each. `all` stands for all six."""
    chosen = [str(name).lower() for name in ([names] if isinstance(names, str) else names)]
    if not chosen:
        raise InputError('attacks: expected at least one. Name "pgd", or "all".')
    for name in chosen:
        check_choice("attacks", name, (*ATTACKS, "all"))
    return list(ATTACKS if "all" in chosen else dict.fromkeys(chosen))
