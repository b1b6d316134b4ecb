import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from postprint import InputError, PostprintWarning
from postprint.optimization.finitesum import FiniteSumClassifier, FiniteSumRegressor, Markov
from postprint.optimization.finitesum.algorithm import stochastic

FORMATS = Path(__file__).parents[3] / "formats"
both_layouts = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])


def classes_of(amounts, count=2):
    return np.digitize(amounts, np.quantile(amounts, np.arange(1, count) / count))


def assert_same_model(model, oracle, tolerance=1e-7):
    np.testing.assert_allclose(model.coef_, oracle.coef_, atol=tolerance)
    np.testing.assert_allclose(model.intercept_, oracle.intercept_, atol=tolerance)


@both_layouts
@pytest.mark.parametrize("method", ["auto", "saga", "sag", "iag"])
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_classifier_matches_newton(rows, layout, method, count, fit_intercept):
    x, y = rows[0], classes_of(rows[1], count)
    shared = {"C": 0.2, "fit_intercept": fit_intercept, "class_weight": {0: 2}, "tol": 1e-11}
    oracle = LogisticRegression(solver="newton-cg", **shared).fit(x, y)
    model = FiniteSumClassifier(method=method, max_iter=20_000, **shared).fit(layout(x), y)
    assert_same_model(model, oracle)
    np.testing.assert_allclose(model.predict_proba(layout(x)), oracle.predict_proba(x), atol=1e-7)
    weights = np.where(y == 0, 2, 1)
    loss = -weights @ oracle.predict_log_proba(x)[np.arange(len(y)), y]
    expected = (loss + np.sum(oracle.coef_**2) / (2 * 0.2)) / weights.sum()
    assert model.objective_ == pytest.approx(expected, abs=1e-10)
    assert not model.coef_[:, 3].any()


@both_layouts
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("method", ["auto", "saga"])
def test_an_l1_classifier_meets_the_optimality_conditions(rows, layout, count, method):
    x, y = rows[0], classes_of(rows[1], count)
    model = FiniteSumClassifier(C=0.2, l1_ratio=0.8, method=method, tol=1e-11).fit(layout(x), y)
    errors = (model.predict_proba(x) - np.eye(count)[y])[:, -len(model.coef_) :]
    pull, used = -0.2 * errors.T @ x - 0.2 * model.coef_, model.coef_ != 0
    assert 0 < used.sum() < used.size - len(used)
    np.testing.assert_allclose(pull[used], 0.8 * np.sign(model.coef_[used]), atol=1e-8)
    assert np.abs(pull[~used]).max() <= 0.8


@both_layouts
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_regressor_matches_ridge_and_elastic_net(rows, layout, l1_ratio):
    (x, y), weights = rows, np.random.default_rng(1).random(120)
    oracle = (
        ElasticNet(0.1, l1_ratio=l1_ratio, tol=1e-14) if l1_ratio else Ridge(weights.sum() / 10)
    )
    model = FiniteSumRegressor(0.1, l1_ratio=l1_ratio, tol=1e-11).fit(layout(x), y, weights)
    assert_same_model(model, oracle.fit(x, y, weights), 1e-9)
    np.testing.assert_array_equal(model.coef_ == 0, oracle.coef_ == 0)


@both_layouts
@pytest.mark.parametrize("method", ["saga", "sag"])
@pytest.mark.parametrize("order", ["iid", "shuffle", "cyclic", "importance", "given", "markov"])
def test_every_order_reaches_the_minimum_of_sorted_rows(rows, layout, method, order):
    x, y = (each[np.argsort(rows[1])] for each in rows)
    chances = np.random.default_rng(0).random((120, 120)) * np.linspace(1, 3, 120)
    sampling = {
        "given": [*range(120), 5, 5, 7],
        "markov": Markov(chances / chances.sum(axis=1, keepdims=True)),
    }.get(order, order)
    model = FiniteSumRegressor(0.5, method=method, sampling=sampling, tol=1e-9, max_iter=9000)
    assert_same_model(model.fit(layout(x), y), Ridge(60).fit(x, y))


@both_layouts
def test_whole_weights_equal_repeated_rows(rows, layout):
    x, y, counts = rows[0], classes_of(rows[1]), np.arange(120) % 4
    counts[7] = 50
    weighted, repeated = (FiniteSumClassifier(class_weight="balanced", tol=1e-11) for _ in range(2))
    repeated.fit(layout(x.repeat(counts, axis=0)), y.repeat(counts))
    assert_same_model(weighted.fit(layout(x), y, counts), repeated)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [FiniteSumClassifier, FiniteSumRegressor])
def test_scikit_learn_checks_pass(kind):
    check_estimator(kind())


def test_grid_search_in_a_pipeline_agrees_with_scikit_learn(rows):
    def scores(model):
        pipeline = make_pipeline(StandardScaler(), model)
        grid = {f"{pipeline.steps[-1][0]}__C": [0.01, 1]}
        search = GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss")
        return search.fit(rows[0], classes_of(rows[1])).cv_results_["mean_test_score"]

    np.testing.assert_allclose(scores(FiniteSumClassifier()), scores(LogisticRegression()), 1e-2)


