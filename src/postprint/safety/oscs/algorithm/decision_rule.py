"""The loops that decide scores: update the estimates, find the item's risk, then apply the rules.

Risk is the estimated chance that an item is an attack, given its score. Higher scores are more
suspicious here. All that changes lies in the arrays passed in, so the way in which a stream is cut
into calls changes no decision.
"""

import math

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers
from postprint.core.compilation import inlined, kernel

Codes = NDArray[np.uint8]

REASONS = ("ok", "risk", "barrier", "budget", "invalid", "ceiling", "known_attacks")
_OK, _RISK, _BARRIER, _BUDGET, _INVALID, _CEILING, _KNOWN_ATTACKS = range(7)
# Positions in `counts`. Steps are the valid scores since the last calibration.
SEEN, ACCEPTED, INVALID, STEPS = range(4)
# Positions in `budget`: the paper's A and B, and what B would be if attacks were like known ones.
# The rank rule keeps them only for the status, and makes no allowance for drift in B.
ITEMS, RISK, KNOWN_RISK = range(3)
# Positions in `regime`: the items since the traffic last changed; alpha A - B, capped; and how much
# likelier the latest items are if the traffic has turned clean than if it is as estimated.
AGE, ROOM, CALM = range(3)
# Rows of `known`. See `RankEstimator.tabulate_known`.
TOLERATED, LIKELIHOOD = range(2)

# The recent traffic is watched over about this many items.
HORIZONS = (32.0, 256.0, 2048.0)
# When attacks end, the calibration counts as this many items of the new traffic.
_CALM_ITEMS = 64.0
# The top tenth is the most bins that hold at most this share of the benign scores.
TOP_SHARE = 0.12
# A detector that is worth using puts at least this share of attacks in the benign top tenth.
_CAUGHT = 0.5
# The standard errors by which the low scores must be too common for benign scores to have fallen.
FALLEN = 2.5
_DECAY = 0.95
# The share of benign scores whose p-value is above 0.95.
CALM_SHARE = 0.05
# A Gaussian kernel is below rounding error this many bandwidths from its center.
_REACH = 8.6
# Under a window, an unvisited bin would decay into subnormal numbers, which are very slow.
_NEGLIGIBLE = 1e-200


