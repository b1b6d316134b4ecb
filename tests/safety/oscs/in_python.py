"""oscs's command lines, beside the same calls in Python."""

import pandas as pd

from postprint.safety.oscs import OSCS, evaluate

EVALUATE = "evaluate demo/benign.csv demo/traffic.jsonl"


def scores(name):
    return pd.read_csv(f"demo/{name}.csv")["score"]


def replay(**options):
    traffic = pd.read_json("demo/traffic.jsonl", lines=True, precise_float=True)
    found = evaluate(scores("benign"), traffic["score"], traffic["label"], **options)
    return {key: value for key, value in found.items() if key != "warnings"}


def fit_strictly():
    found = OSCS(0.01).fit(scores("benign")).status()
    return {key: found[key] for key in ("alpha", "n_calibration", "seen")}


SAME = {
    f"{EVALUATE} --plot demo/rate.png": replay,
    f"{EVALUATE} --higher benign --window 500": lambda: replay(higher="benign", window=500),
    "fit demo/benign.csv --alpha 0.01 --out strict.json": fit_strictly,
}
REFUSED = {
    f"{EVALUATE} --max-risk 2": (lambda: replay(max_risk=2), "--max-risk", "max_risk"),
    "fit demo/benign.csv --estimator paper --window 500 --out never.json": (
        lambda: OSCS(estimator="paper", window=500),
        "--window",
        "window",
    ),
}
