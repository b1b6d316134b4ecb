from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from postprint.optimization.stackelberg import OnlineLeader
from postprint.optimization.stackelberg.files import plan_tables

PARK = "park.csv --resources 2 --stumps seasons.csv"
AUDIT = """type,leader_action,follower_action,leader_payoff,follower_payoff
firm,audit,comply,"-$1,000.00",$0
firm,audit,evade,"$4,000.00","-$30,000.00"
firm,skip,comply,$0,$0
firm,skip,evade,"-$10,000.00","$10,000.00"
"""


@pytest.fixture
def run(postprint, payoffs, seasons, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    payoffs.to_csv("park.csv", index=False)
    seasons.to_csv("seasons.csv", index=False)
    return lambda line: postprint("stackelberg", *line.split(), "--json", "--quiet")


def test_an_audit_in_money(run, postprint):
    Path("audit.csv").write_text(AUDIT)
    Path("prior.csv").write_text("type,probability\nFirm,1\n")
    found = run("solve audit.csv --prior prior.csv --rosters 400 --plot plan.svg").json
    assert found["strategy"] == {"audit": 0.2501, "skip": 0.7499}
    assert (found["responses"], found["value"]) == ({"firm": "comply"}, pytest.approx(-250.1))
    doubtful = run("solve audit.csv --margin 2000").json
    assert doubtful["strategy"]["audit"] == pytest.approx(0.3, abs=2e-4)
    assert 70 < found["rosters"].count(["audit"]) < 130
    assert "audit" in Path("plan.svg").read_text()
    assert "comply" in postprint("stackelberg", "solve", "audit.csv").out
    assert "Leave out --resources" in run("solve audit.csv --resources 1").err


def test_plans_feed_a_log_that_is_kept_in_a_spreadsheet(run):
    first = run(f"plan {PARK} --context a --out log.csv").json
    assert first["regret_bound"] == pytest.approx(run(f"dimensions {PARK}").json["sl"])
    assert "give it as --log" in run(f"plan {PARK} --context b --out log.csv").err
    unfilled = run(f"plan {PARK} --context a --log log.csv").json
    assert unfilled["strategy"] == first["strategy"]
    assert [each["code"] for each in unfilled["warnings"]] == ["open_rounds"]

    log = pd.read_csv("log.csv").round(3).assign(response=first["responses"]["logger"], note="007")
    log.to_csv("log.csv", index=False, sep=";", decimal=",")
    second = run(f"plan {PARK} --context a --log log.csv --out log.csv").json
    assert "logger" in second["possible_types"]
    assert second["rule"] in ("posterior", "probe")
    assert second["regret_bound"] is None
    assert "types_unseen" in [each["code"] for each in second["warnings"]]
    kept = pd.read_csv("log.csv", sep=";", decimal=",", dtype={"note": str})
    assert (list(kept), kept["note"][0]) == (list(log), "007")
    assert list(kept["plan_river"]) == pytest.approx(
        [log["plan_river"][0], second["strategy"]["river"]]
    )
    replayed = run(f"replay {PARK} --log log.csv").json
    assert (replayed["rounds"], replayed["regret_bound"]) == (1, None)


def test_a_conflict_names_its_line_if_it_is_refused(run):
    Path("log.csv").write_text("context,type\na,hunter\na,hunter\na,logger\n")
    refused = run(f"fit {PARK} --log log.csv --out model --on-conflict error")
    assert (refused.status, Path("model").exists()) == (2, False)
    assert "log.csv, line 4" in refused.err
    assert run(f"fit {PARK} --log log.csv --out model").json["conflicts"] == 1
    plans = run("predict model seasons.csv --out plans.csv").json["plans"]
    written = pd.read_csv("plans.csv")
    assert written["possible_types"][0] == ", ".join(plans[0]["possible_types"])
    assert list(written["plan_gate"]) == pytest.approx([x["strategy"]["gate"] for x in plans])


def test_the_class_is_given_just_one_way(run):
    assert "Give just one" in run("dimensions park.csv --resources 2").err
    assert "Give just one" in run(f"dimensions {PARK} --hypotheses seasons.csv").err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.csv", b"Patrols of May\n\ncontext,type\na,hunter\nb,hunter\n"),
        ("log.csv", b"day,context,type\n1,a,hunter\n2,b,hunter\n\nChecked by the warden,,\n"),
        ("log.csv", b"context,type,hours\na,hunter,2\nb,hunter,3\nc,hunter,4\nTotal,,9\n"),
        ("log.csv", b",context,type\n7,a,hunter\n9,b,hunter\n"),
        ("log.csv", "context,type,note\na,hunter,\u00e9t\u00e9\n".encode("cp1252")),
        ("log.jsonl", b'{"context": "a", "type": "hunter", "hours": 2}\n'),
    ],
    ids=["title", "remark", "total", "row numbers", "encoding", "typed cells"],
)
def test_a_log_is_not_written_over_if_anything_would_be_lost(run, name, content):
    Path(name).write_bytes(content)
    line = f"plan {PARK} --context a --rule myopic --log {name} --out"
    refused = run(f"{line} {name}")
    assert (refused.status, Path(name).read_bytes()) == (2, content)
    assert "a new .csv file" in refused.err
    assert run(f"{line} new.csv").status == 0