@kernel
def decide_by_rank(
    scores: Floats,
    risks: Floats,
    reasons: Codes,
    counts: Integers,
    budget: Floats,
    alpha: float,
    edges: Floats,
    benign: Floats,
    traffic: Floats,
    variance: Floats,
    recent: Floats,
    regime: Floats,
    known: Floats,
    visible: float,
    low_bins: int,
    top_bin: int,
    n_calibration: int,
    margin: float,
    max_risk: float,
    forgetting: float,
    min_attack_share: float,
    ceiling: float,
    alarm: float,
    max_room: float,
    max_drift: float,
    calm_odds: float,
) -> None:
    """Fill `risks` and `reasons`, from each bin's share of `traffic` and of `benign` scores.

    With f and f0 those shares, pooled so that f / f0 rises with the score, and t the items since
    the traffic last changed:

        f    = (1 - w) f + w [the item's bin],  w = max(t^-0.95, 1 / window)
        pi   = f(low) / f0(low) * (1 - margin * its relative error)
        risk = max(0, 1 - pi f0(bin) / f(bin))

    pi is raised for what looks like a rise in benign scores, and lowered to 1 - `min_attack_share`.
    If they have fallen, it is taken from all but the top tenth. The last four arguments are
    `estimators.Safeguards`.
    """
    block_traffic, block_benign = np.empty(benign.size), np.empty(benign.size)
    low_benign, top_benign = benign[:low_bins].sum(), benign[top_bin:].sum()
    for item in range(scores.size):
        if not math.isfinite(scores[item]):
            risks[item], reasons[item] = math.nan, _count(_INVALID, counts)
            continue
        own_bin = 0
        for index in range(edges.size):  # no branch to mispredict, so quicker than bisection
            own_bin += edges[index] < scores[item]
        regime[AGE] += 1
        weight = max(regime[AGE] ** -_DECAY, forgetting)
        for index in range(traffic.size):
            traffic[index] = traffic[index] * (1 - weight) if traffic[index] > _NEGLIGIBLE else 0.0
        traffic[own_bin] += weight
        variance[0] = (1 - weight) ** 2 * variance[0] + weight**2
        low, top = _total(traffic, 0, low_bins), _total(traffic, top_bin, traffic.size)

        low_moved = _watch(recent, 0, own_bin < low_bins, low, weight, alarm)
        top_moved = _watch(recent, len(HORIZONS), own_bin >= top_bin, top, weight, alarm)
        if own_bin < low_bins:
            odds = low_benign / low
        elif own_bin >= top_bin:
            odds = top_benign / top
        else:
            odds = (1 - low_benign - top_benign) / max(1 - low - top, weight)
        regime[CALM] = max(1.0, regime[CALM]) * odds  # Page's CUSUM test, without its logarithm
        if regime[CALM] > calm_odds or low_moved or top_moved:
            if regime[CALM] > calm_odds:  # the attacks have ended: start again from clean traffic
                traffic[:], regime[AGE] = benign, _CALM_ITEMS
            else:  # start again, with this item as the first
                traffic[:] = 0.0
                traffic[own_bin] = regime[AGE] = 1.0
            low, top = _total(traffic, 0, low_bins), _total(traffic, top_bin, traffic.size)
            recent[: len(HORIZONS)], recent[len(HORIZONS) :] = low, top
            variance[0], budget[:], regime[ROOM], regime[CALM] = 1 / regime[AGE], 0.0, 0.0, 0.0

        own, blocks = _pool(traffic, benign, own_bin, block_traffic, block_benign)
        low_ratio, benign_share, missing, error = low / low_benign, 0.0, 1.0, 0.0
        if low > 0:
            error = relative_error(low_benign, low, n_calibration, variance[0])
            if max_drift > 0 and has_fallen(
                low_benign, low, top_benign, top, n_calibration, variance[0], FALLEN
            ):
                low_ratio = (1 - top) / (1 - top_benign)
            benign_share = low_ratio * max(0.0, 1 - margin * error)
            missing = 1 - benign_share
            drift = drift_share(missing, top_benign, top, n_calibration, variance[0])
            # What is put down to drift may be attacks, so a strict target allows less of it.
            drift = min(drift, max_drift - missing, 2 * alpha)
            if drift > 0:
                benign_share = _level(block_traffic, block_benign, blocks, missing - drift)
            if min_attack_share > 0 or drift <= 0:
                benign_share = min(benign_share, 1 - min_attack_share)

        risk = max(0.0, 1 - benign_share * block_benign[own] / block_traffic[own])
        traffic_below = attacks_below = 0.0
        for block in range(own):
            traffic_below += block_traffic[block]
            attacks_below += max(0.0, block_traffic[block] - benign_share * block_benign[block])

        for index in range(budget.size):
            budget[index] *= 1 - forgetting
        regime[ROOM] *= 1 - forgetting
        if risk > max_risk:
            reason = _RISK
        elif attacks_below > alpha * traffic_below:
            reason = _BARRIER
        elif scores[item] > ceiling:
            reason = _CEILING
        elif known.size and known_share(low_ratio, error, visible) > known[TOLERATED, own_bin]:
            reason = _KNOWN_ATTACKS
        elif risk > regime[ROOM] + alpha:
            reason = _BUDGET
        else:
            reason, regime[ROOM] = _OK, min(regime[ROOM] + alpha - risk, max_room)
            budget[ITEMS] += 1
            budget[RISK] += max(risk, 1 - (1 - missing) * block_benign[own] / block_traffic[own])
            if known.size:
                share = known_share(low_ratio, 0.0, visible)
                odds = share * known[LIKELIHOOD, own_bin]
                budget[KNOWN_RISK] += odds / (odds + 1 - share)
        risks[item], reasons[item] = risk, _count(reason, counts)


