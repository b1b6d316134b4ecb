import itertools
import signal

import numpy as np
import pytest
import torch

from postprint.forecasting.cgtfra import Forecaster, backtest
from postprint.forecasting.cgtfra.algorithm import training
from postprint.forecasting.cgtfra.algorithm.predictors import Neural
from postprint.forecasting.cgtfra.algorithm.scoring import Errors
from postprint.forecasting.cgtfra.algorithm.training import Training
from postprint.forecasting.cgtfra.algorithm.windows import FIT_SHARES
from postprint.forecasting.cgtfra.api.study import Study
from postprint.forecasting.cgtfra.claims.experiments import open_study
from postprint.forecasting.cgtfra.files.reading import read_panel
from postprint.forecasting.cgtfra.options import ForecastOptions, Layout


@pytest.fixture
def steps(monkeypatch):
    """The batches trained on. Ctrl-C comes once, when there are `stop_at` of them."""

    class Steps(list):
        stop_at = None

    taken, step = Steps(), Training.step

    def counted(self, batch):
        if len(taken) == taken.stop_at:
            taken.stop_at = None
            signal.raise_signal(signal.SIGINT)
        taken.append(batch)
        step(self, batch)

    monkeypatch.setattr(Training, "step", counted)
    return taken


def test_the_default_schedules():
    long, short = (
        ForecastOptions(horizon=96).recipe("cgtfra", windows=n, dated=True) for n in (4000, 3999)
    )
    assert list(map(long.rate, range(long.epochs))) == [5e-4, 5e-4, 2.5e-4, 1.25e-4]
    assert list(map(short.rate, range(3))) == pytest.approx([1e-3, 9e-4, 8.1e-4])
    lookbacks = [
        ForecastOptions(horizon=6).choose_lookback(*x)
        for x in (
            ((), 999),
            ((24,), 999),
            ((96,), 9999),
            ((12,), 36),
            ((48, 336), 9999),
            ((7, 365.25), 9999),
        )
    ]
    assert lookbacks == [12, 96, 336, 7, 336, 28]


def test_a_split_batch_has_the_gradients_of_a_whole_one():
    study, gradients = open_study("planted", 0, d_model=8), []
    study.windows.observed[0, 50:70] = np.nan
    recipe = study.options.recipe("cgtfra", windows=1, dated=False)
    for chunk in (32, 5):
        model = Neural(8, 48, 12, recipe, torch.device("cpu"))
        model.network.chunk = chunk
        Training(model, study.windows, study.split).accumulate_gradients(np.arange(120, 152))
        gradients.append([each.grad for each in model.network.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("stop_at", [16, 19])  # within an epoch, and in the last batch
def test_an_interrupted_fit_resumes_exactly(sales, tiny, steps, cache, stop_at):
    expected = Forecaster(5, model="cgtfra", **tiny).fit(sales).predict()
    assert len(steps) == 10
    steps.stop_at = stop_at
    with pytest.raises(KeyboardInterrupt):
        Forecaster(5, model="cgtfra", **tiny).fit(sales)
    assert Forecaster(5, model="cgtfra", **tiny).fit(sales).predict().equals(expected)
    assert len(steps) == 20
    assert not list((cache / "cgtfra").iterdir())


@pytest.mark.parametrize("change", ["data", "option", "damage"])
def test_a_checkpoint_of_anything_else_is_not_resumed(sales, tiny, steps, cache, change):
    steps.stop_at = 7
    with pytest.raises(KeyboardInterrupt):
        Forecaster(5, model="cgtfra", **tiny).fit(sales)
    [saved] = cache.glob("cgtfra/*/cgtfra")
    if change == "damage":
        saved.write_bytes(saved.read_bytes()[:-9])
    sales.loc[3, "jam"] += change == "data"
    Forecaster(5, model="cgtfra", seed=int(change == "option"), **tiny).fit(sales)
    assert len(steps) == 18


def test_a_backtest_keeps_its_finished_networks(sales, tiny, steps):
    steps.stop_at = 8
    with pytest.raises(KeyboardInterrupt):
        backtest(sales, 5, ["cgtfra", "itransformer"], **tiny)
    backtest(sales, 5, ["cgtfra", "itransformer"], **tiny)
    assert len(steps) == 16


def test_an_unwritable_cache_does_not_stop_a_fit(sales, tiny, cache, codes):
    (cache / "cgtfra").touch()
    assert len(Forecaster(5, model="cgtfra", **tiny).fit(sales).predict()) == 15
    assert "no_checkpoint" in codes()


def test_training_stops_after_three_worse_epochs_and_keeps_the_best(
    sales, tiny, steps, monkeypatch
):
    expected = Forecaster(5, model="cgtfra", **tiny).fit(sales).predict()
    losses = itertools.chain([2, 1], itertools.repeat(1.5))
    monkeypatch.setattr(
        training,
        "measure_errors",
        lambda *_: Errors(None, np.array([[1], [next(losses)], [0]]), None),
    )
    assert (
        Forecaster(5, model="cgtfra", **{**tiny, "epochs": 9}).fit(sales).predict().equals(expected)
    )
    assert len(steps) == 10 + 5 * 5


def test_a_refit_goes_on_over_all_rows_and_leaves_the_graphs_network_alone(sales, tiny, steps):
    tiny.pop("device")
    study = Study(
        read_panel(sales, Layout()), ForecastOptions(horizon=5, **tiny), FIT_SHARES, "cpu"
    )
    before = study.fitted("cgtfra").predict(study.windows, study.origins)
    after = study.refitted("cgtfra").predict(study.windows, study.origins)
    assert sorted(np.concatenate(steps[10:])) == list(range(14, 196))
    assert not np.array_equal(before, after)
    np.testing.assert_array_equal(
        study.fitted("cgtfra").predict(study.windows, study.origins), before
    )


def test_an_epoch_draws_a_bounded_number_of_windows(sales, tiny, steps, monkeypatch):
    monkeypatch.setattr(training, "EPOCH_WINDOWS", 20)
    Forecaster(5, model="cgtfra", **tiny).fit(sales)
    assert [len(set(batch)) for batch in steps] == [20, 20]
    assert set(steps[0]) != set(steps[1])
