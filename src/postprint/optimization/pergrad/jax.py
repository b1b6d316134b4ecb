"""Per-example gradient statistics in JAX, and optax optimizers built on them."""

from postprint.core.extras import require

require("pergrad", __name__)  # before the imports, whose own error would not name the extra

from .algorithm.jax.optimizers import micro_adam, micro_adam_msq, micro_adam_var, sign_sgd
from .algorithm.jax.transform import explain, value_and_stats
from .algorithm.jax.trees import GradStats
from .algorithm.statistics import Stat

__all__ = [
    "GradStats",
    "Stat",
    "explain",
    "micro_adam",
    "micro_adam_msq",
    "micro_adam_var",
    "sign_sgd",
    "value_and_stats",
]
