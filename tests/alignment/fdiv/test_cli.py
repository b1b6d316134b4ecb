import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from scipy import special

from postprint import UnavailableError
from postprint.alignment.fdiv import OnlineRLHF
from postprint.alignment.fdiv.api import models
from postprint.core.runs import hold_lock
from postprint.llm import Completion, ScriptedModel

STATE = ["--state", "team.fdiv"]


@pytest.fixture
def fdiv(postprint):
    return lambda *arguments: postprint("fdiv", *arguments, "--json", "--quiet")


@pytest.fixture
def sheet(fdiv, pool):
    """The rows of a sheet of eight duels, with its header."""
    assert fdiv("ask", pool, *STATE, "-n", 8, "--out", "duels.csv").status == 0
    return read_sheet("duels.csv")


def read_sheet(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def save_sheet(rows, path="duels.csv", encoding="utf-8", **dialect):
    with Path(path).open("w", encoding=encoding, newline="") as stream:
        csv.writer(stream, **dialect).writerows(rows)
    return path


def filled(sheet, winners):
    return [sheet[0], *([*row[:4], x] for row, x in zip(sheet[1:], winners, strict=True))]


def records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def codes(outcome):
    return [notice["code"] for notice in outcome.json["warnings"]]


def chosen(fdiv):
    assert fdiv("export", *STATE, "--out", "pairs.jsonl").status == 0
    return [row["chosen"] for row in records("pairs.jsonl")]


def test_a_simulation_writes_its_curve_and_plot_and_resumes(fdiv, pool):
    command = ["run", pool, *STATE, "--labeler", "rewards", "--rounds", 200]
    result = fdiv(*command, "--curve", "curve.csv", "--plot", "regret.svg").json
    assert (result["method"], result["rounds"]) == ("optimism", 200)
    assert result["labels"] < 200  # a reply against itself costs a round
    assert result["expected_reward"] > result["reference_reward"] + 1
    assert read_sheet("curve.csv")[-1] == ["200", repr(result["gap"]), repr(result["regret"])]
    assert "<svg" in Path("regret.svg").read_text()
    assert fdiv(*command).json == result | {"files": []}
    assert fdiv(*command, "--rounds", 210).json["rounds"] == 210


@pytest.mark.parametrize("form", ["semicolons", "utf16", "workbook"])
def test_a_sheet_comes_back_sorted_and_saved_another_way(form, fdiv, sheet):
    rows = filled(sheet, ["a", " B ", "Tie", "", "b", "A", "", ""])
    rows = [["Winner", "notes", "ID", "a"], *([x[4], "", x[0], x[2]] for x in rows[:0:-1])]
    if form == "workbook":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path := "duels.xlsx")
    elif form == "utf16":
        path = save_sheet(rows, "duels.txt", "utf-16", delimiter="\t")
    else:
        path = save_sheet(rows, encoding="cp1252", delimiter=";")
    result = fdiv("tell", path, *STATE).json
    assert (result["told"], result["labels"], result["open_duels"]) == (5, 5, 3)
    assert chosen(fdiv) == [sheet[1][2], sheet[2][3], sheet[5][3], sheet[6][2]]
    fdiv("ask", "pool.jsonl", *STATE, "--unanswered", "--out", "rest.csv")
    assert read_sheet("rest.csv") == [sheet[index] for index in (0, 4, 7, 8)]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda row, other: [*row[:4], "1"], "expected a, b or tie"),
        (lambda row, other: ["d99-000000", *row[1:]], "no duel has the id"),
        (lambda row, other: ["", *row[1:]], "no duel has the id"),
        (lambda row, other: other, "answered twice"),
        (lambda row, other: [*row[:2], row[3], row[2], "a"], "not the reply"),
    ],
    ids=["winner", "unknown", "blank", "twice", "moved"],
)
def test_a_bad_row_applies_nothing(spoil, message, fdiv, sheet):
    rows, before = filled(sheet, "abababab"), Path("team.fdiv").read_bytes()
    rows[7] = spoil(rows[7], rows[1])
    outcome = fdiv("tell", save_sheet(rows), *STATE)
    assert outcome.status == 2
    assert "line 8" in outcome.err
    assert message in outcome.err
    assert Path("team.fdiv").read_bytes() == before


