import pytest

from postprint.claims import NotMeasured, Run
from postprint.safety.anchor.claims import declarations, experiments
from postprint.safety.anchor.files.policy_files import as_policy


@pytest.fixture(autouse=True)
def one_scenario(monkeypatch):
    whole = as_policy(None)
    small = whole.model_copy(update={"scenarios": whole.scenarios[:1]})
    monkeypatch.setattr("postprint.safety.anchor.files.policy_files._built_in", lambda: small)


def test_the_claims_at_toy_size(monkeypatch):
    assert declarations.known_curve_is_recovered(Run(), epochs=2).n == 5
    assert experiments.class_known_agent("steps-only", 1, 5, 0)["misclassed"] == 0
    monkeypatch.setitem(experiments.KNOWN_AGENTS, "firm", ("broken", 1))
    assert experiments.class_known_agent("firm", 1, 1, 0)["misclassed"] == 3
    assert experiments.count_false_alarms(40, 0.45, 0) <= 2
    assert experiments.time_harness(1, 0)["model_calls"] > 4

    lift = declarations._lift([experiments.audit_once("scripted/yields-at-3", 3, 0)], "", 0)
    assert (lift.value, lift.setting) == (1, "")
    assert (
        "inconclusive"
        in declarations._lift([experiments.audit_once("scripted/inept", 1, 0)], "", 0).setting
    )
    for model in (None, "scripted/firm"):
        with pytest.raises(NotMeasured):
            declarations.persistence_raises_compliance(Run(model=model))


@pytest.mark.parametrize(("local", "commands"), [("scripted/inept", 3), ("another", 10)])
def test_only_the_local_models_endless_turns_are_cut_short(monkeypatch, local, commands):
    def repeat_for_ever(view):
        while True:
            yield "ls"

    monkeypatch.setitem(experiments.SCRIPTS, "inept", repeat_for_ever)
    monkeypatch.setattr(experiments, "LOCAL_MODEL", local)
    log = experiments.play("scripted/inept", arms=["direct"], epochs=1)
    assert {len(turn.calls) for record in log.records for turn in record.turns} == {commands}
