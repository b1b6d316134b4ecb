"""How each method chooses its duels. Arrays have shape `(n_prompts, n_candidates, ...)`."""

import numpy as np

from postprint.alignment.duels import win_probability
from postprint.core.arrays import Floats, Integers, Mask
from .divergences import SMALLEST, Form
from .objective import sensitivity

METHODS = ("optimism", "derivative", "information", "greedy", "passive")


def independent_pairs(first: Floats, second: Floats) -> Floats:
    """Return the chance of each ordered pair, when one reply comes from each policy."""
    return first[:, :, None] * second[:, None, :]


def optimism_bonus(features: Floats, design: Floats, previous: Floats, strength: float) -> Floats:
    """Return `E_{b ~ previous} min(1, strength U(a, b))`, where `U^2 = d' design^-1 d`."""
    products = features @ np.linalg.inv(design) @ features.transpose(0, 2, 1)
    widths = np.sqrt(np.maximum(_squared_distances(products), 0.0))
    return np.asarray((np.minimum(strength * widths, 1.0) @ previous[:, :, None])[:, :, 0])


def derivative_pairs(
    form: Form, policy: Floats, rewards: Floats, reference: Floats
) -> tuple[Floats, Floats]:
    """Return the chance of each ordered pair, and the weight of each prompt's duels in the loss.

    With `q = pi0 h' / T`, where `T = sum pi0 h'`, and `Z = E_q[exp r] E_q[exp -r]`: with the chance
    `1 / (1 + Z)` both replies come from `q`, and otherwise one from `q exp(r)` and one from
    `q exp(-r)`. The weight is in proportion to `(1 + Z) T`.
    """
    with np.errstate(all="ignore"):
        logs = np.log(sensitivity(form, policy, policy / np.maximum(reference, SMALLEST)))
    log_total = _log_sum(logs)
    log_q = logs - log_total
    log_up, log_down = _log_sum(log_q + rewards), _log_sum(log_q - rewards)
    q = np.exp(log_q)
    up, down = np.exp(log_q + rewards - log_up), np.exp(log_q - rewards - log_down)
    tilted = win_probability(log_up + log_down)
    chances = independent_pairs((1 - tilted) * q, q) + independent_pairs(tilted * up, down)
    log_weights = (np.logaddexp(0.0, log_up + log_down) + log_total)[:, 0]
    weights = np.exp(log_weights - log_weights.max())
    return chances, weights / weights.mean()


def draw_pairs(chances: Floats, count: int, generator: np.random.Generator) -> Integers:
    """Return rows of prompt, first reply and second, in proportion to `chances`."""
    running = np.cumsum(chances.ravel() / chances.max())
    cells = np.searchsorted(running, generator.random(count) * running[-1], side="right")
    return np.column_stack(np.unravel_index(cells, chances.shape))


def informative_pairs(
    features: Floats,
    theta: Floats,
    hessian: Floats,
    shortlists: Integers,
    allowed: Mask,
    asked: Integers | None,
) -> Integers:
    """Return from each shortlist the pair with the largest `p (1 - p) d' H^-1 d`.

    The Hessian does not depend on the winner, so each choice counts the ones before it.

    Args:
        features: Those of all prompts.
        theta: The reward so far.
        hessian: Of the fit.
        shortlists: A few prompts for each duel.
        allowed: The pairs of all prompts that may be chosen.
        asked: How often each has been, to choose among those asked least. It is kept up to date.
    """
    inverse, pairs = np.linalg.inv(hessian), np.empty((len(shortlists), 3), dtype=np.int64)
    for index, prompts in enumerate(shortlists):
        own, mask = features[prompts], allowed[prompts]
        if asked is not None:
            mask = mask & (asked[prompts] == asked[prompts][mask].min())
        rewards, solved = own @ theta, own @ inverse
        odds = np.exp(-np.abs(rewards[:, :, None] - rewards[:, None, :]))
        curvature = odds / (1 + odds) ** 2
        gains = curvature * _squared_distances(solved @ own.transpose(0, 2, 1))
        best = place, a, b = np.unravel_index(np.where(mask, gains, -1.0).argmax(), mask.shape)
        change = solved[place, a] - solved[place, b]  # Sherman and Morrison's update
        inverse -= np.outer(change, change * (curvature[best] / (1 + gains[best])))
        pairs[index] = prompts[place], a, b
        if asked is not None:
            asked[prompts[place], [a, b], [b, a]] += 1
    return pairs


def _squared_distances(products: Floats) -> Floats:
    norms = np.diagonal(products, axis1=-2, axis2=-1)
    return norms[..., :, None] + norms[..., None, :] - 2 * products


def _log_sum(logs: Floats) -> Floats:
    return np.asarray(np.logaddexp.reduce(logs, axis=1, keepdims=True))