def test_a_sheet_is_neither_told_twice_nor_written_over(fdiv, sheet):
    ask = ["ask", "pool.jsonl", *STATE, "--out", "duels.csv"]
    fdiv("tell", save_sheet(filled(sheet, ["a"] * 4 + [""] * 4)), *STATE)
    save_sheet(filled(sheet, "aaaabbbb"))
    assert "would be lost" in fdiv(*ask).err
    assert "has been answered" in fdiv("tell", "duels.csv", *STATE).err
    changed = save_sheet(filled(sheet, "baaabbbb"), "changed.csv")
    assert "differently" in fdiv("tell", changed, *STATE, "--skip-answered").err
    assert fdiv("tell", "duels.csv", *STATE, "--skip-answered").json["labels"] == 8
    assert fdiv(*ask).json["open_duels"] == 50


def test_one_sheet_of_random_winners_shows_weak_features(fdiv, pool):
    fdiv("ask", pool, *STATE, "-n", 100, "--out", "duels.csv")
    winners = np.random.default_rng(0).choice(["a", "b"], 100)
    path = save_sheet(filled(read_sheet("duels.csv"), winners))
    assert codes(fdiv("tell", path, *STATE)) == ["weak_features"]


@pytest.mark.parametrize(
    ("reply", "cell"),
    [
        ("=1+1", "“=1+1”"),
        ("=SUM(A:A)", "'=SUM(A:A)"),
        ("- one\n- two, é", "'- one\n- two, é"),
        ("007", "“007”"),
        ("Mar 3", "“Mar 3”"),
        ("TRUE", "“TRUE”"),
        ('Say "7" to them\x00', 'Say "7" to them'),
    ],
)
def test_replies_stay_text_in_a_sheet_and_whole_in_the_export(reply, cell, fdiv, write_pool):
    pool = write_pool([{"prompt": "?", "candidates": [reply, "other"]}])
    fdiv("ask", pool, *STATE, "-n", 1, "--out", "duels.csv")
    sheet = read_sheet("duels.csv")
    fdiv("tell", save_sheet(filled(sheet, "ab"[sheet[1].index(cell) - 2])), *STATE)
    assert chosen(fdiv) == [reply]


def test_a_person_answers_skips_undoes_and_comes_back(postprint, fdiv, pool, monkeypatch):
    command = ["run", pool, *STATE, "--labeler", "human", "--rounds", 4]
    monkeypatch.setattr(sys, "stdin", io.StringIO("u\n1\nwhat\nu\n2\nt\ns\n1\nq\n"))
    result = fdiv(*command).json
    assert (result["method"], result["labels"], result["open_duels"]) == ("information", 3, 1)
    assert OnlineRLHF.load("team.fdiv").summary()["open_duels"] == 1
    assert chosen(fdiv)[0] == OnlineRLHF(pool, method="information").ask()[0].b
    monkeypatch.setattr(sys, "stdin", io.StringIO("1\n1\n1\n"))
    assert "4 labels" in postprint("fdiv", *command).out
    assert "would spoil" in fdiv("run", pool, *STATE, "--labeler", "rewards").err


def test_ctrl_c_keeps_every_answer(fdiv, pool, monkeypatch):
    class Keys(io.StringIO):
        def readline(self):
            if line := super().readline():
                return line
            raise KeyboardInterrupt

    monkeypatch.setattr(sys, "stdin", Keys("1\n2\n"))
    assert fdiv("run", pool, *STATE, "--labeler", "human").status == 130
    assert OnlineRLHF.load("team.fdiv").summary()["labels"] == 2


