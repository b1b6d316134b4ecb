"""The flags of `postprint turdpo train`. Light enough for `--help`."""

import math
from dataclasses import dataclass
from typing import Annotated

import typer

from postprint.core.console import flags
from postprint.core.errors import InputError, check_choice


@dataclass(frozen=True, kw_only=True)
class TrainFlags:
    """All that a training run's result depends on, apart from the model and the pairs."""

    lora_r: Annotated[
        int, typer.Option(min=0, metavar="R", help="LoRA's rank; 0 trains all the weights.")
    ] = 16
    beta: Annotated[
        float, typer.Option(metavar="X", help="DPO's beta: higher stays nearer the reference.")
    ] = 0.1
    gamma: Annotated[
        float, typer.Option(metavar="X", help="The strength of the reward's offset; 0 for none.")
    ] = 1.0
    shaping: Annotated[
        str, typer.Option(metavar="target|paper", help="The offset's sign: ours, or the paper's.")
    ] = "target"
    weighting: Annotated[bool, typer.Option(help="Give uncertain pairs less weight.")] = True
    ema: Annotated[
        float | None,
        typer.Option(metavar="DECAY", help="Move the reference, as in 0.995. Needs --lora-r 0."),
    ] = None
    learning_rate: Annotated[
        float | None, typer.Option(metavar="X", help="By default 1e-5 with LoRA, or else 1e-6.")
    ] = None
    epochs: Annotated[int, typer.Option(min=1, metavar="N", help="Passes over the pairs.")] = 1
    max_steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Take this many steps instead.")
    ] = None
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Pairs in a step.")] = 4
    max_length: Annotated[
        int, typer.Option(min=2, metavar="N", help="Tokens kept of a prompt with its reply.")
    ] = 1024
    seed: flags.Seed = 0

    def __post_init__(self) -> None:
        check_choice("--shaping", self.shaping, ("target", "paper"))
        limits = {"beta": math.inf, "learning_rate": math.inf, "ema": 1}
        for name, limit in limits.items():
            if (value := getattr(self, name)) is not None and not 0 < value < limit:
                wanted = "between 0 and 1" if limit == 1 else "above 0"
                raise InputError(
                    f"--{name.replace('_', '-')}: expected a number {wanted}, found {value:g}."
                )
        if not 0 <= self.gamma < math.inf:
            raise InputError(f"--gamma: expected a number from 0 up, found {self.gamma:g}.")
        if self.ema is not None and self.lora_r:
            raise InputError(
                "--ema needs a reference model of its own, which LoRA does not keep. "
                "Add --lora-r 0, or leave --ema out."
            )
