"""The reward as users save and load it, and whether the signals know anything of the labels."""

import math
from dataclasses import dataclass
from typing import Self

from postprint.core.artifacts import open_record, save_record
from postprint.core.errors import warn
from postprint.core.files import PathLike
from ..algorithm.calibration import Array, Reward, accuracy

_KIND, _FORMAT_VERSION = "turdpo.calibrator", 1
_WEAK_AGREEMENT = 0.55


@dataclass(frozen=True)
class Calibrator(Reward):
    """The frozen map from a reply's signals to its reward `r`. `turdpo.json` holds one.

    Attributes:
        sem_slope: `g_sem`.
        topo_slope: `g_topo`.
        sem_scale: The training set's standard deviation of `s_sem`, by which it is divided.
        topo_scale: The same for `s_topo`.
        mix: `a`, the share of the semantic term.
        uncertainty_penalty: `lambda`.
    """

    def save(self, path: PathLike) -> None:
        """Write it as JSON, atomically."""
        save_record(path, kind=_KIND, format_version=_FORMAT_VERSION, content={"calibrator": self})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a `turdpo.json`."""
        with open_record(path, kind=_KIND, newest_version=_FORMAT_VERSION, limit=2**20) as saved:
            values = {name: float(saved["calibrator"][name]) for name in vars(cls())}
            in_range = all(0 <= value < math.inf for value in values.values())
            if not (in_range and values["sem_scale"] and values["topo_scale"]):
                raise ValueError("a value is out of range")
            return cls(**values)


def check_agreement(signals: Array) -> float:
    """Return how often the uncalibrated reward sides with the label, and warn if that is rare."""
    margins = Calibrator().margins(signals)
    agreement = accuracy(margins)
    if not margins.any():
        warn(
            "constant_signals",
            "The signals tell no reply from its rival, so this is plain DPO. Try the llm "
            "extractor, or give task scores.",
        )
    elif agreement < _WEAK_AGREEMENT:
        warn(
            "weak_signals",
            f"The signals side with the label in only {agreement:.1%} of pairs, where chance is "
            "50%. Expect no gain over DPO, and do not trust the suspects. Try the llm extractor, "
            "or give task scores.",
        )
    return agreement
