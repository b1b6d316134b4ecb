"""The best policy for given rewards, a policy's divergence, and the objective that options name."""

import numpy as np
from numpy.typing import ArrayLike

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError
from postprint.core.user_code import blaming, load_function, names_python_file
from ..algorithm.divergences import Divergence, form_of
from ..algorithm.objective import Objective, distance
from ..algorithm.reference_policy import warn_of_zeros
from ..options import ObjectiveOptions


def optimal_policy(
    rewards: ArrayLike,
    ref_probs: ArrayLike | None = None,
    *,
    divergence: str | Divergence = "reverse_kl",
    eta: float = 1.0,
    alpha: float = 0.5,
    mask: ArrayLike | None = None,
) -> Floats:
    """Return the probabilities that maximize `E_pi[r] - D(pi, pi0) / eta` for each prompt.

    Args:
        rewards: Shape `(n_candidates,)` or `(n_prompts, n_candidates)`.
        ref_probs: The reference `pi0`, of that shape or one row for all. Each row is scaled to
            sum to 1. By default it is uniform.
        divergence: `reverse_kl`, `forward_kl`, `js`, `chi2`, `alpha`, `chi2_kl`, `jeffreys`, or
            a `Divergence`.
        eta: Above 0. The larger, the further the policy moves from the reference.
        alpha: The order of `alpha`, from 0 (forward KL) through 1 (reverse KL) to 2.
        mask: False where a prompt has no candidate. What stands there is ignored, and gets 0.

    Returns:
        An array shaped like `rewards`, whose rows sum to 1.

    Examples:
        >>> optimal_policy([1.0, 0.0, -1.0], divergence="chi2", eta=1.5).round(3).tolist()
        [0.583, 0.333, 0.083]
    """
    objective = Objective(form_of(divergence, alpha), eta)
    given = _as_rows(rewards, "rewards")
    values = np.atleast_2d(given)
    present = _shaped_like(values, True if mask is None else mask, "mask") != 0
    _refuse(~present.any(axis=1, keepdims=True), "mask", "at least one candidate")
    _refuse(present & ~np.isfinite(values), "rewards", "finite numbers")
    weights = _shaped_like(values, 1.0 if ref_probs is None else ref_probs, "ref_probs")
    reference = _normalized(np.where(present, weights, 0.0), "ref_probs")
    warn_of_zeros(int((present & (reference == 0)).sum()), "ref_probs")
    return objective.maximize(np.where(present, values, 0.0), reference).reshape(given.shape)


def divergence(
    policy: ArrayLike, ref_probs: ArrayLike, name: str | Divergence, *, alpha: float = 0.5
) -> Floats:
    """Return `sum_a pi0(a) f(pi(a) / pi0(a))` for each prompt.

    Args:
        policy: Shape `(n_candidates,)` or `(n_prompts, n_candidates)`.
        ref_probs: Of that shape, or one row for all. The rows of both are scaled to sum to 1.
        name: As `divergence` in `optimal_policy`.
        alpha: The order of `alpha`.

    Examples:
        >>> float(divergence([0.75, 0.25], [0.5, 0.5], "chi2"))
        0.25
    """
    given = _as_rows(policy, "policy")
    rows = _normalized(np.atleast_2d(given), "policy")
    reference = _normalized(_shaped_like(rows, ref_probs, "ref_probs"), "ref_probs")
    return distance(form_of(name, alpha), rows, reference).reshape(given.shape[:-1])


def find_divergence(name: str | None) -> str | Divergence | None:
    """Return a name as it is, or what the function `file.py:name` returns."""
    if name is None or not names_python_file(name):
        return name
    function = load_function(name)
    with blaming(name):
        found = function()
    if not isinstance(found, Divergence):
        raise InputError(f"{name}: it returned {type(found).__name__}. Return a Divergence.")
    return found


def changed_objective(objective: Objective, options: ObjectiveOptions) -> Objective:
    """Return an objective with the `eta` and the `alpha` that were given, if any were."""
    check_alpha(objective.form.name, options.alpha)
    form = objective.form if options.alpha is None else form_of("alpha", options.alpha)
    return Objective(form, objective.eta if options.eta is None else options.eta)


def check_alpha(divergence: object, alpha: float | None) -> None:
    """Refuse an order that would be ignored."""
    if alpha is not None and divergence != "alpha":
        raise InputError('`alpha` belongs to `divergence="alpha"`. Add that, or drop it.')


def _as_rows(values: ArrayLike, name: str) -> Floats:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim not in (1, 2) or not array.shape[-1]:
        raise InputError(
            f"{name}: expected a row of numbers, or rows of one length. Pad shorter rows."
        )
    return array


def _shaped_like(rows: Floats, values: ArrayLike, name: str) -> Floats:
    try:
        return np.broadcast_to(np.asarray(values, dtype=float), rows.shape)
    except (TypeError, ValueError):
        raise InputError(
            f"{name}: expected numbers of shape {rows.shape}, or one row for all prompts."
        ) from None


def _normalized(weights: Floats, name: str) -> Floats:
    _refuse(~((weights >= 0) & (weights < 1e300)), name, "probabilities, not their logarithms")
    totals = weights.sum(axis=1, keepdims=True)
    _refuse(totals == 0, name, "a probability above 0")
    return np.asarray(weights / totals)


def _refuse(faulty: Mask, name: str, expected: str) -> None:
    if faulty.any():
        raise InputError(f"{name}, row {np.argwhere(faulty)[0, 0]}: expected {expected}.")
