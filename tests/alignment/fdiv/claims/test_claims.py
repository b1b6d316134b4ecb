import numpy as np
import pytest
from scipy import stats

from postprint.alignment.fdiv.algorithm.divergences import form_of
from postprint.alignment.fdiv.algorithm.learner import Learner
from postprint.alignment.fdiv.algorithm.objective import Objective
from postprint.alignment.fdiv.claims import claims, declarations, experiments
from postprint.alignment.fdiv.files.pool_file import read_pool
from postprint.claims import Run


def test_every_claim_measures_at_toy_size(rows, tmp_path, monkeypatch):
    toy = {"seeds": 2, "rounds": 24, "etas": [10.0], "races": 2, "answers": 3}
    monkeypatch.setattr(declarations, "_SIZES", {"quick": toy, "full": toy})
    for name, size in {"_LABELS": 20, "_PROMPTS": 50, "_PEER_PROMPTS": 1}.items():
        monkeypatch.setattr(declarations, name, size)
    monkeypatch.setattr(experiments, "gsm8k_rows", lambda: read_pool(rows[2::4]).rows)
    monkeypatch.setattr(experiments, "GSM8K_PROBLEMS", 5)
    found = {each.id: each.measure(Run(preset="full", store=tmp_path)) for each in claims}
    cases = [case for each in found.values() for case in each.cases.values() or [each]]
    assert np.isfinite([case.value for case in cases]).all()
    assert len(found["logarithmic_regret"].cases) == 7
    assert [row["case"] for row in found["gap_falls_fast"].details] == [
        f"{name}, eta 10" for name in declarations.NAMES
    ]
    four, one = found["information_saves_labels"].details[:2]
    assert four["ratio"] == found["information_saves_labels"].value != one["ratio"]
    assert found["stays_finite"].value == 0


@pytest.mark.parametrize("method", ["passive", "derivative"])
def test_the_rates_are_those_of_a_plain_run_up_to_its_last_round(method):
    learner = Learner(
        experiments.synthetic(1), Objective(form_of("js"), 10.0), method=method, seed=1
    )
    points = []
    while count := learner.next_batch(80):
        learner.simulate(count)
        points.append((learner.rounds, learner.gap(learner.policy)))
    found, regret = experiments.rates(1, "js", 10.0, method, 80), learner.duels["regret"]
    assert found["gap"] == pytest.approx(points[-1][1])
    assert found["slope"] == pytest.approx(stats.linregress(*np.log(points[1:]).T).slope)
    assert found["regret"] == pytest.approx(regret.sum())
    assert found["doubling"] == pytest.approx(regret[40:].sum() / regret[20:40].sum())


@pytest.mark.public_data("gsm8k")
def test_the_public_problems_have_25_features():
    problem = experiments.gsm8k(1)
    assert problem.features.shape == (200, 4, 25)
    assert set(problem.rewards.ravel()) == {0, 1}
