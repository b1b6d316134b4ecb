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

REASONS = ("ok", "risk", "barrier", "budget", "invalid")
_OK, _RISK, _BARRIER, _BUDGET, _INVALID = range(5)
# Positions in `counts`. Steps are the valid scores since the last calibration.
SEEN, ACCEPTED, INVALID, STEPS = range(4)
# Positions in `budget`: the paper's A and B.
ITEMS, RISK = range(2)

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
    low_bins: int,
    n_calibration: int,
    margin: float,
    max_risk: float,
    forgetting: float,
    min_attack_share: float,
) -> None:
    """Fill `risks` and `reasons`, from each bin's share of `traffic` and of `benign` scores.

    With f and f0 those shares, pooled so that f / f0 rises with the score:

        f    = (1 - w) f + w [the item's bin],  w = max(t^-0.95, 1 / window)
        pi   = min(1 - min_attack_share, f(low) / f0(low) * (1 - margin * its relative error))
        risk = max(0, 1 - pi f0(bin) / f(bin))
    """
    block_traffic, block_benign = np.empty(benign.size), np.empty(benign.size)
    low_benign = benign[:low_bins].sum()
    for item in range(scores.size):
        if not math.isfinite(scores[item]):
            risks[item], reasons[item] = math.nan, _count(_INVALID, counts)
            continue
        own_bin = np.searchsorted(edges, scores[item])
        weight = max((counts[STEPS] + 1.0) ** -_DECAY, forgetting)
        for index in range(traffic.size):
            traffic[index] = traffic[index] * (1 - weight) if traffic[index] > _NEGLIGIBLE else 0.0
        traffic[own_bin] += weight
        variance[0] = (1 - weight) ** 2 * variance[0] + weight**2

        low_traffic, benign_share = traffic[:low_bins].sum(), 0.0
        if low_traffic > 0:
            error = relative_error(low_benign, low_traffic, n_calibration, variance[0])
            cautious = low_traffic / low_benign * max(0.0, 1 - margin * error)
            benign_share = min(1 - min_attack_share, cautious)

        own = _pool(traffic, benign, own_bin, block_traffic, block_benign)
        risk = max(0.0, 1 - benign_share * block_benign[own] / block_traffic[own])
        traffic_below = attacks_below = 0.0
        for block in range(own):
            traffic_below += block_traffic[block]
            attacks_below += max(0.0, block_traffic[block] - benign_share * block_benign[block])

        budget[ITEMS] *= 1 - forgetting
        budget[RISK] *= 1 - forgetting
        if risk > max_risk:
            reason = _RISK
        elif attacks_below > alpha * traffic_below:
            reason = _BARRIER
        else:
            reason = _spend(risk, alpha, budget)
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
) -> int:
    """Pool adjacent bins until traffic / benign increases, and return the block of `own_bin`."""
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
    return own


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