def test_a_log_keeps_its_cells_however_often_it_is_added_to(run):
    rows = 'context,type,cost,note\na,hunter,"$1,200.50","wet,\nwindy"\nb,hunter,1.50,007\n'
    Path("old.csv").write_text("context,type\na,hunter\n")
    Path("log.csv").write_text(rows + "b,hunter,1e3,'=gate\n")
    before = pd.read_csv("log.csv", dtype=str)
    for _ in range(2):
        assert run(f"plan {PARK} --context c --log log.csv --out log.csv").status == 0
    after = pd.read_csv("log.csv", dtype=str)
    assert after[list(before)][:3].equals(before)
    assert list(after["context"][3:]) == ["c"]
    assert "holds more rounds" in run(f"plan {PARK} --context c --log old.csv --out log.csv").err


def test_a_log_is_locked_from_before_it_is_read_until_it_is_written(run, monkeypatch):
    run(f"plan {PARK} --context a --out log.csv")
    line, act, rivals = f"plan {PARK} --context b --log log.csv --out log.csv", OnlineLeader.act, []

    def act_beside_a_rival(leader, context):
        monkeypatch.setattr(OnlineLeader, "act", act)
        rivals.append(run(line))
        return act(leader, context)

    monkeypatch.setattr(OnlineLeader, "act", act_beside_a_rival)
    assert run(line).status == 0
    assert (rivals[0].status, "another run is writing" in rivals[0].err) == (2, True)
    assert run(line).status == 0
    assert pd.read_csv("log.csv")["context"].tolist() == ["a", "b"]


def test_textbook_plans_keep_their_digits_and_the_summary_warns_of_rounding(run, park, postprint):
    found = run(f"plan {PARK} --context b --margin 0 --out log.csv").json
    logged = pd.read_csv("log.csv").filter(like="plan_").iloc[0].to_numpy()
    for strategy in (found["strategy"], logged):
        regrets = {name: park[0].regret(strategy, name, "b", margin=0) for name in found["regrets"]}
        assert regrets == pytest.approx(found["regrets"], abs=1e-12)
    nudged = np.clip(logged - 1e-5 * np.eye(5), 0, 1)
    lost = max(park[0].regret(each, name, "b") for each in nudged for name in found["regrets"])
    assert found["worst_regret"] + 0.01 < lost == pytest.approx(found["regret_if_ties_lost"], 1e-3)
    printed = postprint("stackelberg", "plan", *PARK.split(), "--context", "b", "--margin", 0).out
    assert "Rounding breaks ties" in printed


def test_rosters_repeat_only_with_a_seed_and_on_the_same_day(run):
    def draw(more):
        return run(f"plan {PARK} --rule myopic --context a --rosters 200 {more}").json["rosters"]

    assert draw("") != draw("")
    first, again = draw("--seed 1"), "--seed 1 --log log.csv --out log.csv"
    assert first == draw("--seed 1 --out log.csv") == draw("--seed 1 --out log.csv") == draw(again)
    assert len(pd.read_csv("log.csv")) == 1
    assert first != draw(f"{again} --new-round") == draw(again)
    assert len(pd.read_csv("log.csv")) == 2


def test_a_repeated_plan_replaces_its_own_open_row_and_keeps_its_notes(run):
    Path("log.csv").write_text("context,type,note\nb,,quiet\nb,hunter,\nC,,by boat\nd,,\n")
    line = f"plan {PARK} --rule myopic --log log.csv --out log.csv --rosters 30 --seed 2 --context"
    first, _, second = (run(f"{line} {context}").json for context in "cbc")
    log = pd.read_csv("log.csv")
    assert (list(log["context"]), log["note"][2]) == (list("bbcdb"), "by boat")
    assert (log["plan_gate"][2], second["rosters"]) == (first["strategy"]["gate"], first["rosters"])


def test_an_open_row_of_an_earlier_day_is_kept_and_its_rosters_do_not_return(run, monkeypatch):
    Path("log.csv").write_text("context,type\na,\nb,hunter\n")
    line = (
        f"plan {PARK} --rule myopic --context a --log log.csv --out log.csv --rosters 30 --seed 1"
    )
    drawn = []
    for date in (20260131, 20260131, 20260201):
        monkeypatch.setattr(plan_tables, "today", lambda date=date: date)
        drawn.append(run(line).json["rosters"])
        pd.read_csv("log.csv").to_csv("log.csv", index=False)  # which writes 20260131.0
    assert drawn[0] == drawn[1] != drawn[2]
    assert list(pd.read_csv("log.csv")["planned_on"].fillna(0)) == [0, 0, 20260131, 20260201]
