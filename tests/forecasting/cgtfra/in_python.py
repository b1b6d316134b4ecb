from postprint.forecasting import cgtfra

DATA = "demo/readings.csv"
BRIEF = {"lookback": 8, "d_model": 8, "epochs": 1, "batch_size": 512}


def fit():
    forecaster = cgtfra.Forecaster(2, model="cgtfra", parts=["fmr", "cal"], **BRIEF).fit(DATA)
    return {"validation": forecaster.report_.validation}


def forecast():
    table = cgtfra.Forecaster.load("weak.cgtfra").predict(DATA)
    return {"forecast": table.drop(columns="ds").to_dict("records")}


SAME = {
    f"fit {DATA} --horizon 2 --model cgtfra --parts fmr,cal --lookback 8 --d-model 8 --epochs 1"
    " --batch-size 512 --out weak.cgtfra": fit,
    f"forecast {DATA} --load weak.cgtfra": forecast,
    f"backtest {DATA} --horizon 2 --models ridge,naive": lambda: {
        "scores": cgtfra.backtest(DATA, 2, ["ridge", "naive"]).scores
    },
}
REFUSED = {
    f"backtest {DATA} --horizon 2 --value-col driver_1 --columns driver_2": (
        lambda: cgtfra.backtest(DATA, 2, value_col="driver_1", columns=["driver_2"]),
        "--value-col",
        "value_col",
    )
}
