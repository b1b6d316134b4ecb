import numpy as np
import pytest

from postprint.claims import NotMeasured, Run
from postprint.forecasting.cgtfra.claims import claims, declarations, experiments, hosts
from postprint.forecasting.cgtfra.files import examples

BY_ID = {claim.id: claim for claim in claims}


def test_followers_repeat_their_drivers():
    table = examples.make_planted(0)
    assert (table.follower_2 - table.driver_2.shift(12)).std() == pytest.approx(0.3, abs=0.02)
    assert table.driver_2.autocorr() == pytest.approx(0.9, abs=0.02)


def test_a_trial_reports_consistent_figures_at_toy_size():
    row = experiments.score("planted", "cgtfra", 0, {"d_model": 8, "epochs": 1, "batch_size": 512})
    assert row["mae"] == pytest.approx(row["by_origin"]["mae"].sum() / (789 * 8 * 12))
    assert 0 <= row["weight_auroc"] <= 1
    assert row["kl"] > 0


def test_weights_are_not_learned_backwards():
    """From a graph that starts at random, this seed gives the planted edges the lowest weights."""
    options = {"epochs": 1, "d_model": 32, "lookback": 24, "learning_rate": 0.006}
    assert experiments.score("planted", "cgtfra", 208, options)["weight_auroc"] == 1


def test_upgrading_changes_what_a_host_learns():
    assert hosts.train_host("pre_norm", True, 0, 2) != hosts.train_host("pre_norm", False, 0, 2)


@pytest.mark.parametrize(("mse", "distance"), [(0.386, 0.0), (0.376, 0.01), (0.396, 0.01)])
def test_the_reproduction_can_miss_on_either_side(monkeypatch, mse, distance):
    rows = [{"seed": 0, "mse": mse + noise, "mae": 0.405} for noise in (-1e-4, 0, 1e-4)]
    monkeypatch.setattr(declarations, "_scores", lambda *_, **__: rows)
    case = BY_ID["reproduces_itransformer"].measure(Run()).cases["MSE"]
    np.testing.assert_allclose([case.value, *case.interval], distance, atol=3e-4)


def test_horizons_are_pooled_over_the_origins_that_they_share():
    def rows(error):
        return [
            {
                "horizon": h,
                "by_origin": {"count": [h] * (90 - h), "mse": [error * h * h] * (90 - h)},
            }
            for h in (2, 4)
        ]

    gap = declarations._gap(Run(), rows(1.0), rows(1.5), "mse")
    assert (gap.value, gap.n, gap.interval) == (-1.5, 86, (-2, -1))


def test_quick_leaves_the_long_benchmarks_alone():
    with pytest.raises(NotMeasured, match="--preset full"):
        BY_ID["beats_published_mse"].measure(Run())


@pytest.mark.public_data("bike_trips")
def test_the_bike_table_invents_no_empty_weekends():
    by_day = experiments.load_bikes().values.reshape(92, -1).sum(axis=1)
    assert by_day.min() > 100
