"""Which moves play a part in a game, and the range of the payoffs that do.

Every tolerance is a share of such a range. Were it the whole table's, a payoff of -1e9 on a move
that nobody makes would turn all other differences into ties.

A forbidden move has the payoff `-inf`. Arrays are one context's, as in `Payoffs`.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats, Mask

NOISE = 8 * float(np.finfo(float).eps)  # of a payoff: a smaller difference is rounding
_FAR, _APART = 1e4, 100.0  # times the range of any other payoffs, and of most of them


@dataclass(frozen=True)
class Moves:
    """The moves of one context.

    Attributes:
        allowed: The actions, or the targets to cover, that are not forbidden.
        actions: Those worth a probability.
        responses: By type, those that are neither forbidden nor dominated.
        stakes: The leader's payoffs that count towards its range.
    """

    allowed: Mask
    actions: Mask
    responses: Mask
    stakes: Floats


def ordinary_range(payoffs: Floats, apart: float = _APART) -> tuple[float, float]:
    """Return the lowest and the highest payoff, leaving out any that lie far from the rest.

    Examples:
        >>> ordinary_range(np.array([3, -1e9, 0, 7]))
        (0.0, 7.0)
        >>> ordinary_range(np.array([3000, -999999, -1e6, 0, 7000]))
        (0.0, 7000.0)
    """
    values = np.sort(payoffs, axis=None)
    gaps = values[1:] - values[:-1]
    real = np.flatnonzero(gaps > 1e-9 * np.abs(values[1:]))
    if len(real) < 2:
        return float(values[0]), float(values[-1])
    # The distinct values fall into groups, of which the largest counts. Marks are the lower ones.
    lows, highs, gaps = values[np.append(0, real + 1)], values[np.append(real, -1)], gaps[real]
    typical = np.sort(gaps)[(len(real) - 1) // 4]
    edges = [0, *(np.flatnonzero(gaps > _FAR * len(real) * typical) + 1).tolist(), len(lows)]
    _, start, end = max((b - a, a, b) for a, b in itertools.pairwise(edges))
    # Of that group, a few that lie well below all the others are left out too.
    firsts = np.arange(start + 1, min((start + end + 1) // 2, end - 2))
    firsts = firsts[gaps[firsts - 1] > apart * (highs[end - 1] - lows[firsts])]
    return float(lows[firsts[-1] if firsts.size else start]), float(highs[end - 1])


def forbidden_moves(leader: Floats, follower: Floats, is_matrix: bool) -> tuple[Mask, Mask, Mask]:
    """Return the forbidden actions, each type's forbidden responses, and marks that are neither."""
    own, other = np.isinf(leader), np.isinf(follower)
    responses = np.asarray(other.all(axis=1))
    if is_matrix:
        actions = np.asarray(own.all(axis=(0, 2)))
        cells = actions[:, None]
    else:
        actions = np.asarray(own[:, 1].all(axis=0))
        cells = np.stack([np.zeros_like(actions), actions])
    return actions, responses, (own | other) & ~cells & ~responses[:, None]


def matrix_responses(follower: Floats, slack: Floats | float = 0.0) -> Mask:
    """Return the responses that no other beats, by over `slack`, against every action."""
    is_open = np.asarray(np.isfinite(follower).all(axis=1))
    follower = np.where(is_open[:, None], follower, -1e301)
    raised = follower + NOISE * np.abs(follower) + np.reshape(slack, (-1, 1, 1))
    for response in range(follower.shape[2]):
        is_open[:, response] &= ~(raised[:, :, response, None] < follower).all(axis=1).any(axis=1)
    return is_open


def security_responses(follower: Floats, slack: Floats | float = 0.0) -> Mask:
    """Return the targets that at their best come within `slack` of what the attacker is sure of."""
    sure = follower.min(axis=1).max(axis=1)
    is_open: Mask = follower.max(axis=1) >= (sure - NOISE * np.abs(sure) - slack)[:, None]
    return is_open


def security_moves(leader: Floats, follower: Floats, allowed: Mask) -> Moves:
    """Return a security game's moves. A target that no type attacks needs no cover."""
    responses = security_responses(follower)
    stakes = leader.transpose(0, 2, 1)[responses]
    return Moves(allowed, np.asarray(responses.any(axis=0)), responses, stakes)


def matrix_moves(leader: Floats, follower: Floats, allowed: Mask) -> Moves:
    """Return a matrix game's moves.

    A leader can gain by committing to a dominated action, as a threat. So one is dropped only if
    it is ruinous: so far below the rest that no probability worth printing could pay for itself.
    """
    low, high = ordinary_range(leader[np.isfinite(leader)])
    actions = allowed & (leader.max(axis=(0, 2)) >= low)
    responses = matrix_responses(follower[:, actions])
    rows = leader.transpose(1, 0, 2)[:, responses]
    is_ruinous = rows.max(axis=1) < rows[actions].min(axis=1).max() - _FAR / 10 * (high - low)
    if (threats := allowed & ~actions & ~is_ruinous).any():
        actions = actions | threats
        responses = matrix_responses(follower[:, actions])
        rows = leader.transpose(1, 0, 2)[:, responses]
    return Moves(allowed, actions, responses, _leading_rows(rows[actions]))


def _leading_rows(rows: Floats) -> Floats:
    """Leave out the actions whose every payoff is below every payoff of the others."""
    rows = rows[np.argsort(-rows.max(axis=1))]
    highs, lows = rows.max(axis=1), np.minimum.accumulate(rows.min(axis=1))
    ends = np.flatnonzero((highs[1:] < lows[:-1]) & (lows[:-1] < highs[0]))
    return rows[: ends[0] + 1] if ends.size else rows
