"""Both kernels against slow references that share no code with them."""

import numpy as np
import pytest
from scipy import stats
from sklearn.isotonic import isotonic_regression

from postprint.safety.oscs import OSCS
from postprint.safety.oscs.claims.baselines import paper_loop

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")


def slow_rank(benign, scores, alpha=0.05, margin=0.5, max_risk=0.8, window=None, floor=0.0):
    """Yield each item's risk and reason, and the items since the last restart."""
    n, tails = len(benign), [0.9, 0.8, 0.7, 0.6, 0.5, 0.42, 0.35, 0.29, 0.24, 0.2]
    while tails[-1] * 0.75 * n >= 5:
        tails.append(tails[-1] * 0.75)
    ordered = sorted(benign)
    edges = sorted({ordered[int(np.ceil((1 - u) * n - 1e-9)) - 1] for u in tails} | {ordered[-1]})
    q = np.bincount(np.digitize(benign, edges, right=True), minlength=len(edges) + 1) / (n + 1)
    q[-1] = 1 / (n + 1)
    bins, ceiling = np.arange(len(q)), np.quantile(benign, 0.99, method="inverted_cdf")
    low = bins < next(k for k in bins if q[:k].sum() >= 0.49)
    top = bins > next(k for k in bins if np.mean(benign > edges[k]) <= 0.12)
    assert q[low].sum() <= 0.75
    assert q[top].sum() >= 0.06  # ties that move either group have tests of their own
    groups, calm = np.array([low, top, ~low & ~top]), 0
    watched, rate = np.array([low, top], dtype=float), 1 / np.array([[32], [256], [2048]])
    m, v, t, room, recent, forget = 0 * q, 0, 0, 0, 0, 1 / window if window else 0
    for score, own in zip(scores, np.digitize(scores, edges, right=True), strict=True):
        t, hit = t + 1, 1.0 * (bins == own)
        w = max(t**-0.95, forget)
        m, v = (1 - w) * m + w * hit, (1 - w) ** 2 * v + w**2
        recent = recent + np.maximum(rate, w) * (watched @ hit - recent)
        p = (2 * watched @ m + recent) / 3
        group = groups[groups[:, own].argmax()]
        calm = max(calm, 0) + np.log(q[group].sum() / m[group].sum())
        if calm > np.log(1e5):
            m, v, t, room, recent, calm = q, 1 / 64, 64, 0, watched @ q, 0
        elif (abs(recent - watched @ m) > 4.5 * np.sqrt((p - p * p + rate / 4) * rate / 2)).any():
            m, v, t, room, recent, calm = hit, 1, 1, 0, watched @ hit, 0
        ratio = isotonic_regression(m / q, sample_weight=q)
        (low_q, top_q), (low_m, top_m), share = watched @ q, watched @ m, 0
        if low_m:
            error = np.sqrt((1 - low_q) / (low_q * n) + max(0, 1 - low_m) * v / low_m)
            rest, p = max(1 - top_m, 1e-12), low_q / (1 - top_q)
            fall = (low_m / rest - p) / np.sqrt(p * (1 - p) * (1 / (n - n * top_q) + v / rest))
            share = rest / (1 - top_q) if fall > 2.5 else low_m / low_q
            share *= max(0, 1 - margin * error)
            missing, shown = 1 - share, max(0, top_m - top_q) / (0.5 - top_q)
            attacks = max(shown, 2 * missing - 0.2, missing - 2 * alpha)
            gap = (top_q * (1 + missing) - top_m) / np.sqrt(top_q * (1 - top_q) * (1 / n + v))
            if attacks < missing and gap <= 2:
                tails = [ratio >= level * (1 - 1e-12) for level in ratio]
                share = max((m @ x - attacks) / (q @ x) for x in tails if q @ x > 0.12)
            else:
                share = min(share, 1)
            share = min(share, 1 - floor) if floor else share
        risks = np.maximum(0, 1 - share / np.where(ratio > 0, ratio, np.inf)) * (ratio > 0)
        lower, risk, room = ratio < ratio[own] * (1 - 1e-12), risks[own], room * (1 - forget)
        if risk > max_risk:
            yield risk, "risk", t
        elif m[lower] @ risks[lower] > alpha * m[lower].sum():
            yield risk, "barrier", t
        elif score > ceiling:
            yield risk, "ceiling", t
        elif risk > room + alpha:
            yield risk, "budget", t
        else:
            room = min(room + alpha - risk, 10)
            yield risk, "ok", t


@pytest.mark.parametrize(
    ("options", "decimals"),
    [
        ({}, 12),
        ({}, 0),
        ({"window": 100, "alpha": 0.1}, 12),
        ({"margin": 1.0, "max_risk": 0.5, "min_attack_share": 0.32}, 1),
    ],
)
def test_rank_matches_isotonic_regression(benign, traffic, options, decimals):
    drifted = np.random.default_rng(2).normal(0.1, size=700)
    fallen = traffic[0][100:700] - 0.3
    scores = np.r_[drifted, traffic[0][:100] + 2, drifted[:50], fallen].round(decimals)
    gate = OSCS(**options).fit(benign.round(decimals))
    found = gate.decide_many(scores)
    named = {key.replace("min_attack_share", "floor"): value for key, value in options.items()}
    risks, reasons, ages = zip(*slow_rank(benign.round(decimals), scores, **named), strict=True)
    np.testing.assert_allclose(found.risk, risks, atol=1e-9)
    assert found.reason.tolist() == list(reasons)
    assert set(reasons) >= {"ok", "risk", "barrier", "budget"}
    assert gate.status()["since_change"] == ages[-1]
    assert "window" in options or ages[-1] < 750


def test_2000_scores_give_27_bins_cut_at_exact_ranks():
    estimator = OSCS().fit(np.arange(1, 2001))._state.estimator
    assert estimator.benign.size == 27
    assert estimator.edges[:6].tolist() == [200, 400, 600, 800, 1000, 1160]


def test_the_papers_benign_density_matches_scipy(benign):
    found = OSCS(estimator="paper").fit(benign)._state.estimator
    bandwidth = 1.06 * benign.std() * benign.size**-0.2
    grid = np.linspace(benign.min() - 2 * np.ptp(benign), benign.max() + 2 * np.ptp(benign), 1024)
    expected = stats.gaussian_kde(benign, bandwidth / benign.std(ddof=1))(grid)
    np.testing.assert_allclose(found.benign / found.spacing, expected, atol=1e-12)


def test_the_papers_risks_match_a_plain_loop(benign, traffic):
    scores = np.r_[traffic[0][:500], 1e9, -1e9, traffic[0][500:600]]
    found = OSCS(estimator="paper").fit(benign).decide_many(scores)
    # The loop evaluates the benign density exactly, where the kernel interpolates it.
    np.testing.assert_allclose(found.risk, paper_loop(benign, scores), atol=0.01)
    assert set(found.reason) == {"ok", "budget"}


@pytest.mark.parametrize("n", [100, 119, 139, 1999, 2000])
def test_the_papers_benign_share_counts_p_values_above_095(n):
    benign, scores = np.arange(n), np.arange(0, n, 0.5)
    gate = OSCS(estimator="paper").fit(benign)
    gate.decide_many(scores)
    expected = sum(20 * (1 + (benign >= score).sum()) > 19 * (n + 1) for score in scores)
    assert gate._state.estimator.calm_count[0] == expected