@kernel
def decide_by_density(
    scores: Floats,
    risks: Floats,
    reasons: Codes,
    counts: Integers,
    budget: Floats,
    alpha: float,
    start: float,
    spacing: float,
    bandwidth: float,
    benign: Floats,
    traffic: Floats,
    calm_edge: float,
    calm_count: Floats,
) -> None:
    """Fill `risks` and `reasons`, comparing the density of `traffic` with the `benign` one.

    Densities are held as the mass at each point of a grid, and `bandwidth` is in grid steps.

        f    = (1 - w) f + w N(score, bandwidth^2),  w = t^-0.95
        pi   = (items whose p-value is above 0.95) / (0.05 t)
        risk = 1 - min(1, pi f0(score) / f(score))
    """
    for item in range(scores.size):
        if not math.isfinite(scores[item]):
            risks[item], reasons[item] = math.nan, _count(_INVALID, counts)
            continue
        step = counts[STEPS] + 1.0
        weight = step**-_DECAY
        position = min(max((scores[item] - start) / spacing, 0.0), traffic.size - 1.0)
        for index in range(traffic.size):
            traffic[index] *= 1 - weight
        rescale = 1 / (1 - weight + _add_bump(traffic, position, bandwidth, weight))
        for index in range(traffic.size):
            traffic[index] *= rescale

        calm_count[0] += scores[item] <= calm_edge
        benign_share = calm_count[0] / (CALM_SHARE * step)
        ratio = benign_share * _read(benign, position) / _read(traffic, position)
        risk = 1 - min(ratio, 1.0)
        risks[item], reasons[item] = risk, _count(_spend(risk, alpha, budget), counts)


@kernel
def smooth(positions: Floats, bandwidth: float, points: int) -> Floats:
    """Return a Gaussian kernel density estimate at 0, 1, ... `points - 1`."""
    density = np.zeros(points)
    for position in positions:
        _add_bump(density, position, bandwidth, 1 / positions.size)
    return density


@inlined
def relative_error(benign: float, traffic: float, n_calibration: int, variance: float) -> float:
    """Return the relative standard error of `traffic / benign`, two shares of the same scores."""
    from_calibration = (1 - benign) / (benign * n_calibration)
    return math.sqrt(from_calibration + max(0.0, 1 - traffic) * variance / traffic)


@inlined
def drift_share(
    missing: float, top_benign: float, top: float, n_calibration: int, variance: float
) -> float:
    """Return how much of an apparent attack share is more likely a rise in benign scores.

    Both thin out the low scores, by the share `missing`. Attacks then pile up in the top tenth,
    where drift adds only a little. If the top tenth does not even grow in proportion, the excess
    lies in the middle, as no drift would leave it, and all of it counts as attacks.
    """
    if top_benign >= _CAUGHT:
        return 0.0
    shown = max(0.0, top - top_benign) / (_CAUGHT - top_benign)
    if shown >= missing:
        return 0.0
    shortfall = top_benign * (1 + missing) - top
    noise = top_benign * (1 - top_benign) * (1 / n_calibration + variance)
    return 0.0 if shortfall > 0 and shortfall**2 > 4 * noise else missing - shown


@inlined
def has_fallen(
    low_benign: float,
    low: float,
    top_benign: float,
    top: float,
    n_calibration: int,
    variance: float,
    errors: float,
) -> bool:
    """Return whether, of the scores under the top tenth, too many lie in the lower half.

    Attacks can only make them fewer. So this shows a fall in benign scores even while attacks
    cancel it in the share of the whole traffic, which would otherwise hide them.
    """
    rest, expected = 1 - top, low_benign / (1 - top_benign)
    excess = low - expected * rest
    if excess <= 0 or expected >= 1 - 1e-9:  # ties may leave no scores between the two
        return False
    spread = rest * rest / (n_calibration * (1 - top_benign)) + rest * variance
    return excess**2 > errors**2 * expected * (1 - expected) * spread


