"""What a gate can tell from its traffic: attacks or drift, and whether its target is assured."""

import math
from typing import Any, NamedTuple

from postprint.core.errors import Notice
from . import decision_rule
from .estimators import RankEstimator
from .state import State

# Items after a calibration before drift is warned of, and after a change before anything is said.
WARM_UP, _SETTLED = 1000, 200
ASSURANCES = ("not_assured", "for_known_attacks", "target_unreachable")
SUSPECTS = ("attacks", "drift", "either")
# An estimated rate this many times the target is more than noise.
_OVER_TARGET = 1.2
# Attacks that thin out the low scores less than this are counted too roughly, and a rise in them is
# noticed too late, to vouch for the rate.
_CLEARLY_VISIBLE = 0.75
# Under a window, a long run of rejections decays the sums of the budget into rounding error.
_FORGOTTEN = 1e-200

# These hold no figures, so that a long run repeats one warning instead of piling up many.
_TOO_BENIGN = Notice(
    code="benign_drift",
    message="The traffic scores as more benign than the calibration did, which hides attacks. "
    "Recalibrate on fresh benign scores, and check what a higher score means (`higher`).",
)
_RISEN = Notice(
    code="benign_drift",
    message="Scores have risen, with few very high ones. That looks like drift, though attacks "
    "that the detector barely sees look the same. Recalibrate on fresh scores known to be benign.",
)
_UNCLEAR = Notice(
    code="benign_drift",
    message="Scores have risen, by drift or by attacks that the detector barely sees, so more "
    "items are rejected. Recalibrate on fresh scores known to be benign.",
)
_AT_RISK = Notice(
    code="target_at_risk",
    message="The gate is letting in a rise in scores that it takes for drift. If it is attacks, "
    "the rate is above the target. Look at some accepted items: recalibrate if they are benign, "
    "and else give the scores of such attacks as known attacks.",
)
_TOO_SUSPICIOUS = Notice(
    code="high_attack_share",
    message="Over half of the traffic looks like attacks. If it is not, benign scores have "
    "drifted: recalibrate on fresh ones.",
)
_UNREACHABLE = Notice(
    code="target_unreachable",
    message="Every item is rejected: so many of the known attacks score low that no threshold "
    "meets the target on this traffic. Check what a higher score means (`higher`), use a better "
    "detector, or raise `alpha`.",
)


class _LowScores(NamedTuple):
    """The benign share that the rule starts from, its relative error, and whether scores fell."""

    ratio: float
    error: float
    are_too_common: bool = False


def describe(state: State) -> dict[str, Any]:
    """Return what `OSCS.status` does."""
    seen, accepted, invalid, steps = state.counts.tolist()
    items, *risks = state.budget.tolist()
    visible_far, known_far = (risk / items if items > _FORGOTTEN else 0.0 for risk in risks)
    alpha = state.settings.alpha
    is_at_risk = visible_far > _OVER_TARGET * alpha
    age, low = state.estimator.age(steps), _low_scores(state)
    suspects = _suspect(state, low) if age >= _SETTLED else None
    assurance, share = "not_assured", max(0.0, 1 - low.ratio)
    if state.attacks and isinstance(state.estimator, RankEstimator):
        known, visible = state.estimator.tabulate_known(state.attacks, alpha)
        most = decision_rule.known_share(low.ratio, low.error, visible)
        if visible:
            share = decision_rule.known_share(low.ratio, 0.0, visible)
        if not visible or (age >= _SETTLED and most > known[decision_rule.TOLERATED, 0]):
            assurance = "target_unreachable"
        elif age >= _SETTLED and suspects != "drift" and known_far <= alpha and not is_at_risk:
            caught = state.estimator.top_share_of(state.attacks)
            fits = _fits_known(state.estimator, caught, share, most - share)
            if fits and visible >= _CLEARLY_VISIBLE:
                assurance = "for_known_attacks"

    notices = [_UNREACHABLE] if assurance == "target_unreachable" else []
    if steps >= WARM_UP and age >= _SETTLED:
        if low.ratio < 0.5:
            notices.append(_TOO_SUSPICIOUS)
        elif suspects == "drift":
            notices.append(_TOO_BENIGN if low.are_too_common else _RISEN)
        elif suspects == "either":
            notices.append(_UNCLEAR)
        if is_at_risk and suspects:  # or it may be the calibration's own noise
            notices.append(_AT_RISK)
    return {
        "alpha": alpha,
        "estimator": state.settings.estimator,
        "n_calibration": state.estimator.n_calibration,
        "n_attacks": state.attacks.count if state.attacks else 0,
        "seen": seen,
        "accepted": accepted,
        "invalid": invalid,
        "since_change": age,
        "assurance": assurance,
        "estimated_far": max(visible_far, known_far),
        "attack_share": share if steps else None,
        "suspects": suspects,
        "warnings": [notice.copy() for notice in notices],
    }


def _low_scores(state: State) -> _LowScores:
    if not state.steps:
        return _LowScores(0.0, 0.0)
    benign, traffic, variance = map(float, state.estimator.low_shares(state.steps))
    if not traffic:
        return _LowScores(0.0, 0.0)
    estimator, ratio = state.estimator, traffic / benign
    error = decision_rule.relative_error(benign, traffic, estimator.n_calibration, variance)
    are_too_common = ratio > 1 + 3 * error
    if isinstance(estimator, RankEstimator) and estimator.has_fallen(decision_rule.FALLEN):
        top_benign, top = estimator.top_shares()
        ratio = float((1 - top) / (1 - top_benign))
        are_too_common |= estimator.has_fallen(3.0)
    return _LowScores(ratio, error, are_too_common)


def _suspect(state: State, low: _LowScores) -> str | None:
    """Return the likelier cause of any clear departure from the calibration."""
    estimator = state.estimator
    if low.are_too_common:
        return "drift"
    if not isinstance(estimator, RankEstimator):  # the paper's keeps no top tenth to tell by
        return None
    benign, top = estimator.top_shares()
    if low.ratio * (1 + 2.5 * low.error) >= 1 and top - benign <= 3 * _top_error(estimator):
        return None
    # The verdict must stand if a fifth fewer, or a quarter more, of the low scores were missing.
    missing, noise = 1 - low.ratio, (estimator.n_calibration, estimator.variance[0])
    if decision_rule.drift_share(missing, benign, top, *noise) > max(missing / 5, 0):
        return "drift"
    return "either" if decision_rule.drift_share(1.25 * missing, benign, top, *noise) else "attacks"


def _fits_known(estimator: RankEstimator, caught: float, share: float, error: float) -> bool:
    """Return whether the traffic looks like the calibration with this share of known attacks."""
    if estimator.has_fallen(2.0):
        return False
    benign, top = estimator.top_shares()
    expected = benign + share * (caught - benign)
    return top >= expected - 2 * math.hypot(error * (caught - benign), _top_error(estimator))


def _top_error(estimator: RankEstimator) -> float:
    benign, _ = estimator.top_shares()
    return math.sqrt(benign * (1 - benign) * (1 / estimator.n_calibration + estimator.variance[0]))
