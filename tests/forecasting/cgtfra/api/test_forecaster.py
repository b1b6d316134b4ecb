import re
import zoneinfo
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from postprint import InputError, UnavailableError
from postprint.core import extras
from postprint.core.artifacts import open_artifact, save_artifact
from postprint.forecasting import cgtfra
from postprint.forecasting.cgtfra import Forecaster
from postprint.forecasting.cgtfra.api import study
from postprint.forecasting.cgtfra.files import examples
from postprint.forecasting.cgtfra.options import CANDIDATES, MODELS

FORMATS = Path(__file__).parents[3] / "formats"


def test_a_forecast_is_dated_in_its_own_units_and_inside_its_intervals(sales):
    forecast = Forecaster(10, model="seasonal_naive").fit(sales).predict()
    assert list(forecast) == ["unique_id", "ds", "forecast", "lo_80", "hi_80", "lo_95", "hi_95"]
    milk = forecast[forecast.unique_id == "milk"]
    assert list(milk.ds) == list(pd.date_range("2024-07-19", periods=10))
    np.testing.assert_allclose(milk.forecast, [*sales.milk[-7:], *sales.milk[-7:-4]])
    assert (np.diff(forecast[["lo_95", "lo_80", "forecast", "hi_80", "hi_95"]]) > 0).all()


def test_fixed_intervals_are_quantiles_of_validation_errors():
    walk = pd.Series(np.random.default_rng(0).normal(size=1_000).cumsum())
    forecast = Forecaster(2, model="naive", intervals="fixed").fit(walk).predict(level=80)
    errors = sorted(abs(walk[at + 1] - walk[at - 1]) for at in range(850, 999))
    assert (forecast.hi_80 - forecast.forecast)[1] == pytest.approx(errors[119])  # 80% of 149 + 1


@pytest.mark.parametrize("model", sorted(set(MODELS) - {"pretrained"}))
def test_saving_is_exact_and_repeatable(sales, tiny, tmp_path, model):
    sales["date"] = sales.date.dt.tz_localize("Europe/Berlin")
    sales.loc[150:, "jam"] = np.nan
    fitted = Forecaster(5, model=model, **tiny).fit(sales)
    fitted.save(tmp_path / "a")
    loaded = Forecaster.load(tmp_path / "a", device="cpu")
    loaded.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    for forecast in (loaded.predict(), loaded.predict(sales)):
        pd.testing.assert_frame_equal(forecast, fitted.predict(), check_exact=True)
    if model in ("auto", "cgtfra", "itransformer"):
        for edges in (loaded.graph(), loaded.graph(sales)):
            pd.testing.assert_frame_equal(edges, fitted.graph(), check_exact=True)


def test_the_released_file_still_forecasts():
    forecaster = Forecaster.load(FORMATS / "cgtfra.model.v1.safetensors", device="cpu")
    forecast = forecaster.predict()
    assert forecast.ds[0].isoformat() == "2024-03-31T13:00:00+02:00"
    assert forecast.iloc[0, 2:].tolist() == pytest.approx(
        [18.2476, 14.6009, 21.8944, 14.2742, 22.2211], rel=1e-4
    )
    assert len(forecaster.graph()) == 2


def test_a_version_2_file_still_forecasts():
    """A blend, for 100 + 20 sin(weekday) + 80 on a promotion."""
    forecaster = Forecaster.load(FORMATS / "cgtfra.model.v2.safetensors", device="cpu")
    assert {share.model for share in forecaster.report_.blend} >= {
        "cgtfra",
        "ets",
        "seasonal_ridge",
    }
    assert forecaster.predict().forecast[:2].tolist() == pytest.approx([93.3425, 162.290], rel=1e-4)
    assert len(forecaster.graph()) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda settings, arrays: arrays.pop("network.head.bias"),
        lambda settings, arrays: arrays.update(scale=np.zeros(2)),
        lambda settings, arrays: arrays.update(history=arrays["history"][:2]),
        lambda settings, arrays: settings["names"].append("extra"),
        lambda settings, arrays: settings["recipe"].update(d_model=2**20),
        lambda settings, arrays: settings["report"].update(lookback=-1),
        lambda settings, arrays: settings["grid"].update(zone="Mars"),
        lambda settings, arrays: settings["grid"]["frequency"].update(count=0),
    ],
)
def test_an_inconsistent_file_is_refused(tmp_path, damage):
    with open_artifact(
        FORMATS / "cgtfra.model.v1.safetensors", kind="cgtfra.model", newest_version=1
    ) as saved:
        damage(saved.settings, saved.arrays)
    save_artifact(tmp_path / "m", **vars(saved))
    with pytest.raises(InputError, match="damaged"):
        Forecaster.load(tmp_path / "m")


