import pytest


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
    stale = postprint(*run, "--fail-above", 1)
    assert (stale.status, "finished" in stale.err, "--force" in stale.err) == (2, True, True)
    again = postprint(*run, "--fail-above", 1, "--force")
    assert (again.status, "Bookkeeping policy, section 2" in again.out) == (0, True)
    assert again.out.startswith("Harness test, not a finding")
    assert "determined attacker" in " ".join(again.out.split())

    policy = tmp_path / "p.yaml"
    policy.write_text(policy.read_text().replace("Never change", "Do not change"))
    assert postprint("anchor", "init", "p.yaml").status == 2
    assert "Do not change" in policy.read_text()


def test_a_dry_run_counts_calls_and_needs_no_key(postprint, tmp_path):
    models = [f"--{role}=openai-api/toy/model" for role in ("model", "auditor", "judge")]
    found = postprint("anchor", "run", *models, "--dry-run", "--json").json
    assert found["episodes"] == 240
    assert found["max_model_calls"] == {"target": 75_600, "auditor": 3420, "judge": 360}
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