def test_real_labels_are_not_added_to_simulated_ones(fdiv, pool):
    fdiv("run", pool, *STATE, "--labeler", "rewards", "--rounds", 5)
    before = Path("team.fdiv").read_bytes()
    for verb, *options in (["run", "--labeler", "human"], ["ask", "--out", "duels.csv"]):
        outcome = fdiv(verb, pool, *STATE, *options)
        assert (outcome.status, "holds simulated labels" in outcome.err) == (2, True)
    assert Path("team.fdiv").read_bytes() == before


def test_open_duels_need_the_state_that_asked(fdiv, pool):
    outcome = fdiv("ask", pool, *STATE, "--unanswered", "--out", "duels.csv")
    assert (outcome.status, "no such file" in outcome.err) == (2, True)


def test_a_judge_that_fails_loses_nothing_and_resumes(fdiv, pool, monkeypatch):
    def judge(messages):
        return "1" if "please</reply_1>" in messages[0]["content"] else "2"

    def run(state, max_calls=None):
        model = ScriptedModel(judge, max_calls=max_calls)
        monkeypatch.setattr(models, "connect", lambda spec, device: model)
        return fdiv("run", pool, "--state", state, "--labeler", "llm:any", "--rounds", 20)

    assert run("team.fdiv", max_calls=25).status == 3
    assert OnlineRLHF.load("team.fdiv").summary()["labels"] == 10
    assert run("team.fdiv").status == run("unbroken.fdiv").status == 0
    assert Path("team.fdiv").read_bytes() == Path("unbroken.fdiv").read_bytes()
    assert all("please" in reply for reply in chosen(fdiv))


def test_a_judge_that_names_no_reply_or_always_the_first_teaches_nothing(rows):
    session = OnlineRLHF(rows)
    with pytest.raises(UnavailableError, match="no verdict on 50 duels"):
        session.run(ScriptedModel(lambda messages: "Hmm."))
    assert session.open_duels() == []
    summary = session.run(ScriptedModel(lambda messages: "1"), rounds=10)
    assert summary["ties"] == 10


def test_duels_that_the_judge_could_not_read_stay_open(rows):
    def judge(messages):
        is_read = f"<prompt>{rows[0]['prompt']}<" not in messages[0]["content"]
        return "1" if is_read else Completion("", "prompt_too_long")

    session = OnlineRLHF(rows[:2])
    assert session.run(ScriptedModel(judge), rounds=20)["labels"] == 20
    assert {duel.prompt for duel in session.open_duels()} == {rows[0]["prompt"]}


def test_sample_draws_from_the_policy_over_a_models_replies(fdiv, pool, monkeypatch):
    fdiv("run", pool, *STATE, "--labeler", "rewards", "--rounds", 100)
    script = ["tea now", Completion("no", "refusal"), Completion("tea p", "length"), " "]
    script.append("tea please")
    monkeypatch.setattr(models, "connect", lambda *_, **__: ScriptedModel(script))
    command = ["sample", "Tea?", *STATE, "--model", "any", "-n", 5]
    outcome = fdiv(*command, "--eta", 0.3)
    assert outcome.json["candidates"] == ["tea now", "tea please"]
    assert codes(outcome) == ["replies_cut_off"]
    expected = special.softmax(0.3 * np.array(outcome.json["learned_rewards"]))
    np.testing.assert_allclose(outcome.json["policy"], expected)
    assert fdiv(*command, "--eta", 50).json["response"] == "tea please"

    session, model = OnlineRLHF.load("team.fdiv"), ScriptedModel(["tea", "rain"] * 300)
    draws = [session.sample("Tea?", model, n=2, seed=seed) for seed in range(150)]
    share = np.mean([each["response"] == "tea" for each in draws])
    assert share == pytest.approx(draws[0]["policy"][0], abs=0.12)


