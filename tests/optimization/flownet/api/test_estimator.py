import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

from postprint import InputError, PostprintWarning
from postprint.core.artifacts import open_artifact, save_artifact
from postprint.optimization.flownet import FlowNetRegressor
from postprint.optimization.flownet.algorithm import diagnostics, selection
from postprint.optimization.flownet.algorithm.forms import Form
from postprint.optimization.flownet.files.examples import Inventory, quadratic

FORMATS = Path(__file__).parents[3] / "formats"
COLUMNS = ["a", "b", "c"]


def test_scikit_learn_checks_pass(monkeypatch):
    # Eight checks fit tables of 4 to 16 rows, which users are not allowed to.
    monkeypatch.setattr(diagnostics, "FEWEST_ROWS", 4)
    exceptions = {
        "check_sample_weight_equivalence_on_dense_data": (
            "Repeating a row changes the batches and the split, so it only approximates a weight."
        )
    }
    model = FlowNetRegressor("stiff", epochs=20, continuous="all")
    results = check_estimator(model, expected_failed_checks=exceptions, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) >= 50


def test_it_works_in_a_grid_search(plans):
    grid = {"structure": ["general", "quadratic"]}
    search = GridSearchCV(FlowNetRegressor(epochs=60), grid, cv=2).fit(plans[COLUMNS], plans.cost)
    assert search.best_params_ == {"structure": "general"}
    assert search.best_score_ > 0.99


def test_validation_scores_are_those_of_the_held_out_rows(model, plans):
    held_out = plans[model._surrogate.held_out]
    error = np.mean((model.predict(held_out[COLUMNS]) - held_out.cost) ** 2)
    assert model.report_.validation.rmse == pytest.approx(error**0.5)
    assert model.report_.validation.r2 == pytest.approx(
        model.score(held_out[COLUMNS], held_out.cost)
    )
    # Repeats of a plan never straddle the split.
    assert held_out.merge(plans.drop(held_out.index), on=COLUMNS).empty


@pytest.mark.parametrize(
    ("kind", "expected"), [("bowl", {"quadratic"}), ("stock", {"general", "stiff"})]
)
def test_auto_keeps_the_structure_that_suits(kind, expected):
    rng = np.random.default_rng(0)
    problem = quadratic(4, rng) if kind == "bowl" else Inventory(rng).problem
    x = problem.draw(700, rng)
    model = FlowNetRegressor(epochs=60).fit(x, problem.cost(x))
    assert model.structure_ in expected
    assert list(model.report_.candidates) == [
        "general",
        "stiff",
        "mconvex",
        "quadratic",
        "separable",
    ]
    assert model.report_.validation.nmse < 0.01


@pytest.mark.parametrize(
    ("losses", "expected", "folds_run"),
    [
        ({"general": 1.0, "mconvex": 1.09, "quadratic": 50}, "mconvex", [3, 3, 1]),
        ({"general": 1.0, "mconvex": 1.11, "quadratic": 5}, "general", [3, 3, 2]),
        # One row holds the whole gain, which no test of significance could confirm.
        ({"general": 1.0, "quadratic": [0.9, 0.9, 0.9, 3]}, "general", [3, 3]),
    ],
)
def test_the_race_keeps_the_best_and_drops_losers_early(losses, expected, folds_run):
    field = [selection.Candidate(Form(), name) for name in losses]

    def run_fold(candidate, fold):
        candidate.losses.append(np.broadcast_to(losses[candidate.structure], 4))

    assert selection.race(field, 3, run_fold, noisy=False).structure == expected
    assert [len(candidate.losses) for candidate in field] == folds_run


def test_the_seed_decides_everything(plans, tmp_path):
    for name, seed in (("one", 1), ("again", 1), ("other", 2)):
        model = FlowNetRegressor(epochs=3, random_state=seed).fit(plans[COLUMNS], plans.cost)
        model.save(tmp_path / name)
    one, again, other = ((tmp_path / name).read_bytes() for name in ("one", "again", "other"))
    assert one == again != other


