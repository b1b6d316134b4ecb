"""Where an unfinished fit waits for the same call to be made again: in the user's cache."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.cache import cache_folder
from postprint.core.checkpoints import Checkpoints
from ..algorithm.problem import Problem

_KIND = "finitesum.checkpoint"
LONG_WORK = 1e10  # values read, at the most: a fit that cannot pass this ends within seconds


def open_store(problem: Problem, passes: int, options: object, *more: NDArray[Any]) -> Checkpoints:
    """Return the store of a fit that may take this many passes, or an idle one if that is brief.

    The columns' moments stand for the rows, so that no pass is spent on a hash. Two tables that
    shared them would share a starting point, and each still end at its own minimum.
    """
    if float(problem.entries) * problem.outputs * passes < LONG_WORK:
        return Checkpoints()
    known = (options, problem.x.shape, problem.classes, problem.l1, problem.l2, problem.level)
    digest, columns = hashlib.sha256(repr(known).encode()), problem.columns
    for array in (columns.center, columns.variance, problem.targets, problem.weights, *more):
        digest.update(np.ascontiguousarray(array).data)
    return Checkpoints(cache_folder("finitesum", digest.hexdigest()[:32]), _KIND)
