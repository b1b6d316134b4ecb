"""What a session can be told, and what it does when it is not."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from postprint.core.errors import InputError, check_choice
from postprint.llm.model import check_whole


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `TPOP`, which describes them. A profile keeps them."""

    reward: str = "token"
    encoder: str = "self"
    score: str = "scaled"
    omega: float = 1.0
    nu: float | None = None
    top_k: int | None = None
    explore: str = "ucb"
    max_new_tokens: int = 128
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("reward", self.reward, ("token", "neural"))
        check_choice("score", self.score, ("scaled", "paper"))
        check_choice("explore", self.explore, ("ucb", "sample"))
        check_weight("omega", self.omega)
        check_weight("nu", self.bonus_weight)
        check_whole("top_k", self.candidates, least=2)
        check_whole("max_new_tokens", self.max_new_tokens, least=1)
        check_whole("seed", self.seed, least=0)
        if not isinstance(self.encoder, str):
            raise InputError(f"encoder: expected a name or a folder, found {self.encoder!r}.")
        if self.reward == "token" and (self.encoder != "self" or self.score != "scaled"):
            raise InputError(
                "--encoder and --score belong to the neural reward. Add --reward neural, or drop "
                "them."
            )

    @property
    def bonus_weight(self) -> float:
        """The `nu` in force."""
        return (0.5 if self.score == "paper" else 1.0) if self.nu is None else self.nu

    @property
    def candidates(self) -> int:
        """The `top_k` in force."""
        return (40 if self.score == "paper" else 20) if self.top_k is None else self.top_k

    def updated(self, **given: Any) -> "Settings":
        """Return these settings with those of `given` that are not `None`."""
        kept = asdict(self)
        if given.get("reward") == "token":
            del kept["encoder"], kept["score"]
        return Settings(**kept | {name: x for name, x in given.items() if x is not None})


def check_weight(name: str, value: object) -> None:
    """Refuse anything but a finite number from 0 up."""
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise InputError(f"{name}: expected a number from 0 up, found {value!r}.")
