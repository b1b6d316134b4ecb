"""Both kernels against slow references that share no code with them."""

import numpy as np
import pytest
from scipy import stats
from sklearn.isotonic import isotonic_regression

from postprint.safety.oscs import OSCS
from postprint.safety.oscs.claims.baselines import paper_loop

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")


def slow_rank(benign, scores, alpha=0.05, margin=0.5, max_risk=0.8, window=None, floor=0.0):
    n, tails = len(benign), [0.9, 0.8, 0.7, 0.6, 0.5, 0.42, 0.35, 0.29, 0.24, 0.2]
    while tails[-1] * 0.75 * n >= 5:
        tails.append(tails[-1] * 0.75)
    ordered = sorted(benign)
    edges = sorted({ordered[int(np.ceil((1 - u) * n - 1e-9)) - 1] for u in tails} | {ordered[-1]})
    q = np.bincount(np.digitize(benign, edges, right=True), minlength=len(edges) + 1) / (n + 1)
    q[-1] = 1 / (n + 1)
    low = next(k for k in range(1, len(q)) if q[:k].sum() >= 0.49)
    m, v, count, spent, forget = np.zeros(len(q)), 0, 0, 0, 1 / window if window else 0
    for t, own in enumerate(np.digitize(scores, edges, right=True), start=1):
        w = max(t**-0.95, forget)
        m, v = (1 - w) * m + w * (np.arange(len(q)) == own), (1 - w) ** 2 * v + w**2
        low_q, low_m, share = q[:low].sum(), m[:low].sum(), 0
        if low_m:
            error = np.sqrt((1 - low_q) / (low_q * n) + max(0, 1 - low_m) * v / low_m)
            share = min(1 - floor, low_m / low_q * max(0, 1 - margin * error))
        ratio = isotonic_regression(m / q, sample_weight=q)
        risks = np.maximum(0, 1 - share / np.where(ratio > 0, ratio, np.inf)) * (ratio > 0)
        lower, risk = ratio < ratio[own] * (1 - 1e-12), risks[own]
        count, spent = count * (1 - forget), spent * (1 - forget)
        if risk > max_risk:
            yield risk, "risk"
        elif m[lower] @ risks[lower] > alpha * m[lower].sum():
            yield risk, "barrier"
        elif spent + risk > alpha * (count + 1):
            yield risk, "budget"
        else:
            count, spent = count + 1, spent + risk
            yield risk, "ok"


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
    benign, scores = benign.round(decimals), traffic[0][:1200].round(decimals)
    found = OSCS(**options).fit(benign).decide_many(scores)
    named = {key.replace("min_attack_share", "floor"): value for key, value in options.items()}
    risks, reasons = zip(*slow_rank(benign, scores, **named), strict=True)
    np.testing.assert_allclose(found.risk, risks, atol=1e-9)
    assert found.reason.tolist() == list(reasons)
    assert set(reasons) == {"ok", "risk", "barrier", "budget"}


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
