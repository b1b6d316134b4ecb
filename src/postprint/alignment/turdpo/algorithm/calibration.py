"""From signals to the two things that a pair's loss needs: its offset and its weight.

Signals have the shape `(pairs, 2, 3)`: chosen then rejected, and for each `s_sem`, `s_topo`, `u`.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from postprint.core.artifacts import open_record, save_record
from postprint.core.checks import check_number
from postprint.core.errors import check_choice, warn
from postprint.core.files import PathLike

Array = NDArray[np.float64]

_KIND, _FORMAT_VERSION = "turdpo.calibrator", 1
_SIGNS = {"target": -1.0, "paper": 1.0}
_WEAK_AGREEMENT = 0.55
_NOISE = 1e-9  # differences below this are rounding


@dataclass(frozen=True, kw_only=True)
class Terms:
    """The settings of the loss. Each is the option of `TURDPOConfig` that has `tur_` before it."""

    gamma: float = 1.0
    mix: float = 0.6
    lambda_: float = 0.5
    tau_w: float = 1.2
    w_min: float = 0.05
    shaping: str = "target"
    weighting: bool = True
    calibrate: bool = True

    def __post_init__(self) -> None:
        check_choice("tur_shaping", self.shaping, _SIGNS)
        for name, most in {
            "gamma": 1e6,
            "mix": 1,
            "lambda_": 1e6,
            "tau_w": 1e6,
            "w_min": 1,
        }.items():
            check_number(f"tur_{name.rstrip('_')}", getattr(self, name), most=most)

    def weights(self, signals: Array) -> Array:
        """Return each pair's `w`."""
        if not self.weighting:
            return np.ones(len(signals))
        return np.asarray(np.clip(self.tau_w / (1 + signals[..., 2].mean(axis=1)), self.w_min, 1))

    def offsets(self, signals: Array, calibrator: "Calibrator") -> Array:
        """Return each pair's `s gamma D r`."""
        return _SIGNS[self.shaping] * self.gamma * calibrator.margins(signals)


@dataclass(frozen=True, kw_only=True)
class Calibrator:
    """The frozen map from a reply's signals to its reward `r`. `turdpo.json` holds one.

    Attributes:
        sem_slope: `g_sem`.
        topo_slope: `g_topo`.
        sem_scale: The training set's standard deviation of `s_sem`, by which it is divided.
        topo_scale: The same for `s_topo`.
        mix: `a`, the share of the semantic term.
        uncertainty_penalty: `lambda`.
    """

    sem_slope: float = 1.0
    topo_slope: float = 1.0
    sem_scale: float = 1.0
    topo_scale: float = 1.0
    mix: float = Terms.mix
    uncertainty_penalty: float = Terms.lambda_

    def reward(self, signals: ArrayLike) -> Array:
        """Return `r`, up to a constant, from `s_sem`, `s_topo` and `u` along the last axis."""
        sem = self.mix * self.sem_slope / self.sem_scale
        topo = (1 - self.mix) * self.topo_slope / self.topo_scale
        return np.asarray(np.asarray(signals, float) @ [sem, topo, -self.uncertainty_penalty])

    def margins(self, signals: Array) -> Array:
        """Return the chosen reply's reward less the rejected one's, from shape `(pairs, 2, 3)`."""
        margins = self.reward(signals[:, 0] - signals[:, 1])
        return np.where(np.abs(margins) < _NOISE, 0.0, margins)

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


def fit_calibrator(signals: Array, weights: Array, terms: Terms) -> Calibrator:
    """Fit the slopes by weighted logistic regression of the labels on `D r`, if `terms` say so."""
    from scipy import optimize, special

    if not terms.calibrate:
        return Calibrator(mix=terms.mix, uncertainty_penalty=terms.lambda_)
    spreads = signals[..., :2].std(axis=(0, 1))
    scales = np.where(spreads > _NOISE, spreads, 1.0)
    gaps = signals[:, 0] - signals[:, 1]
    features = gaps[:, :2] * (spreads > _NOISE) / scales * [terms.mix, 1 - terms.mix]

    def objective(slopes: Array) -> tuple[float, Array]:
        margins = features @ slopes - terms.lambda_ * gaps[:, 2]
        loss = 0.5 * slopes @ slopes - weights @ special.log_expit(margins)
        return float(loss), slopes - (weights * special.expit(-margins)) @ features

    slopes = optimize.minimize(
        objective, np.zeros(2), jac=True, bounds=[(0, None)] * 2, tol=1e-12
    ).x
    return Calibrator(
        sem_slope=float(slopes[0]),
        topo_slope=float(slopes[1]),
        sem_scale=float(scales[0]),
        topo_scale=float(scales[1]),
        mix=terms.mix,
        uncertainty_penalty=terms.lambda_,
    )


def accuracy(margins: Array) -> float:
    """Return the share of pairs whose chosen reply is ahead. A tie counts as half."""
    return float(np.mean(np.sign(margins) + 1) / 2)


def calibration_error(margins: Array) -> float:
    """Return the expected calibration error of `sigmoid(margin)`, over 10 bins of confidence."""
    confidence = 1 / (1 + np.exp(-np.abs(margins)))
    bins = np.minimum(np.nan_to_num(confidence * 10).astype(int), 9)
    gaps = np.bincount(bins, weights=(np.sign(margins) + 1) / 2 - confidence)
    return float(np.abs(gaps).sum() / len(margins))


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
