"""A pretrained forecaster of the Chronos family, used as it is."""

import functools
from typing import Any

import numpy as np
import torch

from postprint.core import extras
from postprint.core.arrays import Floats, Integers
from postprint.core.progress import progress
from postprint.models.hub import load_pretrained, quiet_transformers
from postprint.models.modes import seeded
from .windows import Windows, in_groups

_BATCH = 32


class Pretrained:
    """Gives a Chronos model's median for each series alone. Its weights load at first use."""

    context = 2_048

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self._device = name, device

    @functools.cached_property
    def pipeline(self) -> Any:
        """The loaded model."""
        extras.require("chronos", f'The pretrained forecaster "{self.name}"')
        from chronos import BaseChronosPipeline

        pipeline = load_pretrained(BaseChronosPipeline, self.name, dtype=torch.float32)
        pipeline.inner_model.to(self._device)
        return pipeline

    def predict(self, windows: Windows, origins: Integers) -> Floats:
        """Return forecasts, `(origins, series, horizon)`."""
        forecasts = np.zeros((len(origins), windows.n_series, windows.horizon))
        pairs, zero = np.argwhere(origins[:, None] > windows.starts), windows.scaling.zero
        with progress("pretrained", len(pairs), unit="window") as advance:
            for batch in in_groups(pairs, _BATCH):
                # It sees gaps as gaps, and where zero lies.
                inputs = [
                    windows.observed[series, max(windows.starts[series], at - self.context) : at]
                    - zero[series]
                    for at, series in zip(origins[batch[:, 0]], batch[:, 1], strict=True)
                ]
                with seeded(0), quiet_transformers():  # the first Chronos models draw samples
                    medians, _ = self.pipeline.predict_quantiles(
                        [torch.from_numpy(x).float() for x in inputs],
                        prediction_length=windows.horizon,
                        quantile_levels=[0.5],
                    )
                found = torch.stack(list(medians)).reshape(len(batch), -1).cpu().numpy()
                forecasts[batch[:, 0], batch[:, 1]] = found + zero[batch[:, 1]]
                advance(len(batch))
        return forecasts