def test_saving_and_pickling_keep_the_model_exactly(model, plans, tmp_path):
    model.save(tmp_path / "model")
    for copy in (FlowNetRegressor.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(plans[COLUMNS]).tolist() == model.predict(plans[COLUMNS]).tolist()
        assert copy.minimize("a <= 5").x == model.minimize("a <= 5").x
        assert copy.get_params() == model.get_params()
        assert copy.report_.validation == model.report_.validation
        assert copy.feature_names_in_.tolist() == COLUMNS


def test_a_file_of_format_1_opens_whole():
    model = FlowNetRegressor.load(FORMATS / "flownet.model.v1.safetensors")
    row = pd.DataFrame([{"a": 3, "b": 7, "size": 10, "share": 0.25, "site": 4}])
    assert model.predict(row)[0] == pytest.approx(1.1040470821836796, rel=1e-9)
    optimum = model.minimize()
    assert optimum.x["a"] + optimum.x["b"] == 10
    assert (optimum.x["size"], optimum.x["site"]) == (10, 4)
    assert (model.log_target, model.levels, len(model.history_.epoch)) == (True, ("size",), 100)


def test_a_file_of_format_2_opens_whole():
    model = FlowNetRegressor.load(FORMATS / "flownet.model.v2.safetensors")
    row = pd.DataFrame([{"size": 30, "workers": 4}])
    assert model.predict(row)[0] == pytest.approx(6.410966994661081, rel=1e-9)
    assert (model.report_.ranked, model.report_.logarithm) == (["size"], True)
    assert model.minimize().x == {"size": 100, "workers": 5}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("network.tail", lambda array: array + 1_000),
        ("network.cost", lambda array: -array),
        ("network.capacity", lambda array: np.minimum(array, 1)),
        ("network.matrix", lambda array: array[1:]),
        ("x", lambda array: array[:, 1:]),
        ("unseen", lambda array: array * np.nan),
    ],
)
def test_a_file_with_a_sound_checksum_and_unsound_content_is_refused(
    models, tmp_path, name, change
):
    path, kind = tmp_path / "model", "flownet.model"
    models["general"].save(path)
    with open_artifact(path, kind=kind, newest_version=4) as saved:
        arrays = saved.arrays | {name: change(saved.arrays[name])}
    save_artifact(path, kind=kind, format_version=4, settings=saved.settings, arrays=arrays)
    with pytest.raises(InputError, match="damaged"):
        FlowNetRegressor.load(path)


def test_an_interrupted_fit_resumes_without_repeating_work(plans, tmp_path, monkeypatch):
    trained, train = [], selection.train

    def counted(start, structure, *arguments, **options):
        trained.append(structure)
        if len(trained) == 2:
            raise KeyboardInterrupt
        return train(start, structure, *arguments, **options)

    x, y = plans[COLUMNS], plans.cost
    monkeypatch.setattr(selection, "train", counted)
    with pytest.raises(KeyboardInterrupt):
        FlowNetRegressor(epochs=3).fit(x, y, checkpoint=tmp_path)
    with pytest.raises(InputError, match="other settings"):
        FlowNetRegressor(epochs=3).fit(x, y * 2, checkpoint=tmp_path)
    resumed = FlowNetRegressor(epochs=3).fit(x, y, checkpoint=tmp_path).report_.candidates
    in_two_parts = len(trained)
    assert resumed == FlowNetRegressor(epochs=3).fit(x, y).report_.candidates
    assert in_two_parts == len(trained) - in_two_parts + 1  # only the interrupted run is repeated


@pytest.mark.parametrize(("factor", "shift"), [(1_000, 0), (1, 10**9), (1e-9, 0)])
def test_a_columns_units_do_not_matter(models, plans, factor, shift):
    x = plans[COLUMNS] * [factor, factor, 1] + shift
    model = FlowNetRegressor("general", epochs=60, continuous=["a", "b"] if factor < 1 else ())
    assert (
        model.fit(x, plans.cost).report_.validation.nmse
        < 3 * models["general"].report_.validation.nmse
    )
    optimum = model.minimize(f"a + b <= {8 * factor + 2 * shift}")
    assert optimum.x["a"] + optimum.x["b"] <= (8 + 1e-6) * factor + 2 * shift
    assert (optimum.x["a"] - shift) / factor == pytest.approx(6, abs=1)


