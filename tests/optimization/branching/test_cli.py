import json

import highspy
import numpy as np
import pytest

from postprint.llm import ScriptedModel
from postprint.optimization.branching import Policy
from postprint.optimization.branching.algorithm.features import FEATURES
from postprint.optimization.branching.api import search
from postprint.optimization.branching.display.text import describe_policy
from postprint.optimization.branching.files import generators


def read_with_highs(path):
    highs = highspy.Highs()
    highs.silent()
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    return highs.getLp()


@pytest.mark.parametrize(
    ("family", "size", "shape", "entries"),
    [
        ("auction", "60,1000", (60, 1000), pytest.approx(5000, rel=0.08)),
        ("setcover", "200,300", (200, 300), pytest.approx(3000, rel=0.08)),
        ("indset", "50,4", (4 * 46, 50), 2 * 4 * 46),
        ("knapsack", "30,5", (5, 30), 150),
        ("assignment", "18,4", (22, 72), 144),
    ],
)
def test_generated_files_have_their_size(postprint, tmp_path, family, size, shape, entries):
    arguments = ["branching", "generate", family, "--out", tmp_path, "-n", 2, "--size", size]
    files = postprint(*arguments, "--json").json["files"]
    first, second = map(read_with_highs, files)
    assert (first.num_row_, first.num_col_) == shape
    assert len(first.a_matrix_.value_) == entries
    assert set(first.integrality_) == {highspy.HighsVarType.kInteger}
    one, other = ([*lp.a_matrix_.index_, *lp.a_matrix_.value_] for lp in (first, second))
    assert one != other


def test_facility_location_serves_every_customer_from_open_sites(tmp_path):
    (path,) = generators.generate("facility", tmp_path, count=1, size=(6, 4))
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    highs.run()
    is_open, shares = np.split(np.array(highs.getSolution().col_value), [4])
    assert np.reshape(shares, (6, 4)).sum(axis=1) == pytest.approx(1)
    assert (np.reshape(shares, (6, 4)) <= is_open + 1e-6).all()
    assert highs.getLp().integrality_.count(highspy.HighsVarType.kInteger) == 4


def test_generating_replaces_only_generated_files(postprint, write, tmp_path):
    arguments = ["branching", "generate", "auction", "--out", tmp_path, "--size", "5,9"]
    assert [postprint(*arguments, "-n", 1).status for _ in range(2)] == [0, 0]
    mine = write("auction-003.lp", "my own")
    outcome = postprint(*arguments)
    assert (outcome.status, mine.read_text()) == (2, "my own")
    assert "auction-003.lp: this file exists" in outcome.err
    assert not (tmp_path / "auction-002.lp").exists()


def test_a_comment_cannot_control_the_terminal():
    shown = describe_policy(Policy("x = 1\nscore = x  # \x1b[8m hides what follows", "llm:m"))
    assert shown.startswith("    x = 1\n    score = x  #  [8m hides")


def test_the_graph_grows_by_preferential_attachment():
    edges = generators.independent_set(2000, 3, np.random.default_rng(0)).rows
    edges = [tuple(row.coefficients) for row in edges]
    assert len(set(edges)) == len(edges)
    assert np.bincount(np.ravel(edges)).max() > 60  # attaching uniformly gives about 30


@pytest.mark.parametrize("size", ["5", "a,b", "0,5", "5,5", "9999999,2", "100000,90000"])
def test_a_bad_size_is_refused(postprint, tmp_path, size):
    outcome = postprint("branching", "generate", "indset", "--out", tmp_path, "--size", size)
    assert (outcome.status, outcome.err[:13]) == (2, "error: --size")


def test_features_lists_them_all(postprint):
    rows = postprint("branching", "features", "--json").json["features"]
    assert [row["name"] for row in rows] == list(FEATURES)


def test_tune_compare_and_solve_follow_each_other(postprint, auctions, bare, tmp_path):
    def run(*arguments):
        outcome = postprint("branching", *arguments, "--settings", bare, "--json")
        assert outcome.status == 0, outcome.err
        return outcome.json

    policy, report, solution = (tmp_path / name for name in ("p.branch", "c.json", "s.sol"))
    tuned = run("tune", "start", *auctions[:2], "--calls", 3, "--out", policy)
    assert tuned["after"] <= tuned["before"]
    assert tuned["program"] == Policy.load(policy).text
    compared = run(
        "compare", policy, *auctions[2:4], "--seeds", 2, "--keep-settings", "--out", report
    )
    assert {"time_ratio", "interval", "node_ratio", "wins", "verdict", "origin"} < set(compared)
    assert len(compared["runs"]) == 2 * 2 * 3
    assert json.loads(report.read_text())["runs"] == compared["runs"]
    solved = run("solve", policy, auctions[2], "--out", solution)
    assert {"status", "gap", "seconds", "rule_seconds", "backend", "origin"} < set(solved)
    assert solved["nodes"] == compared["runs"][0]["nodes"]
    assert solved["files"] == [str(solution)]


@pytest.mark.parametrize(
    ("llm", "said"),
    [([], "no language model was used"), (["--llm", "any"], "A language model wrote this program")],
)
def test_every_output_says_who_wrote_the_program(
    postprint, auctions, fake_solver, monkeypatch, tmp_path, llm, said
):
    def answer(request):
        nodes = 10 if "obj" in request.get("policy", "") else 100
        return {"nodes": nodes, "rule_seconds": 0.1, "seconds": 3.0 if "policy" in request else 1.0}

    fake_solver(answer)
    model = ScriptedModel(["w = param(1, 0, 2)\nscore = w*obj"])
    monkeypatch.setattr(search, "connect", lambda spec: model)
    policy, folder = tmp_path / "p.branch", auctions[0].parent
    short = ["--calls", 1, "--out", policy]
    found = postprint(
        "branching", "discover", folder, "--iterations", 1, *short, "--keep-settings", *llm
    )
    assert found.status == 0
    assert "Verdict: keep_default. SCIP's default (relpscost) is faster" in found.out
    assert said in found.out
    assert said in postprint("branching", "tune", policy, auctions[0], *short).out
    assert said in postprint("branching", "compare", policy, *auctions[:2]).out
    assert said in postprint("branching", "solve", policy, auctions[0]).out


def test_an_infeasible_problem_is_a_no(postprint, write):
    path = write("p.lp", "Maximize\n a\nSubject To\n 2 a = 1\nGeneral\n a\nEnd\n")
    outcome = postprint("branching", "solve", "general", path)
    assert (outcome.status, outcome.out[:32]) == (1, "Status: infeasible. No solution.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", "genral", "{file}"], "built-in policy: start, general"),
        (["solve", "{file}", "{file}"], "line 1"),
        (["solve", "start", "{file}", "--out", "{file}"], "also an input"),
        (["solve", "start", "{file}", "--time-limit", "0"], "above 0"),
        (["compare", "start", "missing.lp"], "missing.lp: no such file"),
        (["discover", "{file}", "--out", "{file}"], "also an input"),
        (["discover", "{file}", "--out", "p.branch", "--llm", "gpt"], "unknown model"),
        (["discover", "{file}", "--out", "p.branch", "--budget", "-1"], "budget"),
    ],
)
def test_bad_input_is_one_message(postprint, auctions, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    outcome = postprint("branching", *(each.format(file=auctions[0]) for each in arguments))
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert not list(tmp_path.iterdir())
