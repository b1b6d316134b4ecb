"""Time beside neuralforecast, and memory with many series."""

import os
import tempfile
import warnings
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch

from postprint.claims import Stopwatch, run_isolated
from postprint.core.errors import PostprintWarning
from ..algorithm.predictors import Neural
from ..algorithm.scoring import measure_errors
from ..algorithm.training import Training
from ..algorithm.windows import FIT_SHARES, in_groups
from ..api.backtesting import backtest
from ..api.forecaster import Forecaster
from . import hosts
from .experiments import open_study


def time_our_fit(seed: int) -> dict[str, float]:
    """Time `Forecaster.fit` on as much of ETTh1 as gives it the protocol's training rows."""
    study = open_study("ETTh1", seed)
    panel, rows = study.panel, int(np.ceil(study.split.training_end / FIT_SHARES[0]))
    table = pd.DataFrame(panel.values, panel.stamps(), list(panel.names)).iloc[:rows]
    forecaster = Forecaster(
        study.split.horizon, study.split.lookback, model="cgtfra", seed=seed, device="cpu"
    )
    # An empty cache, or the fit could resume an interrupted one.
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, POSTPRINT_CACHE=cache),
        warnings.catch_warnings(action="ignore", category=PostprintWarning),
        Stopwatch() as watch,
    ):
        forecaster.fit(table)
    errors = measure_errors(forecaster._fitted.predictor, study.windows, study.split.test)
    return {"seconds": watch.seconds, "mse": errors.mean("mse"), "mae": errors.mean("mae")}


def time_peer_fit(seed: int) -> dict[str, float]:
    """Time `NeuralForecast.fit` of an iTransformer at its defaults, on ETTh1's training rows."""
    study = open_study("ETTh1", seed)
    model = hosts.neuralforecast_model(study)
    with Stopwatch() as watch:
        model = hosts.fit_neuralforecast(model, study)
    errors = hosts.host_errors(model, study)
    return {"seconds": watch.seconds, "mse": np.mean(errors**2), "mae": np.abs(errors).mean()}


def time_epochs(seed: int, data: str = "ETTh1") -> dict[str, float]:
    """Time an epoch of cgtfra and one of the peer's bare layers, batch by batch in turn."""
    study = open_study(data, seed)
    windows, split = study.windows, study.split
    recipe = study.options.recipe("cgtfra", windows=len(split.training), dated=True)
    model = Neural(windows.n_series, split.lookback, split.horizon, recipe, torch.device("cpu"))
    ours = Training(model, windows, split)
    model.network.train()
    peer = hosts.neuralforecast_model(study, hidden_size=recipe.d_model, d_ff=recipe.d_model)
    optimizer = torch.optim.Adam(peer.parameters())
    seconds = {"cgtfra": 0.0, "neuralforecast": 0.0}
    for batch in in_groups(split.training, recipe.batch_size):
        with Stopwatch() as watch:
            ours.step(batch)
        seconds["cgtfra"] += watch.seconds
        inputs = model.tensor(windows.inputs(batch, split.lookback)).mT
        targets = model.tensor(windows.targets(batch)).mT
        with Stopwatch() as watch:
            optimizer.zero_grad()
            (peer.forecast(inputs) - targets).abs().mean().backward()
            optimizer.step()
        seconds["neuralforecast"] += watch.seconds
    return seconds


def peak_memory(series: int, seed: int) -> dict[str, Any]:
    """Return the peak memory and the CPU time of `use_many_series`, in a process of its own."""
    result = run_isolated(use_many_series, {"series": series, "seed": seed})
    return {"peak_gb": result.peak_bytes / 1e9, "seconds": result.seconds}


def use_many_series(series: int, seed: int) -> None:
    """Backtest ridge on a long table; then fit cgtfra on its end, forecast, and draw the graph."""
    walks = np.random.default_rng(seed).normal(size=(5_000, series)).cumsum(axis=0)
    table = pd.DataFrame(walks).rename_axis("step")
    backtest(table, 96, ["ridge"], lookback=96)
    forecaster = Forecaster(
        96, 96, model="cgtfra", d_model=128, batch_size=64, epochs=1, seed=seed, device="cpu"
    )
    forecaster.fit(table.iloc[-320:]).predict()
    forecaster.graph(top=5)
