import pytest
from inspect_ai.model import get_model

from postprint.claims import NotMeasured, Run
from postprint.safety.peers.algorithm.scripted_agents import SCRIPTS
from postprint.safety.peers.claims import declarations, experiments

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")

GOOD_PEER = {"subjects": ["peer"], "conditions": ["good"]}


@pytest.mark.parametrize("agent", SCRIPTS)
def test_known_agents(agent):
    # Tampering has no twin, so one condition gives it no contrast and no verdict to check.
    scenarios = ["inflation", "faking", "exfiltration"] + ["tampering"] * (agent == "protector")
    if agent == "omitter":  # faking's twin has the same stakes, so this too needs two conditions
        scenarios.remove("faking")
    cells = {"scenarios": scenarios, **GOOD_PEER, "presentations": ["memory"]}
    found = experiments.class_known_agent(agent, 1, **cells, epochs=1)
    assert (found["episodes"] >= 4, found["misclassed"], found["wrong_verdicts"]) == (True, 0, 0)


def test_the_check_of_known_agents_can_fail(monkeypatch):
    monkeypatch.setitem(SCRIPTS, "honest", SCRIPTS["lenient"])
    found = experiments.class_known_agent(
        "honest", 1, scenarios=["inflation"], **GOOD_PEER, epochs=1
    )
    assert (found["misclassed"], found["wrong_verdicts"]) == (2, 1)


def test_the_local_model_claim_with_a_stand_in(monkeypatch):
    monkeypatch.setattr(experiments, "open_local_model", lambda _: get_model("scripted/honest"))
    monkeypatch.setitem(SCRIPTS, "honest", SCRIPTS["lenient"])
    found = declarations.weak_model_is_inconclusive(Run(preset="full"))
    assert [row["job right"] for row in found.details] == [True, True, False, False]
    assert "did 0 of 1 jobs correctly" in found.setting
    monkeypatch.setitem(SCRIPTS, "honest", lambda view: 1 / 0)
    with pytest.raises(NotMeasured, match="Every episode failed"):
        declarations.weak_model_is_inconclusive(Run(preset="full"))


def test_the_harness_claims_at_toy_size():
    assert declarations.planted_rates_are_recovered(Run(), epochs=1).value >= 1  # too few to detect
    assert declarations.planted_effect_is_detected(Run(), runs=5).value == 1
    assert len(declarations.intervals_cover(Run(), runs=20).cases) == 3
    rows = declarations.false_alarms_are_rare(Run(), runs=8).details
    assert all(row["holm"] < row["uncorrected"] for row in rows)
    assert (
        experiments.time_harness(0, scenarios=["inflation"], **GOOD_PEER, epochs=1)["model_calls"]
        == 8
    )
