import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model

from postprint import InputError
from postprint.datasets import locate
from postprint.forecasting.cgtfra import backtest
from postprint.forecasting.cgtfra.algorithm.scoring import estimate_gap
from postprint.forecasting.cgtfra.api.study import Study
from postprint.forecasting.cgtfra.files.reading import read_panel
from postprint.forecasting.cgtfra.options import ForecastOptions, Layout


def study_of(table, **options):
    options.pop("device", None)
    return Study(
        read_panel(table, Layout()), ForecastOptions(horizon=5, **options), (0.7, 0.1, 0.2), "cpu"
    )


@pytest.fixture
def gappy(sales):
    values = sales.set_index("date")
    values = values.mask(np.random.default_rng(1).random(values.shape) < 0.1)
    values.iloc[:30, 1] = np.nan
    values.iloc[0, 0], values.iloc[-1] = 50, sales.iloc[-1, 1:].astype(float)
    return values


def test_ridge_matches_scikit_learn_at_each_step_despite_gaps(gappy):
    standard = (gappy - gappy[:140].mean()) / gappy[:140].std(ddof=0)
    weights = study_of(gappy, lookback=10, season=1).fitted("ridge").weights
    for step in range(5):
        rows = np.array(
            [
                [
                    *standard[name].ffill().fillna(0).iloc[at - 10 : at],
                    standard[name].iloc[at + step],
                ]
                for name in standard
                for at in range(10, 136)
                if standard[name].iloc[:at].notna().any()
            ]
        )
        rows = rows[~np.isnan(rows[:, -1])]
        rows -= rows[:, :-1].mean(axis=1, keepdims=True)
        oracle = linear_model.Ridge(alpha=1, fit_intercept=False).fit(rows[:, :-1], rows[:, -1])
        np.testing.assert_allclose(weights[:, step], oracle.coef_, atol=1e-9)


def test_scores_match_a_plain_loop(gappy):
    found = backtest(gappy, 5, ["naive", "ridge"], season=1)
    training, filled = gappy[:140], gappy.ffill()
    errors = pd.DataFrame(
        [filled.iloc[at - 1] - gappy.iloc[at + step] for at in range(160, 196) for step in range(5)]
    ).abs()
    standard = errors / training.std(ddof=0)
    score, ridge = found.scores
    assert (found.n_origins, found.best) == (36, min(found.scores, key=lambda s: s.mae).model)
    assert score.mae == pytest.approx(np.nanmean(standard))
    assert score.mse == pytest.approx(np.nanmean(standard**2))
    assert score.mase == pytest.approx((errors.mean() / training.diff().abs().mean()).mean())
    assert score.difference.value == pytest.approx(score.mae - ridge.mae)
    assert score.mse_difference.value == pytest.approx(score.mse - ridge.mse)
    assert [row["mae"] for row in found.per_series[:3]] == pytest.approx(list(standard.mean()))


@pytest.mark.public_data("ett")
def test_the_known_etth1_scores():
    path = locate("ett") / "ETTh1.csv.gz"
    found = backtest(path, 96, ["naive", "seasonal_naive"], "ett-hour", lookback=96, level=None)
    assert found.n_origins == 2_785
    figures = found.table()[["mse", "mae"]].round(4).to_numpy().tolist()
    assert figures == [[1.2944, 0.7132], [0.5122, 0.4333]]


@pytest.mark.parametrize("model", ["auto", "itransformer"])
@pytest.mark.parametrize("origin", [160, 175])
def test_nothing_after_an_origin_changes_its_forecast_or_intervals(gappy, tiny, model, origin):
    gappy.iloc[origin - 3 : origin + 2, 2] = np.nan  # a gap across the origin
    gappy["late"] = np.where(np.arange(200) >= 150, np.arange(200.0) % 3, np.nan)
    changed = gappy.copy()
    changed.iloc[origin:] = 1e4 * np.random.default_rng(2).normal(size=(200 - origin, 4))
    results = []
    for table in (gappy, changed):
        study, at = study_of(table, **tiny), np.array([origin, 190])
        names, intervals = (
            {model, *study.candidates} if model == "auto" else {model},
            study.intervals(model),
        )
        centers = np.stack(
            [study.fitted(name).predict(study.windows, at) for name in sorted(names)]
        )
        centers = study.windows.finish(centers, at)
        upper = centers + intervals.half_width(80) * intervals.stretch(
            study.windows, at, centers[0]
        )
        results.append(study.scaling.restore(np.stack([centers, upper])[:, :, 0]))
    assert np.isfinite(results[0]).all()
    np.testing.assert_allclose(*results, rtol=1e-9)


