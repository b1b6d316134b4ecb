"""The options that pergrad's verbs share. Light enough for `--help`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from postprint.core.console import flags

Level = Literal["example", "token"]
LevelFlag = Annotated[Level, typer.Option(help="Whose gradients are squared.")]

# The names that `compare` takes, each with the statistics that it needs.
OPTIMIZERS: dict[str, tuple[str, ...]] = {
    "adam": (),
    "micro_adam": ("square",),
    "micro_adam_var": ("square",),
    "micro_adam_msq": ("square",),
    "sign_late": (),
    "sign_middle": (),
    "sign_early": ("sign",),
}


@dataclass(frozen=True)
class SourceOptions:
    """Which model, on which data."""

    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="file.py:factory, which returns (loss, params, batches) for JAX or (module, "
            "loss_fn, batches) for PyTorch; or a language model's hub name or folder.",
        ),
    ]
    text: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The text for a language model.")
    ] = None
    length: Annotated[
        int, typer.Option(min=2, metavar="N", help="Tokens in each example of --text.")
    ] = 64
    batch_size: Annotated[
        int, typer.Option(min=1, metavar="N", help="Examples in each batch of --text.")
    ] = 8
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The encoding of --text, such as cp1251.")
    ] = None
    device: flags.Device = "auto"
    seed: flags.Seed = 0
