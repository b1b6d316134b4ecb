"""Tables whose right forecast is known, as people have them."""

import numpy as np
import pandas as pd
import pytest

from postprint import InputError
from postprint.forecasting.cgtfra import Forecaster

# `auto`, with a network too small to cost anything.
BRIEF = {"d_model": 8, "layers": 1, "epochs": 1, "batch_size": 512, "device": "cpu"}


@pytest.fixture
def random():
    return np.random.default_rng(1)


def days(count):
    return pd.date_range("2023-01-02", periods=count, name="date")


def wave(steps, period=7):
    return np.sin(2 * np.pi * np.asarray(steps) / period)


def miss(forecast, truth):
    return np.abs(forecast["forecast"].to_numpy() - truth).mean()


@pytest.fixture
def uneven(random):
    """Monthly series with no dates, of unlike lengths and phases, and their next six values."""
    lengths = {"a": 150, "b": 97, "c": 146, "d": 40}
    truth = {x: 100 + 30 * wave(np.arange(n + 6) + n, 12) for x, n in lengths.items()}
    parts = [
        pd.DataFrame({"unique_id": x, "ds": range(n), "y": truth[x][:n] + random.normal(size=n)})
        for x, n in lengths.items()
    ]
    return pd.concat(parts), np.concatenate([values[-6:] for values in truth.values()])


@pytest.mark.parametrize("model", ["auto", "ridge", "seasonal_naive"])
def test_each_series_goes_on_from_its_own_last_value(uneven, model):
    table, truth = uneven
    forecaster = Forecaster(6, model=model, **BRIEF).fit(table)
    forecast = forecaster.predict()
    assert forecast.ds[::6].tolist() == [150, 97, 146, 40]
    assert miss(forecast, truth) < 2
    assert forecast.equals(forecaster.predict(table))


@pytest.mark.parametrize("model", ["auto", "ridge", "ets"])
def test_a_saved_model_takes_a_new_series(uneven, tmp_path, model):
    table, truth = uneven
    Forecaster(6, model=model, **BRIEF).fit(table[table.unique_id != "b"]).save(tmp_path / "m")
    loaded = Forecaster.load(tmp_path / "m")
    both = loaded.predict(table.assign(y=table.y.where(table.unique_id != "b", 1_000 * table.y)))
    alone = loaded.predict(table[table.unique_id == "b"])
    assert both[both.unique_id != "b"].reset_index(drop=True).equals(loaded.predict())
    assert miss(both[6:12], 1_000 * truth[6:12]) < 2_000
    assert miss(alone, truth[6:12]) < 2
    assert 0.5 < (alone.hi_80 - alone.forecast).mean() < 4


def test_a_model_of_all_series_keeps_them_in_step_when_one_is_late(random):
    lead = random.normal(size=403)
    table = pd.DataFrame({"lead": lead[3:], "lag": lead[:-3], "other": random.normal(size=400)})
    forecaster = Forecaster(3, model="joint_ridge").fit(table[:300])
    forecast = forecaster.predict(table.assign(lag=table.lag[:398]))
    assert forecast.ds[:3].tolist() == [398, 399, 400]
    assert miss(forecast[:3], lead[398:401]) < 0.01


@pytest.mark.parametrize("model", ["auto", "cgtfra"])
def test_sparse_counts_add_up_to_their_mean_and_stay_above_zero(random, model):
    sold = pd.DataFrame(random.poisson(0.4, (300, 6)), days(300))
    options = BRIEF if model == "auto" else {**BRIEF, "batch_size": 16, "learning_rate": 0.02}
    forecast = Forecaster(7, model=model, **options).fit(sold).predict()
    assert forecast.iloc[:, 2:].min().min() == 0
    assert forecast.forecast.mean() == pytest.approx(0.4, abs=0.07)


def test_only_a_series_that_was_never_negative_stops_at_zero():
    table = pd.DataFrame({"stock": np.arange(60.0, 0, -1), "balance": np.arange(60.0, 0, -1)})
    table.loc[0, "balance"] = -1
    last = Forecaster(5, model="ets", season=1).fit(table).predict().groupby("unique_id").last()
    assert last.forecast["balance"] < last.lo_95["stock"] == last.forecast["stock"] == 0


