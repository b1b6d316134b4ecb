"""The checked answer: which plan to bet on, how sure that is, and what to measure next."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import scipy.special

from postprint.core.arrays import Floats, Mask
from ..minimize.hull import hull_distance
from ..minimize.proof import Proof, prove
from ..minimize.region import Region
from ..standardized import MOST_DENSE_COLUMNS, is_wide
from .design import is_far_out, trials_around
from .judge import Beliefs, Judge
from .neighbors import are_plausible, most_promising, neighbors, pick_trials

Verdict = Literal["adopt", "try_first", "keep_best_row", "keep_current"]

# The chance of being better that a step needs: with no doubt of the network, and with full doubt.
_TO_ADOPT = 0.9, 0.97
_TO_LEAVE_THE_BEST_ROW = 0.5, 0.9
_TO_OVERRULE_A_PROOF = 0.9, 0.5
_TO_TRUST_NO_PROOF = 0.9
_NEARBY_ROWS = 5, 15  # the boxes around so many best rows each get a proof of their own
_CENTERS = 10
_MOST_HULL_CHECKS = 40


@dataclass(frozen=True, eq=False)
class Bet:
    """A plan in model units, beside what would be done without a model.

    Attributes:
        point: The plan.
        proof: The proof that it is the model's best in some region, if it is.
        baseline: The best allowed row, or else the allowed plan nearest to the best row.
        adjusted: That nearest plan, if the best row of all is not allowed.
        chance: The probability that `point` truly costs less than `baseline`, unless it is that.
            If today's plan is allowed, the comparison is with that plan instead. It is `None`
            too if the plan is far past every row.
        verdict: As in `Optimum`.
        beliefs: What is believed of any plan.
        trials: Untried plans that are worth measuring, as rows.
    """

    point: Floats
    proof: Proof | None
    baseline: Floats
    adjusted: Floats | None
    chance: float | None
    verdict: Verdict
    beliefs: Beliefs
    trials: Floats


def place_bet(judge: Judge, proof: Proof, seconds: float) -> Bet:
    """Weigh the model's optimum against plans nearer to the best rows, and against those rows.

    Args:
        judge: The table.
        proof: The model's optimum among all allowed plans.
        seconds: The time for each further proof.
    """
    assert proof.point is not None
    region, rng = proof.region, np.random.default_rng(0)
    allowed = region.contains(judge.plans)
    beliefs = judge.near(proof.point, allowed)
    # The corrections guard a bet. In looking for trials they would only blur the order.
    hopes = Beliefs(judge, beliefs.process)
    adjusted, rows = _adjusted_best_row(judge, region, proof.point), _best_rows(beliefs, allowed)
    baseline = proof.point if adjusted is None else adjusted
    if allowed.any():
        baseline = judge.plans[allowed][judge.cost[allowed].argmin()]
    proofs = [proof, *_nearby_proofs(judge, proof, rows, seconds)]
    proven = np.array([one.point for one in proofs])

    today = [] if (start := allowed_start(region)) is None else [start]
    centers = np.vstack(
        [baseline, proven, rows[:_CENTERS], *([] if adjusted is None else [adjusted]), *today]
    )
    centers = centers[np.argsort(beliefs.marginals(centers)[0], kind="stable")]
    others = neighbors(centers, judge.plans, region, rng)
    others = most_promising(hopes, others[_are_safe(others, judge, centers)], baseline)
    if region.hull is not None:
        others = others[:_MOST_HULL_CHECKS]
        others = others[[not hull_distance(one, region.hull) for one in others]]
    plans = np.vstack([baseline, proven, others, rows, *today])

    found, safe = judge.find(plans), _are_safe(plans, judge, centers)
    eligible, is_row = safe & (plans != baseline).any(axis=1), found[0] >= 0
    if is_row:
        eligible[found >= 0] &= ~judge.is_shown_worse(found[found >= 0], found[0])
    mean, covariance = beliefs.joint(plans)
    choice = _choose(mean, covariance, eligible, len(proven), judge.doubt if is_row else 0.0)

    chance, verdict = None, "keep_best_row" if is_row else "try_first"
    rival = len(plans) - 1 if today else 0
    if today:
        likely = _chances(mean, covariance, rival)[choice]
        stays = likely < _needed(_TO_LEAVE_THE_BEST_ROW, judge.doubt)
        if min(found[choice], found[rival]) >= 0:
            stays |= judge.is_shown_worse(found[[choice]], found[rival])[0]
        if stays or np.array_equal(plans[choice], plans[rival]):
            choice, verdict = rival, "keep_current"
    if choice != rival:
        chance = float(_chances(mean, covariance, rival)[choice])
        guessed = bool(today) and not region.columns.spans(plans[rival])
        is_sure = chance >= _needed(_TO_ADOPT, judge.doubt) and not guessed
        verdict = "adopt" if is_sure else "try_first"
        if is_far_out(plans[choice], judge.plans):
            chance, verdict = None, "try_first"
    trials = pick_trials(hopes, plans[safe & (found < 0)], plans[choice], baseline, rng)
    if is_wide(judge.plans) and not region.listed and region.hull is None:
        around = trials_around(plans[choice], judge.plans, region, rng)
        around = around[(judge.find(around) < 0) & _are_safe(around, judge, centers)]
        trials = max(trials, around, key=len)
    same = np.flatnonzero((proven == plans[choice]).all(axis=1))
    return Bet(
        point=plans[choice],
        proof=proofs[same[0]] if len(same) else None,
        baseline=baseline,
        adjusted=adjusted,
        chance=chance,
        verdict=verdict,  # type: ignore[arg-type]
        beliefs=beliefs,
        trials=trials,
    )


def allowed_start(region: Region) -> Floats | None:
    """Return today's plan, if there is one and it meets the rules."""
    start = region.start
    if start is None or not region.contains(start[None])[0]:
        return None
    return None if region.hull is not None and hull_distance(start, region.hull) else start