@both_layouts
def test_float32_is_not_copied_and_is_solved_to_double_precision(layout):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 200)).astype(np.float32)
    y, matrix = x[:, 0] + rng.normal(size=3000), layout(x)
    model = FiniteSumRegressor(tol=1e-10).fit(matrix, y)
    assert_same_model(model, Ridge(3000).fit(x.astype(float), y), 1e-9)
    tracemalloc.start()
    FiniteSumRegressor().fit(matrix, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(("count", "width"), [(0, 900), (2, 900), (3, 900), (0, 70), (2, 70)])
def test_thin_rows_meet_the_optimality_conditions_from_any_start(
    count, width, l1_ratio, monkeypatch
):
    """These go to the dual solver, SAGA or coordinate descent. Their indices are unsorted."""
    monkeypatch.setattr("postprint.optimization.finitesum.algorithm.solver._AFFORDABLE", 0)
    rng = np.random.default_rng(0)
    x = sparse.random_array((300, width), density=8 / width, rng=rng, format="csr")
    x = x[:, rng.permutation(width)]
    y, weights = x @ rng.normal(size=width) + 1, np.arange(300) % 3
    y = classes_of(y, count) if count else y
    model = (FiniteSumClassifier if count else FiniteSumRegressor)(l1_ratio=l1_ratio, tol=1e-7)
    for strength in (2, 0.5):
        penalty = {"C": 1 / strength} if count else {"alpha": strength / 300}
        model.set_params(warm_start=True, **penalty).fit(x, y, weights)
        coef = np.atleast_2d(model.coef_)
        errors = (
            model.predict_proba(x) - np.eye(count)[y] if count else (model.predict(x) - y)[:, None]
        )
        errors = errors[:, -len(coef) :] * weights[:, None]
        pull = -errors.T @ x / strength - (1 - l1_ratio) * coef
        assert (np.abs(pull - l1_ratio * np.sign(coef)) - l1_ratio * (coef == 0)).max() < 1e-5
        assert np.abs(errors.sum(axis=0)).max() < 1e-5
    assert not x.has_sorted_indices


def test_repeated_sparse_entries_are_summed_and_left_alone():
    x = sparse.csr_array(([1.0, 2.0, 1.0, 5.0], [0, 0, 1, 0], [0, 2, 3, 4]))
    model = FiniteSumRegressor(tol=1e-9, max_iter=2000).fit(x, [1, 2, 4])
    assert_same_model(model, Ridge(3).fit(x.toarray(), [1, 2, 4]))
    assert x.nnz == 4


def test_columns_far_from_zero_cost_little(rows):
    near, far = (FiniteSumRegressor(0.01).fit(rows[0] + shift, rows[1]) for shift in (0, 1000))
    assert far.n_iter_ <= 3 * near.n_iter_
    np.testing.assert_allclose(far.coef_, near.coef_, atol=1e-3)


@both_layouts
@pytest.mark.parametrize("method", ["auto", "saga", "sag", "iag"])
def test_a_strong_penalty_does_not_stall_the_intercept(rows, layout, method):
    y = rows[1] > 5
    model = FiniteSumClassifier(1e-8, method=method).fit(layout(rows[0]), y)
    assert model.intercept_ == pytest.approx(special.logit(y.mean()), abs=1e-2)


def test_a_cycle_that_overshoots_halves_its_step_at_once():
    days = np.arange(3000) // 100
    x, y = sparse.csr_array(np.eye(30)[days]), np.arange(3000) % 100 < 20 + days
    with pytest.warns(ConvergenceWarning, match="leave `method`"):
        model = FiniteSumClassifier(sampling="cyclic", max_iter=6).fit(x, y)
    start, first, second = model.history_
    assert first["objective"] > 2 * start["objective"]
    assert second["step"] == first["step"] / 2


def test_auto_halves_a_step_that_diverges(rows, monkeypatch):
    monkeypatch.setattr(
        "postprint.optimization.finitesum.algorithm.stochastic.fast_step", lambda *_: 64.0
    )
    model = FiniteSumRegressor(0.01, method="saga", tol=1e-9).fit(*rows)
    assert model.step_ < 1
    assert_same_model(model, Ridge(1.2).fit(*rows))


def test_sag_keeps_its_long_step():
    x, y = load_diabetes(return_X_y=True)
    model = FiniteSumRegressor(1e-3, method="sag").fit(x, y)
    assert model.step_ >= model.history_[0]["step"] / 2
    assert model.n_iter_ < 100


def test_auto_doubles_once_and_only_where_that_saves_passes(rows, monkeypatch):
    x, y = rows[0], classes_of(rows[1])
    slow, quick = (FiniteSumClassifier(C, sampling="shuffle").fit(x, y) for C in (10, 0.01))
    monkeypatch.setattr(stochastic, "_is_slow", lambda _: False)
    fixed = FiniteSumClassifier(10, sampling="shuffle").fit(x, y)
    assert max(check["step"] for check in slow.history_) == 2 * fixed.step_
    assert max(check["step"] for check in quick.history_) == quick.history_[0]["step"]
    assert slow.n_iter_ < 0.75 * fixed.n_iter_


@both_layouts
def test_a_warm_start_resumes_and_forgets_an_emptied_column(rows, layout):
    x, y = rows
    model = FiniteSumRegressor(0.01, warm_start=True).fit(layout(x), y)
    assert model.n_iter_ > 0
    assert model.fit(layout(x), y).n_iter_ == 0
    assert model.fit(layout(x * (np.arange(7) > 0)), y).coef_[0] == 0


def test_running_out_of_passes_warns_with_the_true_gradient(rows):
    x, y = rows[0], classes_of(rows[1])
    with pytest.warns(ConvergenceWarning, match="Raise `max_iter`") as record:
        model = FiniteSumClassifier(max_iter=2).fit(x, y)
    [caught] = record
    errors = special.expit(model.decision_function(x)) - y
    norm = np.abs([*(errors @ x + model.coef_[0]), errors.sum()]).max() / 120
    assert isinstance(caught.message, PostprintWarning)
    assert f"{norm:.3g}" in str(caught.message)
    assert (model.converged_, model.n_iter_, caught.filename) == (False, 2, __file__)


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, {"X": [[np.nan], [1], [2]]}, "contains NaN. Fill in"),
        ({}, {"X": [[0], [np.inf], [2]]}, r"X\[1, 0\].*infinity"),
        ({}, {"X": sparse.csr_array([[0], [1], [np.nan]])}, r"X\[2, 0\].*NaN"),
        ({}, {"X": [[1e-200], [0], [0]]}, "too small"),
        ({}, {"X": [[1e200], [1], [2]]}, "too large"),
        ({}, {"y": [1, 1, 1]}, "only one class, 1"),
        ({}, {"sample_weight": [0, 1, 1]}, "only one class, 1"),
        ({}, {"sample_weight": [1, -2, 1]}, r"sample_weight\[1\].*-2"),
        ({"class_weight": {0: -1}}, {}, r"class_weight\[0\]"),
        ({"method": "sag", "l1_ratio": 0.5}, {}, "cannot take an L1"),
        ({"method": "sga"}, {}, "Did you mean"),
        ({"C": 0}, {}, "C: expected"),
        ({"C": 1e-320}, {}, "C: .* so small"),
        ({}, {"sample_weight": [1e308] * 3}, "too large to sum"),
        ({"fit_intercept": "no"}, {}, "fit_intercept: expected"),
        ({"l1_ratio": 2}, {}, "l1_ratio: expected"),
        ({"step": -1}, {}, "step: expected"),
        ({"sampling": [0, 1]}, {}, "never visits index 2"),
        ({"sampling": [0, 1, 3]}, {}, "index 3 is not"),
        ({"sampling": Markov([[1]])}, {}, "1 states for 3 rows"),
    ],
)
def test_bad_input_gets_a_plain_error(options, data, message):
    with pytest.raises(InputError, match=message):
        FiniteSumClassifier(**options).fit(**{"X": [[0], [1], [2]], "y": [0, 1, 1], **data})