def test_policy_has_a_row_for_every_prompt(fdiv, pool, write_pool):
    rows = [
        {"prompt": "?", "candidates": ["tea now", "tea please"], "rewards": [1, 0]},
        {"prompt": "!", "candidates": [], "rewards": []},
        {"prompt": [{"role": "user", "content": "."}], "candidates": ["one"], "rewards": [5]},
    ]
    command = ["policy", write_pool(rows, "new.jsonl"), "--out", "out.jsonl"]
    assert fdiv(*command, "--divergence", "chi2", "--eta", 1).json["covered_by_theory"] is False
    assert [row["policy"] for row in records("out.jsonl")] == [[0.625, 0.375], [], [1]]
    fdiv("run", pool, *STATE, "--labeler", "rewards", "--rounds", 100)
    assert fdiv(*command, *STATE, "--divergence", "js").json["divergence"] == "js"
    assert records("out.jsonl")[0]["policy"][1] > 0.8
    outcome = fdiv("ask", "new.jsonl", "--state", "small.fdiv", "--out", "duels.csv")
    assert (outcome.json["skipped_prompts"], codes(outcome)) == (2, ["prompts_skipped"])


def test_a_users_divergence_is_named_again_and_never_run_from_a_state(fdiv, pool):
    Path("own.py").write_text(
        "from postprint.alignment.fdiv import Divergence\n"
        "def make(): return Divergence(lambda t: (t - 1) ** 2, lambda t: 2 * t, lambda t: 2)\n"
    )
    run = ["run", pool, "--labeler", "rewards", "--rounds", 10, "--method", "derivative"]
    own = fdiv(*run, *STATE, "--divergence", "own.py:make").json
    built_in = fdiv(*run, "--state", "other.fdiv", "--divergence", "chi2").json
    assert own["gap"] == pytest.approx(built_in["gap"])
    assert "holds no code" in fdiv(*run, *STATE).err
    assert fdiv(*run, *STATE, "--divergence", "own.py:make").status == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": [0, float("nan")]}, 'line 2, column "rewards"'),
        ({"rewards": [0]}, "1 entries for 2"),
        ({"rewards": None}, "line 2: it has no rewards"),
        ({"features": [[1], [1, 2]]}, 'line 2, column "features"'),
        ({"features": [[1, 2], [1, 2]]}, "vectors of 2 numbers"),
        ({"candidates": "x"}, "expected a list"),
        ({"candidates": ["x", None]}, "expected texts"),
        ({"prompt": " "}, "line 2: there is no prompt"),
    ],
)
def test_a_bad_row_of_a_pool_is_named(change, message, fdiv, write_pool):
    good = {"prompt": "?", "candidates": ["x", "y"], "rewards": [0, 1], "features": [[0], [1]]}
    outcome = fdiv("run", write_pool([good, good | change]), *STATE, "--labeler", "rewards")
    assert (outcome.status, Path("team.fdiv").exists()) == (2, False)
    assert message in outcome.err


def test_another_pool_setting_or_writer_is_refused(fdiv, sheet, rows, write_pool):
    before, run = Path("team.fdiv").read_bytes(), ["run", *STATE, "--labeler", "rewards"]
    assert "not the pool" in fdiv(*run, write_pool(rows[1:], "other.jsonl")).err
    assert "started with --eta 2.0" in fdiv(*run, "pool.jsonl", "--eta", 3).err
    assert "--taste" in fdiv(*run, "pool.jsonl", "--taste", "warm").err
    assert "No duel has a winner" in fdiv("export", *STATE, "--out", "pairs.jsonl").err
    with hold_lock(Path("team.fdiv")):
        assert "another run" in fdiv("tell", "duels.csv", *STATE).err
    assert Path("team.fdiv").read_bytes() == before
    bare = write_pool([{"prompt": "?", "candidates": ["x", "y"]}], "bare.jsonl")
    new = ["run", bare, "--state", "new.fdiv", "--labeler", "rewards"]
    assert "no rewards" in fdiv(*new).err
    assert "no true rewards" in fdiv(*new, "--plot", "regret.png").err


def test_the_demo_needs_no_extra(tmp_path):
    script = (
        "import sys; from postprint.cli import main; assert main(['fdiv', 'demo']) == 0\n"
        "assert not {'torch', 'datasets', 'transformers', 'openai'} & set(sys.modules)"
    )
    child = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert child.returncode == 0, child.stderr
    assert b"weak_features" not in child.stderr  # though most of its duels are toss-ups
