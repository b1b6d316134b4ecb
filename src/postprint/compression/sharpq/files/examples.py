"""The demo's files: a small ResNet, trained on scikit-learn's handwritten digits."""

import math
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from postprint.core.archives import write_arrays
from postprint.core.files import write_output
from postprint.core.user_code import load_function
from postprint.models.modes import seeded
from ..algorithm.tracing.outputs import read_prediction

_BATCH = 64
_SOURCE = '''"""A small ResNet for 8 by 8 digits."""

from pathlib import Path

from safetensors.torch import load_file
from torch import nn


def convolution(inputs, outputs):
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = convolution(width, width), convolution(width, width)

    def forward(self, x):
        return (x + self.second(self.first(x).relu())).relu()


def untrained(width=24):
    stem = [convolution(1, width), nn.ReLU(), nn.MaxPool2d(2)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)]
    return nn.Sequential(*stem, Residual(width), Residual(width), *head)


def trained():
    model = untrained()
    model.load_state_dict(load_file(Path(__file__).with_name("digits.safetensors")))
    return model
'''


def write_example(folder: Path, seed: int) -> list[Path]:
    """Write and return the model's code, its weights, calibration inputs and a labeled test."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.default_rng(seed).permutation(len(digits.target))
    x, y = (digits.images[order, None] / 16).astype(np.float32), digits.target[order]
    code = write_output(folder / "digits.py", _SOURCE)
    with seeded(seed):
        model = load_function(f"{code}:untrained")()
        train(model, torch.from_numpy(x[:1297]), torch.from_numpy(y[:1297]), epochs=5)
    weights = safetensors.torch.save(model.state_dict())
    return [
        code,
        write_output(folder / "digits.safetensors", weights),
        write_arrays(folder / "calibration.npz", {"x": x[:256]}),
        write_arrays(folder / "test.npz", {"x": x[1297:], "y": y[1297:]}),
    ]


def train(model: nn.Module, inputs: Tensor, labels: Tensor, *, epochs: int) -> None:
    """Train a classifier with one cycle of AdamW."""
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    steps = epochs * math.ceil(len(inputs) / _BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.004, total_steps=steps)
    model.train()
    for _ in range(epochs):
        for rows in torch.split(torch.randperm(len(inputs)), _BATCH):
            logits = read_prediction(model(inputs[rows])).values
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(logits, labels[rows]))
            optimizer.step()
            schedule.step()
    model.eval()