@inlined
def known_share(low_ratio: float, error: float, visible: float) -> float:
    """Return the attack share, plus one standard error, if attacks are like the known ones.

    Some of those score low, so a share a thins the low scores only to 1 - a * `visible`.
    """
    if visible <= 0:
        return 1.0
    return min(1.0, max(0.0, 1 - low_ratio * (1 - error)) / visible)


@inlined
def _watch(
    recent: Floats, first: int, is_hit: bool, settled: float, weight: float, alarm: float
) -> bool:
    """Update a share over each horizon. Return whether one is `alarm` errors from `settled`."""
    has_moved = False
    for index in range(len(HORIZONS)):
        rate = 1 / HORIZONS[index]
        share = recent[first + index] + max(rate, weight) * (is_hit - recent[first + index])
        recent[first + index] = share if share > _NEGLIGIBLE else 0.0
        # The variance at this point matches the binomial's skewed tail, which keeps alarms rare.
        between = (2 * settled + share) / 3
        noise = (between * (1 - between) + rate / 4) * rate / 2
        has_moved |= (share - settled) ** 2 > alarm**2 * noise
    return has_moved


@inlined
def _total(shares: Floats, start: int, stop: int) -> float:
    total = 0.0
    for index in range(start, stop):
        total += shares[index]
    return total


@inlined
def _spend(risk: float, alpha: float, budget: Floats) -> int:
    """Apply the paper's rule: with A items of total risk B, accept if B + r <= alpha (A + 1)."""
    if budget[RISK] + risk <= alpha * (budget[ITEMS] + 1):
        budget[ITEMS] += 1
        budget[RISK] += risk
        return _OK
    return _BUDGET


@inlined
def _count(reason: int, counts: Integers) -> int:
    counts[SEEN] += 1
    counts[ACCEPTED] += reason == _OK
    counts[INVALID if reason == _INVALID else STEPS] += 1
    return reason


@inlined
def _pool(
    traffic: Floats, benign: Floats, own_bin: int, block_traffic: Floats, block_benign: Floats
) -> tuple[int, int]:
    """Pool bins until traffic / benign increases. Return the block of `own_bin`, and how many."""
    blocks = own = 0
    for index in range(traffic.size):
        seen, expected = traffic[index], benign[index]
        while blocks and block_traffic[blocks - 1] * expected >= seen * block_benign[blocks - 1]:
            blocks -= 1
            seen += block_traffic[blocks]
            expected += block_benign[blocks]
        block_traffic[blocks], block_benign[blocks] = seen, expected
        own = blocks if index <= own_bin else min(own, blocks)
        blocks += 1
    return own, blocks


@inlined
def _level(block_traffic: Floats, block_benign: Floats, blocks: int, attack_share: float) -> float:
    """Return the pi above which the traffic's excess, sum max(0, f - pi f0), is `attack_share`.

    Under drift it may pass 1. It is never set by the top tenth alone, where a small excess is the
    only trace of rare attacks.
    """
    level = seen = expected = 0.0
    for block in range(blocks - 1, -1, -1):
        seen += block_traffic[block]
        expected += block_benign[block]
        if expected > TOP_SHARE and seen - attack_share > level * expected:
            level = (seen - attack_share) / expected
    return level


@inlined
def _add_bump(density: Floats, position: float, bandwidth: float, weight: float) -> float:
    """Add a Gaussian of this weight, and return how much of it fell on the grid."""
    reach = _REACH * bandwidth + 1
    first, last = max(0, int(position - reach)), min(density.size - 1, int(position + reach))
    height, added = weight / (bandwidth * math.sqrt(2 * math.pi)), 0.0
    for point in range(first, last + 1):
        mass = height * math.exp(-0.5 * ((point - position) / bandwidth) ** 2)
        density[point] += mass
        added += mass
    return added


@inlined
def _read(density: Floats, position: float) -> float:
    left = min(int(position), density.size - 2)
    return float(density[left] + (position - left) * (density[left + 1] - density[left]))
