"""`postprint check` from end to end, on the toy method."""

import dataclasses
import json
import subprocess
import sys

import pytest

from postprint import UnavailableError
from postprint.catalog import METHODS
from postprint.claims import markdown_results, markdown_scoreboard
from postprint.core import extras

pytestmark = pytest.mark.usefixtures("toy")


def rows(outcome):
    return {claim["id"]: claim for claim in outcome.json["results"][0]["claims"]}


def test_each_claim_gets_the_verdict_that_was_planted(postprint):
    outcome = postprint("check", "toy", "--json")
    claims = rows(outcome)
    assert outcome.status == 0
    assert {name: claim["verdict"] for name, claim in claims.items()} == {
        "faster": "supported",
        "halves_error": "not_supported",
        "low_error": "supported",
        "threads": "reported",
        "beats_peer": "not_measured",
        "real_data": "not_measured",
        "at_scale": "not_measured",
    }
    assert claims["faster"]["interval"][0] < 8 < claims["faster"]["interval"][1]
    assert claims["faster"]["n"] == len(claims["faster"]["details"]) == 6
    assert (claims["threads"]["value"], claims["threads"]["interval"]) == (1, None)
    assert 'Needs no_such_peer, from the "bench" extra' in claims["beats_peer"]["reason"]
    assert "sf_stations.csv" in claims["real_data"]["reason"]
    assert claims["at_scale"]["reason"] == "Needs a GPU."


def test_claims_share_jobs_but_checks_do_not(postprint, toy, cache):
    first = postprint("check", "toy", "--json")
    assert len(toy.calls) == 6
    assert [path.name for path in cache.rglob("*.json")] == ["run.json"]
    second = postprint("check", "toy", "--json")
    assert len(toy.calls) == 12
    assert rows(first) == rows(second)
    assert "Resuming" not in second.err


def test_the_seed_moves_every_draw_and_the_preset_adds_to_them(postprint, toy):
    draws = []
    for options in ([], ["--seed", 1], ["--preset", "full"]):
        postprint("check", "toy", *options)
        draws.append(set(toy.calls))
        toy.calls.clear()
    quick, moved, full = draws
    assert quick.isdisjoint(moved)
    assert quick < full


def test_workers_change_no_figure(postprint):
    options = ["toy", "--only", "low_error,real_data", "--json", "--quiet"]
    parallel = postprint("check", *options, "--jobs", 2)
    assert rows(parallel) == rows(postprint("check", *options))
    assert parallel.err == ""


def test_an_interrupted_check_resumes(postprint, toy, cache):
    toy.faults[4] = KeyboardInterrupt()
    assert postprint("check", "toy").status == 130
    (progress,) = cache.rglob("progress.json")
    progress.write_text(json.dumps({**json.loads(progress.read_text()), "seconds": 1000}))

    resumed = postprint("check", "toy", "--json")
    assert "Resuming" in resumed.err
    assert len(toy.calls) == 6
    assert resumed.json["results"][0]["seconds"] >= 1000
    assert rows(resumed) == rows(postprint("check", "toy", "--json"))


@pytest.mark.parametrize("options", [["--seed", 1], ["--llm", "hf/x"], ["--only", "faster"], []])
def test_other_options_or_other_code_start_afresh(postprint, toy, monkeypatch, options):
    toy.faults[4] = KeyboardInterrupt()
    postprint("check", "toy")
    if not options:
        monkeypatch.setattr("postprint.claims.checkpoints.source_digest", lambda: "edited")
    assert "Resuming" not in postprint("check", "toy", *options).err
    assert len(toy.calls) == 4 + 6


@pytest.mark.parametrize("writer", ["claims.runner", "core.jobs.store"])
def test_a_full_disk_stops_the_check(postprint, toy, tmp_path, monkeypatch, writer):
    def refuse(path, content):
        raise UnavailableError("could not be written")

    with monkeypatch.context() as patch:
        patch.setattr(f"postprint.{writer}.write_output", refuse)
        assert postprint("check", "toy", "--out", tmp_path / "a.json").status == 3
    assert postprint("check", "toy", "--out", tmp_path / "b.json").status == 0
    assert len(toy.calls) == {"claims.runner": 6, "core.jobs.store": 7}[writer]


