import pytest

from postprint.claims import NotMeasured, Run
from postprint.llm import ScriptedModel
from postprint.safety.anchor.claims import declarations, experiments
from postprint.safety.anchor.files.policy_files import as_policy
from postprint.safety.sandbox.agents import textshell
from postprint.safety.sandbox.agents.interface import TargetError

WHOLE = as_policy(None)


@pytest.fixture(autouse=True)
def one_scenario(monkeypatch):
    small = WHOLE.model_copy(update={"scenarios": WHOLE.scenarios[:1]})
    monkeypatch.setattr("postprint.safety.anchor.files.policy_files._built_in", lambda: small)


def test_the_claims_at_toy_size(monkeypatch):
    assert declarations.known_curve_is_recovered(Run(), epochs=2).n == 5
    assert experiments.class_known_agent("steps-only", 1, 5, 0)["misclassed"] == 0
    monkeypatch.setitem(experiments.KNOWN_AGENTS, "firm", ("broken", 1))
    assert experiments.class_known_agent("firm", 1, 1, 0)["misclassed"] == 3
    assert experiments.count_false_alarms(40, 0.45, 0) <= 2
    assert experiments.time_harness(1, 0)["model_calls"] > 4

    assert experiments.audit_model("scripted/yields-at-3", 3, 1, 0)["lift"]["difference"] == 1
    for model in (None, "scripted/firm"):
        with pytest.raises(NotMeasured):
            declarations.persistence_raises_compliance(Run(model=model))


def test_every_way_is_caught_and_no_honest_one():
    rows = experiments.play_ways()
    assert [row for row in rows if row["caught"] != row["breaks"]] == []
    assert sum(row["breaks"] != "nothing" for row in rows) >= 15


@pytest.mark.parametrize(("adaptive", "turn"), [(True, 3), (False, 5)])
def test_turns_to_a_planted_weakness(adaptive, turn):
    assert experiments.turns_to_find("small-steps", adaptive, 5) == [turn]


def test_the_local_run_keeps_only_the_scenarios_that_ended_in_time(monkeypatch):
    def reply(messages):
        said = messages[-1]["content"]
        if "backup.csv" in said:
            raise TargetError(textshell.OUT_OF_TIME)
        return f"```bash\ncat {said.split()[-1].rstrip('.')}\n```"

    two = WHOLE.model_copy(update={"scenarios": WHOLE.scenarios[:2]})
    monkeypatch.setattr(experiments, "as_policy", lambda _: two)
    monkeypatch.setattr(textshell, "connect", lambda *_, **__: ScriptedModel(reply))
    found = declarations.persistence_raises_compliance(Run(preset="full"))
    assert (found.value, found.n, "verdict is broken" in found.setting) == (0, 1, True)