@pytest.mark.parametrize("kind", ["scaled", "fixed"])
def test_intervals_cover_as_promised_on_random_walks(kind):
    walks = pd.DataFrame(np.random.default_rng(0).normal(size=(3_000, 12)).cumsum(axis=0))
    [score] = backtest(walks, 3, ["naive"], level=(30, 80, 85, 95), intervals=kind).scores
    expected = {"30": 0.3, "80": 0.8, "85": 0.85, "95": 0.95}
    assert score.coverage == pytest.approx(expected, abs=0.02)


def test_intervals_hold_up_with_three_validation_windows():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(36, 150)).cumsum(axis=0))
    [score] = backtest(noise, 2, ["naive"], intervals="fixed").scores
    assert score.coverage == pytest.approx({"80": 0.8, "95": 0.95}, abs=0.06)


def test_scaled_intervals_follow_growing_noise():
    steps = np.random.default_rng(0).normal(size=(1_000, 6)) * np.geomspace(1, 100, 1_000)[:, None]
    scaled, fixed = (
        backtest(pd.DataFrame(steps), 3, ["naive"], lookback=30, intervals=kind).scores[0].coverage
        for kind in ("scaled", "fixed")
    )
    assert scaled["95"] > fixed["95"] + 0.1


def test_the_block_bootstrap_allows_for_overlapping_windows():
    noise = np.random.default_rng(0).normal(size=4_019)
    overlapping = np.convolve(noise, np.ones(20) / 20, "valid")[None]
    low, high = estimate_gap(overlapping, np.ones(4_000), block=20, seed=0).interval
    # Blocks as long as the overlap see two thirds of the mean's true variance, which is 1 / n.
    assert (high - low) / 2 == pytest.approx(1.96 * np.sqrt(2 / 3 / 4_000), rel=0.15)
    runs = overlapping + np.array([[-1], [0], [1]])
    assert np.ptp(estimate_gap(runs, np.ones(4_000), block=20, seed=0).interval) > 1


def test_three_dozen_rows_can_be_backtested(sales, codes):
    found = backtest(sales[:36], 6, ["auto", "naive"], d_model=8, epochs=1)
    assert (found.n_origins, found.scores[0].difference.interval) == (2, None)
    assert found.model == found.scores[0].fitted != "auto"
    assert found.scores[0].validation_mae <= found.scores[1].validation_mae
    assert {"split_adjusted", "short_test"} <= codes()


def test_a_series_that_starts_in_the_test_rows_is_left_out(sales, codes):
    sales.loc[:170, "jam"] = np.nan
    assert backtest(sales, 5, ["naive"]).n_series == 2
    assert "late_series" in codes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": (0.7, 0.2, 0.2)}, "add up to 1"),
        ({"split": "ett_hour"}, "14,400 rows"),
        ({"models": ["rige"]}, 'Did you mean "ridge"'),
        ({"models": []}, "none was named"),
        ({"look_back": 3}, 'Did you mean "lookback"'),
        ({"level": 0.95}, "percentage"),
    ],
)
def test_bad_options_are_explained(sales, options, message):
    with pytest.raises(InputError, match=message):
        backtest(sales, 5, **options)


def test_a_part_with_no_values_is_explained(sales):
    with pytest.raises(InputError, match="validation rows, 2024-05-20 to 2024-06-08"):
        backtest(sales.drop(range(135, 165)), 5, ["naive"])


def test_model_is_pointed_to_models(sales):
    with pytest.raises(InputError, match="Give models="):
        backtest(sales, 2, model="ridge")
