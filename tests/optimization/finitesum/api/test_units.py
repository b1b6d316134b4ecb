"""A fit is right, and knows when it is, whatever the units and the conditioning."""

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from statsmodels.datasets import fair

from postprint.optimization.finitesum import FiniteSumClassifier, FiniteSumRegressor
from postprint.optimization.finitesum.algorithm import curvature

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def objective(scores, y, classes, coef, l1, l2):
    if classes > 2:
        losses = -special.log_softmax(scores, axis=1)[np.arange(len(y)), y]
    else:
        scores = scores[:, 0]
        losses = np.logaddexp(0, (1 - 2 * y) * scores) if classes else (scores - y) ** 2 / 2
    return losses.mean() + l1 * np.abs(coef).sum() + l2 / 2 * np.sum(coef**2)


def exact_fit(x, y, classes, l1, l2):
    """Return scores and coefficients, by proximal gradient steps on standardized columns."""
    scales = np.append(x.std(axis=0), 1)
    z = np.column_stack([x - x.mean(axis=0), np.ones(len(x))]) / scales
    targets = np.eye(classes)[y] if classes > 2 else y[:, None]
    link = {0: lambda s: s, 2: special.expit}.get(classes, lambda s: special.softmax(s, axis=1))
    step = len(x) / np.linalg.norm(z, 2) ** 2 * {0: 1, 2: 4}.get(classes, 2)
    reach = np.append(step / scales[:-1], 0)[:, None]
    w = np.zeros((len(scales), targets.shape[1]))
    for _ in range(3000):
        moved = w - step * z.T @ (link(z @ w) - targets) / len(x)
        moved = np.sign(moved) * np.maximum(np.abs(moved) - reach * l1, 0)
        w, before = moved / (1 + reach * l2 / scales[:, None]), w
        if np.abs(w - before).max() <= 1e-11 * np.abs(w).max():
            break
    return z @ w, (w / scales[:, None])[:-1]


def table(seed, classes):
    """Return rows with some zeros, each column and the amounts in a unit from 1e-6 to 1e6."""
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(400, 5)) + 0.5) * (rng.random((400, 5)) < 0.7)
    scores = x @ rng.normal(size=(5, max(classes, 1))) / 2 + rng.gumbel(size=(400, max(classes, 1)))
    units = 10.0 ** rng.integers(-6, 7, size=6)
    units[rng.permutation(5)[:2]] = 1e-6, 1e6
    return x * units[:5], scores.argmax(axis=1) if classes else scores[:, 0] * units[5]


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 0.01), (0.01, 0), (0.005, 0.005)])
def test_any_units_give_the_exact_predictions_in_50_passes(classes, l1, l2):
    rng = np.random.default_rng([classes, int(1e3 * l1), int(1e3 * l2)])
    for seed in rng.integers(999, size=1 if classes > 2 and l1 else 3):  # whose oracle is slow
        x, y = table(seed, classes)
        expected, coef = exact_fit(x, y, classes, l1, l2)
        least = objective(expected, y, classes, coef, l1, l2)
        for method, layout in [
            (m, x) for m in ("auto", "saga") for x in (np.array, sparse.csr_array)
        ]:
            shared = {"l1_ratio": l1 and l1 / (l1 + l2), "method": method, "max_iter": 50}
            if classes:
                strength = 400 * (l1 + l2)
                model = FiniteSumClassifier(1 / strength if strength else np.inf, **shared)
            else:
                model = FiniteSumRegressor(l1 + l2, **shared)
            model.fit(layout(x), y)
            scores = x @ np.atleast_2d(model.coef_).T + model.intercept_
            gap = objective(scores, y, classes, model.coef_, l1, l2) / least - 1
            errors = scores - expected
            errors -= errors.mean(axis=1, keepdims=True) if classes > 2 else 0
            assert model.converged_, (seed, method, layout)
            assert gap < 1e-7, (seed, method, layout)
            assert np.abs(errors).max() <= 1e-3 * expected.std(axis=0).max(), (seed, method, layout)


