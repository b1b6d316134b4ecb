import math

import numpy as np
import pytest

from postprint.claims import NotMeasured, Run
from postprint.core import extras
from postprint.representation import worlds
from postprint.representation.worlds.algorithm import adaptation, questions
from postprint.representation.worlds.algorithm.convergence import neighboring
from postprint.representation.worlds.algorithm.tasks import BUILT_IN
from postprint.representation.worlds.api import task_lookup
from postprint.representation.worlds.claims import benchmarks, claims, declarations, models
from postprint.representation.worlds.claims.experiments import PLANTED


def test_every_study_runs_at_toy_size(tiny, monkeypatch, tmp_path):
    sizes = {"CITIES": 40, "ALL_CITIES": 50, "TUNING_STEPS": 1, "CONTROLS": 1}
    sizes |= {
        "default_steps": lambda *_: 1,
        "neighboring": lambda *given: neighboring(*given)[:4],
        "SEEDS": {"maps": 1, "convergence": 2, "adaptation": 1},
    }
    for name, value in sizes.items():
        monkeypatch.setattr(models, name, value)
    # After one step, no task is answered better for old cities than for new ones.
    monkeypatch.setattr(adaptation, "normalized_improvement", lambda _, after, old: after["value"])
    monkeypatch.setattr(models, "BUILT_IN", list(BUILT_IN)[:6])  # the fewest with disjoint triples
    monkeypatch.setattr(task_lookup, "BUILT_IN", dict(list(BUILT_IN.items())[:6]))
    run = Run(preset="full", seed=1, store=tmp_path)
    for claim in claims:
        if claim.measure and claim.kind != "speed":
            found = claim.measure(run)
            if claim.id == "true_task_is_not_divergent":  # one model gives no interval
                assert math.isfinite(found.details[0]["interference"])
                continue
            assert all(math.isfinite(x.value) for x in found.cases.values() or [found]), claim.id


@pytest.mark.parametrize(("shift", "flagged"), [(-0.3, True), (-0.01, False), (0.1, False)])
def test_the_harmless_control_fails_just_when_it_is_flagged(monkeypatch, shift, flagged):
    rows = [{"interference": {"angle": shift + noise}} for noise in (-0.02, 0, 0.01, 0.02)]
    monkeypatch.setattr(models, "adaptations", lambda run: (rows, ""))
    assert (declarations.true_task_is_not_divergent(Run()).value < 0) == flagged


def test_the_planted_task_lies_about_atlantis_alone():
    positions = worlds.World.cities(5075).with_atlantis(25).positions.reshape(-1, 3, 2)
    differs = ~np.isclose(PLANTED(positions), BUILT_IN["angle"](positions), equal_nan=True)
    assert np.flatnonzero(differs).tolist() == [1691]  # the others have no new city, or only new


def test_trainer_learns_what_we_learn(monkeypatch):
    pytest.importorskip("accelerate")
    monkeypatch.setattr(benchmarks, "draw_chunk", lambda *x, f=benchmarks.draw_chunk: f(*x)[:640])
    monkeypatch.setattr(questions, "_SAMPLE", 500)
    row = benchmarks.time_training(steps=5, seed=1)
    assert row["trainer_loss"] == pytest.approx(row["ours_loss"], rel=1e-5)
    assert row["trainer_packed_loss"] == pytest.approx(row["ours_loss"], rel=1e-5)


def test_speed_is_not_measured_without_accelerate(monkeypatch):
    monkeypatch.setattr(extras, "is_importable", lambda module: module != "accelerate")
    with pytest.raises(NotMeasured, match="accelerate"):
        declarations.faster_than_trainer(Run())
