"""Two variate Transformers that are not ours, trained with and without `upgrade`."""

import importlib
import logging
import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from postprint.core.arrays import Floats
from postprint.models.modes import seeded
from ..algorithm.upgrading import upgrade
from ..algorithm.windows import in_groups
from ..api.study import Study
from .experiments import open_study

_WIDTH, _RATE = 64, 1e-3


class PackedAttention(nn.Module):
    """Four heads from one projection, with the method that `upgrade` asks for."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.packed, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def attention_map(self, tokens: Tensor) -> Tensor:
        """Return `(batch, heads, series, series)`."""
        queries, keys, _ = self._heads(tokens)
        return torch.softmax(queries @ keys.mT / keys.shape[-1] ** 0.5, dim=-1)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return what each token reads."""
        read = nn.functional.scaled_dot_product_attention(*self._heads(tokens))
        merged: Tensor = self.merge(read.transpose(1, 2).flatten(2))
        return merged

    def _heads(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        queries, keys, values = self.packed(tokens).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        return queries, keys, values


class PreNormTransformer(nn.Module):
    """Unlike iTransformer: RMS norms before each block, a two-layer embedding, and no dropout."""

    def __init__(self, lookback: int, horizon: int, width: int = _WIDTH) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(lookback, width), nn.SiLU(), nn.Linear(width, width))
        self.attend = nn.ModuleList(PackedAttention(width) for _ in range(2))
        self.think = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))
            for _ in range(2)
        )
        self.norm, self.head = nn.RMSNorm(width), nn.Linear(width, horizon)

    def forward(self, windows: Tensor) -> Tensor:
        """Map `(batch, series, lookback)` to `(batch, series, horizon)`."""
        level = windows.mean(dim=-1, keepdim=True)
        tokens = self.embed(windows - level)
        for attend, think in zip(self.attend, self.think, strict=True):
            tokens = tokens + attend(self.norm(tokens))
            tokens = tokens + think(self.norm(tokens))
        forecasts: Tensor = self.head(tokens) + level
        return forecasts


def neuralforecast_model(study: Study, **options: Any) -> Any:
    """Return neuralforecast's iTransformer for a study, on the CPU and writing no logs."""
    models = importlib.import_module("neuralforecast.models")
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return models.iTransformer(
        h=study.split.horizon,
        input_size=study.split.lookback,
        n_series=study.windows.n_series,
        random_seed=study.options.seed,
        accelerator="cpu",
        devices=1,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def fit_neuralforecast(model: Any, study: Study) -> Any:
    """Return the copy of a model that `NeuralForecast.fit` trains on the training rows."""
    rows = pd.DataFrame(study.windows.observed.T[: study.split.training_end]).rename_axis("ds")
    forecaster = importlib.import_module("neuralforecast").NeuralForecast([model], freq=1)
    with warnings.catch_warnings(action="ignore"):  # Lightning's advice on data loaders
        forecaster.fit(rows.reset_index().melt("ds", var_name="unique_id", value_name="y"))
    return forecaster.models[0].eval()


@torch.no_grad()
def host_errors(model: Any, study: Study) -> Floats:
    """Return a host's errors on the test windows."""
    errors = []
    for origins in in_groups(study.split.test, 256):
        inputs = torch.from_numpy(study.windows.inputs(origins, study.split.lookback)).float()
        is_ours = isinstance(model, PreNormTransformer)
        forecasts = model(inputs) if is_ours else model.forecast(inputs.mT).mT
        errors.append(forecasts.numpy() - study.windows.targets(origins))
    return np.concatenate(errors)


def train_host(host: str, upgraded: bool, seed: int, steps: int, data: str = "planted") -> float:
    """Return a host's test MAE."""
    study = open_study(data, seed)
    windows, split = study.windows, study.split
    with seeded(seed):
        if host == "neuralforecast":
            size = {"hidden_size": _WIDTH, "d_ff": 4 * _WIDTH}
            model = neuralforecast_model(study, **size, learning_rate=_RATE, max_steps=steps)
            if upgraded:
                upgrade(model, windows.n_series, split.lookback)
            return float(np.abs(host_errors(fit_neuralforecast(model, study), study)).mean())

        model, handle = PreNormTransformer(split.lookback, split.horizon), None
        if upgraded:
            layers = {f"attend.{index}": f"think.{index}" for index in range(2)}
            handle = upgrade(
                model, windows.n_series, split.lookback, embedding="embed", layers=layers
            )
        optimizer = torch.optim.Adam(model.parameters(), _RATE, fused=True)
        for origins in np.random.default_rng(seed).choice(split.training, (steps, 32)):
            inputs = torch.from_numpy(windows.inputs(origins, split.lookback)).float()
            loss = (model(inputs) - torch.from_numpy(windows.targets(origins))).abs().mean()
            optimizer.zero_grad()
            (loss + handle.loss() if handle else loss).backward()
            optimizer.step()
        return float(np.abs(host_errors(model.eval(), study)).mean())
