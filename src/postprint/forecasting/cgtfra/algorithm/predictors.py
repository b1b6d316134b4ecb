"""Fitted models behind one interface: repeats, two ridges on raw rows, and a network."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from scipy import linalg

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.progress import progress
from ..options import Recipe
from .network import Network, Output
from .windows import Windows, in_groups, spaced

_PENALTY = 1.0
_JOINT_INPUTS = 800
_JOINT_WINDOWS = 4_000
_JOINT_PENALTIES = np.geomspace(1e-4, 100, 13)


class Predictor(Protocol):
    """A fitted model, which works in standardized units."""

    @property
    def context(self) -> int:
        """The most rows that it reads before an origin."""

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`."""


@dataclass(frozen=True)
class Repeat:
    """Repeats the last `context` rows: the seasonal naive forecast, or with 1 the last value."""

    context: int

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`."""
        inputs = windows.inputs(origins, self.context)
        is_short = (origins[:, None] - windows.starts < self.context)[..., None]
        repeated = inputs[..., np.arange(windows.horizon) % self.context]
        return np.where(is_short, inputs[..., -1:], repeated)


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
        forecasts = []
        for chunk in windows.chunks(origins, self.context):
            inputs = windows.inputs(chunk, self.context)
            level = inputs.mean(axis=-1, keepdims=True)
            found = (inputs - level).reshape(-1, self.context) @ self.weights
            forecasts.append(found.reshape(*inputs.shape[:2], -1) + level)
        return np.concatenate(forecasts)


@dataclass(frozen=True)
class JointRidge:
    """A linear map from all series' windows to each one's forecast, so that it can use a lead.

    Attributes:
        weights: `(series, rows + 1, series, horizon)`. Each source gives its window less the
            window's mean, and that mean.
    """

    weights: Floats

    @property
    def context(self) -> int:
        """The lookback, cut so that all series together give about 800 inputs."""
        return int(self.weights.shape[1]) - 1

    @classmethod
    def fit(cls, windows: Windows, origins: Integers, lookback: int, sources: Mask) -> Self:
        """Read only the `sources`. Each series' penalty is chosen on the last origins."""
        count, horizon = windows.n_series, windows.horizon
        length = min(lookback, max(_JOINT_INPUTS // int(sources.sum()), 1))
        origins = spaced(origins, max(min(_JOINT_WINDOWS, 8_000_000 // (count * horizon)), 100))
        inputs = _joint_inputs(windows, origins, length)
        targets = windows.targets(origins) - inputs[..., -1:]
        seen, x = ~np.isnan(targets), inputs[:, sources].reshape(len(origins), -1)
        targets = np.nan_to_num(targets)

        def solver(rows: slice) -> tuple[Floats, Floats, Floats]:
            """Return the inputs' principal axes, their variances, and the targets' moments."""
            variances, axes = linalg.eigh(x[rows].T @ x[rows] / len(x[rows]), driver="evd")
            moments = x[rows].T @ targets[rows].reshape(len(x[rows]), -1)
            # Series that are often missing would otherwise be shrunk by their share of gaps.
            counts = seen[rows].sum(axis=0).ravel().clip(1)
            return axes, variances.clip(0)[:, None], axes.T @ moments / counts

        held = slice(len(origins) * 3 // 4, None)
        axes, variances, moments = solver(slice(max(held.start - horizon, held.start // 2, 1)))
        steps = spaced(np.arange(horizon), 12)
        moments = moments.reshape(-1, count, horizon)[..., steps].reshape(len(axes), -1)
        projected, losses = x[held] @ axes, []
        for penalty in _JOINT_PENALTIES:
            found = (projected @ (moments / (variances + penalty))).reshape(-1, count, len(steps))
            errors = (found - targets[held][..., steps]) * seen[held][..., steps]
            losses.append(np.square(errors).sum(axis=(0, 2)))
        penalties = _JOINT_PENALTIES[::-1][np.argmin(losses[::-1], axis=0)].repeat(horizon)
        axes, variances, moments = solver(slice(None))
        weights = np.zeros((count, length + 1, count, horizon))
        found = axes @ (moments / (variances + penalties))
        weights[sources] = found.reshape(-1, *weights.shape[1:])
        return cls(weights)

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`."""
        inputs = _joint_inputs(windows, origins, self.context)
        return np.asarray(np.tensordot(inputs, self.weights) + inputs[..., -1:])


def _joint_inputs(windows: Windows, origins: Integers, length: int) -> Floats:
    inputs = windows.inputs(origins, length)
    level = inputs.mean(axis=-1, keepdims=True)
    return np.concatenate([inputs - level, level], axis=-1)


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