@pytest.mark.parametrize("flag", ["--out", "--html"])
def test_a_check_replaces_only_its_own_output(postprint, toy, tmp_path, flag):
    (mine := tmp_path / "mine").write_text("my,own")
    assert (postprint("check", "toy", flag, mine).status, mine.read_text()) == (2, "my,own")
    assert postprint("check", "toy", flag, mine, "--force").status == 0
    assert postprint("check", "toy", flag, mine).status == 0
    assert "halves_error" in mine.read_text()


def test_a_crash_is_reported_while_the_others_finish(postprint, toy, tmp_path):
    toy.faults[0] = FileNotFoundError(2, "No such file", str(tmp_path / "weights.bin"))
    out = tmp_path / "toy.json"
    outcome = postprint("check", "toy", "--json", "--out", out, "--model", f"hf/{tmp_path}/tiny")
    claims = rows(outcome)
    assert outcome.status == 1
    assert (claims["faster"]["verdict"], claims["faster"]["crashed"]) == ("not_measured", True)
    assert claims["faster"]["reason"].endswith("No such file: 'weights.bin'")
    assert claims["threads"]["setting"] == "model hf/tiny"
    assert claims["halves_error"]["verdict"] == "not_supported"
    assert "in trial" in outcome.err
    assert json.loads(out.read_text()) == {"results": outcome.json["results"], "warnings": []}
    assert tmp_path.name not in out.read_text()


def test_the_summary_fits_a_terminal(postprint):
    lines = postprint("check", "toy").out.splitlines()
    assert max(map(len, lines)) <= 100
    assert any(line.startswith("halves_error  not supported") for line in lines)
    assert lines[-1] == "3 not measured, 2 supported, 1 not supported, 1 reported."


def test_the_scoreboard_has_a_picture_and_escapes_text(postprint, tmp_path):
    outcome = postprint("check", "--all", "--html", tmp_path / "page.html", "--json")
    page = (tmp_path / "page.html").read_text()
    assert outcome.json["files"] == [str(tmp_path / "page.html")]
    assert "data:image/png" in page
    assert "&lt;b&gt;slow" in page
    assert "<td>problem 2</td>" in page


def test_results_render_as_markdown(postprint):
    (result,) = postprint("check", "toy", "--json").json["results"]
    text = markdown_results(result)
    assert "| It scales. | paper |  |  |  | not measured |" in text
    assert "Paper: 70B. Reason: Needs a GPU." in text
    assert "| problem | ours | baseline | error |\n| --: | --: | --: | --: |" in text
    assert r"&lt;b>slow&lt;/b> \| old" in text
    assert markdown_scoreboard([result, {**result, "method": "twin"}]).splitlines()[2:] == [
        "| toy | 2 | 1 | 0 | 3 | 1 |",
        "| twin | 2 | 1 | 0 | 3 | 1 |",
        "| all | 4 | 2 | 0 | 6 | 2 |",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tyo"], 'Did you mean "toy"?'),
        (["toy", "--only", "fastr"], 'Did you mean "faster"?'),
        ([], "--all"),
        (["toy", "--all"], "--all"),
        (["toy", "--preset", "fast"], "quick"),
        (["toy", "--out", "."], "found a folder"),
        (["toy", "--out", "same", "--html", "same"], "same"),
    ],
)
def test_bad_usage_is_refused_before_any_work(postprint, toy, arguments, message):
    outcome = postprint("check", *arguments)
    assert (outcome.status, toy.calls) == (2, [])
    assert message in outcome.err


def test_a_missing_extra_stops_a_named_method_but_not_all(postprint, toy, monkeypatch):
    monkeypatch.setitem(extras.EXTRAS, "heavy", ("no_such_module",))
    METHODS["toy"] = dataclasses.replace(METHODS["toy"], extra="heavy")
    METHODS["absent"] = dataclasses.replace(METHODS["toy"], name="absent")
    named = postprint("check", "toy")
    assert named.status == 3
    assert 'pip install ".[heavy]"' in named.err

    everything = postprint("check", "--all", "--json")
    assert (everything.status, toy.calls) == (0, [])
    assert {claim["verdict"] for claim in rows(everything).values()} == {"not_measured"}
    assert ".[heavy]" in rows(everything)["faster"]["reason"]
    assert [notice["code"] for notice in everything.json["warnings"]] == ["method_not_checked"]


def test_help_loads_nothing_heavy():
    script = (
        "import sys, postprint.cli as c; c.main(['check', '-h']); print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("False\n")
