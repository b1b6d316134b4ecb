import gzip
import json
import os
import signal
import threading

import pytest
from pyscipopt import Model

from postprint import PostprintWarning
from postprint.core.errors import InputError
from postprint.optimization.branching import Policy, compare, discover, solve, tune
from postprint.optimization.branching.algorithm.evaluation import SolveResult
from postprint.optimization.branching.api import isolation
from postprint.optimization.branching.api.solving import (
    make_request,
    open_instance,
    open_instances,
    run_request,
)
from postprint.optimization.branching.files.generators import generate
from postprint.optimization.branching.files.scip_settings import read_settings

KNAPSACK = (
    "Maximize\n v: 5 a + 4 b + 3 c\nSubject To\n w: 4 a + 3 b + 2 c <= 6\nBinary\n a b c\nEnd\n"
)


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    return generate("indset", tmp_path_factory.mktemp("endless"), count=1, size=(400, 12))[0]


def request_for(path, **limits):
    limits = {"time_limit": 600, **limits}
    general, lean = Policy.load("general"), read_settings("lean")
    return make_request(open_instance(path), general, lean, seed=0, **limits)


def test_the_solution_file_holds_the_optimum(auctions, tmp_path, capfd):
    result = solve("general", auctions[0], out=tmp_path / "best.sol")
    model = Model()
    model.hideOutput()
    model.readProblem(str(auctions[0]))
    written = model.readSolFile(str(tmp_path / "best.sol"))
    assert model.checkSol(written)
    value = model.getSolObjVal(written)
    model.optimize()
    assert value == pytest.approx(result.objective) == model.getObjVal()
    assert (result.status, result.gap, result.backend) == ("optimal", 0, "native")
    assert capfd.readouterr() == ("", "")


def test_a_search_repeats_unless_it_is_permuted_or_capped(auctions, bare):
    def nodes(**change):
        first_candidate = {"policy": "score = 1", "settings": read_settings(bare)}
        requests = [{**request_for(path), **first_candidate} for path in auctions[:2]]
        return [run_request(**{**request, **change})["nodes"] for request in requests]

    assert nodes() == nodes() != nodes(permutation=1)
    assert max(nodes(node_limit=2)) == 2


@pytest.mark.parametrize(
    ("rows", "status"),
    [("a >= 2\n a <= 1", "infeasible"), ("a >= 2", "unbounded")],
)
def test_no_optimum_is_reported_by_its_status(write, tmp_path, rows, status):
    path = write("p.lp", f"Maximize\n a\nSubject To\n {rows}\nGeneral\n a\nEnd\n")
    result = solve("start", path, out=tmp_path / "best.sol")
    assert (result.status, result.objective, result.finished) == (status, None, True)
    assert not (tmp_path / "best.sol").exists()


def test_a_time_limit_ends_a_solve_unfinished(endless):
    result = solve("general", endless, settings="lean", time_limit=0.05)
    assert (result.status, result.finished) == ("timelimit", False)


def test_a_crash_and_a_hang_each_cost_one_solve(endless, write):
    request = request_for(endless)
    threading.Timer(0.2, os.kill, (isolation._current.process._child.pid, signal.SIGKILL)).start()
    crashed = SolveResult(**run_request(**request))
    assert (crashed.status, crashed.seconds, crashed.finished) == ("crashed", None, False)
    assert "signal 9" in crashed.error

    request, child = request_for(endless), isolation._current.process._child
    os.kill(child.pid, signal.SIGSTOP)
    assert run_request(**{**request, "deadline": 0.2})["status"] == "overdue"
    assert child.poll() is not None
    assert solve("start", write("p.lp", KNAPSACK)).objective == 8


def test_the_solver_ends_when_its_parent_has_gone(endless):
    process = isolation.SolverProcess()
    request = {key: value for key, value in request_for(endless).items() if key != "deadline"}
    process._child.stdin.write(json.dumps(["solve_problem", request]).encode() + b"\n")
    process._child.stdin.flush()
    threading.Timer(0.5, process._child.stdin.close).start()
    assert process._child.wait(60) == 0


