"""What a codec is made of and how it trains. Nothing heavy is imported, for `--help`'s sake."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import typer

from postprint.core.checks import check_count
from postprint.core.console import flags
from postprint.core.errors import InputError, check_choice

MODALITIES = ("audio", "image")
QUANTIZERS = ("ivq", "ivq_hier", "vq_ema", "fsq", "lfq")
SIZES = ("small", "base")
LATENT_WIDTH = 24
MAX_LAYERS = 32
MIN_RATE, MAX_RATE = 1_000, 384_000


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The options of `train_codec`, which checks them."""

    quantizer: Annotated[str, typer.Option(metavar="NAME", help=f"{', '.join(QUANTIZERS)}.")] = (
        "ivq"
    )
    layers: Annotated[
        int, typer.Option(metavar="N", help="Codes of 6 bits for each latent vector.")
    ] = 4
    size: Annotated[
        str, typer.Option(metavar="NAME", help=f"The network's size: {' or '.join(SIZES)}.")
    ] = "small"
    steps: Annotated[int, typer.Option(metavar="N", help="Training steps.")] = 2000
    sample_rate: Annotated[
        int | None,
        typer.Option(metavar="HZ", help="Code audio at this rate, not the files' up to 16000."),
    ] = None
    patch: Annotated[
        int | None, typer.Option(metavar="N", help="Pixels a side for one latent vector, if not 4.")
    ] = None
    codebook_dim: Annotated[
        int | None, typer.Option(metavar="N", help="Quantize in this many dimensions.")
    ] = None
    learning_rate: Annotated[
        float | None, typer.Option(metavar="X", help="The peak rate, if not the tuned one.")
    ] = None
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also train this quantizer, to compare.")
    ] = None
    seed: flags.Seed = 0
    device: flags.Device = "auto"


@dataclass(frozen=True, kw_only=True)
class Design:
    """All that fixes the shapes of a codec's weights.

    Attributes:
        modality: `audio` or `image`.
        quantizer: One of `QUANTIZERS`.
        layers: Codes of 6 bits for each latent vector.
        size: One of `SIZES`.
        codebook_dim: The size that the quantizer projects to, if it does.
        sample_rate: The rate at which audio is coded.
        patch: The side of the square of pixels that a latent vector stands for.
    """

    modality: str
    quantizer: str = TrainOptions.quantizer
    layers: int = TrainOptions.layers
    size: str = TrainOptions.size
    codebook_dim: int | None = None
    sample_rate: int | None = None
    patch: int | None = None

    def __post_init__(self) -> None:
        check_choice("modality", self.modality, MODALITIES)
        check_choice("quantizer", self.quantizer, QUANTIZERS)
        check_choice("size", self.size, SIZES)
        check_count("layers", self.layers, most=MAX_LAYERS)
        if self.codebook_dim is not None:
            if self.quantizer in ("fsq", "lfq"):
                raise InputError(f"codebook_dim: {self.quantizer} has no codebook. Leave it out.")
            multiple = 1 if self.quantizer == "vq_ema" else 6
            check_count("codebook_dim", self.codebook_dim, most=1_024, multiple_of=multiple)
        unused = "patch" if self.modality == "audio" else "sample_rate"
        if getattr(self, unused) is not None:
            raise InputError(f"{unused}: an {self.modality} codec has none. Leave it out.")
        if self.modality == "audio":
            check_count("sample_rate", self.sample_rate, least=4_000, most=48_000)
        else:
            check_count("patch", self.patch, most=32)


class Recipe(NamedTuple):
    """How a codec trains. `options` go to its quantizer."""

    steps: int
    seed: int
    learning_rate: float
    options: dict[str, Any]


# Each quantizer's best peak rate and options, on data cut from the claims' training files.
TUNED: dict[str, dict[str, tuple[float, dict[str, Any]]]] = {
    "audio": {
        "ivq": (0.015, {"commitment_weight": 0.08}),
        "ivq_hier": (0.015, {"commitment_weight": 0.08}),
        "vq_ema": (0.015, {"commitment_weight": 0.08, "rotation_trick": False}),
        "fsq": (0.007, {}),
        "lfq": (0.007, {"entropy_loss_weight": 0.001}),
    },
    "image": {
        "ivq": (0.015, {"commitment_weight": 0.08}),
        "ivq_hier": (0.015, {"commitment_weight": 0.08}),
        "vq_ema": (0.015, {"commitment_weight": 0.25, "rotation_trick": False}),
        "fsq": (0.012, {}),
        "lfq": (0.018, {"entropy_loss_weight": 0.001}),
    },
}
