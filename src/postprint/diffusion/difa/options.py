"""The options of the correction, and those that several verbs share. Light enough for `--help`."""

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Annotated, Literal

import typer

from postprint.core.checks import MAX_CEILING, check_count, check_number
from postprint.core.console import flags
from postprint.core.errors import InputError, check_choice

Count = Annotated[int, typer.Option("-n", min=1, metavar="N", help="The pictures to draw.")]
Strength = Annotated[float, typer.Option(metavar="S", help="How far to refine; 0 turns difa off.")]
REFERENCE = typer.Option(
    metavar="REF", help="Real pictures: a folder, an .npz file with x or features, or cifar10."
)


@dataclass(frozen=True)
class SamplingOptions:
    """What draws the pictures."""

    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A diffusers pipeline's hub name or folder, or the toy: digits."
        ),
    ]
    scheduler: Annotated[
        Literal["ddim", "ddpm", "dpm++", "unipc", "euler", "euler_ancestral", "heun", "flow"]
        | None,
        typer.Option(help="The solver. By default the model's own."),
    ] = None
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="The solver's steps.")] = 5
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="What to draw.")] = None
    prompts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A prompt on each line, used in turn.")
    ] = None
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Pictures at a time.")] = 8
    seed: flags.Seed = 0
    device: flags.Device = "auto"


@dataclass(frozen=True)
class EncoderOptions:
    """What pictures are compared by."""

    encoder: Annotated[
        Literal["dinov2", "pixels"], typer.Option(help="The features. pixels needs no download.")
    ] = "dinov2"
    image_size: Annotated[
        int, typer.Option(min=1, metavar="N", help="The side of the encoder's input.")
    ] = 112


@dataclass(frozen=True)
class GuidanceOptions:
    """The arguments of `wrap`, checked."""

    strength: float = 0.75
    window: int = 3
    structure: float = 0.0
    layout: str = "auto"
    channel_dim: int = 1

    def __post_init__(self) -> None:
        for name in ("strength", "structure"):
            check_number(name, getattr(self, name), remedy="Use 0 to turn it off.")
        check_count("window", self.window, most=MAX_CEILING)
        check_choice("layout", self.layout, ("auto", "grid", "flat"))
        if not (isinstance(self.channel_dim, Integral) and self.channel_dim != 0):
            raise InputError(
                f"channel_dim: expected an axis after the batch's, found {self.channel_dim!r}. "
                "Use 1 for channels first, or -1 for channels last."
            )
