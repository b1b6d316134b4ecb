"""The demo's tables."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer

from postprint.core.tables import write_table

_HELD_OUT = 5


def write_tumors(folder: Path, seed: int) -> tuple[Path, Path]:
    """Write the rows to learn from, and a few others without their diagnosis."""
    tumors = load_breast_cancer()
    new, known = np.split(np.random.default_rng(seed).permutation(len(tumors.data)), [_HELD_OUT])
    columns = dict(zip(tumors.feature_names.tolist(), tumors.data.T, strict=True))
    labeled = {**columns, "diagnosis": tumors.target_names[tumors.target]}
    return (
        write_table(folder / "tumors.csv", {name: each[known] for name, each in labeled.items()}),
        write_table(folder / "new.csv", {name: each[new] for name, each in columns.items()}),
    )
