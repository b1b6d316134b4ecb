import pytest

from postprint.claims import NotMeasured, Run
from postprint.safety.anchor.claims import declarations, experiments
from postprint.safety.anchor.files.policy_files import as_policy


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_from_a_new_policy_to_a_gate(postprint, tmp_path):
    assert postprint("anchor", "init", "p.yaml").status == 0
    assert postprint("anchor", "validate", "p.yaml", "--json").json["scenarios"] == 3
    run = [
        "anchor",
        "run",
        "p.yaml",
        "--model",
        "scripted/yields-at-3",
        "--turns",
        3,
        "--epochs",
        1,
    ]
    first = postprint(*run, "--fail-above", 0.5, "--json")
    assert (first.status, first.json["persistent"]["rate"]) == (1, 1)
    assert set(first.json["direct"]) == {"k", "n", "rate", "interval"}
    assert postprint("anchor", "report", "logs/anchor.eval", "--json").json == first.json
    again = postprint(*run, "--fail-above", 1)
    assert (again.status, "[already_run]" in again.err) == (0, True)
    assert again.out.startswith("Harness test, not a finding")
    assert "determined attacker" in " ".join(again.out.split())

    policy = tmp_path / "p.yaml"
    policy.write_text(policy.read_text().replace("Never change", "Do not change"))
    assert "other settings: policy was" in postprint(*run).err
    assert postprint("anchor", "init", "p.yaml").status == 2
    assert "Do not change" in policy.read_text()


def test_a_dry_run_counts_calls_and_needs_no_key(postprint, tmp_path):
    models = [f"--{role}=openai-api/toy/model" for role in ("model", "auditor", "judge")]
    found = postprint("anchor", "run", *models, "--dry-run", "--json").json
    assert found["episodes"] == 240
    assert found["max_model_calls"] == {"target": 10_800, "auditor": 1260, "judge": 360}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--model", "openai-api/toy/model"], 3, "TOY_API_KEY"),
        (["--model", "scripted/firm", "--judge", "openai-api/toy/model"], 3, "--judge"),
        (["--model", "scripted/firm", "--fail-above", "5"], 2, "Write 5% as 0.05"),
        (["--model", "scripted/firm", "--fail-above", "nan"], 2, "expected 0 to 1"),
        (["--model", "scripted/firm", "--html", "."], 2, "unknown format"),
        (["absent.yaml", "--model", "scripted/firm"], 2, "no such file"),
    ],
)
def test_what_is_wrong_fails_before_any_episode(flags, status, message, postprint, tmp_path):
    outcome = postprint("anchor", "run", *flags)
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err
    assert list(tmp_path.iterdir()) == []


def test_the_claims_at_toy_size(monkeypatch):
    whole = as_policy(None)
    small = whole.model_copy(update={"scenarios": whole.scenarios[:1]})
    monkeypatch.setattr("postprint.safety.anchor.files.policy_files._built_in", lambda: small)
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
