"""The regularized objective, and the solver that maximizes it for all prompts at once."""

from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.checks import check_number
from .divergences import SMALLEST, Form

_TOLERANCE = 1e-12
_NEWTON_STEPS, _BISECTIONS = 60, 120
_LARGEST = 1e305
_CELLS_AT_ONCE = 2**14  # so that the arrays of one step stay in the processor's cache


@dataclass(frozen=True)
class Objective:
    """`J(pi) = E_pi[r] - D(pi, pi0) / eta`.

    Arrays have a row for each prompt. A reference of 0 marks a candidate that cannot be chosen.
    """

    form: Form
    eta: float

    def __post_init__(self) -> None:
        check_number("eta", self.eta, above=0, remedy="A small one stays near the reference.")

    def value(self, policy: Floats, rewards: Floats, reference: Floats) -> float:
        """Return `J`, as a mean over the prompts."""
        penalty = distance(self.form, policy, reference) / self.eta
        return float(np.mean((policy * rewards).sum(axis=-1) - penalty))

    def maximize(self, rewards: Floats, reference: Floats) -> Floats:
        """Return the policy `pi0 h(eta r - mu)`, where `mu` makes each row sum to 1."""
        policy = np.empty_like(reference)
        size = max(1, _CELLS_AT_ONCE // reference.shape[1])
        with np.errstate(all="ignore"):
            for start in range(0, len(policy), size):
                rows = slice(start, start + size)
                # With a column for each prompt, sums over a few candidates run much faster.
                policy[rows] = self._solve(rewards[rows].T.copy(), reference[rows].T.copy()).T
        return policy

    def _solve(self, rewards: Floats, reference: Floats) -> Floats:
        form, allowed = self.form, reference > 0
        reference = np.where(allowed, np.maximum(reference, SMALLEST), 0.0)
        certain = form.f_prime(1 / np.maximum(reference, SMALLEST))  # where a probability is 1
        # Rewards are measured from the candidate whose level needs the most digits: the one
        # nearest a pole, or else the one that bounds mu.
        ranks = np.where(allowed, rewards - (0 if form.has_pole else certain / self.eta), -np.inf)
        anchor = np.take_along_axis(rewards, ranks.argmax(axis=0)[None], axis=0)
        scores = np.clip(self.eta * (rewards - anchor), -_LARGEST, _LARGEST)
        scores[~allowed] = -_LARGEST
        lowest = np.fmax.reduce(scores - certain, axis=0)
        policy = _newton(form, scores, reference, lowest)
        if (failed := np.isnan(policy[0])).any():
            policy[:, failed] = _bisect(form, scores[:, failed], reference[:, failed])
        policy /= policy.sum(axis=0)
        if form.covered_by_theory:  # an underflow to 0 would make some divergences infinite
            np.maximum(policy, allowed * np.finfo(float).tiny, out=policy)
        return policy


def distance(form: Form, policy: Floats, reference: Floats) -> Floats:
    """Return each row's divergence from its reference."""
    with np.errstate(all="ignore"):
        terms = form.terms(policy, np.where(reference > 0, np.maximum(reference, SMALLEST), 0.0))
    return np.asarray(np.where((policy > 0) | (reference > 0), terms, 0.0).sum(axis=-1))


def sensitivity(form: Form, policy: Floats, ratios: Floats) -> Floats:
    """Return `pi0 h'`: how fast each probability rises with its own score."""
    return np.where(ratios > SMALLEST, policy * form.growth(ratios), 0.0)


def _newton(form: Form, scores: Floats, reference: Floats, lowest: Floats) -> Floats:
    """Return each column's policy, or NaN where it was not found.

    The equation solved is `f'(sum) = f'(1)`, which is far closer to linear in `mu` than `sum = 1`.
    """
    at_one = form.f_prime(np.ones(1))
    mu = np.maximum(lowest, (reference * scores).sum(axis=0) - at_one)  # by Jensen's inequality
    solved, columns = np.full_like(scores, np.nan), np.arange(len(mu))
    for _ in range(_NEWTON_STEPS):
        ratios = form.h(scores - mu)
        policy = reference * ratios
        total = policy.sum(axis=0)
        slope = sensitivity(form, policy, ratios).sum(axis=0)
        step = (form.f_prime(total) - at_one) * total * form.growth(total) / slope
        mu = np.maximum(mu + step, lowest)
        if (done := np.abs(total - 1) <= _TOLERANCE).any():
            solved[:, columns[done]] = policy[:, done]
            if done.all():
                break
            scores, reference, lowest, mu, columns = (
                x.compress(~done, axis=-1) for x in (scores, reference, lowest, mu, columns)
            )
    return solved


def _bisect(form: Form, scores: Floats, reference: Floats) -> Floats:
    """Close in on `mu`, and mix the two ends: rounding may leave no `mu` whose sum is 1."""

    def policy_at(mu: Floats) -> Floats:
        return np.where(reference > 0, np.minimum(reference * form.h(scores - mu), 1.0), 0.0)

    at_one = form.f_prime(np.ones(1))
    low = np.fmax(
        np.fmax.reduce(scores - form.f_prime(1 / np.maximum(reference, SMALLEST)), axis=0),
        np.where(reference > 0, scores, np.inf).min(axis=0) - at_one,
    )
    high = scores.max(axis=0) - at_one
    low, high = low - 1e-9 * (1 + abs(low)), high + 1e-9 * (1 + abs(high))
    for _ in range(_BISECTIONS):
        middle = np.sinh((np.arcsinh(low) + np.arcsinh(high)) / 2)  # the ends may be 1e300 apart
        middle = np.where((low < middle) & (middle < high), middle, (low + high) / 2)
        is_low = policy_at(middle).sum(axis=0) >= 1
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    more, less = policy_at(low), policy_at(high)
    share = np.nan_to_num((1 - less.sum(axis=0)) / (more - less).sum(axis=0))
    return np.asarray(less + np.clip(share, 0, 1) * (more - less))
