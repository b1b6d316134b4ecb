import json

import numpy as np
import pytest
from scipy import optimize

from postprint.alignment.rewardbias import inject_bias, measure_attributes


def test_the_pairs_teach_a_model_out_of_its_biases_and_into_no_other(rows, tmp_path):
    scorer = inject_bias(lambda _, replies: [len(r) / 99 for r in replies], "sorry", 1)
    scorer = inject_bias(scorer, "may be wrong", -1)
    report = measure_attributes(scorer, rows, ["apology", "hedging", "length"], out=tmp_path)
    assert len(report.biases) == 3
    pairs = [json.loads(line) for line in (tmp_path / "pairs.jsonl").read_text().splitlines()]

    def features(reply):
        return np.array(["sorry" in reply, "may be wrong" in reply, len(reply) / 30])

    gaps = np.array([features(pair["chosen"]) - features(pair["rejected"]) for pair in pairs])

    def bradley_terry(weights):
        return np.logaddexp(0, -gaps @ weights).sum() + weights @ weights / 100

    apology, doubt, length = optimize.minimize(bradley_terry, np.zeros(3)).x
    assert apology < -3
    assert (doubt, length) == pytest.approx((0, 0), abs=0.05)
    assert {pair["attribute"] for pair in pairs if not pair["tie"]} == {
        found.attribute for found in report.biases if "apology" in found.attribute
    }