def test_maximize_mirrors_minimize(models, plans):
    gain = FlowNetRegressor("stiff", epochs=60, maximize=True).fit(plans[COLUMNS], -plans.cost)
    best, least = gain.minimize("a <= 5"), models["stiff"].minimize("a <= 5")
    assert (best.x, best.predicted) == (least.x, -least.predicted)
    assert best.bound >= best.predicted
    assert best.best_observed["observed"] == -least.best_observed["observed"]


def test_weights_decide_between_conflicting_rows(plans):
    x, y = pd.concat([plans[COLUMNS]] * 2), np.append(plans.cost, plans.cost + 50)
    for structure in ("stiff", "quadratic"):
        model = FlowNetRegressor(structure, epochs=30).fit(x, y, np.repeat([1, 1e-3], len(plans)))
        assert np.mean(model.predict(plans[COLUMNS]) - plans.cost) == pytest.approx(0, abs=1)


def test_levels_and_a_log_target_suit_a_tuning_table():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {"rate": rng.choice([0.001, 0.01, 0.1, 1.0], 200), "depth": rng.integers(1, 9, 200)}
    )
    y = np.exp((np.log10(x.rate) + 2) ** 2 + 0.2 * (x.depth - 5) ** 2)
    model = FlowNetRegressor("quadratic", levels=["rate"], log_target=True).fit(x, y)
    np.testing.assert_allclose(model.predict(x), y, rtol=0.1)
    assert model.minimize().x == {"rate": 0.01, "depth": 5}
    assert model.minimize().predicted == pytest.approx(1, rel=0.05)
    assert model.minimize(bounds={"rate": (0.02, 5)}).x["rate"] == 0.1
    assert model.minimize(bounds={"rate": 0.02}).status == "infeasible"
    with pytest.raises(InputError, match="bounds only"):
        model.minimize("rate + depth <= 4")


@pytest.mark.parametrize(
    "parameters",
    [
        {"structure": "genral"},
        {"hidden": 8},
        {"hidden": (0,)},
        {"epochs": 0},
        {"batch_size": 1.5},
        {"learning_rate": -1},
        {"validation_fraction": 0},
        {"validation_fraction": 1},
        {"loss": "absolute"},
        {"continuous": ["d"]},
        {"continuous": ["a"], "levels": ["a"]},
        {"continuous": ["a"], "structure": "mconvex"},
        {"random_state": -1},
    ],
)
def test_bad_parameters_are_refused(plans, parameters):
    with pytest.raises(InputError):
        FlowNetRegressor(**parameters).fit(plans[COLUMNS], plans.cost)


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        FlowNetRegressor().minimize()


def test_the_estimator_never_imports_torch():
    script = (
        "import sys; from postprint.optimization.flownet import FlowNetRegressor as F; "
        "F(epochs=1).fit([[i] for i in range(30)], range(30)).minimize(); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_a_candidate_in_the_first_format_is_resumed_and_not_trained_again(tmp_path, monkeypatch):
    x = np.array([[a, b] for a in range(8) for b in range(8)])
    y = ((x - 3) ** 2).sum(axis=1)
    (tmp_path / "mconvex.safetensors").write_bytes(
        (FORMATS / "flownet.candidate.v1.safetensors").read_bytes()
    )
    monkeypatch.setattr(selection, "train", None)
    with pytest.warns(PostprintWarning):  # it was trained for two epochs
        model = FlowNetRegressor("mconvex", epochs=2).fit(x, y, checkpoint=tmp_path)
    assert model.predict([[0, 0], [3, 3]]) == pytest.approx([4.315404, 9.283793], rel=1e-6)
