"""A small convolutional network. `model.py:build` loads one of its checkpoints.

The demo copies this file into its folder, as a pattern for a model of your own.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

SIZE = 32


def network(widths: Sequence[int]) -> nn.Sequential:
    """Return blocks that each halve the picture, named `block1` onward."""
    blocks: OrderedDict[str, nn.Module] = OrderedDict()
    for number, (before, width) in enumerate(zip([3, *widths], widths, strict=False), start=1):
        convolution = nn.Conv2d(before, width, 3, stride=2, padding=1)
        blocks[f"block{number}"] = nn.Sequential(convolution, nn.GroupNorm(4, width), nn.ReLU())
    return nn.Sequential(blocks)


def prepare(pixels: Any) -> torch.Tensor:
    """Turn one picture, `uint8` of shape `(height, width, 3)`, into the network's input."""
    small = np.array(Image.fromarray(pixels).resize((SIZE, SIZE)))
    return torch.from_numpy(small).permute(2, 0, 1) / 127.5 - 1


def build(revision: str) -> tuple[nn.Module, Callable[[Any], torch.Tensor]]:
    """Return the network of `checkpoints/<revision>.safetensors`, and its preprocessing."""
    weights = load_file(Path(__file__).parent / "checkpoints" / f"{revision}.safetensors")
    model = network([len(weights[name]) for name in sorted(weights) if name.endswith(".0.bias")])
    model.load_state_dict(weights)
    return model, prepare