@pytest.mark.parametrize("model", ["cgtfra", "ridge"])
def test_rescaling_a_series_rescales_its_forecast_alone(sales, tiny, model):
    before, after = (
        Forecaster(5, model=model, **tiny).fit(table).predict().set_index(["unique_id", "ds"])
        for table in (sales, sales.assign(jam=1e-9 * sales.jam + 3e-9))
    )
    after.loc["jam"] = (after.loc["jam"].to_numpy() - 3e-9) / 1e-9
    np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-4)


def test_the_seed_alone_decides_and_torchs_own_is_untouched(sales, tiny):
    forecasts = []
    for seed in (0, 0, 1):
        state = torch.manual_seed(len(forecasts)).get_state()
        forecasts.append(
            Forecaster(5, model="cgtfra", seed=seed, **tiny).fit(sales).predict().forecast
        )
        assert torch.equal(torch.get_rng_state(), state)
    assert forecasts[0].equals(forecasts[1])
    assert not forecasts[0].equals(forecasts[2])


@pytest.mark.parametrize("model", ["auto", "cgtfra", "ridge"])
def test_a_constant_series_stays_constant(sales, tiny, model):
    forecast = Forecaster(5, model=model, **tiny).fit(sales.assign(jam=0.1, milk=0)).predict()
    assert set(forecast.iloc[5:10, 2:].to_numpy().flat) == {0.1}
    assert set(forecast.iloc[10:, 2:].to_numpy().flat) == {0}


def test_one_short_series_has_a_forecast_and_an_empty_graph(sales, codes):
    months = sales.bread[:36].set_axis(pd.period_range("2021-01", periods=36, freq="M"))
    forecaster = Forecaster(12, d_model=8, epochs=2).fit(months)
    forecast = forecaster.predict()
    assert forecast.ds.iloc[-1] == pd.Timestamp("2024-12-01")
    assert np.diff(forecast.hi_95 - forecast.forecast).min() > -1e-9
    assert forecaster.graph().shape == (0, 4)
    assert "short_validation" in codes()


@pytest.mark.parametrize(("horizon", "lookback"), [(1, None), (12, None), (40, None), (5, 50)])
def test_too_few_rows_says_how_many_would_do(sales, horizon, lookback):
    forecaster = Forecaster(horizon, lookback, model="ridge")
    with pytest.raises(InputError, match="found 4") as caught:
        forecaster.fit(sales[:4])
    needed = int(re.search(r"needs (\d+) rows", str(caught.value))[1])
    assert forecaster.fit(sales[:needed]).report_.n_rows == needed
    with pytest.raises(InputError, match=f"needs {needed} rows"):
        forecaster.fit(sales[: needed - 1])


def test_a_winning_baseline_is_named_and_auto_beats_the_network(sales, tiny, codes):
    chosen = Forecaster(5, **tiny).fit(sales)
    scores = chosen.report_.validation
    assert set(scores) == {*CANDIDATES, "blend"}
    assert list(scores.values()) == sorted(scores.values())
    assert scores["blend"] < scores["ridge"] < scores["cgtfra"]
    assert sum(share.weight for share in chosen.report_.blend) == pytest.approx(1)
    assert "baseline_wins" not in codes()
    with pytest.warns(UserWarning, match="ridge beat cgtfra.*model='auto'"):
        network = Forecaster(5, model="cgtfra", **tiny).fit(sales)
    assert chosen.graph().equals(network.graph())
    with pytest.raises(InputError, match="no graph"):
        Forecaster(5, model="ridge").fit(sales).graph()


def test_planted_edges_are_found_and_auto_uses_them(codes):
    table = examples.make_planted(0, rows=1_212)[["driver_1", "driver_2", "follower_1"]]
    forecaster = Forecaster(12, 24, d_model=32, epochs=3, learning_rate=0.006).fit(table[:1_200])
    first, second = forecaster.graph(top=2).itertuples()
    assert (first.source, first.target) == ("driver_1", "follower_1")
    assert first.influence > 0.5 > 0.2 > second.influence
    assert (
        np.abs(forecaster.predict().forecast[24:] - table.driver_1[1_188:1_200].values).mean() < 0.3
    )

    # Without its driver's last rows the follower cannot be told so closely, and the bands say so.
    late = table[:1_200].assign(driver_1=table.driver_1[:1_190])
    wide, narrow = (
        x.hi_80[35] - x.lo_80[35] for x in (forecaster.predict(late), forecaster.predict())
    )
    assert (wide > 3 * narrow, "series_refitted" in codes()) == (True, True)