def _adjusted_best_row(judge: Judge, region: Region, allowed_plan: Floats) -> Floats | None:
    best = judge.plans[judge.cost.argmin()]
    if region.contains(best[None])[0]:
        return None
    best = np.clip(best, region.lower, region.upper)
    reach = np.maximum(region.columns.high - region.columns.low, np.abs(allowed_plan - best) + 1)
    return region.nearby(best, reach)


def _best_rows(beliefs: Beliefs, allowed: Mask) -> Floats:
    """Return the best allowed rows, by what they are believed to cost and not by their luck."""
    most = max(_NEARBY_ROWS)
    rows = beliefs.judge.plans[beliefs.judge.best_first(allowed)[: 3 * most]]
    return np.asarray(rows[np.argsort(beliefs.marginals(rows)[0])[:most]]) if len(rows) else rows


def _nearby_proofs(judge: Judge, proof: Proof, rows: Floats, seconds: float) -> list[Proof]:
    proofs = []
    # In a wide table the box around even a few rows is most of the whole.
    for count in _NEARBY_ROWS if len(rows) > 1 and rows.shape[1] <= MOST_DENSE_COLUMNS else ():
        box = replace(proof.region, lower=rows[:count].min(axis=0), upper=rows[:count].max(axis=0))
        if not box.contains(np.array([proof.point]))[0]:
            proofs.append(prove(judge.surrogate, box, seconds))
    return [one for one in proofs if one.status == "optimal"]


def _are_safe(plans: Floats, judge: Judge, centers: Floats) -> Mask:
    """Mark the plans that seem to exist, and whose only measurement was not taken for a slip."""
    safe = are_plausible(plans, judge.plans)
    if not are_plausible(centers, judge.plans).any():  # the user's rules ask for something new
        safe[:] = True
    for row in judge.doubted:
        safe &= (plans != row).any(axis=1)
    return safe


def _choose(mean: Floats, covariance: Floats, eligible: Mask, proven: int, doubt: float) -> int:
    """Return the place of the best bet.

    The baseline comes first, then the model's optimum, the other `proven` plans, and the rest. The
    best of each group replaces the choice so far if it is likely enough to be better.
    """
    cautious = mean + np.sqrt(np.maximum(covariance.diagonal(), 0)) / 2
    likely = _chances(mean, covariance, 0) >= _needed(_TO_LEAVE_THE_BEST_ROW, doubt)
    choice = 0
    groups = np.split(np.arange(len(mean)), [1, 2, proven + 1])[1:]
    for group, first_step in zip(groups, (0.5, 0.5, _TO_TRUST_NO_PROOF), strict=True):
        if len(group := group[(eligible & likely)[group]]):
            best = int(group[cautious[group].argmin()])
            needed = _needed(_TO_OVERRULE_A_PROOF, doubt) if choice else first_step
            if _chances(mean, covariance, choice)[best] >= needed:
                choice = best
    return choice


def _chances(mean: Floats, covariance: Floats, rival: int) -> Floats:
    """Return each plan's probability of costing less than the rival. Real errors have fat tails."""
    variance = covariance.diagonal() + covariance[rival, rival] - 2 * covariance[rival]
    lead = (mean[rival] - mean) / np.sqrt(np.maximum(variance, 1e-12))
    return np.asarray(scipy.special.stdtr(5, lead))


def _needed(chances: tuple[float, float], doubt: float) -> float:
    return float(np.interp(doubt, [0, 1], chances))
