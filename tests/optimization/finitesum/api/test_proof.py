"""`minimize` and `certify`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from postprint import InputError, PostprintWarning
from postprint.optimization.finitesum import Markov, certify, minimize
from postprint.optimization.finitesum.algorithm.lyapunov import Trace, weighted_window, worst_ratio

METHODS = ["saga", "sag", "iag"]
CHAIN = Markov(np.random.default_rng(0).dirichlet(np.ones(10), size=10))


@pytest.fixture
def few(rows):
    return rows[0][:10] / 3, rows[1][:10] > np.median(rows[1][:10])


@pytest.mark.parametrize("method", METHODS)
def test_with_one_component_every_method_is_gradient_descent(method):
    scales, start = np.array([[1.0, 2], [3, 4]]), np.ones((2, 2))
    found = minimize(
        lambda i, x: scales * x, start, 1, smoothness=4, method=method, step=0.1, steps=7
    )
    np.testing.assert_allclose(found.x, (1 - 0.1 * scales) ** 7)
    assert (start == 1).all()


@pytest.mark.parametrize("sampling", ["auto", "shuffle", "importance", CHAIN])
def test_minimize_stays_under_its_bound(sampling):
    bends, centers = np.linspace(1, 2, 10), np.arange(10.0)

    def value(x):
        return np.mean(bends * (x - centers) ** 2) / 2

    known = {"smoothness": bends, "mu": 1.5, "value": value, "sampling": sampling, "steps": 2000}
    found = minimize(lambda i, x: bends[i] * (x - centers[i]), 0.0, 10, **known)
    gap = found.value - value(np.average(centers, weights=bends))
    assert found.certified
    assert 0 <= gap <= found.gap_bound < 0.5 * found.history[0][1]
    assert found.grad_norm == pytest.approx(abs(np.mean(bends * (found.x - centers))))


@pytest.mark.parametrize(
    ("bend", "mu", "message"),
    [(50, 1, "smoothness: it is at least 50"), (50, 0, "smoothness"), (0.01, 1, "at most 0.01")],
)
def test_minimize_certifies_nothing_on_constants_that_the_run_refutes(bend, mu, message):
    known = {"smoothness": 1, "mu": mu, "method": "iag", "steps": 200}
    with pytest.warns(PostprintWarning, match=message):
        found = minimize(lambda i, x: bend * (x - i), [0.0], 3, **known)
    assert (found.certified, found.gap_bound) == (False, None)


@pytest.mark.parametrize("start", [0, 1000.999, 1001])
def test_exact_constants_survive_single_precision(start):
    def grad(i, x):
        return np.float32(0.3) * (x.astype(np.float32) - (1000 + i))

    assert minimize(grad, [start], 3, smoothness=0.3, mu=0.3, steps=300).certified


def test_minimize_claims_nothing_for_the_fast_step_and_survives_a_reused_buffer():
    def grad(i, x, buffer=np.zeros(1)):  # noqa: B008
        x -= i
        buffer[:] = x
        return buffer

    found = minimize(grad, [0.0], 5, smoothness=1, mu=1, step="auto", steps=500)
    assert found.x == pytest.approx([2])
    assert (found.certified, found.rate, found.gap_bound) == (False, None, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grad": lambda i, x: [1, 2]}, "expected the shape of x0"),
        ({"grad": lambda i, x: [np.nan]}, r"grad\(0, x\): found NaN"),
        ({"smoothness": 0}, "smoothness: expected"),
        ({"mu": 2}, "exceeds the smoothness"),
        ({"steps": 0}, "steps: expected"),
        ({"delta": 1}, "delta: expected"),
        ({"sampling": [0]}, "never visits index 1"),
    ],
)
def test_minimize_refuses_bad_input(change, message):
    good = {"grad": lambda i, x: x, "x0": [1], "n": 2, "smoothness": 1, "steps": 5}
    with pytest.raises(InputError, match=message):
        minimize(**good | change)


@given(st.lists(st.floats(0, 100), min_size=1, max_size=20), st.integers(1, 25))
def test_w_matches_its_sum_and_its_recurrence(squares, tau):
    direct = [
        sum((tau - j + 1) * squares[k - j] for j in range(1, min(tau, k) + 1))
        for k in range(len(squares) + 1)
    ]
    found = weighted_window(np.array(squares), tau)
    np.testing.assert_allclose(found, direct, rtol=1e-12, atol=1e-300)
    changes = [tau * each - sum(squares[max(k - tau, 0) : k]) for k, each in enumerate(squares)]
    np.testing.assert_allclose(np.diff(found), changes, atol=1e-9)


@pytest.mark.parametrize(("pace", "fails"), [(0, True), (0.99, True), (1.01, False)])
def test_a_v_that_falls_slightly_too_slowly_is_caught_at_a_tiny_step(pace, fails):
    steps = np.arange(0, 200, 20)
    bound = (1 - 1e-7) ** steps
    trace = Trace(steps, bound**pace, bound**pace, bound, 1e-10)
    assert (worst_ratio(trace, 1e-6, 0.1) > 1) == fails


@pytest.mark.parametrize("method", ["saga", "sag"])
def test_the_trace_matches_a_python_run_and_the_definition_of_v(few, method):
    x, signs, points = np.column_stack([few[0], np.ones(10)]), 2 * few[1] - 1, []

    def value(w):
        points.append(w)
        return np.logaddexp(0, -signs * (x @ w)).mean() + 0.05 * w @ w

    def grad(i, w):
        return -signs[i] * x[i] / (1 + np.exp(signs[i] * x[i] @ w)) + 0.1 * w

    how = {"method": method, "sampling": [*range(10), 3], "step": "safe", "steps": 101}
    smoothness = (x**2).sum(axis=1).max() / 4 + 0.1
    run = minimize(grad, np.zeros(8), 10, smoothness=smoothness, value=value, **how)
    moves = (np.diff(points, axis=0) ** 2).sum(axis=1)
    newton = LogisticRegression(solver="newton-cg", fit_intercept=False, tol=1e-12).fit(x, few[1])
    gap = run.value - value(newton.coef_[0])

    found = certify(sparse.csr_array(few[0]), few[1], l2=0.1, **how)
    assert (found.tau, found.max_delay) == (run.tau, run.max_delay) == (11, 11)
    assert found.step == pytest.approx(1 / (3 * smoothness * 11))
    assert found.gap == pytest.approx(gap)
    window = smoothness * moves[-11:] @ np.arange(1, 12)
    assert found.trace.lyapunov[-1] - found.gap == pytest.approx(window)


@pytest.mark.parametrize("loss", ["logistic", "squared"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sampling", ["iid", "cyclic", CHAIN])
def test_the_certificate_holds_for_every_method_and_order(few, loss, method, sampling):
    how = {"method": method, "sampling": sampling, "step": "safe", "steps": 20_000}
    found = certify(*few, loss=loss, l2=0.2, sample_weight=np.linspace(1, 2, 10), **how)
    assert found.failures == []
    assert found.holds
    assert 0.5 < found.worst_lyapunov_ratio <= 1
    assert found.gap <= found.gap_bound + 1e-15 < found.initial_gap


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("step", ["auto", 1000.0])
def test_too_large_a_step_fails_by_measurement(few, step, tmp_path):
    found = certify(*few, l2=0.05, step=step, steps=2000)
    assert not found.holds
    assert found.worst_lyapunov_ratio > 1
    assert found.plot(tmp_path / "plot.svg").read_text().count("does not hold")


def test_an_order_that_starves_a_row_fails(few):
    found = certify(*few, l2=0.05, sampling=np.arange(9), step="safe", steps=5000)
    assert (found.holds, found.tau, found.max_delay) == (False, 9, 4999)
    assert "never visits row 9" in found.failures[0]
    assert found.gap > found.gap_bound


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"l2": 0}, "needs strong convexity"),
        ({"y": np.arange(10) % 3}, "needs two classes, found 3"),
        ({"X": np.full((10, 2), np.nan)}, "NaN"),
        ({"X": sparse.csr_array((10, 6000))}, "Certify a sample"),
        ({"y": [None, *range(9)], "loss": "squared"}, r"y\[0\]: it is missing"),
        ({"y": [None, *"ababababa"]}, "Unknown label type"),
        ({"steps": 10**9}, "over the limit"),
    ],
)
def test_certify_refuses_bad_input(few, change, message):
    with pytest.raises(InputError, match=message):
        certify(**{"X": few[0], "y": few[1], "l2": 0.1} | change)
