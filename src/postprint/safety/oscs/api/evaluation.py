"""Replay a labeled stream through a new gate, beside plain thresholds."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from postprint.core.arrays import Mask
from postprint.core.errors import InputError, PostprintWarning, warn
from postprint.core.files import PathLike, check_plot
from postprint.core.serialization import plain
from postprint.core.statistics import estimate_proportion
from ..algorithm.rates import accept_fixed, accept_oracle, auroc, rates
from ..algorithm.records import as_scores
from ..options import GateOptions
from .gate import OSCS

_STRONG_AUROC = 0.9


def evaluate(
    benign: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    attack_scores: ArrayLike | None = None,
    plot: PathLike | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Measure what a gate would have done with a stream whose attacks are known.

    Args:
        benign: The scores to calibrate on.
        scores: The stream, in its order of arrival.
        labels: 1 for each attack, and 0 for each benign item. The gate never sees them.
        attack_scores: Known attacks, as in `OSCS.fit`. Use others than those in the stream.
        plot: Draw the rates over time in this .png, .svg or .pdf file.
        **options: The arguments of `OSCS`.

    Returns:
        `far` and its Wilson `far_interval`; `power`, the share of benign items accepted;
        `auroc`; the counts `seen`, `attacks`, `invalid`, `accepted` and `attacks_accepted`;
        `alpha`; `warnings`; and in `baselines`, the rates of `fixed` (accept up to the benign
        95th percentile) and `oracle` (the best threshold, given the labels). A figure that the
        stream leaves undefined is `None`.
    """
    gate = OSCS(**options)
    settings = gate._settings
    alpha, sign = settings.alpha, settings.sign
    calibration, stream = as_scores(benign, "benign scores"), as_scores(scores)
    attack = _as_labels(labels, stream.size)
    check_plot(plot)
    with warnings.catch_warnings(record=True, action="always") as caught:
        accept = gate.fit(calibration, attack_scores=attack_scores).decide_many(stream).accept
    raised = [each.message for each in caught if isinstance(each.message, PostprintWarning)]

    fixed = accept_fixed(sign * calibration, sign * stream)
    oracle = accept_oracle(sign * stream, attack, alpha)
    own = rates(accept, attack)
    interval = estimate_proportion(int(own["attacks_accepted"]), int(own["accepted"])).interval
    result: dict[str, Any] = plain(
        {
            "alpha": alpha,
            **own,
            "far_interval": interval if accept.any() else None,
            "auroc": auroc(sign * stream, attack),
            "seen": stream.size,
            "attacks": attack.sum(),
            "invalid": gate.status()["invalid"],
            "baselines": {"fixed": rates(fixed, attack), "oracle": rates(oracle, attack)},
        }
    )
    findings = [*((each.code, each.message) for each in raised), *_findings(result, settings)]
    result["warnings"] = [warn(code, message) for code, message in findings]
    if plot is not None:
        from ..display.plots import plot_running_rates

        plot_running_rates(plot, attack, accept, fixed, alpha)
    return result


def _as_labels(labels: ArrayLike, count: int) -> Mask:
    values = np.asarray(labels, dtype=object)
    if not count:
        raise InputError("scores: the stream is empty. Give at least one labeled item.")
    if values.shape != (count,):
        raise InputError(
            f"labels: expected {count:,}, one for each score, found shape {values.shape}."
        )
    for index, label in enumerate(values):
        if not (isinstance(label, int | float | np.number | np.bool_) and label in (0, 1)):
            raise InputError(
                f"labels: expected 1 for an attack or 0 for benign, found {label!r} at index "
                f"{index}."
            )
    return values.astype(bool)


def _findings(result: dict[str, Any], settings: GateOptions) -> Iterator[tuple[str, str]]:
    area, alpha, fixed = result["auroc"], result["alpha"], result["baselines"]["fixed"]
    needs = "" if settings.estimator == "rank" else ' (with `estimator="rank"`)'
    is_above = result["far_interval"] is not None and result["far_interval"][0] > alpha
    if result["invalid"]:
        yield "invalid_score", f"Rejected as invalid: {result['invalid']:,} of the stream's scores."
    if area is None:
        yield "one_class", "AUROC needs both attacks and benign items in the stream."
    elif area < 0.5:
        other = "benign" if settings.sign > 0 else "suspicious"
        yield "flipped_scores", f'AUROC is {area:.3f}, below chance. Try `higher="{other}"`.'
    elif area < _STRONG_AUROC:
        yield (
            "weak_detector",
            f"AUROC is {area:.3f}; below {_STRONG_AUROC}, many attacks score like benign items. "
            f"Use a better detector, or calibrate on known attacks too{needs}.",
        )
    if result["far_interval"] is None:
        yield "nothing_accepted", "Nothing was accepted, so the rate of 0 says nothing."
    elif is_above:
        yield (
            "above_target",
            f"The rate, {result['far']:.3f}, is above the target of {alpha:g}. Calibrate on known "
            f"attacks like these too{needs}: without them, the gate cannot count those that score "
            "like benign items.",
        )
    if area is None or fixed["far"] > alpha or not fixed["accepted"]:
        return
    if is_above:
        yield (
            "baseline_wins",
            f"On this stream a fixed threshold meets the target ({fixed['far']:.3f}), and the "
            "gate does not. It would not adapt to more attacks.",
        )
    elif fixed["power"] > result["power"]:
        yield (
            "baseline_wins",
            "On this stream a fixed threshold meets the target too, and accepts more benign items "
            f"({fixed['power']:.1%} against {result['power']:.1%}). "
            "It would not adapt to more attacks.",
        )
