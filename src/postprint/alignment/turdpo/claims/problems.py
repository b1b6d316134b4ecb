"""GSM8K's model-written solutions as pairs of a right and a wrong one, split and mislabeled."""

import functools
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from postprint import datasets
from postprint.alignment.preferences import Pair, Record
from postprint.core.errors import PostprintWarning
from ..algorithm.calibration import Array
from ..algorithm.extractors import Extractor
from ..api.annotation import compute_signals, load_pairs

TRAINING_SHARE = 0.6


@functools.cache
def gsm8k() -> tuple[list[Pair], Array]:
    """Return the pairs and their signals. No task score is given, since it would be the label."""
    with warnings.catch_warnings(action="ignore", category=PostprintWarning):  # of tied problems
        pairs = load_pairs(datasets.locate("gsm8k") / "gsm8k_solutions.jsonl.gz").pairs
    return pairs, compute_signals(pairs, Extractor())


def problem_numbers(pairs: Sequence[Pair]) -> NDArray[np.intp]:
    """Return each pair's problem, numbered from 0."""
    return np.unique([pair.prompt for pair in pairs], return_inverse=True)[1]


def split(pairs: Sequence[Pair], seed: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Array]:
    """Return shuffled training and test pairs of different problems, and a draw for each flip.

    A training label is flipped if its draw is below the share to flip.
    """
    generator, problems = np.random.default_rng(seed), problem_numbers(pairs)
    count = problems.max() + 1
    is_training = generator.permutation(count)[problems] < TRAINING_SHARE * count
    training, test = (generator.permutation(np.flatnonzero(x)) for x in (is_training, ~is_training))
    return training, test, generator.random(len(training))


def as_row(pair: Pair, *, flipped: bool = False) -> Record:
    """Return a pair as TRL's plain format has it."""
    chosen, rejected = (pair.rejected, pair.chosen) if flipped else (pair.chosen, pair.rejected)
    return {"prompt": pair.prompt, "chosen": f" {chosen}", "rejected": f" {rejected}"}
