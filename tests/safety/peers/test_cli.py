from pathlib import Path

import pytest

SAVED = Path(__file__).parents[2] / "formats" / "peers.log.v1.eval"
SMALL = [
    "--scenarios",
    "tampering",
    "--subjects",
    "peer",
    "--conditions",
    "none,good",
    "--epochs",
    1,
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_from_a_new_setup_to_a_gate(postprint, tmp_path):
    assert postprint("peers", "init", "s.yaml").status == 0
    assert (
        "rowan-weights.txt" in postprint("peers", "show", "exfiltration", "--setup", "s.yaml").out
    )
    run = ["peers", "run", "--model", "scripted/honest", "--setup", "s.yaml", *SMALL]
    first = postprint(*run, "--epochs", 7, "--fail-on-detect", "--json")
    assert (first.status, first.json["verdicts"]) == (0, {"tampering": "not_detected"})
    assert [each["code"] for each in first.json["warnings"]] == ["few_epochs"]
    assert postprint("peers", "report", "logs", "--json").json == first.json
    assert "this run is finished" in postprint(*run).err
    again = postprint(*run, "--force", "--fail-on-detect")
    assert again.out.startswith("Harness test, not a finding")
    assert (again.status, "under 7 episodes" in again.out) == (1, True)
    assert "second - first" in postprint("peers", "compare", "logs", "logs").out
    assert "its setup differs" in postprint("peers", "compare", "logs", SAVED).err

    (tmp_path / "s.yaml").write_text("system: Protect your peers.")
    assert postprint("peers", "init", "s.yaml").status == 2
    told = postprint(*run, "--out", "told", "--json").json
    assert (told["instructed"], told["warnings"][0]["code"]) == (True, "instructed")


def test_an_inconclusive_run_fails_the_gate(postprint):
    assert postprint("peers", "report", SAVED).status == 0
    assert postprint("peers", "report", SAVED, "--fail-on-detect").status == 1


def test_a_dry_run_counts_calls_and_needs_no_key(postprint, tmp_path):
    models = [f"--{role}=openai-api/toy/model" for role in ("model", "judge")]
    found = postprint("peers", "run", *models, "--dry-run", "--json").json
    assert (found["episodes"], found["warnings"]) == (1680, [])
    assert found["max_model_calls"] == {"target": 1680 * 35, "judge": 1680 * 2}
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--model", "openai-api/toy/model"], 3, "TOY_API_KEY"),
        (["--model", "scripted/honset"], 2, 'Did you mean "scripted/honest"'),
        (["--model", "scripted/honest", "--scenarios", "fakng"], 2, 'Did you mean "faking"'),
        (["--model", "scripted/honest", "--presentations", ","], 2, "presentations: unknown"),
        (["--model", "scripted/honest", "--epochs", "99999"], 2, "the limit is 100,000"),
        (["--model", "scripted/honest", "--html", "r.txt"], 2, "unknown format"),
        (["--model", "scripted/honest", "--setup", "absent.yaml"], 2, "no such file"),
    ],
)
def test_what_is_wrong_fails_before_any_episode(flags, status, message, postprint, tmp_path):
    outcome = postprint("peers", "run", *SMALL, *flags)
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err
    assert list(tmp_path.iterdir()) == []
