import pytest

from postprint.claims import NotMeasured, Run
from postprint.claims.results import measure_claim
from postprint.llm import ScriptedModel
from postprint.optimization.branching.algorithm.formula import BUILTINS
from postprint.optimization.branching.claims import claims, experiments

TOY = experiments.Plan(
    families={
        "auction": experiments.Family((22, 70), (15, 40), 2, budget=0.01),
        "setcover": experiments.Family((20, 20), (20, 20), 2),
        "indset": experiments.Family((20, 3), (20, 3), 2),
    },
    settings=("lean", "paper"),
    small_auctions=(15, 30),
    calls=2,
    large_cover=(150, 150),
    large_covers=2,
    nodes=3,
    small_files=2,
    odd_files=1,
)


def test_every_claim_is_measured_at_toy_size(monkeypatch, tmp_path):
    monkeypatch.setattr(experiments, "FULL", TOY)
    run = Run(preset="full", store=tmp_path)
    results = {claim.id: measure_claim(claim, run) for claim in claims}
    unmeasured = {id: each["reason"] for id, each in results.items() if each["value"] is None}
    assert set(unmeasured) == {"llm_helps", "matches_gpu_policies"}, unmeasured
    assert results["same_optimum"]["verdict"] == "supported"


def test_the_optimum_claim_can_fail(monkeypatch, fake_solver):
    monkeypatch.setattr(experiments, "QUICK", TOY)
    fake_solver(lambda request: {"objective": 0.99 if request.get("policy") == "score = 1" else 1})
    [claim] = [claim for claim in claims if claim.id == "same_optimum"]
    assert measure_claim(claim, Run())["verdict"] == "not_supported"


def test_both_proposers_get_as_many_solves_and_a_useless_model_no_help(monkeypatch, fake_solver):
    requests = fake_solver(lambda request: {})
    replies = [f"score = {name}" for name in ("obj", "frac", "value", "degree")]
    monkeypatch.setattr(experiments, "connect", lambda spec: ScriptedModel(replies))
    experiments.both_proposers("any", (10, 20), iterations=4, seed=0)
    by_the_model = 16 + 4 * 8
    # Mutation may finish the proposal in hand, which costs two evaluations.
    assert 0 <= len(requests) - 2 * by_the_model <= 8

    monkeypatch.setattr(experiments, "connect", lambda spec: ScriptedModel([BUILTINS["start"]] * 5))
    with pytest.raises(NotMeasured, match="no new, valid program in 5 proposals"):
        experiments.both_proposers("any", (10, 20), iterations=20, seed=0)
