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
# Under a window, a long run of rejections decays the sums of the budget into rounding error.
_FORGOTTEN = 1e-200

# These hold no figures, so that a long run repeats one warning instead of piling up many.
_TOO_BENIGN = Notice(
    code="benign_drift",
    message="The traffic scores as more benign than the calibration did, which hides attacks. "
    "Recalibrate on fresh benign scores.",
)
_RISEN = Notice(
    code="benign_drift",
    message="Scores have risen, with few very high ones. That looks like drift, though attacks "
    "that the detector barely sees look the same. Recalibrate on fresh scores known to be benign.",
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
    """The low scores' share of the traffic over that of the calibration, and its relative error."""

    ratio: float
    error: float

    @property
    def are_too_common(self) -> bool:
        return self.ratio > 1 + 3 * self.error


def describe(state: State) -> dict[str, Any]:
    """Return what `OSCS.status` does."""
    seen, accepted, invalid, steps = state.counts.tolist()
    items, *risks = state.budget.tolist()
    far = max(risks) / items if items > _FORGOTTEN else 0.0
    age, low = state.estimator.age(steps), _low_scores(state)
    suspects = _suspect(state, low) if age >= _SETTLED else None
    assurance, share = "not_assured", max(0.0, 1 - low.ratio)
    if state.attacks and isinstance(state.estimator, RankEstimator):
        known, visible = state.estimator.tabulate_known(state.attacks, state.settings.alpha)
        most = decision_rule.known_share(low.ratio, low.error, visible)
        if visible:
            share = decision_rule.known_share(low.ratio, 0.0, visible)
        if not visible or (age >= _SETTLED and most > known[decision_rule.TOLERATED, 0]):
            assurance = "target_unreachable"
        elif age >= _SETTLED and suspects != "drift" and far <= state.settings.alpha:
            caught = state.estimator.top_share_of(state.attacks)
            if _fits_known(state.estimator, caught, share, most - share):
                assurance = "for_known_attacks"

    notices = [_UNREACHABLE] if assurance == "target_unreachable" else []
    if steps >= WARM_UP and age >= _SETTLED:
        if low.ratio < 0.5:
            notices.append(_TOO_SUSPICIOUS)
        elif suspects == "drift":
            notices.append(_TOO_BENIGN if low.are_too_common else _RISEN)
    return {
        "alpha": state.settings.alpha,
        "estimator": state.settings.estimator,
        "n_calibration": state.estimator.n_calibration,
        "n_attacks": state.attacks.count if state.attacks else 0,
        "seen": seen,
        "accepted": accepted,
        "invalid": invalid,
        "since_change": age,
        "assurance": assurance,
        "estimated_far": far,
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
    n = state.estimator.n_calibration
    return _LowScores(traffic / benign, decision_rule.relative_error(benign, traffic, n, variance))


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
    """Return whether the top tenth is as full as this share of known attacks would make it."""
    benign, top = estimator.top_shares()
    expected = benign + share * (caught - benign)
    return top >= expected - 2 * math.hypot(error * (caught - benign), _top_error(estimator))


def _top_error(estimator: RankEstimator) -> float:
    benign, _ = estimator.top_shares()
    return math.sqrt(benign * (1 - benign) * (1 / estimator.n_calibration + estimator.variance[0]))
