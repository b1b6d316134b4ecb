"""The demo's synthetic world."""

from pathlib import Path

import numpy as np

from postprint.core.tables import write_table


def write_example(folder: Path, seed: int) -> tuple[Path, Path]:
    """Write 60 points along a spiral, and 4 more to be added later."""
    rng, turns = np.random.default_rng(seed), np.sqrt(np.linspace(0.05, 1, 60))
    spiral = 50 * turns * np.exp(4j * np.pi * turns) + rng.normal(size=(60, 2)) @ [1, 1j]
    island = 20 + 35j + rng.normal(scale=3, size=(4, 2)) @ [1, 1j]
    old, new = (
        write_table(
            folder / f"{name}s.csv",
            {"id": [f"{name}{number + 1}" for number in range(len(points))]}
            | {"x": points.real.round(2).tolist(), "y": points.imag.round(2).tolist()},
        )
        for name, points in [("point", spiral), ("newcomer", island)]
    )
    return old, new
