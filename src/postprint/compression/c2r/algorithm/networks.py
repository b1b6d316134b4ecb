"""The ConvNet of the distillation literature, and what any classifier must offer in its place."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from postprint.core.errors import InputError
from postprint.models.modes import evaluating, seeded

ModelFunction = Callable[[], nn.Module]

# Under this many pixels, compiling and loading the fused operation costs more than it saves.
_FEWEST_PIXELS_TO_FUSE = 256


class ConvNet(nn.Module):
    """Blocks of convolution, instance norm, ReLU and pooling, then a linear layer.

    Attributes:
        fuse: Use a faster CPU operation, which has no second derivative and cannot be traced.
    """

    def __init__(self, shape: Sequence[int], classes: int, width: int, fuse: bool = True) -> None:
        super().__init__()
        rows, columns, channels = shape
        side = min(rows, columns)
        # Pooling a normalized map down to one value would leave almost nothing of the image.
        depth = 2 + (side >= 16) + (side >= 64) + (side >= 128)
        # A bias would be removed by the norm.
        self.convolutions = nn.ModuleList(
            nn.Conv2d(inputs, width, 3, padding=1, bias=False)
            for inputs in [channels] + [width] * (depth - 1)
        )
        self.gains = nn.Parameter(torch.ones(depth, width))
        self.shifts = nn.Parameter(torch.zeros(depth, width))
        self.head = nn.Linear(width * (rows >> depth) * (columns >> depth), classes)
        self.fuse = fuse and rows * columns >= _FEWEST_PIXELS_TO_FUSE

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of images in [0, 1], shape `(n, channels, height, width)`."""
        x = (images - 0.5) * 4
        fused = self.fuse and x.is_cpu and x.dtype == torch.float32
        for convolution, gain, shift in zip(
            self.convolutions, self.gains, self.shifts, strict=True
        ):
            if fused:
                from .fused import normalize_and_pool

                # `to` sets the strides of a single channel too, which `contiguous` leaves alone.
                x = convolution(x.to(memory_format=torch.channels_last))
                x = normalize_and_pool(x, gain, shift)
            else:
                x = F.avg_pool2d(F.group_norm(convolution(x), len(gain), gain, shift).relu(), 2)
        logits: Tensor = self.head(x.flatten(1))
        return logits


@dataclass(frozen=True)
class Builder:
    """Makes fresh classifiers for images of `shape`, which is `(height, width, channels)`."""

    shape: tuple[int, ...]
    classes: int
    width: int
    device: torch.device
    model_fn: ModelFunction | None = None
    fuse: bool = True

    def build(self) -> nn.Module:
        """Return a new network, whose weights come from torch's random state."""
        if self.model_fn is None:
            return ConvNet(self.shape, self.classes, self.width, self.fuse).to(self.device)
        is_factory = callable(self.model_fn) and not isinstance(self.model_fn, nn.Module)
        model = self.model_fn() if is_factory else None
        if not isinstance(model, nn.Module):
            raise InputError(
                "model_fn: expected a function of no arguments that returns a new torch module, "
                "such as lambda: MyNetwork()."
            )
        probe = torch.zeros(2, self.shape[2], *self.shape[:2], device=self.device)
        try:
            with torch.no_grad():
                found = getattr(model.to(self.device).eval()(probe), "shape", "no tensor")
        except RuntimeError as error:
            found = f"an error ({error})"
        if found != (2, self.classes):
            raise InputError(
                f"model_fn: its network must turn images of shape {tuple(probe.shape)} into "
                f"logits of shape {(2, self.classes)}, but gave {found}."
            )
        return model.train()


def embed(model: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the input of the last linear layer to run, and the logits."""
    seen: list[Tensor] = []
    with contextlib.ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, x: seen.append(x[0])))
        logits = model(images)
    if not seen:
        raise InputError(
            "model_fn: its network has no torch.nn.Linear, whose input is the embedding. "
            "End it with one."
        )
    return seen[-1].flatten(1), logits


def chunk_size(shape: Sequence[int], device: torch.device) -> int:
    """Return how many such images to run at once. A CPU is fastest while they fit its cache."""
    budget = 2**17 if device.type == "cpu" else 2**19
    return max(4, budget // (shape[0] * shape[1]))


@contextlib.contextmanager
def random_stream(device: torch.device, *key: int) -> Iterator[np.random.Generator]:
    """Seed torch from `key` and turn gradients on, leaving the caller's state as it was."""
    generator = np.random.default_rng(key)
    seed = int(generator.integers(2**32))
    with seeded(seed), torch.enable_grad(), contextlib.ExitStack() as borrowed:
        if device.type != "cpu":
            borrowed.enter_context(torch.random.fork_rng([device], device_type=device.type))
            torch.manual_seed(seed)
        yield generator


@contextlib.contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Put a model in evaluation mode, with no gradients for its weights, inside the block."""
    learning = [each for each in model.parameters() if each.requires_grad]
    try:
        with evaluating(model.requires_grad_(False)):
            yield
    finally:
        for parameter in learning:
            parameter.requires_grad_(True)


@contextlib.contextmanager
def unfused(model: nn.Module) -> Iterator[None]:
    """Let a network be differentiated twice inside the block."""
    if not (isinstance(model, ConvNet) and model.fuse):
        yield
        return
    model.fuse = False
    try:
        yield
    finally:
        model.fuse = True