@pytest.mark.parametrize("method", ["auto", "saga", "sag", "iag"])
@pytest.mark.parametrize("alpha", [0, 1e-6])
@pytest.mark.parametrize("units", [(1e-6, 1), (1e-2, 1e-2), (1e6, 1e-6), (1, 1e6)])
def test_one_unit_for_all_the_columns_and_one_for_the_target(rows, method, alpha, units):
    x, y = rows[0] * units[0], rows[1] * units[1]
    expected = exact_fit(np.delete(x, 3, axis=1), y, 0, 0, alpha)[0][:, 0]
    model = FiniteSumRegressor(alpha, method=method).fit(x, y)
    assert model.converged_
    assert np.abs(model.predict(x) - expected).max() <= 1e-3 * expected.std()


@pytest.mark.filterwarnings("ignore:Not converged")
@pytest.mark.parametrize("method", ["auto", "saga", "iag"])
@pytest.mark.parametrize("closeness", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("extra", [0, 70])
def test_a_signal_between_two_near_copies_is_found_or_not_called_converged(
    method, closeness, extra
):
    rng = np.random.default_rng(0)
    base, hidden, noise = rng.normal(size=(3, 300))
    x = np.column_stack([base, base + closeness * hidden, rng.normal(size=(300, extra))])
    y = base + hidden + noise
    basis = np.linalg.qr(np.column_stack([x, np.ones(300)]))[0]
    least = np.mean((y - basis @ (basis.T @ y)) ** 2)
    model = FiniteSumRegressor(0, method=method, max_iter=150).fit(x, y)
    assert model.converged_ == (np.mean((model.predict(x) - y) ** 2) < least * (1 + 1e-4))
    assert model.converged_ or method != "auto"


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("has_hessian", [True, False])
@pytest.mark.parametrize("wild", [9_999_999, 999_999_999, 2.0**63])
def test_one_wild_value_does_not_hide_its_column(layout, has_hessian, wild, monkeypatch):
    if not has_hessian:
        monkeypatch.setattr(curvature, "MAX_VARIABLES", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2))
    y = x @ [1, 1] + rng.logistic(size=500) > 0
    others = LogisticRegression(solver="newton-cg", tol=1e-10).fit(x[1:], y[1:])
    x[0, 0], y[0] = wild, True  # so sure a row costs nothing, and leaves the fit to the others
    model = FiniteSumClassifier().fit(layout(x), y)
    assert model.converged_
    np.testing.assert_allclose(model.coef_, others.coef_, rtol=1e-3)


def test_wild_values_in_two_classes_do_not_hide_their_column_from_a_third():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 1))
    y = np.append([0, 1], (x[2:] * [0, 0, -2] + rng.gumbel(size=(298, 3))).argmax(axis=1))
    x[:2] = 1e4  # as certain as any larger value, and within the oracle's reach
    oracle = LogisticRegression(solver="newton-cg", tol=1e-9).fit(x, y)
    x[:2] = 999_999_999
    found = FiniteSumClassifier().fit(x, y).predict_proba(x[2:])
    np.testing.assert_allclose(found, oracle.predict_proba(x[2:]), atol=1e-3)


@pytest.mark.filterwarnings("ignore:Not converged")
@pytest.mark.parametrize("seconds", [1, 30])
def test_a_duration_between_two_times_is_found_with_no_hessian(seconds, monkeypatch):
    monkeypatch.setattr(curvature, "MAX_VARIABLES", 0)
    rng = np.random.default_rng(0)
    start, z = 1.7e9 + rng.uniform(0, 3e7, 300), rng.normal(size=(300, 4))
    x, y = np.column_stack([start, start + seconds * z[:, 0], z[:, 1:]]), z @ [2, 1, 0, 1]
    y += rng.normal(size=300)
    expected = exact_fit(np.column_stack([start, z]), y, 0, 0, 0)[0][:, 0]
    found = FiniteSumRegressor(0, max_iter=200).fit(x, y).predict(x)
    np.testing.assert_allclose(found, expected, atol=1e-3 * expected.std())


