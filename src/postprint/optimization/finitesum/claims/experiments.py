"""The problems and the jobs of the claims about the proof and the optimum."""

import functools
import itertools
import math
import warnings
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize, scale

from postprint.core.arrays import Floats
from ..algorithm.markov import Markov
from ..algorithm.orders import METHODS, Order, Sampling, longest_delay
from ..api.certificate import Certificate, certify
from ..api.minimization import minimize
from ..api.task import Task

L2 = 0.05  # of the certificate problem


def tumors(rows: int, seed: int) -> tuple[Floats, Floats]:
    """Return some standardized breast-cancer rows at unit norm, and their classes."""
    x, y = _all_tumors()
    chosen = np.random.default_rng(seed).permutation(len(y))[:rows]
    return x[chosen], y[chosen]


@functools.cache
def sampling_named(order: str, n: int) -> Sampling:
    """Return a sampling. `markov` jumps anywhere half the time, and otherwise to a neighbor."""
    if order != "markov":
        return order
    ring = np.roll(np.eye(n), 1, axis=1)
    return Markov(0.5 / n + (ring + ring.T) / 4)


def planted_ridge(n: int, kappa: float, seed: int) -> tuple[Floats, Floats, float]:
    """Return rows, targets and `l2` of a ridge problem whose condition number is really kappa.

    The targets lie along a faint column, whose curvature is only twice `l2`.
    """
    draws = np.random.default_rng(seed).normal(size=(n, 3))
    x = np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(n)
    targets = x[:, -1].copy()
    x[:, :-1] /= np.linalg.norm(x[:, :-1], axis=1).max()
    l2 = 2 / kappa  # L is about 2: one from the longest row, and one from the intercept
    x[:, -1] *= np.sqrt(l2)
    return x, targets, l2


@functools.cache
def _all_tumors() -> tuple[Floats, Floats]:
    x, y = load_breast_cancer(return_X_y=True)
    return normalize(scale(x)), y.astype(np.float64)


ORDERS = ("iid", "cyclic", "markov")


def delay_trial(order: str, seeds: list[int], steps: int = 20_000) -> dict[str, Any]:
    """Count the runs over 50 components whose longest delay passes tau."""
    drawn = Order.of(sampling_named(order, 50), np.ones(50))
    delays = [longest_delay(drawn.draw(steps, np.random.default_rng(s)), 50) for s in seeds]
    tau = drawn.delay_bound(steps, 0.05)
    return {
        "order": order,
        "runs over tau": sum(delay > tau for delay in delays),
        "worst delay": max(delays),
        "tau": tau,
        "tau with the paper's step": drawn.delay_bound(steps, 0.05, bernstein=True),
    }


def certificate_trial(loss: str, n: int, seed: int, steps: int = 200_000) -> list[dict[str, Any]]:
    """Certify each method in each order, at both proven steps."""
    x, y = tumors(n, seed)
    rows = []
    runs = itertools.product(METHODS, ORDERS, ("paper", "safe"))
    for offset, (method, order, step) in enumerate(runs):
        how: dict[str, Any] = {"method": method, "sampling": sampling_named(order, n), "step": step}
        found = certify(x, y, loss=loss, l2=L2, steps=steps, seed=seed + offset, **how)
        trace = found.trace
        clear = (trace.steps > 0) & (trace.gap > trace.floor)
        curves = np.array([trace.lyapunov, trace.bound])
        falls, promised = np.diff(np.log(curves[:, trace.gap > trace.floor]))
        rows.append(
            {
                "method": method,
                "order": order,
                "step": step,
                "holds": found.holds,
                "ratio": found.worst_lyapunov_ratio,
                "pace": np.min(falls / promised),
                "over bound": np.max(trace.gap[clear] / trace.bound[clear]),
                "gap": found.gap / found.initial_gap,
                "bound": found.gap_bound / found.initial_gap,
            }
        )
    return rows


def _at_fast_step(seed: int, method: str = "saga", order: str = "iid") -> Certificate:
    x, y = tumors(50, seed)
    how: dict[str, Any] = {"method": method, "sampling": sampling_named(order, 50), "seed": seed}
    step = 1 / (3 * certify(x, y, l2=L2, steps=1).L)
    return certify(x, y, l2=L2, step=step, steps=20_000, **how)


def large_step_trial(seed: int) -> list[float]:
    """Return the worst Lyapunov ratio of each method in each order, at the step 1 / (3 L)."""
    runs = itertools.product(METHODS, ORDERS)
    # A run that diverges has an infinite ratio, which JSON cannot carry.
    return [min(_at_fast_step(seed, *each).worst_lyapunov_ratio, 1e300) for each in runs]