@pytest.mark.parametrize("price", [1, 4.99])
def test_a_day_absent_from_a_sales_log_had_no_sale(random, codes, price):
    counts = pd.DataFrame(random.poisson(0.5, (200, 3)), days(200), ["a", "b", "c"])
    counts.iloc[[0, -1]] = [[1, 1, 1], [0, 0, 2]]
    log = (price * counts).stack().rename("sales").reset_index().query("sales > 0")
    from_log, whole = (Forecaster(7, model="ets").fit(x) for x in (log, price * counts))
    pd.testing.assert_frame_equal(from_log.predict(), whole.predict())
    assert "absent_rows_zero" in codes()
    unknown = Forecaster(7, model="ets").fit(log, gaps="missing").predict()
    assert unknown.forecast.mean() > price


def test_a_gap_in_steady_sales_is_neither_zero_nor_the_last_sale(random, codes):
    sales = pd.Series(200 + 60 * wave(range(207)), days(207), name="sales").round()
    kept = sales[:200][random.random(200) > 0.1].drop(days(199)[190:], errors="ignore")
    forecast = Forecaster(7, model="seasonal_naive").fit(kept).predict()
    assert miss(forecast, sales[200:].to_numpy()) < 1
    assert "absent_rows_zero" not in codes()


def test_one_recorded_zero_does_not_hide_a_log(random):
    sold = pd.Series(random.poisson(0.6, 300), days(300), name="y")
    log = sold[(sold > 0) | (sold.index == sold.index[sold == 0][9])]
    assert Forecaster(7, model="ets").fit(log).predict().forecast.mean() == pytest.approx(
        0.6, abs=0.15
    )


def test_one_shop_that_closes_on_sundays_sells_nothing_then(random):
    sales = pd.DataFrame(100 + random.normal(size=(140, 9)), days(140)).add_prefix("shop ")
    log = sales.rename_axis(columns="shop").stack().rename("sales").reset_index()
    log = log[(log.shop != "shop 0") | (log.date.dt.day_of_week < 6)]
    forecast = Forecaster(7, model="seasonal_naive").fit(log).predict()
    assert miss(forecast[:14], [100] * 6 + [0] + [100] * 7) < 2


@pytest.mark.parametrize(("name", "shape"), [("pm25", 2), ("demand", 400), ("y", np.inf)])
def test_absent_rows_that_could_be_zeros_or_losses_are_asked_about(random, name, shape):
    values = random.gamma(shape, 50 / shape, 300) if shape < np.inf else 50
    kept = pd.Series(values, days(300), name=name)[random.random(300) > 0.3]
    with pytest.raises(InputError, match=r"gaps='zero'.*gaps='missing'"):
        Forecaster(7, model="ets").fit(kept)
    for gaps, fill in (("missing", np.nan), ("zero", 0)):
        told = Forecaster(7, model="naive").fit(kept, gaps=gaps).predict()
        whole = Forecaster(7, model="naive").fit(kept.asfreq("D", fill_value=fill)).predict()
        pd.testing.assert_frame_equal(told, whole)


def test_a_day_without_a_rating_is_not_taken_for_zero_stars(random):
    stars = pd.Series(random.integers(1, 6, 300), days(300), name="stars")
    with pytest.raises(InputError, match=r"gaps='zero'.*gaps='missing'"):
        Forecaster(7, model="ets").fit(stars[random.random(300) > 0.3])


def test_outages_of_a_counter_or_a_smooth_sensor_are_not_zeros(random):
    steps = np.arange(300)
    counter = pd.Series(1 + random.poisson(1, 300), days(300))[(steps < 250) | (steps > 290)]
    sensor = pd.Series(30 + 9 * wave(steps, 90), days(300))[random.random(300) > 0.3]
    for table in (counter, sensor):
        guessed, told = (Forecaster(7, model="ets").fit(table, gaps=x) for x in ("auto", "missing"))
        assert guessed.predict().equals(told.predict())