def test_a_tolerance_that_was_scaled_to_large_units_still_gives_the_minimum(rows):
    x, y = rows[0], 1e5 * rows[1]
    expected = exact_fit(np.delete(x, 3, axis=1), y, 0, 0, 0)[0][:, 0]
    found = FiniteSumRegressor(0, method="saga", tol=10).fit(x, y).predict(x)
    np.testing.assert_allclose(found, expected, atol=1e-3 * expected.std())


def test_a_warm_start_from_other_units_does_no_harm(rows):
    x, y = rows[0], rows[1] > 3.5
    warm = FiniteSumClassifier(warm_start=True).fit(x, y).fit(1e6 * x + 1e9, y)
    oracle = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-9).fit(x, y)
    np.testing.assert_allclose(warm.predict_proba(1e6 * x + 1e9), oracle.predict_proba(x), 0, 1e-4)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["auto", "saga"])
def test_a_timestamp_and_a_constant_beside_other_columns(rows, layout, method):
    seconds = np.random.default_rng(0).normal(size=120) * 100
    x, y = np.column_stack([rows[0], seconds, np.zeros(120)]), rows[1] + seconds / 100
    near = FiniteSumRegressor(0).fit(x, y)
    moved = x + np.append(np.zeros(7), [1.7e9, 0.1])
    far = FiniteSumRegressor(0, method=method).fit(layout(moved), y + 1e9)
    np.testing.assert_allclose(far.predict(moved) - 1e9, near.predict(x), atol=1e-3)
    assert far.coef_[-1] == 0


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_iag_converges_at_its_defaults_on_raw_sorted_rows(layout):
    rows = fair.load_pandas()
    x, y = rows.exog.to_numpy(), rows.endog > 0
    model = FiniteSumClassifier(method="iag").fit(layout(x), y)
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
    assert model.converged_
    np.testing.assert_allclose(model.predict_proba(x), oracle.predict_proba(x), atol=1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("most", [0, 60, 2100])
def test_the_minimum_is_the_same_with_no_hessian_or_only_part_of_one(
    l1_ratio, classes, most, monkeypatch
):
    monkeypatch.setattr(curvature, "MAX_VARIABLES", most)
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(300, 40)) + rng.normal(size=(300, 1))) * np.logspace(-1, 3, 40)
    y = (x[:, 10:20] / x[:, 10:20].std(axis=0) + rng.gumbel(size=(300, 10)))[:, :classes].argmax(1)
    model = FiniteSumClassifier(0.1, l1_ratio=l1_ratio, tol=1e-6).fit(x, y)
    errors = (model.predict_proba(x) - np.eye(classes)[y])[:, -len(model.coef_) :]
    pull = -0.1 * errors.T @ x - (1 - l1_ratio) * model.coef_
    left = np.abs(pull - l1_ratio * np.sign(model.coef_)) - l1_ratio * (model.coef_ == 0)
    assert model.converged_
    assert (left / x.std(axis=0)).max() < 1e-5


def test_a_plain_step_is_the_same_for_every_column():
    x = np.array([[1.0, 100.0]])
    with pytest.warns(match="Not converged"):
        model = FiniteSumRegressor(0, step=1e-6, fit_intercept=False, max_iter=1).fit(x, [1])
    np.testing.assert_allclose(model.coef_, 1e-6 * x[0])


@pytest.mark.filterwarnings("error")
def test_a_model_with_no_coefficient_or_no_error_left_counts_as_converged(rows):
    x, y = rows
    for count in (3, 4, 5):
        assert not FiniteSumClassifier(1e-3, l1_ratio=1).fit(x, y.astype(int) % count).coef_.any()
    exact = FiniteSumRegressor(0).fit(x[:4], 1e6 * y[:4])
    np.testing.assert_allclose(exact.predict(x[:4]), 1e6 * y[:4])
