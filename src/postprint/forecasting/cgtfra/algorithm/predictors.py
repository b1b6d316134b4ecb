"""Fitted models behind one interface: three baselines, and a network."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from scipy import linalg

from postprint.core.arrays import Floats, Integers
from postprint.core.progress import progress
from ..options import Recipe
from .network import Network, Output
from .windows import Windows, in_groups

_PENALTY = 1.0


class Predictor(Protocol):
    """A fitted model, which works in standardized units."""

    @property
    def context(self) -> int:
        """The rows that it reads before an origin."""

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`."""


@dataclass(frozen=True)
class Repeat:
    """Repeats the last `context` rows: the seasonal naive forecast, or with 1 the last value."""

    context: int

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`."""
        return windows.inputs(origins, self.context)[..., np.arange(windows.horizon) % self.context]


@dataclass(frozen=True)
class Ridge:
    """One linear map `(lookback, horizon)` for all series, with each window's mean removed."""

    weights: Floats

    @property
    def context(self) -> int:
        """The lookback."""
        return len(self.weights)

    @classmethod
    def fit(cls, windows: Windows, origins: Integers, lookback: int) -> Self:
        """Solve the normal equations, each step's over the windows in which it is observed."""
        gram, moments = _PENALTY * np.eye(lookback), np.zeros((lookback, windows.horizon))
        used = []
        with progress("ridge", len(origins), unit="window") as advance:
            for chunk in windows.chunks(origins, lookback):
                inputs, targets = windows.inputs(chunk, lookback), windows.targets(chunk)
                used.append(~np.isnan(targets).all(axis=-1))
                inputs, targets = inputs[used[-1]], targets[used[-1]]
                level = inputs.mean(axis=-1, keepdims=True)
                inputs, targets = inputs - level, targets - level
                targets[np.isnan(targets)] = 0.0
                gram += inputs.T @ inputs
                moments += inputs.T @ targets
                advance(len(chunk))

        weights = linalg.solve(gram, moments, assume_a="sym")
        missing, usable = np.isnan(windows.observed.T), np.concatenate(used)
        for step in range(windows.horizon) if missing.any() else ():
            rows, series = np.nonzero(missing[origins + step] & usable)
            if rows.size:
                own = gram.copy()
                for group in in_groups(np.arange(rows.size), 4_096):
                    inputs = windows.inputs_of(origins[rows[group]], series[group], lookback)
                    inputs -= inputs.mean(axis=-1, keepdims=True)
                    own -= inputs.T @ inputs
                weights[:, step] = linalg.solve(own, moments[:, step], assume_a="sym")
        return cls(weights)

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`."""
        inputs = windows.inputs(origins, self.context)
        level = inputs.mean(axis=-1, keepdims=True)
        forecasts = (inputs - level).reshape(-1, self.context) @ self.weights
        return np.asarray(forecasts.reshape(*inputs.shape[:2], -1) + level)


class Neural:
    """A network on its device, with the recipe that made it."""

    def __init__(
        self, n_series: int, lookback: int, horizon: int, recipe: Recipe, device: torch.device
    ) -> None:
        self.context, self.recipe, self.device = lookback, recipe, device
        self.network = Network(n_series, lookback, horizon, recipe).to(device, torch.float32).eval()

    def tensor(self, values: Floats) -> torch.Tensor:
        """Return values as the network takes them."""
        return torch.from_numpy(values).float().to(self.device)

    def run(self, windows: Windows, origins: Integers, inputs: Floats | None = None) -> Output:
        """Make one pass over at most `network.chunk` origins, or over other inputs for them."""
        inputs = windows.inputs(origins, self.context) if inputs is None else inputs
        calendar = None
        if self.recipe.calendar_tokens:
            calendar = self.tensor(windows.calendar(origins, self.context))
        output: Output = self.network(self.tensor(inputs), calendar)
        return output

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`."""
        with torch.no_grad():
            groups = in_groups(origins, self.network.chunk)
            forecasts = torch.cat([self.run(windows, group).forecasts for group in groups])
        return forecasts.cpu().double().numpy()
