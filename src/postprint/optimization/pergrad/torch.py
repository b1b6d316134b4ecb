"""Per-example gradient statistics in PyTorch, and optimizers built on them."""

from postprint.core.extras import require

require("torch", __name__)  # before the imports, whose own error would not name the extra

from postprint.optimization.pergrad.algorithm.statistics import Stat
from postprint.optimization.pergrad.algorithm.torch.optimizers import MicroAdam, SignSGD
from postprint.optimization.pergrad.algorithm.torch.results import GradStats
from postprint.optimization.pergrad.algorithm.torch.tracking import Tracker, track

__all__ = ["GradStats", "MicroAdam", "SignSGD", "Stat", "Tracker", "track"]
