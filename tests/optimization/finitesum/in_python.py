"""finitesum's commands as Python calls. `twins` in tests/test_verbs.py explains the names."""

import pandas as pd
from sklearn.preprocessing import scale

from postprint.optimization.finitesum import FiniteSumClassifier, certify

TUMORS = "demo/tumors.csv --target diagnosis"


def tumors():
    rows = pd.read_csv("demo/tumors.csv")
    return scale(rows.drop(columns="diagnosis")), rows["diagnosis"]


def fit(**options):
    model = FiniteSumClassifier(**options).fit(*tumors())
    return {"objective": model.objective_, "epochs": model.n_iter_, "converged": model.converged_}


def certificate():
    found = certify(*tumors(), l2=1, steps=2000)
    return {"gap": found.gap, "gap_bound": found.gap_bound, "tau": found.tau}


SAME = {
    f"fit {TUMORS} --seed 3 --out demo/tumors.model": lambda: fit(random_state=3),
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