def sigmoid_trial(method: str, order: str, seed: int, steps: int = 20_000) -> float:
    """Return the mean of `|grad f|^2` along a run on the sigmoid loss, over its bound."""
    x, y = tumors(50, seed)
    signed = x * (2 * y - 1)[:, None]
    visited = []

    def grad(i: int, point: Floats) -> Floats:
        visited.append(point)
        loss = 1 / (1 + math.exp(signed[i] @ point))
        return np.asarray(-loss * (1 - loss) * signed[i])

    found = minimize(
        grad,
        np.zeros(x.shape[1]),
        len(x),
        smoothness=1 / (6 * math.sqrt(3)),  # the sigmoid's largest second derivative
        value=lambda point: special.expit(-signed @ point).mean(),
        method=method,
        sampling=sampling_named(order, len(x)),
        steps=steps,
        seed=seed,
    )
    losses = special.expit(-np.array(visited[len(x) : len(x) + steps]) @ signed.T)
    gradients = losses * (1 - losses) @ signed / len(x)
    values = [value for _, value in found.history]
    bound = 2 * (values[0] - min(values)) / (found.step * steps)
    return float(np.vecdot(gradients, gradients).mean() / bound)


def scaling_trial(sizes: list[int], kappas: list[float], seed: int) -> float:
    """Return the log-log slope of IAG's steps to a gap of 1e-6, against whichever list varies."""
    needed, products = [], []
    for n, kappa in itertools.product(sizes, kappas):
        x, y, l2 = planted_ridge(n, kappa, seed)
        how: dict[str, Any] = {"loss": "squared", "l2": l2, "method": "iag", "step": "safe"}
        found = certify(x, y, steps=round(50 * n * kappa), **how)
        needed.append(_steps_to_target(found))
        products.append(n if len(sizes) > 1 else found.L / found.mu)
    return float(np.polyfit(np.log(products), np.log(needed), 1)[0])


def price_trial(seed: int) -> dict[str, float]:
    """Return SAGA's steps to a gap of 1e-6 at each size of step."""
    x, y = tumors(50, seed)
    proven = {
        step: _steps_to_target(certify(x, y, l2=L2, step=step, steps=steps, seed=seed))
        for step, steps in (("paper", 3_000_000), ("safe", 300_000))
    }
    return {**proven, "1/(3L)": _steps_to_target(_at_fast_step(seed))}


def _steps_to_target(found: Certificate) -> float:
    """Return the first check at which the gap is a millionth of its start, or NaN."""
    reached = found.trace.steps[found.trace.gap <= 1e-6 * found.initial_gap]
    return float(reached[0]) if len(reached) else math.nan


def optimum_trial(case: str, seed: int, rows: int | None = None) -> dict[str, float]:
    """Return how far our fit, and 100 passes of each SAGA, end from Newton's objective."""
    rng, (pixels, digits) = np.random.default_rng(seed), load_digits(return_X_y=True)
    x, y = pixels[:rows] / 16, digits[:rows] if "ten classes" in case else digits[:rows] > 4
    weights = np.ones(len(y))
    if "weight" in case:
        weights[rng.choice(len(y), len(y) // 100, replace=False)] = 50
    matrix = sparse.csr_array(x) if "sparse" in case else x
    task = Task(x=matrix, y=y, weights=weights, l2=1 / weights.sum())

    def objective(model: Any) -> float:  # from the predictions, so that it owes nothing to us
        scores = model.decision_function(x).reshape(len(y), -1)
        scores = scores if scores.shape[1] > 1 else np.hstack([0 * scores, scores])
        losses = -special.log_softmax(scores, axis=1)[np.arange(len(y)), y.astype(int)]
        return float(np.average(losses, weights=weights) + task.l2 / 2 * np.sum(model.coef_**2))

    least = objective(LogisticRegression(solver="newton-cg", tol=1e-12).fit(x, y, weights))
    peer = LogisticRegression(solver="saga", tol=0, max_iter=100, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        models = {
            "ours": task.fit(tol=1e-6, random_state=seed),
            "our saga after 100 passes": task.fit(
                method="saga", tol=0, max_iter=100, random_state=seed
            ),
            "scikit-learn's saga after 100": peer.fit(matrix, y, weights),
        }
    return {name: abs(objective(model) - least) for name, model in models.items()}
