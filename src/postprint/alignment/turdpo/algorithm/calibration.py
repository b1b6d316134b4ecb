"""From signals to the two things that a pair's loss needs: its offset and its weight.

Signals have the shape `(pairs, 2, 3)`: chosen then rejected, and for each `s_sem`, `s_topo`, `u`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..options import SIGNS, LossOptions

Array = NDArray[np.float64]
_NOISE = 1e-9  # differences below this are rounding


@dataclass(frozen=True, kw_only=True)
class Reward:
    """`r = a g_sem s_sem + (1 - a) g_topo s_topo - lambda u`. Users know it as `Calibrator`."""

    sem_slope: float = 1.0
    topo_slope: float = 1.0
    sem_scale: float = 1.0
    topo_scale: float = 1.0
    mix: float = LossOptions.mix
    uncertainty_penalty: float = LossOptions.lambda_

    def reward(self, signals: ArrayLike) -> Array:
        """Return `r`, up to a constant, from `s_sem`, `s_topo` and `u` along the last axis."""
        sem = self.mix * self.sem_slope / self.sem_scale
        topo = (1 - self.mix) * self.topo_slope / self.topo_scale
        return np.asarray(np.asarray(signals, float) @ [sem, topo, -self.uncertainty_penalty])

    def margins(self, signals: Array) -> Array:
        """Return the chosen reply's reward less the rejected one's, from shape `(pairs, 2, 3)`."""
        margins = self.reward(signals[:, 0] - signals[:, 1])
        return np.where(np.abs(margins) < _NOISE, 0.0, margins)


def pair_weights(signals: Array, options: LossOptions) -> Array:
    """Return each pair's `w = clip(tau_w / (1 + mean u), w_min, 1)`."""
    if not options.weighting:
        return np.ones(len(signals))
    uncertainty = signals[..., 2].mean(axis=1)
    return np.asarray(np.clip(options.tau_w / (1 + uncertainty), options.w_min, 1))


def pair_offsets(signals: Array, reward: Reward, options: LossOptions) -> Array:
    """Return each pair's `s gamma D r`."""
    return SIGNS[options.shaping] * options.gamma * reward.margins(signals)


def fit_reward(signals: Array, weights: Array, options: LossOptions) -> Reward:
    """Fit the slopes by weighted logistic regression of the labels on `D r`, unless that is off."""
    from scipy import optimize, special

    if not options.calibrate:
        return Reward(mix=options.mix, uncertainty_penalty=options.lambda_)
    spreads = signals[..., :2].std(axis=(0, 1))
    scales = np.where(spreads > _NOISE, spreads, 1.0)
    gaps = signals[:, 0] - signals[:, 1]
    features = gaps[:, :2] * (spreads > _NOISE) / scales * [options.mix, 1 - options.mix]

    def objective(slopes: Array) -> tuple[float, Array]:
        margins = features @ slopes - options.lambda_ * gaps[:, 2]
        loss = 0.5 * slopes @ slopes - weights @ special.log_expit(margins)
        return float(loss), slopes - (weights * special.expit(-margins)) @ features

    slopes = optimize.minimize(
        objective, np.zeros(2), jac=True, bounds=[(0, None)] * 2, tol=1e-12
    ).x
    return Reward(
        sem_slope=float(slopes[0]),
        topo_slope=float(slopes[1]),
        sem_scale=float(scales[0]),
        topo_scale=float(scales[1]),
        mix=options.mix,
        uncertainty_penalty=options.lambda_,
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
