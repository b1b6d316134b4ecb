"""Per-example gradient statistics in PyTorch, and optimizers built on them."""

from postprint.core.extras import require

require("torch", __name__)  # before the imports, whose own error would not name the extra

from .algorithm.statistics import Stat
from .algorithm.torch.optimizers import MicroAdam, SignSGD
from .algorithm.torch.results import GradStats
from .algorithm.torch.tracking import Tracker, track

__all__ = ["GradStats", "MicroAdam", "SignSGD", "Stat", "Tracker", "track"]
