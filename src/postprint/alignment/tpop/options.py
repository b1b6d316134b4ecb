"""A session's options, and the flags that several verbs share. Light enough for `--help`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from postprint.core.checks import MAX_CEILING, check_count, check_number, check_seed
from postprint.core.errors import InputError, check_choice


@dataclass(frozen=True, kw_only=True)
class SessionOptions:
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
                '`encoder` and `score` belong to the neural reward. Add `reward="neural"`, or drop '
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

    def updated(self, **given: Any) -> "SessionOptions":
        """Return these settings with those of `given` that are not `None`."""
        kept = asdict(self)
        if given.get("reward") == "token":
            del kept["encoder"], kept["score"]
        return SessionOptions(**kept | {name: x for name, x in given.items() if x is not None})


CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path("tpop-profiles")

User = Annotated[str, typer.Option(metavar="NAME", help="The user whose profile to use.")]
Profiles = Annotated[Path, typer.Option(metavar="DIR", help="The folder of all users' profiles.")]
Model = Annotated[
    str | None, typer.Option(metavar="ID", help="A hub name or folder, if not the profile's model.")
]
NewModel = Annotated[str, typer.Option(metavar="ID", help="A chat model's hub name or folder.")]
Prompts = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table with `prompt`, or one on each line.")
]
Strength = Annotated[
    float, typer.Option(min=0, metavar="X", help="Multiplies the reward; 0 is off.")
]
MaxNewTokens = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The longest reply, if not the profile's.")
]


@dataclass(frozen=True, kw_only=True)
class RewardOptions:
    """What kind of reward to learn. Whatever is left out stays as in the profile."""

    reward: Annotated[
        str | None,
        typer.Option(metavar="token|neural", help="The kind of reward. A new profile's is token."),
    ] = None
    encoder: Annotated[
        str | None,
        typer.Option(metavar="ID", help="What embeds text for the neural reward, if not self."),
    ] = None
    score: Annotated[
        str | None,
        typer.Option(metavar="scaled|paper", help="How the neural reward steers, if not scaled."),
    ] = None
