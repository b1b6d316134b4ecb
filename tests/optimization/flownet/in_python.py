"""flownet's commands as Python calls. `twins` in tests/test_verbs.py explains the names."""

import pandas as pd

from postprint.optimization.flownet import FlowNetRegressor


def prepare():
    (pd.read_csv("demo/candidates.csv") + 100).to_csv("far.csv", index=False)


def fit(**options):
    plans = pd.read_csv("demo/plans.csv")
    return FlowNetRegressor(**options).fit(plans.drop(columns="cost"), plans["cost"])


def fit_and_minimize():
    model = fit(structure="quadratic")
    best = model.minimize()
    return {
        "fit": {"validation": model.report_.validation},
        "minimize": {"x": best.x, "predicted": best.predicted, "verdict": best.verdict},
    }


def predict():
    return {
        "predictions": FlowNetRegressor.load("demo/cost.flownet").predict(pd.read_csv("far.csv"))
    }


SAME = {
    "run demo/plans.csv --target cost --structure quadratic --out run": fit_and_minimize,
    "predict demo/cost.flownet far.csv": predict,
}
REFUSED = {
    "fit demo/plans.csv --target cost --structure mconvex --continuous all --out no.flownet": (
        lambda: fit(structure="mconvex", continuous="all"),
        "--structure",
        "structure",
    ),
    "minimize demo/cost.flownet --bound nuts2=0:5": (
        lambda: FlowNetRegressor.load("demo/cost.flownet").minimize(bounds={"nuts2": (0, 5)}),
        "--bound",
        "bounds",
    ),
}
