import numpy as np
import pytest
import torch
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

from postprint.forecasting.cgtfra import Forecaster
from postprint.forecasting.cgtfra.algorithm import smoothing
from postprint.forecasting.cgtfra.algorithm.blending import choose_weights
from postprint.forecasting.cgtfra.algorithm.grids import Frequency
from postprint.forecasting.cgtfra.algorithm.pretrained import Pretrained
from postprint.forecasting.cgtfra.algorithm.seasonal_ridge import simple_forecasts
from postprint.forecasting.cgtfra.algorithm.seasons import find_seasons, seasonal_shape


def wave(rows, period):
    return np.sin(2 * np.pi * np.arange(rows) / period)


@pytest.mark.parametrize(
    ("alias", "periods", "expected"),
    [
        ("1", [], ()),
        ("1", [12], (12,)),
        ("1", [24, 168], (24, 168)),
        ("h", [24], (24,)),
        ("30min", [48, 336], (48, 336)),
        ("D", [7], (7,)),
        ("D", [365.25], (7, 365.25)),
    ],
)
def test_planted_seasons_are_found_and_no_others(alias, periods, expected):
    noise = np.random.default_rng(0).normal(size=(2, 2_000))
    values = 0.3 * noise[0] + 0.02 * noise[1].cumsum() + sum(wave(2_000, x) for x in periods)
    assert find_seasons(values[:, None], Frequency.parse(alias), None) == expected


def test_a_seasons_shape_is_free_of_trend_and_noise():
    values = wave(24 * 6, 24) + np.arange(24 * 6) / 10
    noise = np.random.default_rng(0).normal(0, 0.3, (20, len(values)))
    np.testing.assert_allclose(seasonal_shape(values, 24), wave(24, 24), atol=1e-9)
    misses = [seasonal_shape(values + x, 24) - wave(24, 24) for x in noise]
    assert np.std(misses) < 0.7 * noise.reshape(20, 6, 24).mean(axis=1).std()  # the cycles' mean


def test_smoothing_forecasts_from_every_origin_as_statsmodels_does():
    values = wave(80, 4) + np.random.default_rng(0).normal(0.2, 0.3, 80).cumsum()
    rates, ends = np.array([0.5, 0.1, 0.2, 0.9]), np.array([61, 70, 80])
    found = smoothing._forecast(values, ends, 9, rates, (4.0,), is_sparse=False)
    start = smoothing._model(values, 61, smoothing._shapes(values[:61], (4.0,), 61)[1], True, False)
    states = {
        name: getattr(start, name)
        for name in ("initial_level", "initial_trend", "initial_seasonal")
    }
    for end, own in zip(ends, found, strict=True):
        oracle = ETSModel(values[:end], "add", "add", True, "add", 4, "known", **states)
        np.testing.assert_allclose(own, oracle.smooth(rates).forecast(9))


@pytest.mark.parametrize("seasons", [(), (7.0,), (52.18,), (7.0, 365.25), (24.0, 168.0)])
@pytest.mark.parametrize("horizon", [3, 400])
def test_simple_forecasts_read_nothing_from_their_origin_on(seasons, horizon):
    series, origin = np.random.default_rng(0).normal(size=1_300), np.array([800])
    whole, past = (simple_forecasts(x, origin, horizon, seasons) for x in (series, series[:800]))
    np.testing.assert_allclose(whole, past, atol=1e-12)


def test_weights_go_to_the_winner_as_evidence_grows():
    errors = np.ones((2, 10, 3, 4)) * np.array([[1, 1.3, 1], [1.3, 1, 9]])[:, None, :, None]
    little, much = (
        choose_weights(
            ["ridge", "cgtfra"], errors, np.zeros(3, bool), np.ones((2, 3), bool), horizons
        )
        for horizons in (1, 400)
    )
    assert 0.5 < little[0, 0] < 0.7
    assert little[:, 2].tolist() == [1, 0]
    assert much.tolist() == [[1, 0, 1], [0, 1, 0]]


@pytest.fixture
def chronos_folder(tmp_path):
    """A Chronos-Bolt model with a few random weights."""
    bolt = pytest.importorskip("chronos.chronos_bolt")
    from transformers import T5Config

    sizes = {
        "context_length": 64,
        "prediction_length": 8,
        "input_patch_size": 8,
        "input_patch_stride": 8,
    }
    config = T5Config(
        d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    config.chronos_config = {**sizes, "quantiles": [0.1, 0.5, 0.9], "use_reg_token": True}
    config.chronos_pipeline_class = "ChronosBoltPipeline"
    torch.manual_seed(0)
    bolt.ChronosBoltModelForForecasting(config).save_pretrained(tmp_path / "bolt")
    return tmp_path / "bolt"


def test_a_pretrained_model_forecasts_as_it_does_alone_and_joins_auto(chronos_folder, sales, tiny):
    sales.loc[190:, "jam"] = np.nan
    Forecaster(5, model="pretrained", pretrained=chronos_folder).fit(sales).save(
        chronos_folder / "m"
    )
    forecast = Forecaster.load(chronos_folder / "m").predict()
    pipeline = Pretrained(str(chronos_folder), torch.device("cpu")).pipeline
    expected = pipeline.predict(torch.tensor(sales.jam[:190].to_numpy()), 5)[0, 1]
    np.testing.assert_allclose(forecast.forecast[5:10], expected, atol=1e-4)
    report = Forecaster(5, pretrained=chronos_folder, **tiny).fit(sales).report_
    assert report.validation["blend"] < report.validation["pretrained"]