@pytest.mark.parametrize("missing", [None, "nan"])
def test_a_missing_amount_is_named(missing):
    with pytest.raises(InputError, match=r"y\[1\]: it is missing"):
        FiniteSumRegressor().fit([[0], [1], [2]], [1, missing, 2])


def test_a_fixed_step_that_diverges_is_an_error(rows):
    with pytest.raises(InputError, match="diverged at 50"):
        FiniteSumRegressor(0, step=50).fit(*rows)


@pytest.mark.parametrize(
    "model",
    [
        FiniteSumClassifier(np.inf, class_weight={0: 2}, sampling=np.arange(120), tol=0.01),
        FiniteSumRegressor(sampling=Markov(np.full((120, 120), 1 / 120))),
    ],
)
def test_a_saved_model_is_the_same_and_can_be_refitted(rows, model, tmp_path):
    x, y = pd.DataFrame(rows[0], columns=list("abcdefg")), classes_of(rows[1], 3)
    model.fit(x, y).save(tmp_path / "model")
    loaded = type(model).load(tmp_path / "model")
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.history_ == model.history_
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    assert_same_model(loaded.fit(x, y), model, 1e-12)


def test_format_1_still_loads():
    path = FORMATS / "finitesum.model.v1.safetensors"
    model = FiniteSumClassifier.load(path)
    x = pd.DataFrame({"size": [1, 9], "color=red": [1, 0], "color=blue": [0, 1]})
    assert model.predict(x).tolist() == ["no", "yes"]
    assert (model.method, np.isnan(model.gap_)) == ("saga", True)
    with pytest.raises(InputError, match="holds a FiniteSumClassifier"):
        FiniteSumRegressor.load(path)
