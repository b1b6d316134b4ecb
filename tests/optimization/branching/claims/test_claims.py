import dataclasses

import pytest

from postprint.claims import Run
from postprint.claims.results import measure_claim
from postprint.llm import ScriptedModel
from postprint.optimization.branching.claims import claims, experiments, plans

TOY = plans.Plan(
    families={
        name: plans.Family(size, 4, 0.01, plans.FULL.families[name].rivals)
        for name, size in {
            "auction": (8, 16),
            "setcover": (10, 10),
            "indset": (8, 2),
            "facility": (3, 3),
            "knapsack": (5, 2),
            "assignment": (8, 2),
        }.items()
    },
    tuning_size=(22, 70),
    node_size=(15, 30),
    node_files=2,
    calls=2,
    llm_size=(15, 30),
    large_cover=(150, 150),
    nodes=3,
    odd_files=1,
    idle_runs=1,
)
pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")


def test_every_claim_is_measured_at_toy_size(monkeypatch, tmp_path):
    monkeypatch.setattr(plans, "FULL", TOY)
    run = Run(preset="full", store=tmp_path)
    results = {claim.id: measure_claim(claim, run) for claim in claims}
    unmeasured = {id: each["reason"] for id, each in results.items() if each["value"] is None}
    assert set(unmeasured) == {"llm_helps", "proposals_are_valid", "matches_gpu_policies"}, (
        unmeasured
    )
    assert results["same_optimum"]["verdict"] == "supported"


def test_the_optimum_claim_can_fail(monkeypatch, fake_solver):
    monkeypatch.setattr(plans, "QUICK", dataclasses.replace(TOY, families={}))
    fake_solver(lambda request: {"objective": 0.99 if request.get("policy") == "score = 1" else 1})
    [claim] = [claim for claim in claims if claim.id == "same_optimum"]
    assert measure_claim(claim, Run())["verdict"] == "not_supported"


def test_both_proposers_get_as_many_solves_and_useless_replies_count(
    monkeypatch, fake_solver, tmp_path
):
    fake_solver(lambda request: {})
    replies = [f'{{"term": "{name}"}}' for name in ("obj", "frac", "value", "nonsense")]
    monkeypatch.setattr(experiments, "connect", lambda _: ScriptedModel(replies * 2, name="hf/m"))
    monkeypatch.setattr(plans, "QUICK", dataclasses.replace(TOY, llm_searches=2))
    run, wanted = Run(llm="hf/m", store=tmp_path), ("proposals_are_valid", "llm_helps")
    results = {x.id: measure_claim(x, run) for x in claims if x.id in wanted}
    assert results["proposals_are_valid"]["value"] == 0.75
    assert results["llm_helps"]["n"] == 2
    for row in results["llm_helps"]["details"]:
        # Mutation may finish the proposal in hand, which costs up to three evaluations.
        assert 0 <= row["mutation_solves"] - row["llm_solves"] <= 12