def test_zeros_before_a_launch_are_as_blanks_and_an_off_season_is_not(random, codes):
    steps = np.arange(200)
    sales = 100 + 20 * wave(steps) + random.normal(size=200)
    seasonal = pd.DataFrame({"ice": sales * (steps % 80 >= 40)}, days(200))
    Forecaster(7, model="naive").fit(seasonal)
    assert "leading_zeros" not in codes()
    for table in (seasonal, seasonal[[]]):
        zeros, blanks = (
            Forecaster(7, model="ets")
            .fit(table.assign(new=np.where(steps < 160, x, sales)))
            .predict()
            for x in (0, np.nan)
        )
        pd.testing.assert_frame_equal(zeros, blanks)
        assert miss(zeros[-7:], 100 + 20 * wave(range(200, 207))) < 1.5


def test_three_years_of_months_keep_both_trend_and_season(random):
    steps = np.arange(48)[:, None]
    truth = 100 + 1.5 * steps + 30 * wave(steps + np.arange(3), 12)
    table = pd.DataFrame(truth + random.normal(0, 3, truth.shape)).add_prefix("s")[:36]
    table.index = pd.date_range("2020-01-01", periods=36, freq="MS")
    # Last year's values miss by 18.
    assert miss(Forecaster(12, **BRIEF).fit(table).predict(), truth[36:].T.ravel()) < 5


def test_intervals_of_short_random_walks_cover_at_least_what_they_say(random):
    walks = random.normal(size=(72, 200)).cumsum(axis=0) - 100
    forecaster = Forecaster(12, model="naive", season=1).fit(
        pd.DataFrame(walks[:60]).add_prefix("s")
    )
    forecast, truth = forecaster.predict(), walks[60:].T.ravel()
    for level, most in ((80, 0.92), (95, 0.99)):
        inside = (forecast[f"lo_{level}"] <= truth) & (truth <= forecast[f"hi_{level}"])
        assert level / 100 <= inside.mean() <= most


def load(stamps):
    return 10 + 5 * wave(stamps.hour + stamps.minute / 60, 24).ravel()


@pytest.mark.parametrize(
    "end", ["2024-03-30 20:00", "2024-03-31 01:30", "2024-03-31 12:00", "2024-10-26 20:00"]
)
@pytest.mark.parametrize("horizon", [1, 48])
def test_seasons_follow_the_local_clock(end, horizon):
    stamps = pd.date_range(end=end, periods=400, freq="30min", tz="Europe/Berlin")
    forecaster = Forecaster(horizon, model="seasonal_naive").fit(pd.Series(load(stamps), stamps))
    forecast = forecaster.predict()
    following = pd.date_range(stamps[-1], periods=horizon + 1, freq="30min")[1:]
    assert list(forecast.ds) == list(following)
    assert miss(forecast, load(following)) < 1e-9


def test_offsets_show_the_clock_and_daylight_keeps_to_the_sun(tmp_path):
    stamps = pd.date_range(end="2024-03-31 20:00", periods=324, freq="h", tz="Europe/Berlin")
    for values in (load(stamps), load(stamps.tz_convert("UTC"))):
        table = pd.DataFrame({"time": stamps, "y": values})
        table.to_csv(tmp_path / "t.csv", index=False)
        forecast = Forecaster(3, model="seasonal_naive").fit(tmp_path / "t.csv").predict()
        assert miss(forecast, values[(-23 if values[-1] != values[-25] else -24) :][:3]) < 1e-9


