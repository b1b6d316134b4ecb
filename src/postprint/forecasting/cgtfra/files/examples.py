"""Synthetic series whose dependencies are known: four drivers, and a follower of each."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal

from postprint.core.tables import write_table

PAIRS = 4
DELAY = 12
# Enough to learn the delay in a few seconds.
OPTIONS = {"lookback": 48, "d_model": 64, "learning_rate": 2e-3, "lr_decay": 0.8, "epochs": 8}


def make_planted(seed: int, rows: int = 4_000) -> pd.DataFrame:
    """Return AR(1) drivers, and followers that repeat them `DELAY` steps later, with noise."""
    random, warm_up = np.random.default_rng(seed), 100
    shocks = random.normal(size=(warm_up + DELAY + rows, PAIRS))
    drivers = signal.lfilter([1.0], [1.0, -0.9], shocks, axis=0)[warm_up:]
    followers = drivers[:-DELAY] + 0.3 * random.normal(size=(rows, PAIRS))
    names = [f"{role}_{pair + 1}" for role in ("driver", "follower") for pair in range(PAIRS)]
    table = pd.DataFrame(np.hstack([drivers[DELAY:], followers]), columns=names)
    return table.rename_axis("step")


def is_planted(edges: pd.DataFrame) -> pd.Series:
    """Return which edges run from a driver to its own follower."""
    followers = edges["source"].str.replace("driver", "follower")
    return edges["source"].str.startswith("driver") & (edges["target"] == followers)


def write_example(folder: Path, seed: int, rows: int = 2_000) -> Path:
    """Write the planted series as hourly readings, with a daily cycle and a few gaps."""
    table, random = make_planted(seed, rows), np.random.default_rng([seed, 1])
    hours = pd.date_range("2025-01-01", periods=rows, freq="h")
    cycle = np.sin(2 * np.pi * hours.hour.to_numpy() / 24)[:, None]
    values = 100 + 5 * (table.to_numpy() + cycle * random.uniform(0.5, 1.5, table.shape[1]))
    values[random.random(values.shape) < 0.003] = np.nan
    kept = np.ones(rows, dtype=bool)
    kept[random.choice(np.arange(1, rows - 1), 5, replace=False)] = False
    columns = dict(zip(table.columns, values[kept].round(2).T, strict=True))
    times = list(hours[kept].strftime("%Y-%m-%d %H:%M"))
    return write_table(folder / "readings.csv", {"time": times, **columns})
