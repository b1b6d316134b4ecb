"""finitesum's commands as Python calls. `twins` in tests/test_verbs.py explains the names."""

import pandas as pd
from sklearn.preprocessing import scale

from postprint.optimization.finitesum import (
    FiniteSumClassifier,
    FiniteSumClassifierCV,
    FiniteSumRegressor,
    certify,
)

TUMORS = "demo/tumors.csv --target diagnosis"


def tumors():
    rows = pd.read_csv("demo/tumors.csv")
    return scale(rows.drop(columns="diagnosis")), rows["diagnosis"]


def small_amounts():
    rows = pd.read_csv("demo/tumors.csv")
    return scale(rows[["mean radius", "mean area"]]), rows["smoothness error"]


def fit(kind=FiniteSumClassifier, rows=tumors, **options):
    model = kind(**options).fit(*rows())
    return {"objective": model.objective_, "epochs": model.n_iter_, "converged": model.converged_}


def certificate():
    found = certify(*tumors(), l2=1, steps=2000)
    return {"gap": found.gap, "gap_bound": found.gap_bound, "tau": found.tau}


SAME = {
    f"fit {TUMORS} --seed 3 --l1 auto --out demo/tumors.model --plot demo/path.png": (
        lambda: fit(FiniteSumClassifierCV, l1_ratio=1, random_state=3)
    ),
    "fit demo/tumors.csv --target 'smoothness error' --features 'mean radius,mean area' "
    "--loss squared --l2 0.01 --method saga --out small.model": (
        lambda: fit(FiniteSumRegressor, small_amounts, alpha=0.01, method="saga")
    ),
    f"fit {TUMORS} --epochs 2 --out short.model": lambda: fit(max_iter=2),
    f"certify {TUMORS} --l2 1 --steps 2000": certificate,
}
REFUSED = {
    f"fit {TUMORS} --l1 0.1 --method sag --out no.model": (
        lambda: fit(l1_ratio=0.5, method="sag"),
        "--method",
        "method",
    ),
}
