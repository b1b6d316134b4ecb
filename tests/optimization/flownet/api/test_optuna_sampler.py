import math
import pickle

import numpy as np
import pytest

optuna = pytest.importorskip("optuna")
published = pytest.importorskip("optuna.testing.pytest_samplers")

from postprint.optimization.flownet import FlowNetSampler  # noqa: E402

optuna.logging.set_verbosity(optuna.logging.ERROR)


class TestAsOptunaPublishes(
    published.BasicSamplerTestCase,
    published.RelativeSamplerTestCase,
    published.SingleOnlySamplerTestCase,
):
    @pytest.fixture
    def sampler(self):
        return lambda: FlowNetSampler(seed=0, n_startup_trials=8)


def new_study(**options):
    return optuna.create_study(sampler=FlowNetSampler(seed=0), **options)


def bowl(trial):
    return (trial.suggest_int("a", 0, 60) - 41) ** 2 + (trial.suggest_int("b", 0, 60) - 17) ** 2


def test_every_kind_of_parameter_is_tuned_for_a_gain():
    def gain(trial):
        return -(
            (math.log10(trial.suggest_float("rate", 1e-8, 1, log=True)) + 5) ** 2
            + math.log2(trial.suggest_int("width", 1, 4096, log=True) / 32) ** 2 / 2
            + 20 * (trial.suggest_float("drop", 0, 0.9, step=0.1) - 0.3) ** 2
            + abs(math.log2(trial.suggest_categorical("batch", [64, 8, 256, 16]) / 16))
            + 3 * (trial.suggest_categorical("norm", ["batch", None, "layer"]) is not None)
        )

    study = new_study(direction="maximize")
    study.optimize(gain, n_trials=35)
    assert study.best_value > -0.5
    assert (study.best_params["norm"], study.best_params["batch"]) == (None, 16)


def test_conditional_parameters_are_tuned():
    def cost(trial):
        if trial.suggest_categorical("kind", ["tree", "line"]) == "line":
            return 5 + trial.suggest_float("penalty", 0, 1)
        depth = trial.suggest_int("depth", 1, 30)
        return (depth - 21) ** 2 / 40 + (trial.suggest_float("leaf", 0, depth) - 4) ** 2 / 10

    study = new_study()
    study.optimize(cost, n_trials=35)
    assert study.best_value < 0.05


def test_a_moved_range_keeps_what_was_learned():
    study = new_study()
    study.optimize(lambda trial: (trial.suggest_float("x", 0, 10) - 12) ** 2, n_trials=10)
    study.optimize(lambda trial: (trial.suggest_float("x", 11, 20) - 12) ** 2, n_trials=7)
    assert study.best_params["x"] == pytest.approx(12, abs=0.2)


@pytest.mark.parametrize("way", ["raises", "infinite", "pruned", "constraint"])
def test_trials_that_go_wrong_are_avoided(way):
    def cost(trial):
        value = bowl(trial)
        if trial.params["b"] <= 25:
            return value
        if way == "constraint":
            trial.set_constraint("memory", 1.0)
            return -1.0
        if way == "pruned":
            trial.report(value, 0)
            raise optuna.TrialPruned
        return math.inf if way == "infinite" else 1 / 0

    study = new_study()
    study.optimize(cost, n_trials=22, catch=[ZeroDivisionError])
    assert 0 <= study.best_value <= 20
    assert sum(trial.params["b"] > 25 for trial in study.trials[12:]) <= 3


def test_an_enqueued_value_is_planned_around():
    study = new_study()
    study.optimize(lambda t: (t.suggest_float("a", 0, 1) - t.suggest_float("b", 0, 1)) ** 2, 16)
    for _ in range(3):
        study.enqueue_trial({"b": 0.45})
    study.optimize(lambda t: (t.suggest_float("a", 0, 1) - t.suggest_float("b", 0, 1)) ** 2, 3)
    assert min(abs(trial.params["a"] - 0.45) for trial in study.trials[-3:]) < 0.05


def test_trials_that_run_at_once_differ():
    study = new_study()
    study.optimize(bowl, n_trials=12)
    trials = [study.ask() for _ in range(4)]
    planned = {tuple(trial.relative_params.values()) for trial in trials[:2]}  # not yet stored
    for trial in trials:
        bowl(trial)
    assert len(planned) == 2
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 16
    study.optimize(bowl, n_trials=8, n_jobs=2)
    assert study.best_value <= 10


@pytest.mark.parametrize("kind", ["sqlite", "journal"])
def test_a_stored_study_goes_on_as_if_never_stopped(tmp_path, kind):
    storage = f"sqlite:///{tmp_path}/study.db"
    if kind == "journal":
        backend = optuna.storages.journal.JournalFileBackend(str(tmp_path / "study.log"))
        storage = optuna.storages.JournalStorage(backend)
    first, whole = new_study(storage=storage), new_study()
    first.optimize(bowl, n_trials=11)
    sampler = pickle.loads(pickle.dumps(first.sampler))
    second = optuna.load_study(study_name=first.study_name, storage=storage, sampler=sampler)
    second.optimize(bowl, n_trials=2)
    whole.optimize(bowl, n_trials=13)
    assert [trial.params for trial in second.trials] == [trial.params for trial in whole.trials]


def test_reseeding_changes_the_draws():
    one, other = new_study(), new_study()
    other.sampler.reseed_rng()
    assert not np.isclose(*(study.ask().suggest_float("x", 0, 1) for study in (one, other)), 0, 0)
