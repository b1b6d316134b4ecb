"""Per-example gradient statistics in transformers' `Trainer`."""

from postprint.core.extras import require

require("hf", __name__)  # before the imports, whose own error would not name the extra

from .api.trainer import GradientNoiseCallback

__all__ = ["GradientNoiseCallback"]
