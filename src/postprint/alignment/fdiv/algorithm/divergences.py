"""The f-divergences: seven in closed form, and any other from its f and two derivatives.

Throughout, `t` is the ratio of a policy to its reference, and `h` is the inverse of `f'`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, inv_boxcox, rel_entr

from postprint.core.arrays import Floats
from postprint.core.checks import check_number
from postprint.core.errors import InputError, check_choice

Curve = Callable[[Floats], Floats]

NAMES = ("reverse_kl", "forward_kl", "js", "chi2", "alpha", "chi2_kl", "jeffreys")
SMALLEST = 1e-300  # of reference probabilities, so that a ratio cannot overflow

_NEAR_ONE = 0.01
_BISECTIONS, _POLISHES = 26, 2


@dataclass(frozen=True)
class Form:
    """What the solver and the samplers need of a divergence.

    Attributes:
        name: As `divergence` spells it.
        terms: `q f(p / q)`, from `p` and `q`.
        f_prime: Up to a constant.
        h: The inverse of `f_prime`: 0 below its range, and infinite above.
        growth: `h' / h` at the ratio `t`. Unlike `h'`, it does not overflow.
        has_pole: Whether `f_prime` is bounded above.
        covered_by_theory: Whether every probability stays above zero, as the paper assumes.
        alpha: The order of the `alpha` divergence.
    """

    name: str
    terms: Callable[[Floats, Floats], Floats]
    f_prime: Curve
    h: Curve
    growth: Curve
    has_pole: bool = False
    covered_by_theory: bool = True
    alpha: float | None = None


class Divergence:
    """A divergence of your own, `sum_a pi0(a) f(pi(a) / pi0(a))`.

    Each function takes an array of ratios above 0. The inverse of `f_prime` is found numerically.

    Args:
        f: Strictly convex, with `f(1) = 0`.
        f_prime: Its derivative. A constant may be left out.
        f_second: Its second derivative.
        name: What results and saved states call it.

    Raises:
        InputError: `f` is not strictly convex, or the three functions disagree.

    Examples:
        >>> from postprint.alignment.fdiv import optimal_policy
        >>> own = Divergence(lambda t: (t - 1) ** 2, lambda t: 2 * (t - 1), lambda t: 2)
        >>> optimal_policy([1.0, 0.0], divergence=own).round(3).tolist()
        [0.625, 0.375]
    """

    def __init__(
        self, f: Curve, f_prime: Curve, f_second: Curve, *, name: str = "user_defined"
    ) -> None:
        if name in NAMES:
            raise InputError(f'Divergence: "{name}" is the name of a built-in one. Choose another.')
        self.f, self.f_prime, self.f_second = map(_over_arrays, (f, f_prime, f_second))
        self.name = name
        self._check()

    def _check(self) -> None:
        ratios, step = np.geomspace(0.02, 50, 24), 1e-5
        try:
            at_one, curvature = self.f(np.ones(2))[0], self.f_second(ratios)
            of_f, of_prime = (
                (curve(ratios * (1 + step)) - curve(ratios * (1 - step))) / (2 * step * ratios)
                for curve in (self.f, self.f_prime)
            )
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.name}: its functions must take arrays ({error}). Write them with NumPy."
            ) from error
        offsets = of_f - self.f_prime(ratios)
        faults = {
            "f(1) is not 0": not abs(at_one) < 1e-9,
            "f_second is not above 0, so f' has no inverse": not (curvature > 0).all(),
            "f_prime is not the derivative of f": not (
                abs(offsets - np.median(offsets)) <= 1e-4 * (1 + abs(of_f))
            ).all(),
            "f_second is not the derivative of f_prime": not np.allclose(
                of_prime, curvature, rtol=1e-3
            ),
        }
        if fault := next(filter(faults.__getitem__, faults), None):
            raise InputError(f"{self.name}: {fault}. Give a strictly convex f and its derivatives.")

    def _growth(self, ratios: Floats) -> Floats:
        return 1 / (ratios * self.f_second(ratios))

    def _invert(self, levels: Floats) -> Floats:
        """Bisect on `log t`, then take Newton steps that stay inside the last bracket."""
        logs, width = np.zeros_like(levels), -math.log(SMALLEST)
        for _ in range(_BISECTIONS):
            width /= 2
            found = self.f_prime(np.exp(logs))
            is_high = np.where(np.isnan(found), logs > 0, found > levels)  # far out, inf / inf
            logs = logs + np.where(is_high, -width, width)
        for _ in range(_POLISHES):
            ratios = np.exp(logs)
            step = (levels - self.f_prime(ratios)) * self._growth(ratios)
            logs = logs + np.clip(np.nan_to_num(step), -width, width)
        return np.where(logs < math.log(SMALLEST) + 1, 0.0, np.exp(logs))

    def _form(self) -> Form:
        with np.errstate(all="ignore"):
            far, near = self.f_prime(np.array([1e-100, 1e-50]))
            high, higher = self.f_prime(np.array([1e50, 1e100]))
        return Form(
            self.name,
            lambda p, q: np.where(q > 0, q * self.f(np.maximum(p / q, SMALLEST)), np.inf),
            self.f_prime,
            self._invert,
            self._growth,
            has_pole=not higher - high > 1e-3,
            covered_by_theory=not near - far < 1e-3,  # f' falls without bound toward 0
        )


def form_of(divergence: str | Divergence, alpha: float = 0.5) -> Form:
    """Return a divergence by its name, or that of a `Divergence`."""
    if isinstance(divergence, Divergence):
        return divergence._form()
    if str(divergence).lower() in ("tv", "total_variation"):
        raise InputError(
            "divergence: total variation is not supported, since its f' has no inverse. "
            "Use js, which is bounded too."
        )
    check_choice("divergence", divergence, NAMES)
    alpha = check_number("alpha", alpha, most=2)
    return _alpha_form(alpha) if divergence == "alpha" else _FORMS[divergence]


def _over_arrays(function: Curve) -> Curve:
    return lambda t: np.broadcast_to(np.asarray(function(t), dtype=float), np.shape(t))


def _below_pole(levels: Floats) -> Floats:
    """Return the distance to a pole at 0. One at any other place would round small ones away."""
    return np.abs(np.minimum(levels, 0.0))


def _wright_omega(z: Floats) -> Floats:
    """Solve `w + log w = z`, as `scipy.special.wrightomega` does, but in vector instructions."""
    z = np.maximum(z, -700.0)
    w = np.maximum(z, 0.0) + np.log1p(np.exp(-np.abs(z)))
    w *= 1 - np.log1p(w) / (2 + w)  # Winitzki's estimate, within 2%
    for _ in range(3):  # Newton's steps
        w *= (1 + z - np.log(w)) / (1 + w)
    return np.asarray(w)


def _chi2(p: Floats, q: Floats) -> Floats:
    return (p - q) * ((p - q) / q)


def _alpha_form(alpha: float) -> Form:
    power = alpha - 1
    # Near 1 the constant 1 / (alpha - 1) would swamp f', and the pole is too far away to matter.
    is_near_one = abs(power) < _NEAR_ONE

    def terms(p: Floats, q: Floats) -> Floats:
        if alpha < 0.5:
            return (np.where(q > 0, q * boxcox(p / q, alpha), 0.0) - (p - q)) / power
        return (np.where(p > 0, p * boxcox(p / q, power), 0.0) - (p - q)) / alpha

    def f_prime(t: Floats) -> Floats:
        return np.asarray(boxcox(t, power) if is_near_one else t**power / power)

    def h(z: Floats) -> Floats:
        if is_near_one:
            return np.where(power * z <= -1, 0.0 if power > 0 else np.inf, inv_boxcox(z, power))
        return np.asarray(np.abs(np.maximum(power * z, 0.0)) ** (1 / power))

    has_pole = power < 0 and not is_near_one
    return Form("alpha", terms, f_prime, h, lambda t: t**-power, has_pole, alpha <= 1, alpha)


_FORMS = {
    form.name: form
    for form in (
        Form("reverse_kl", rel_entr, np.log, np.exp, np.ones_like),
        Form(
            "forward_kl",
            lambda p, q: rel_entr(q, p),
            lambda t: -1 / t,
            lambda z: 1 / _below_pole(z),
            lambda t: t,
            has_pole=True,
        ),
        Form(
            "js",
            lambda p, q: rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2),
            lambda t: -np.log1p(1 / t),
            lambda z: 1 / np.expm1(_below_pole(z)),
            lambda t: 1 + t,
            has_pole=True,
        ),
        Form(
            "chi2",
            _chi2,
            lambda t: 2 * t,
            lambda z: np.maximum(z / 2, 0.0),
            lambda t: 0.5 / t,
            covered_by_theory=False,
        ),
        Form(
            "chi2_kl",
            lambda p, q: rel_entr(p, q) + _chi2(p, q),
            lambda t: np.log(t) + 2 * t,
            lambda z: _wright_omega(z + math.log(2)) / 2,
            lambda t: 1 / (1 + 2 * t),
        ),
        Form(
            "jeffreys",
            lambda p, q: rel_entr(p, q) + rel_entr(q, p),
            lambda t: np.log(t) - 1 / t,
            lambda z: 1 / _wright_omega(-z),
            lambda t: t / (1 + t),
        ),
    )
}
