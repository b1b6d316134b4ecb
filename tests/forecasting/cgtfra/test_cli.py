from unittest import mock

import pandas as pd
import pytest

from postprint.forecasting.cgtfra import Forecaster
from postprint.forecasting.cgtfra.algorithm.fitted import Fit
from postprint.forecasting.cgtfra.algorithm.training import Training

TINY = ["--horizon", 5, "--lookback", 14, "--d-model", 8, "--layers", 1, "--epochs", 2]
FACTS = {"model", "n_series", "n_rows", "freq", "lookback", "horizon", "missing_fraction"}
FACTS |= {"seconds", "files", "warnings"}


@pytest.fixture
def cgtfra(postprint, sales, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sales.to_csv("sales.csv", index=False)
    return lambda *arguments: postprint("cgtfra", *arguments)


def test_forecast_agrees_with_python_and_with_a_saved_model(cgtfra, sales, tiny):
    found = cgtfra(
        "forecast", "sales.csv", *TINY, "--out", "f.csv", "--plot", "f.svg", "--json"
    ).json
    expected = Forecaster(5, **tiny).fit(sales).predict()
    pd.testing.assert_frame_equal(pd.read_csv("f.csv", parse_dates=["ds"]), expected)
    assert FACTS | {"validation", "forecast"} <= set(found)
    assert (found["forecast"][0]["ds"], found["files"]) == ("2024-07-19", ["f.csv", "f.svg"])

    assert cgtfra("fit", "sales.csv", *TINY, "--out", "m").status == 0
    again = cgtfra("forecast", "sales.csv", "--load", "m", "--horizon", 5, "--json").json
    assert again["forecast"] == found["forecast"]
    assert again["blend"] == found["blend"]
    refused = cgtfra("forecast", "sales.csv", "--load", "m", "--horizon", 6, "--model", "ridge")
    assert (refused.status, "--horizon, --model cannot change" in refused.err) == (2, True)


def test_the_summary_gives_an_estimate_first_and_names_a_winning_baseline(cgtfra):
    outcome = cgtfra(
        "forecast", "sales.csv", *TINY, "--model", "cgtfra", "--level", "none", "--parts", "none"
    )
    assert outcome.err.startswith("Training cgtfra on ")
    assert "ridge beat cgtfra" in outcome.err
    assert outcome.out.count("2024-07-") == 15


def test_known_columns_from_the_shell(cgtfra, sales):
    table = sales[["date", "bread"]].assign(promo=sales.index % 9 == 0, price=2)
    table.assign(bread=(table.bread + 30 * table.promo)[:195]).to_csv("plan.csv", index=False)
    command = ["forecast", "plan.csv", *TINY[2:], "--known", "promo,price", "--horizon"]
    outcome = cgtfra(*command, 5, "--out", "f.csv")
    assert outcome.out.startswith("auto chose ")
    lifts = pd.read_csv("f.csv").forecast - table.bread[195:].to_numpy()
    assert lifts.tolist() == pytest.approx([0, 0, 0, 30, 0], abs=5)
    refused = cgtfra(*command, 6)
    assert (refused.status, "Training" in refused.err) == (2, False)
    assert "needs promo, price for 2024-07-19" in refused.err


def test_backtest(cgtfra):
    outputs = ["--out", "b.csv", "--plot", "b.svg", "--json"]
    found = cgtfra("backtest", "sales.csv", *TINY, "--level", "90", *outputs).json
    assert FACTS | {"n_origins", "best", "scores", "per_series"} <= set(found)
    assert found["scores"][2]["difference"] == {"value": 0, "interval": [0, 0]}
    written = pd.read_csv("b.csv")
    assert list(written.model) == ["auto", "cgtfra", "ridge", "seasonal_naive", "naive"]
    assert list(written.coverage_90) == pytest.approx(
        [x["coverage"]["90"] for x in found["scores"]]
    )
    summary = cgtfra("backtest", "sales.csv", "--horizon", 5, "--models", "naive,ridge").out
    assert summary.endswith("ridge has the lowest MAE.\n")


def test_graph(cgtfra, sales, tiny):
    found = cgtfra("graph", "sales.csv", *TINY, "--top", 4, "--plot", "g.svg", "--json").json
    assert set(found) >= FACTS
    assert found["edges"] == Forecaster(5, model="cgtfra", **tiny).fit(sales).graph(top=4).to_dict(
        "records"
    )
    alone = cgtfra(
        "graph", "sales.csv", *TINY, "--columns", "jam", "--plot", "g.svg", "--out", "g.csv"
    )
    assert (alone.status, "no edges" in alone.out) == (0, True)


def test_the_graph_of_a_short_long_table_gets_a_horizon_that_fits(cgtfra, sales):
    sales[:28].melt("date").to_csv("long.csv", index=False)
    assert cgtfra("graph", "long.csv", "--epochs", 1, "--d-model", 8, "--json").json["horizon"] == 2


def test_an_interrupt_after_training_loses_none_of_it(cgtfra, cache):
    with mock.patch.object(Fit, "graph", side_effect=KeyboardInterrupt):
        assert cgtfra("graph", "sales.csv", *TINY).status == 130
    with mock.patch.object(Training, "step") as step:
        assert cgtfra("graph", "sales.csv", *TINY).status == 0
    assert not step.called
    assert not list((cache / "cgtfra").iterdir())


def test_auto_may_be_repeated_with_the_model_that_it_chose(cgtfra):
    for model, status in (("auto", 0), ("naive", 2)):
        cgtfra("fit", "sales.csv", *TINY, "--model", model, "--out", "m")
        assert cgtfra("forecast", "sales.csv", "--load", "m", "--model", "auto").status == status


def test_a_european_file_gets_a_european_answer(cgtfra, sales):
    table = sales[:12].rename(columns={"jam": "=jam, red"})
    table.to_csv("eu.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    command = ["forecast", "eu.csv", "--horizon", 1, "--model", "naive", "--columns", "=jam, red"]
    assert "--day-first" in cgtfra(*command).err
    assert cgtfra(*command, "--dayfirst", "--out", "f.csv", "--plot", "f.svg").status == 0
    [row] = pd.read_csv("f.csv", sep=";", decimal=",").itertuples()
    assert row[1:4] == ("'=jam, red", "2024-01-13", pytest.approx(sales.jam[11]))


def test_parquet_keeps_its_times_as_times(cgtfra, sales):
    pytest.importorskip("pyarrow")
    sales.set_index("date").tz_localize("Europe/Berlin").to_parquet("s.parquet")
    cgtfra("forecast", "s.parquet", "--horizon", 1, "--model", "naive", "--out", "f.parquet")
    assert pd.read_parquet("f.parquet").ds[0] == pd.Timestamp("2024-07-19", tz="Europe/Berlin")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["forecast", "sales.csv"], "Give --horizon"),
        (["forecast", "absent.csv", *TINY], "no such file"),
        (["forecast", "sales.csv", *TINY, "--out", "sales.csv"], "also an input"),
        (["forecast", "sales.csv", *TINY, "--plot", "f.jpg"], "unknown format"),
        (["forecast", "sales.csv", *TINY, "--level", "high"], "percentage"),
        (["forecast", "sales.csv", "--load", "sales.csv"], "not a file that postprint saved"),
        (["fit", "sales.csv", *TINY, "--out", "."], "found a folder"),
        (["fit", "sales.csv", "--horizon", 10**9, "--out", "m"], "rows, found 200"),
        (["backtest", "sales.csv", *TINY, "--split", "half"], "--split"),
    ],
)
def test_a_mistake_is_refused_before_training(cgtfra, arguments, message):
    outcome = cgtfra(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert "Training" not in outcome.err
