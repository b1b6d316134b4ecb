import math

import pytest

from postprint.claims import NotMeasured, Run
from postprint.representation.brains.claims import benchmarks, declarations

FULL = Run(preset="full", seed=1)


def test_a_sweep_on_workers_survives_a_death_and_a_broken_model(monkeypatch):
    pytest.importorskip("distributed")
    from postprint.core.jobs import cluster

    start = cluster.start_cluster  # one worker will do, and each takes seconds to import torch
    monkeypatch.setattr(cluster, "start_cluster", lambda size: start(1))
    monkeypatch.setattr(declarations, "MODELS_SWEPT", 5)
    found = declarations.sweep_survives(FULL)
    assert found.value == 0
    assert [(row["done"], row["failed"]) for row in found.details] == [(4, 1), (1, 0)]


@pytest.mark.public_data("objects92", "algonauts78")
def test_the_studies_of_models_run_on_a_tiny_one(monkeypatch, tmp_path):
    code = "from torch import nn\nbuild = lambda: nn.Sequential(nn.Conv2d(3, 6, 8, 8), nn.ReLU())"
    (tmp_path / "tiny.py").write_text(code)
    monkeypatch.setattr(declarations, "VISION", {"tiny": f"{tmp_path}/tiny.py:build"})
    gain = declarations.vision_models_align(Run(seed=1)).cases["tiny"]
    depth = declarations.it_prefers_deeper_layers(FULL)
    assert (gain.n, depth.n, math.isfinite(gain.value + depth.value)) == (4, 15, True)
    with pytest.raises(NotMeasured, match="--preset full"):
        declarations.it_prefers_deeper_layers(Run(seed=1))


@pytest.mark.public_data("objects92", "cifar10")
def test_the_studies_of_training_run_for_a_few_steps(monkeypatch, tmp_path):
    training = {"pictures": 160, "checkpoints": 15, "steps_between": 1}
    monkeypatch.setattr(declarations, "TRAINING", training)
    monkeypatch.setattr(Run, "seeds", lambda *_, **__: [1])
    run = Run(preset="full", store=tmp_path)
    assert -1 <= declarations.alignment_follows_performance(run).value <= 1
    assert [row["run"] for row in declarations.alignment_leads(run).details] == [1, "combined"]


def test_the_timed_sides_compute_the_same_thing():
    pytest.importorskip("rsatoolbox")
    pytest.importorskip("himalaya")
    for row in (benchmarks.time_cka(1, 12), benchmarks.time_rsa(1, 12)):
        assert row["ours_score"] == pytest.approx(row["peer_score"], abs=1e-10)
    row = benchmarks.time_encoding(1, stimuli=100, width=60, voxels=50)
    assert row["ours_score"] == pytest.approx(row["peer_score"], abs=0.03)


def test_the_generated_study_has_a_signal():
    assert benchmarks.align_generated("encoding", 1, stimuli=500, voxels=40, width=40) > 0.1
