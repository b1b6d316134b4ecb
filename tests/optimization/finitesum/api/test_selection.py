"""The estimators that choose their penalty."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from postprint import InputError
from postprint.optimization.finitesum import (
    FiniteSumClassifier,
    FiniteSumClassifierCV,
    FiniteSumRegressor,
    FiniteSumRegressorCV,
)
from postprint.optimization.finitesum.algorithm import curvature

FORMATS = Path(__file__).parents[3] / "formats"
FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.mark.parametrize(("layout", "count"), [(np.asarray, 2), (sparse.csr_array, 3)])
def test_a_classifier_has_the_losses_and_the_pick_of_a_grid_search(rows, layout, count):
    x, y, grid = rows[0], np.digitize(rows[1], [3.5, 5][: count - 1]), [0.03, 0.3, 3, 30]
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-9)
    scoring = ["neg_log_loss", "accuracy"]
    search = GridSearchCV(oracle, {"C": grid}, cv=FOLDS, scoring=scoring, refit=scoring[0])
    table = search.fit(x, y).cv_results_
    model = FiniteSumClassifierCV(grid[::-1], cv=FOLDS).fit(layout(x), y)
    np.testing.assert_allclose(model.path_.losses.mean(1), -table["mean_test_neg_log_loss"], 5e-3)
    np.testing.assert_allclose(model.path_.scores.mean(1), table["mean_test_accuracy"], atol=0.01)
    assert search.best_params_["C"] == model.C_
    np.testing.assert_allclose(model.predict_proba(x), search.predict_proba(x), atol=1e-4)


def test_a_weighted_regressor_chooses_its_l1_ratio_too(rows):
    (x, y), weights, folds = rows, np.arange(120) % 3, TimeSeriesSplit(3)
    model = FiniteSumRegressorCV([1, 0.03], l1_ratio=[0.2, 1], cv=folds).fit(x, y, weights)
    path = model.path_
    for alpha, ratio, losses in zip(path.strengths, path.l1_ratios, path.losses, strict=True):
        for (train, test), loss in zip(folds.split(x), losses, strict=True):
            oracle = ElasticNet(alpha, l1_ratio=ratio, tol=1e-9)
            errors = oracle.fit(x[train], y[train], weights[train]).predict(x[test]) - y[test]
            assert loss == pytest.approx(np.average(errors**2, weights=weights[test]), rel=2e-3)
    assert (model.alpha_, model.l1_ratio_) == (path.strengths[path.best], path.l1_ratios[path.best])
    plain = FiniteSumRegressor(model.alpha_, l1_ratio=model.l1_ratio_).fit(x, y, weights)
    np.testing.assert_array_equal(model.coef_, plain.coef_)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_default_grid_follows_the_units(rows, l1_ratio):
    x, y = rows
    usual, other = (
        FiniteSumRegressorCV(l1_ratio=l1_ratio, cv=3).fit(x * a, y * b)
        for a, b in [(1, 1), (1e-5, 1e4)]
    )
    assert 0 < usual.path_.best < len(usual.path_.strengths) - 1
    np.testing.assert_allclose(other.predict(x * 1e-5) / 1e4, usual.predict(x), atol=1e-3)


def test_the_path_goes_on_past_large_columns_of_noise_to_a_small_one_that_matters():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 11))
    y = x[:, -1] + rng.normal(size=100) / 10
    x *= [1e3] * 10 + [1e-3]
    assert FiniteSumRegressorCV(cv=3).fit(x, y).score(x, y) > 0.98


def test_the_folds_find_a_duration_between_two_times_with_no_hessian(monkeypatch):
    monkeypatch.setattr(curvature, "MAX_VARIABLES", 0)
    rng = np.random.default_rng(0)
    start, z = rng.uniform(0, 3e7, 600), rng.normal(size=(600, 110))
    x, y = np.column_stack([start, start + 1e3 * z[:, 0], z[:, 1:]]), 2 * z[:, 0] + z[:, 1]
    y += rng.normal(size=600)
    scores = cross_val_score(LinearRegression(), z, y, cv=FOLDS, scoring="neg_mean_squared_error")
    model = FiniteSumRegressorCV([0], cv=FOLDS).fit(x, y)
    assert model.path_.losses.mean() == pytest.approx(-scores.mean(), rel=0.03)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_default_grid_reaches_a_penalty_that_spares_a_duration(l1_ratio):
    rng = np.random.default_rng(0)
    start, minutes, noise = rng.uniform(0, 3e7, 200), *rng.normal(size=(2, 200))
    x, y = np.column_stack([start, start + 60 * minutes]), start / 1e7 + minutes + noise / 10
    assert FiniteSumRegressorCV(l1_ratio=l1_ratio, cv=3).fit(x, y).score(x, y) > 0.98


def test_the_losses_on_wide_sparse_rows_are_those_of_exact_fits():
    rng = np.random.default_rng(0)
    x = sparse.random_array((300, 2500), density=0.01, rng=rng, format="csr")
    y = x @ rng.normal(size=2500)
    path = FiniteSumRegressorCV([0.1, 0.01, 0.001], cv=FOLDS).fit(x, y).path_
    for alpha, losses in zip(path.strengths, path.losses, strict=True):
        oracle = Ridge(200 * alpha, tol=1e-9)
        scores = cross_val_score(oracle, x, y, cv=FOLDS, scoring="neg_mean_squared_error")
        np.testing.assert_allclose(losses, -scores, rtol=5e-3)


def test_threads_change_nothing(rows):
    alone, spread = (FiniteSumRegressorCV([1, 0.1], n_jobs=n).fit(*rows) for n in (1, 2))
    np.testing.assert_array_equal(alone.path_.losses, spread.path_.losses)


def test_groups_stay_together():
    rng = np.random.default_rng(0)
    groups = np.arange(30).repeat(4)
    x, y = np.eye(30)[groups], rng.normal(size=30)[groups]
    leaking, apart = (FiniteSumRegressorCV([1e-4]).fit(x, y, groups=g) for g in (None, groups))
    assert leaking.path_.losses.mean() < 0.2 * y.var() < 0.25 * apart.path_.losses.mean()


def test_a_class_of_one_row_does_not_sway_the_choice(rows):
    y = np.where(np.arange(120) == 0, 2, rows[1] > 3.5)
    assert FiniteSumClassifierCV([0.01, 10], cv=3).fit(rows[0], y).path_.losses.max() < 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [FiniteSumClassifierCV, FiniteSumRegressorCV])
def test_scikit_learn_checks_pass(kind):
    check_estimator(kind([0.01 if kind is FiniteSumRegressorCV else 1], cv=2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": 10}, "Cs: expected a list"),
        ({"Cs": []}, "Cs: the list is empty"),
        ({"Cs": [1, -1]}, "Cs: expected a number above 0"),
        ({"l1_ratio": [0.5, 2]}, "l1_ratio: expected"),
        ({"l1_ratio": 1, "method": "sag"}, "cannot take an L1"),
        ({"cv": 1}, "cv: expected"),
        ({"cv": [([0, 1], [9])]}, "cv: index 9"),
        ({"cv": [([0, 1], [2])]}, "no fold has rows"),
        ({"n_jobs": 0}, "n_jobs: expected"),
    ],
)
def test_bad_options_get_a_plain_error(options, message):
    with pytest.raises(InputError, match=message):
        FiniteSumClassifierCV(**options).fit([[0], [1], [2], [3]], [0, 0, 1, 1])


def test_a_saved_choice_loads_with_its_path_or_as_a_plain_model(rows, tmp_path):
    x, y = pd.DataFrame(rows[0], columns=list("abcdef$")), rows[1] > 3.5
    model = FiniteSumClassifierCV(np.array([0.1, np.inf]), l1_ratio=[0, 1], cv=FOLDS).fit(x, y)
    model.save(tmp_path / "model")
    loaded, plain = (kind.load(tmp_path / "model") for kind in (type(model), FiniteSumClassifier))
    assert vars(loaded).keys() == vars(model).keys()
    np.testing.assert_equal(vars(loaded.path_), vars(model.path_))
    assert (loaded.Cs, loaded.cv, plain.C, plain.l1_ratio) == (
        [0.1, np.inf],
        3,
        model.C_,
        model.l1_ratio_,
    )
    np.testing.assert_array_equal(plain.predict_proba(x), model.predict_proba(x))
    assert "held-out log loss" in loaded.plot_path(tmp_path / "path.svg").read_text()


def test_format_2_still_loads():
    model = FiniteSumRegressorCV.load(FORMATS / "finitesum.model.v2.safetensors")
    assert (model.alpha_, model.path_.losses.shape) == (1e-6, (2, 2))
    assert model.predict([[10]]) == pytest.approx([21], abs=1e-3)
    with pytest.raises(InputError, match="given, not chosen"):
        FiniteSumClassifierCV.load(FORMATS / "finitesum.model.v1.safetensors")
