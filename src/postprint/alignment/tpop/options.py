"""What a session can be told, and what it does when it is not."""

from dataclasses import asdict, dataclass
from typing import Any

from postprint.core.checks import MAX_CEILING, check_count, check_number, check_seed
from postprint.core.errors import InputError, check_choice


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
        check_number("omega", self.omega)
        check_number("nu", self.bonus_weight)
        check_count("top_k", self.candidates, least=2, most=MAX_CEILING)
        check_count("max_new_tokens", self.max_new_tokens, most=MAX_CEILING)
        check_seed(self.seed)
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