def test_a_week_is_found_in_half_hours_with_no_dates(random):
    steps = np.arange(48 * 41)
    truth = (
        100
        + 20 * wave(steps, 48) * np.where(steps // 48 % 7 > 4, 0.3, 1)
        - 15 * (steps // 48 % 7 > 4)
    )
    forecaster = Forecaster(48, **BRIEF).fit(
        pd.Series(truth + random.normal(size=len(steps)))[:-48]
    )
    assert (forecaster.report_.seasons, forecaster.report_.lookback) == ((48, 336), 336)
    assert miss(forecaster.predict(), truth[-48:]) < 1  # a Saturday, after a Friday


def test_a_new_level_is_followed_and_one_wild_value_is_not(random, codes):
    steps = np.arange(307)
    truth = pd.DataFrame({"moved": 50.0 * (steps >= 285), "typo": 0.0}, days(307))
    truth += 100 + 10 * wave(steps)[:, None]
    table = truth[:300] + random.normal(0, 2, (300, 2))
    table.iloc[-4, 1] = 10_000
    forecast = Forecaster(7, **BRIEF).fit(table).predict()
    assert miss(forecast[:7], truth.moved[300:].to_numpy()) < 8
    assert miss(forecast[7:], truth.typo[300:].to_numpy()) < 4
    assert "outliers_cut" in codes()


def test_a_price_stays_at_its_new_level_but_a_tariff_keeps_its_rhythm():
    steps = np.arange(247)
    truth = pd.DataFrame({f"{ago} ago": 10.0 + 5 * (steps >= 240 - ago) for ago in (1, 3, 9)})
    truth["tariff"] = 10.0 + 5 * (steps % 24 >= 12)
    truth.index = pd.date_range("2024-01-01", periods=247, freq="h", name="time")
    forecast = Forecaster(7, **BRIEF).fit(truth[:240]).predict()
    assert miss(forecast[:21], 15) < 1e-3
    assert miss(forecast[21:], 10) < 0.1


@pytest.fixture
def plan(random):
    """Sales with promotions, whose last week is planned only; and that week's sales."""
    promo = (random.random(207) < 0.15) | (np.arange(207) == 203)
    sales = 100 + 20 * wave(range(207)) + 80 * promo + random.normal(0, 5, 207)
    table = pd.DataFrame(
        {"date": days(207), "sales": pd.Series(sales[:200]).reindex(range(207)), "promo": 1 * promo}
    )
    return table, sales[200:]


def test_known_promotions_are_forecast_to_within_the_noise(plan, tmp_path):
    table, truth = plan
    forecaster = Forecaster(7, **BRIEF).fit(table, known="promo")
    forecast = forecaster.predict()
    assert list(forecast.ds) == list(table.date[200:])
    assert miss(forecast, truth) < 6
    forecaster.save(tmp_path / "m")
    unplanned = Forecaster.load(tmp_path / "m").predict(
        table.assign(promo=table.promo * (table.index < 200))
    )
    lifts = (forecast.forecast - unplanned.forecast).tolist()
    assert lifts == pytest.approx(list(80 * table.promo[200:]), abs=4)


@pytest.mark.parametrize("spelling", [{1: "yes", 0: "no"}, {1: "Sale", 0: None}, {1: 1, 0: None}])
def test_events_may_be_words_or_blanks(plan, spelling):
    table, _ = plan
    spelled, plain = (
        Forecaster(7, model="ets").fit(x, known="promo").predict()
        for x in (table.assign(promo=table.promo.map(spelling)), table)
    )
    assert miss(spelled, plain.forecast.to_numpy()) < 0.1


def test_each_series_of_a_long_table_has_its_own_prices_and_elasticity(random):
    parts, truth = [], []
    for name, length, elasticity in (("a", 250, -0.2), ("b", 180, -0.05)):
        steps, price = np.arange(length + 7), random.uniform(6, 14, 60).repeat(5)[: length + 7]
        sales = (50 + steps) * (1 + 0.3 * wave(steps)) * np.exp(elasticity * price)
        y = np.where(steps < length, sales * random.lognormal(0, 0.03, length + 7), np.nan)
        parts.append(
            pd.DataFrame({"unique_id": name, "ds": days(length + 7), "y": y, "price": price})
        )
        truth += list(sales[length:])
    forecast = Forecaster(7, model="ets").fit(pd.concat(parts), known="price").predict()
    np.testing.assert_allclose(forecast.forecast, truth, rtol=0.05)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t[:205], "needs promo for 2023-07-26"),
        (lambda t: t.assign(promo=t.promo.mask(t.index == 202)), "needs promo for 2023-07-23"),
        (lambda t: t.assign(promo=t.promo.map({1: 0.25})), "none or unchanged"),
        (lambda t: t.assign(promo=None), "is empty"),
        (lambda t: t.assign(promo=t.index.map("note {}".format)), "207 labels"),
        (lambda t: t.drop(columns="promo"), 'no column is named "promo"'),
    ],
)
def test_a_covariate_that_is_not_known_is_refused(plan, change, message):
    with pytest.raises(InputError, match=message):
        Forecaster(7, model="naive").fit(change(plan[0]), known="promo").predict()


