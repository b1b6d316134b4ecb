"""Which series informs which: what a network reads, and what it loses without each source."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from postprint.core.arrays import Floats, Integers
from postprint.core.progress import progress
from .predictors import Neural
from .windows import Windows, in_groups, spaced

_MANY_SERIES = 50
_FEWER_WINDOWS = 256


@dataclass(frozen=True)
class Graph:
    """Matrices whose `[i, j]` is the edge from source j to target i. Unmeasured ones are NaN."""

    names: tuple[str, ...]
    weight: Floats
    influence: Floats

    def edges(self) -> pd.DataFrame:
        """Return the edges between different series, by falling influence and then weight."""
        targets, sources = np.nonzero(~np.eye(len(self.names), dtype=bool))
        names = pd.Index(self.names)
        edges = pd.DataFrame(
            {
                "source": names[sources],
                "target": names[targets],
                "weight": self.weight[targets, sources],
                "influence": self.influence[targets, sources],
            }
        )
        return edges.sort_values(["influence", "weight"], ascending=False, ignore_index=True)


@torch.no_grad()
def measure_graph(model: Neural, windows: Windows, origins: Integers, heaviest: int) -> Graph:
    """Return the mean adjacency, and each source's influence.

    The influence of j on i is the relative rise in i's MAE when j's window is swapped for the
    one half the span of the origins away.

    Args:
        model: The network.
        windows: The table.
        origins: The windows to average over.
        heaviest: With many series, influence is measured for the sources of so many edges.
    """
    count, chunk = windows.n_series, model.network.chunk
    weight = np.zeros((count, count))
    with progress("weights", len(origins), unit="window") as advance:
        for group in in_groups(origins, chunk):
            weight += model.run(windows, group).graph().sum(dim=0).cpu().numpy()
            advance(len(group))
    weight /= len(origins)

    sources = np.arange(count if count > 1 else 0)
    if count > _MANY_SERIES:
        origins = spaced(origins, _FEWER_WINDOWS)
        between = np.where(np.eye(count, dtype=bool), -1.0, weight)
        sources = np.unique(np.argsort(-between, axis=None, kind="stable")[:heaviest] % count)
    errors = np.zeros((count, 1 + len(sources)))
    partners = in_groups(np.roll(origins, len(origins) // 2), chunk)
    with progress("influence", len(origins), unit="window") as advance:
        for group, others in zip(in_groups(origins, chunk), partners, strict=True):
            targets, swaps = windows.targets(group), windows.inputs(others, model.context)
            for column, source in enumerate([None, *sources]):
                inputs = windows.inputs(group, model.context)
                if source is not None:
                    inputs[:, source] = swaps[:, source]
                forecasts = model.run(windows, group, inputs).forecasts.cpu().numpy()
                errors[:, column] += np.nansum(np.abs(forecasts - targets), axis=(0, 2))
            advance(len(group))
    influence = np.full((count, count), np.nan)
    scored = errors[:, 0] > 0
    influence[np.ix_(scored, sources)] = errors[scored, 1:] / errors[scored, :1] - 1
    return Graph(windows.panel.names, weight, influence)
