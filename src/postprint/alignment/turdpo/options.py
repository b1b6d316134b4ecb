"""The options of the loss, and those of `postprint turdpo train`. Light enough for `--help`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from postprint.core.checks import MAX_ITEMS, check_count, check_number
from postprint.core.console import flags
from postprint.core.errors import InputError, check_choice

SIGNS = {"target": -1.0, "paper": 1.0}  # `s`, the sign of the offset


@dataclass(frozen=True, kw_only=True)
class LossOptions:
    """Each is the option of `TURDPOConfig` that has `tur_` before it."""

    gamma: float = 1.0
    mix: float = 0.6
    lambda_: float = 0.5
    tau_w: float = 1.2
    w_min: float = 0.05
    shaping: str = "target"
    weighting: bool = True
    calibrate: bool = True

    def __post_init__(self) -> None:
        check_choice("tur_shaping", self.shaping, SIGNS)
        for name in ("gamma", "mix", "lambda_", "tau_w", "w_min"):
            most = 1 if name in ("mix", "w_min") else 1e6
            check_number(f"tur_{name.rstrip('_')}", getattr(self, name), most=most)


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """All that a training run's result depends on, apart from the model and the pairs."""

    lora_r: Annotated[
        int, typer.Option(min=0, metavar="R", help="LoRA's rank; 0 trains all the weights.")
    ] = 16
    beta: Annotated[
        float, typer.Option(metavar="X", help="DPO's beta: higher stays nearer the reference.")
    ] = 0.1
    gamma: Annotated[
        float, typer.Option(metavar="X", help="The strength of the reward's offset; 0 for none.")
    ] = LossOptions.gamma
    shaping: Annotated[
        str, typer.Option(metavar="target|paper", help="The offset's sign: ours, or the paper's.")
    ] = LossOptions.shaping
    weighting: Annotated[bool, typer.Option(help="Give uncertain pairs less weight.")] = True
    ema: Annotated[
        float | None,
        typer.Option(metavar="DECAY", help="Move the reference, as in 0.995. Needs --lora-r 0."),
    ] = None
    learning_rate: Annotated[
        float | None,
        typer.Option(metavar="X", help="The peak rate: by default 1e-5 with LoRA, or else 1e-6."),
    ] = None
    epochs: Annotated[int, typer.Option(min=1, metavar="N", help="Passes over the pairs.")] = 1
    max_steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Training steps, in place of --epochs.")
    ] = None
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Pairs in a step.")] = 4
    max_length: Annotated[
        int, typer.Option(min=2, metavar="N", help="Tokens kept of a prompt with its reply.")
    ] = 1024
    seed: flags.Seed = 0

    def __post_init__(self) -> None:
        LossOptions(gamma=self.gamma, shaping=self.shaping)
        limits = {"beta": None, "learning_rate": None, "ema": 1}
        for name, limit in limits.items():
            if (value := getattr(self, name)) is not None:
                check_number(name, value, above=0, below=limit)
        check_count("lora_r", self.lora_r, least=0, most=4_096)
        check_count("epochs", self.epochs)
        check_count("max_steps", self.max_steps or 1)
        check_count("batch_size", self.batch_size, most=MAX_ITEMS)
        check_count("max_length", self.max_length, least=2)
        if self.ema is not None and self.lora_r:
            raise InputError(
                "`ema` needs a reference model of its own, which LoRA does not keep. "
                "Add `lora_r=0`, or leave `ema` out."
            )
