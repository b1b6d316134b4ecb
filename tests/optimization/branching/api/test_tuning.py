import math

import numpy as np
import pytest

from postprint import PostprintWarning
from postprint.core.errors import InputError, UnavailableError
from postprint.optimization.branching import Policy, SolveResult, solve, tune
from postprint.optimization.branching.algorithm.evaluation import Evaluator
from postprint.optimization.branching.algorithm.tuning import minimize
from postprint.optimization.branching.api.isolation import SolverLostError

BACKWARDS = Policy.parse("w = param(-1, -1, 1)\nscore = w * dual_weight * centrality")


def evaluator(objective):
    return Evaluator(objective, time_limit=60, run=pytest.fail)


def crash(request):
    raise SolverLostError("crashed", "it was ended by signal 11")


def test_the_search_closes_in_on_a_bowl_better_than_random_points_do():
    def bowl(points):
        calls.append(points)
        return np.sum((points - [0.3, 0.8]) ** 2, axis=1).tolist()

    errors = []
    for seed in range(3):
        calls, start = [], np.ones(2)
        best = minimize(bowl, start, *bowl(start[None]), calls=16, rng=np.random.default_rng(seed))
        assert [len(points) for points in calls] == [1, 7, *[1] * 8]
        assert all(sorted(column) == list(range(7)) for column in (calls[1] * 7).astype(int).T)
        errors += bowl(np.vstack(calls)[[best]])
    # The best of 16 random points is this close about one time in ten.
    assert max(errors) < 0.002


def test_with_nothing_better_the_start_is_kept():
    rng = np.random.default_rng(0)
    assert minimize(lambda points: [1.0] * len(points), np.zeros(2), 1.0, calls=9, rng=rng) == 0


def test_an_unfinished_or_lost_solve_counts_double_its_cap():
    results = [SolveResult("optimal", nodes=190), SolveResult("optimal", nodes=20)]
    results += [SolveResult("timelimit", nodes=3), SolveResult("crashed"), SolveResult("overdue")]
    found = evaluator("nodes").summarize(results, [700] * 5)
    assert found.cost == pytest.approx(np.log([200, 30, 1410, 1410, 1410]).mean())
    assert found.caps == (950, 500, 700, 700, 700)


@pytest.mark.parametrize("objective", ["nodes", "time", "gap"])
@pytest.mark.parametrize("caps", [None, [10]])
def test_a_lost_solve_is_never_cheap(objective, caps):
    def cost(result):
        return evaluator(objective).summarize([result], caps).cost

    assert cost(SolveResult("crashed")) > cost(SolveResult("optimal", 1, 0.0, 9, 0.9))


def test_the_gap_objective_reads_unfinished_solves():
    results = [SolveResult("timelimit", gap=gap) for gap in (0.05, math.inf)]
    assert evaluator("gap").summarize(results).cost == pytest.approx(np.log([0.051, 20.001]).mean())


def test_tuning_turns_a_backwards_policy_round(auctions, bare):
    tuned = tune(BACKWARDS, auctions[:3], calls=9, settings=bare)
    assert tuned.parameters["w"] > 0
    assert tuned.origin == "user"
    before, after = (
        sum(solve(policy, path, settings=bare).nodes for path in auctions[3:7])
        for policy in (BACKWARDS, tuned)
    )
    assert after < 0.7 * before


def test_the_result_does_not_depend_on_the_workers(auctions, bare):
    pytest.importorskip("distributed")
    options = {"calls": 4, "settings": bare}
    tuned = tune(BACKWARDS, auctions[:2], **options)
    assert tune(BACKWARDS, auctions[:2], jobs=2, **options) == tuned != BACKWARDS


@pytest.mark.parametrize(
    ("objective", "limit", "cap"), [("nodes", "node_limit", 1000), ("time", "time_limit", 10)]
)
def test_crashing_values_lose_and_solves_are_capped(auctions, fake_solver, objective, limit, cap):
    def answer(request):
        weight = Policy(request["policy"]).parameters["w"]
        size = 1 - weight
        return crash(request) if weight > 0.3 else {"nodes": round(100 * size), "seconds": size}

    requests = fake_solver(answer)
    with pytest.warns(PostprintWarning, match="failed_solves"):
        tuned = tune(BACKWARDS, auctions[0], calls=8, objective=objective)
    assert -1 < tuned.parameters["w"] <= 0.3
    assert [request[limit] for request in requests[1:]] == [cap] * 7


def test_files_that_need_no_branching_are_skipped_and_none_is_an_error(auctions, bare, write):
    continuous = write("lp.lp", "Maximize\n a\nSubject To\n a <= 1.5\nEnd\n")
    easy = write("easy.lp", "Maximize\n a\nSubject To\n a <= 1\nGeneral\n a\nEnd\n")
    reasons = r"lp\.lp \(no integer variables\).*easy\.lp \(solved without branching\)"
    with pytest.warns(PostprintWarning, match=reasons):
        tune("start", [continuous, easy, auctions[0]], calls=1, settings=bare)
    with pytest.raises(InputError, match=f"nothing to tune.*{reasons}"):
        tune("start", [continuous, easy], out=easy.with_name("p.branch"))
    assert sorted(path.name for path in easy.parent.iterdir()) == ["easy.lp", "lp.lp"]


def test_a_solver_that_always_crashes_is_unavailable(auctions, fake_solver):
    fake_solver(crash)
    with pytest.raises(UnavailableError, match="signal 11"):
        tune("start", auctions[:2])


@pytest.mark.parametrize(
    "options",
    [{"calls": 0}, {"objective": "speed"}, {"time_limit": math.nan}, {"settings": "quick"}],
    ids=str,
)
def test_bad_options_are_named(auctions, options):
    with pytest.raises(InputError, match=next(iter(options))):
        tune("start", auctions[0], **options)


def test_a_policy_without_parameters_cannot_be_tuned(auctions):
    with pytest.raises(InputError, match="no parameter to tune"):
        tune(Policy.parse("score = frac"), auctions[0])