def test_a_first_promotion_is_said_to_be_left_out(plan):
    table = plan[0].assign(promo=plan[0].index == 203)
    with pytest.warns(UserWarning, match="cannot show the effect of promo.* on sales"):
        Forecaster(7, model="naive").fit(table, known="promo").predict()


def with_prices(plan, past, future):
    return plan[0].assign(price=np.r_[np.resize(past, 200), np.full(7, future)])


def test_a_price_that_hardly_moved_has_no_effect_far_away(plan, codes):
    table = with_prices(plan, [2] * 97 + [1.99] * 3, 2.5)
    assert (
        miss(Forecaster(7, model="ets").fit(table, known=["promo", "price"]).predict(), plan[1]) < 8
    )
    assert "effect_unknown" in codes()


def test_a_price_that_matters_is_followed_near_its_past_and_refused_far_from_it(plan, random):
    past = random.choice([2, 2.2, 2.4], 200)
    near, cents = (
        with_prices(plan, past, future).eval("sales = sales - 50 * (price - 2)")
        for future in (2.8, 220)
    )
    forecaster = Forecaster(7, model="ets").fit(near, known=["promo", "price"])
    assert miss(forecaster.predict(), plan[1] - 40) < 6
    with pytest.raises(InputError, match="price is 220 for sales at 2023-07-21, far outside"):
        forecaster.predict(cents)


def test_a_promotion_that_was_always_on_fridays_cannot_move(random):
    promo = 1 * (days(107).day_of_week == 4)
    table = pd.DataFrame(
        {"promo": promo, "y": 100 + 80 * promo + random.normal(size=107)}, days(107)
    )
    table.iloc[100:, 1] = np.nan
    forecaster = Forecaster(7, model="ets").fit(table, known="promo")
    assert miss(forecaster.predict(), 100 + 80 * promo[100:]) < 1
    with pytest.raises(InputError, match="always repeated every 7 rows"):
        forecaster.predict(table.assign(promo=np.r_[promo[:100], np.roll(promo[100:], 2)]))


@pytest.mark.parametrize("spelling", [{True: 1, False: 0}, {True: None, False: "Holiday"}])
def test_a_closed_shop_sells_nothing_and_an_open_one_no_less(random, tmp_path, spelling):
    steps = np.arange(207)
    is_open = (random.random(207) > 0.1) & (steps != 202)
    truth = is_open * (50 + steps + 20 * wave(steps))
    sales = np.where(steps < 200, truth + is_open * random.normal(size=207), np.nan)
    table = pd.DataFrame({"date": days(207), "y": sales, "open": map(spelling.get, is_open)})
    Forecaster(7, **BRIEF).fit(table, known="open").save(tmp_path / "m")
    forecast = Forecaster.load(tmp_path / "m").predict()
    assert forecast.iloc[2, 2:].tolist() == pytest.approx([0] * 5, abs=1e-9)
    assert miss(forecast, truth[200:]) < 2


def test_a_saved_model_tells_another_series_of_the_same_name_from_a_revision(plan, codes):
    table, truth = plan
    forecaster = Forecaster(7, model="ets").fit(table, known="promo")
    assert miss(forecaster.predict(table.eval("sales = sales + 1")), truth + 1) < 6
    assert "series_refitted" not in codes()
    assert miss(forecaster.predict(table.eval("sales = sales / 10")), truth / 10) < 0.6


def test_smoothing_follows_a_decline_that_has_slowed():
    fertility = pytest.importorskip("statsmodels.datasets.fertility").load_pandas().data
    rates = fertility.set_index("Country Name").loc["Mexico", "1960":"2011"].to_numpy(float)
    forecast = Forecaster(5, model="ets").fit(pd.Series(rates[:-5])).predict()
    assert miss(forecast, rates[-5:]) < 0.03  # the slope of its first half misses by 0.17
