"""The flags that several verbs share. Light enough for `--help`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path("tpop-profiles")

User = Annotated[str, typer.Option("--user", metavar="NAME", help="The user whose profile to use.")]
Profiles = Annotated[
    Path, typer.Option("--profiles", metavar="DIR", help="The folder of all users' profiles.")
]
Model = Annotated[
    str | None,
    typer.Option("--model", metavar="ID", help="A hub name or folder, if not the profile's model."),
]
Prompts = Annotated[
    Path | None,
    typer.Option("--prompts", metavar="FILE", help="A table with `prompt`, or one on each line."),
]
Strength = Annotated[
    float, typer.Option("--strength", min=0, metavar="X", help="Multiplies the reward; 0 is off.")
]
MaxNewTokens = Annotated[
    int | None,
    typer.Option(
        "--max-new-tokens", min=1, metavar="N", help="The longest reply, if not the profile's."
    ),
]


@dataclass(frozen=True, kw_only=True)
class RewardFlags:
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