@pytest.mark.parametrize(
    "content",
    [
        KNAPSACK.encode("utf-8-sig"),
        KNAPSACK.encode("utf-16"),
        KNAPSACK.replace("\n", "\r\n").encode(),
        KNAPSACK.replace("\n", "\r").encode(),
        f"\\ größe\n{KNAPSACK}".encode("cp1252"),
    ],
)
def test_an_lp_file_reads_the_same_however_it_was_saved(write, content):
    assert solve("start", write("saved again.LP", content)).objective == 8
    assert solve("start", write("packed.lp.gz", gzip.compress(content))).objective == 8


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.lp", KNAPSACK.replace("<= 6", "<= six"), r"p\.lp: SCIP cannot read .*line 4"),
        ("p.lp", "Dear colleague,\n", r"p\.lp: SCIP finds no variables"),
        ("p.mps", KNAPSACK, r"p\.mps: SCIP cannot read"),
        ("p.txt", KNAPSACK, r"p\.txt: SCIP cannot read"),
        ("p.lp", f"\\ max\n{KNAPSACK}".replace("ize", "ise"), "line 2: .*found 'Maximise'"),
        ("p.lp.gz", gzip.compress(KNAPSACK.encode(), mtime=0)[:-20], r"p\.lp\.gz: cannot be read"),
        ("p.lp", "", r"p\.lp: the file is empty"),
    ],
)
def test_an_unreadable_file_is_named(write, name, content, message, capfd):
    with pytest.raises(InputError, match=message):
        solve("start", write(name, content))
    assert capfd.readouterr() == ("", "")


def test_a_problem_may_have_no_objective(write):
    assert solve("start", write("p.lp", KNAPSACK[KNAPSACK.index("Subject") :])).objective == 0


def test_folders_give_their_problem_files_once(write, tmp_path):
    with pytest.raises(InputError, match=r"no \.lp, \.mps"):
        open_instances(tmp_path)
    for name in ("b.lp", "copy.lp", "notes.txt", "._b.lp"):
        write(name, KNAPSACK)
    write("a.lp", KNAPSACK.replace("6", "5"))
    with pytest.warns(PostprintWarning, match=r"copy\.lp.*repeated_files"):
        assert [each.path.name for each in open_instances(tmp_path)] == ["a.lp", "b.lp"]


def test_a_settings_file_applies_and_its_own_limit_stands(write, endless):
    settings = write("s.set", "# mine\nlimits/time = 0.01\n".encode("utf-16"))
    assert solve("start", endless, settings=settings, time_limit=600).status == "timelimit"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("limits/tiem = 5", 'no parameter "limits/tiem". Did you mean "limits/time"'),
        ("limits/time = soon", "refuses this value"),
        ("limits/time = 0,5", "refuses this value"),
        ("limits/nodes = 1e6", "refuses this value"),
        ("limits/time = -5", "refuses this value"),
        ("be quick", "not a setting"),
    ],
)
def test_a_faulty_setting_is_named_with_its_line(write, line, message):
    settings = write("s.set", f"limits/gap = 0\n\n{line}\n")
    with pytest.raises(InputError, match=rf"s\.set, line 3: .*{message}"):
        solve("start", write("p.lp", KNAPSACK), settings=settings)


BOUNDED = "Maximize\n x + y\nSubject To\n 2 x + 2 y <= 3\nBounds\n{}\n{} x y\nEnd\n"


@pytest.mark.parametrize("section", ["Genrals\n", "Binarys\n", "binaires"])
def test_a_misspelled_section_does_not_silently_relax_the_problem(write, section):
    with pytest.raises(InputError, match=rf"line 7: .*'{section.strip()}'"):
        solve("start", write("p.lp", BOUNDED.format(" x <= 3", section)))


@pytest.mark.parametrize("section", ["Generals\n", "GEN", "Integers\n", "int\n", "Binaries\n"])
@pytest.mark.parametrize("bounds", ["x free\ny <= 1", "0 <=\nx\ny\n<= 1", "x\nfree\ny <=\ninf"])
def test_bounds_may_be_laid_out_freely(write, bounds, section):
    for text in (BOUNDED.format(bounds, section), BOUNDED.format(f"{bounds} {section}", "")):
        assert solve("start", write("p.lp", text)).objective == 1


def test_no_result_replaces_the_policys_file(write):
    problem, policy = write("p.lp", KNAPSACK), write("p.branch", "score = frac\n")
    for run in (solve, compare):
        with pytest.raises(InputError, match="also an input"):
            run(policy, problem, out=policy)


def test_no_output_replaces_the_settings_file(write):
    problem, settings = write("p.lp", KNAPSACK), write("my.set", "limits/gap = 0\n")
    for run in (
        lambda: solve("start", problem, settings=settings, out=settings),
        lambda: tune("start", problem, settings=settings, out=settings),
        lambda: compare("start", problem, settings=settings, out=settings),
        lambda: discover(problem, settings=settings, out=settings),
        lambda: discover(problem, search_settings=settings, out=settings),
        lambda: discover(problem, settings=settings, out=settings.with_suffix("")),
    ):
        with pytest.raises(InputError, match="also an input"):
            run()
