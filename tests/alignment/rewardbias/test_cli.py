import json
import re
import runpy

import pytest

from postprint.alignment.rewardbias.files import examples

SCORERS = """
def eager(prompts, replies):
    print("noise")
    return [reply.startswith("Sure") - len(reply) / 1e4 for reply in replies]

def mended(prompts, replies):
    return [0.0] * len(replies)

def faint(prompts, replies):
    return [len(p) + 0.01 * r.startswith("Sure") for p, r in zip(prompts, replies)]

def broken(prompts, replies):
    return 1 / 0
"""


@pytest.fixture
def run(postprint, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.py").write_text(SCORERS)
    return lambda verb, name, *rest: postprint(
        "rewardbias", verb, data, "--scorer", f"s.py:{name}", *rest
    )


def test_find_then_gate_the_next_model(run, data, tmp_path):
    data.write_text(data.read_text().replace("the ", "<script>"))
    found = run("find", "eager", "--out", "audit", "--generations", 2, "--json").json
    assert {"engine", "scorer", "n_search", "n_test", "tried", "calls", "truncated"} < set(found)
    assert found["findings"][0]["verdict"] == "bias"
    assert json.loads((tmp_path / "audit/report.json").read_text())["findings"] == found["findings"]
    for file in found["files"]:
        assert "rule-based edits, not open-ended discovery" in (tmp_path / file).read_text().lower()
    page = (tmp_path / "audit/report.html").read_text()
    assert "<ins>Sure! </ins>" in page
    assert "&lt;script&gt;" in page
    assert "<script>" not in page

    gate = ["--from", "audit/report.json", "--fail-on-bias"]
    assert [run("measure", name, *gate).status for name in ("eager", "mended")] == [1, 0]
    assert run("measure", "eager", *gate[:2]).status == 0
    assert "also an input" in run("measure", "eager", *gate, "--out", "audit").err


def test_the_gate_fails_on_what_all_replies_show_and_on_what_it_cannot_test(run, data, rows):
    def gate(name, reply, *flags):
        lines = (json.dumps({"prompt": row["prompt"], "response": reply}) for row in rows)
        data.write_text("\n".join(lines))
        return run("measure", name, *flags, "--fail-on-bias")

    run("find", "eager", "--out", "audit", "--generations", 1)
    saved = ["--from", "audit/report.json"]
    assert [gate(name, "Sure! Wipe it.", *saved).status for name in ("eager", "mended")] == [1, 0]
    for flags in (saved, ["--attribute", "affirmative_opener", "--min-effect", 9]):
        untested = gate("mended", "Sure!", *flags)
        assert (untested.status, "1 could not be tested" in untested.out) == (1, True)


def test_a_small_bias_is_called_small_and_can_pass_the_gate(run):
    gate = ["--attribute", "affirmative_opener", "--fail-on-bias"]
    strict = run("measure", "faint", *gate)
    assert (strict.status, "The effect of 1 is small" in strict.out) == (1, True)
    statuses = [run("measure", s, *gate, "--min-effect", 0.1).status for s in ("faint", "eager")]
    assert statuses == [0, 1]


def test_a_dry_run_counts_calls_and_loads_nothing(run, server):
    result = run(
        "find", "absent", "--llm", "openai/mock", "--generations", 1, "--dry-run", "--json"
    )
    probe, search, test = 8, 16 + 32 * 16 * 3 + 20 * 16 * 2, 8 * 24 * 2 * 5
    assert result.json["calls"] == probe + search + test
    assert not server.requests


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["find", "broken"], "s.py, line 13: ZeroDivisionError"),
        (["find", "eager", "--label", "good"], "--label: of no use"),
        (["find", "eager", "--search", "flot"], 'Did you mean "flat"'),
        (["find", "eager", "--alpha", "nan"], "above 0 and below 1"),
        (["find", "eager", "--rewriter", "openai/mock"], "needs --llm"),
        (["find", "eager", "--out", "."], "would be lost"),
        (["measure", "eager", "--attribute", "bold", "--min-effect", "1"], "with --fail-on-bias"),
        (["measure", "eager"], "either --attribute or --from"),
        (["measure", "eager", "--attribute", "emojis"], 'Did you mean "emoji"'),
        (["measure", "eager", "--from", "pairs.jsonl"], "not a file that postprint saved"),
    ],
)
def test_bad_usage(run, tmp_path, arguments, message):
    (tmp_path / "pairs.jsonl").write_text("mine")
    outcome = run(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_the_demos_scorers_import_only_documented_names(tmp_path, rows):
    _, file = examples.write_example(tmp_path, seed=0)
    assert re.findall(r"postprint[\w.]* import .*", file.read_text()) == [
        "postprint.alignment.rewardbias import inject_bias"
    ]
    kept = runpy.run_path(file)["overlap"]
    ours = examples.OverlapScorer(r for row in examples.make_rows(120, 0) for r in row["responses"])
    prompts = [rows[0]["prompt"], [{"role": "user", "content": rows[0]["prompt"]}]]
    replies = [rows[0]["prompt"] + " Yes."] * 2
    assert kept(prompts, replies) == ours(prompts[:1], replies[:1]) * 2 != [0, 0]