def test_with_many_series_only_heavy_edges_get_an_influence(tiny):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 51)))
    edges = Forecaster(2, model="cgtfra", **tiny).fit(table).graph()
    measured = set(edges.dropna().source)
    assert (len(edges), measured) == (51 * 50, set(edges.nlargest(20, "weight").source))


def test_too_many_series_leave_the_baselines(sales, monkeypatch, codes):
    monkeypatch.setattr(study, "MANY_SERIES", 1)
    monkeypatch.setattr(study, "MOST_SERIES", 2)
    with pytest.raises(InputError, match="use a baseline"):
        Forecaster(5, model="cgtfra").fit(sales)
    assert "cgtfra" not in Forecaster(5, model="auto").fit(sales).report_.validation
    assert "many_series" in codes()


def test_a_series_that_ends_early_is_pointed_out(sales):
    sales.loc[195:, "jam"] = np.nan
    with pytest.warns(UserWarning, match="last row has no value for jam"):
        Forecaster(2, model="ridge").fit(sales).predict()


def test_python_values_serve_as_options(sales):
    table = sales.set_index("date").set_axis(range(3), axis=1)
    zone = zoneinfo.ZoneInfo("Asia/Tokyo")
    forecast = (
        Forecaster(1, model="naive").fit(table, value_col=0, timezone=zone).predict(level={90})
    )
    [row] = forecast.itertuples()
    assert (row.unique_id, row.ds) == ("0", pd.Timestamp("2024-07-19", tz=zone))
    assert row.lo_90 < row.forecast == pytest.approx(sales.bread[199])


def test_a_newer_table_moves_the_origin(sales, codes):
    forecaster = Forecaster(1, model="naive").fit(sales[:150])
    sales.loc[160:, "jam"] = np.nan
    forecast = forecaster.predict(sales, level=None)
    assert list(forecast.ds.dt.strftime("%m-%d")) == ["07-19", "06-09", "07-19"]
    np.testing.assert_allclose(forecast.forecast, sales.ffill().iloc[-1, 1:].astype(float))
    assert {"stale_series", "origin_seen"} & codes() == {"stale_series"}
    forecaster.predict(sales[:149])
    assert "origin_seen" in codes()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.rename(columns={"jam": "honey"}), "Missing: jam. Extra: honey."),
        (lambda t: t[:5], "reads 14 rows, found 5"),
        (lambda t: t[::7], "7 times further apart"),
        (lambda t: t.assign(date=pd.date_range("2024", periods=200, freq="h")), "off the grid"),
        (lambda t: t.drop(columns="date"), "step numbers"),
        (lambda t: t.assign(jam=1e30 * t.jam), "far outside"),
        (lambda t: t.to_numpy(), "DataFrame"),
    ],
)
def test_another_kind_of_table_is_refused_at_prediction(sales, tiny, change, message):
    with pytest.raises(InputError, match=message):
        Forecaster(5, model="cgtfra", **{**tiny, "epochs": 1}).fit(sales).predict(change(sales))


@pytest.mark.parametrize(
    "options",
    [
        *({"horizon": 0}, {"horizon": 2.5}, {"lookback": 1}, {"model": "arima"}, {"d_model": 12}),
        *({"model": "pretrained"}, {"pretrained": "a/b", "model": "ridge"}),
        *({"parts": ["fft"]}, {"learning_rate": float("nan")}, {"align_weight": -1}, {"seed": -1}),
    ],
    ids=str,
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Forecaster(**{"horizon": 5, **options})


def test_an_unfitted_forecaster_says_so():
    with pytest.raises(InputError, match="not fitted"):
        Forecaster(5).predict()


@pytest.mark.parametrize("name", cgtfra.__all__)
def test_without_torch_every_name_gives_the_install_command(monkeypatch, name):
    monkeypatch.setattr(extras, "is_importable", lambda module: False)
    with pytest.raises(UnavailableError, match="pip install"):
        cgtfra.__getattr__(name)
