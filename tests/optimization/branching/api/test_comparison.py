import numpy as np
import pytest
from scipy import stats

from postprint import PostprintWarning
from postprint.core.errors import InputError
from postprint.optimization.branching import Policy, compare
from postprint.optimization.branching.api.isolation import SolverLostError

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")


@pytest.fixture
def race(auctions, fake_solver):
    """Compare with planted times: the policy's for each file, 1 for relpscost."""

    def run(times, *, pscost=2.0, ours=lambda request: {}, **options):
        planted = dict(zip(map(str, auctions), times, strict=False))

        def answer(request):
            if "policy" in request:
                return {"seconds": planted[request["path"]], "nodes": 300, **ours(request)}
            return {"seconds": pscost if request["rule"] == "pscost" else 1.0}

        fake_solver(answer)
        return compare("general", auctions[: len(times)], keep_settings=True, **options)

    return run


@pytest.mark.parametrize(
    ("times", "verdict"),
    [
        ([0.4, 0.5, 0.6, 1.05, 0.3], "use_policy"),
        ([0.3, 0.5, 1.9, 0.8, 0.7], "keep_default"),  # faster on average, but not surely
        ([1.5, 1.4, 2.0, 1.2, 1.3], "keep_default"),
    ],
)
def test_the_verdict_follows_the_paired_interval(race, times, verdict):
    found = race(times)
    assert found.verdict == verdict
    assert found.time_ratio == pytest.approx(stats.gmean(times))
    oracle = stats.ttest_1samp(np.log(times), 0).confidence_interval()
    assert found.interval == pytest.approx(np.exp(oracle))
    assert (found.wins, found.node_ratio) == (sum(t < 1 for t in times), pytest.approx(3))


def test_more_seeds_on_the_same_files_do_not_narrow_the_interval(race):
    times = [0.3, 0.5, 1.9]
    assert race(times, seeds=6).interval == pytest.approx(race(times).interval)


def test_one_solve_proves_nothing(race):
    with pytest.warns(PostprintWarning, match="few_files"):
        assert race([0.01]).verdict == "keep_default"


def test_a_crash_counts_double_the_time_limit(race, auctions):
    def crash_on_the_first(request):
        if request["path"] == str(auctions[0]):
            raise SolverLostError("crashed", "it was ended by signal 11")
        return {}

    with pytest.warns(PostprintWarning, match=r"\(crashed\).*unfinished_solves"):
        found = race([0.5] * 4, ours=crash_on_the_first, time_limit=10)
    assert found.time_ratio == pytest.approx(stats.gmean([20, 0.5, 0.5, 0.5]))
    assert (found.verdict, found.runs[0]["seconds"]) == ("keep_default", None)


def test_a_limit_that_stops_the_default_does_not_inflate_a_win(auctions, fake_solver):
    stopped = {"status": "timelimit", "seconds": 10.0}
    fake_solver(lambda request: {"seconds": 9.8} if "policy" in request else stopped)
    found = compare("general", auctions[:3], keep_settings=True)
    assert (found.verdict, found.time_ratio) == ("keep_default", pytest.approx(0.98))


def test_speed_on_most_files_does_not_excuse_no_solution_on_one(auctions, fake_solver):
    def answer(request):
        if request["path"] == str(auctions[0]):
            return {"status": "timelimit", "objective": None if "policy" in request else 1.0}
        return {"seconds": 0.3 if "policy" in request else 1.0}

    fake_solver(answer)
    with pytest.warns(PostprintWarning, match="no_solution"):
        found = compare("general", auctions[:8], keep_settings=True)
    assert (found.verdict, found.interval[1] < 0.9) == ("keep_default", True)


@pytest.mark.parametrize("status", ["unbounded", "inforunbd"])
def test_no_optimum_contradicts_an_optimum(race, status):
    with pytest.warns(PostprintWarning, match="answers_differ"):
        found = race([0.1] * 3, ours=lambda request: {"status": status, "objective": None})
    assert found.verdict == "keep_default"


def test_a_faster_policy_with_another_optimum_is_not_recommended(race):
    with pytest.warns(PostprintWarning, match="answers_differ"):
        found = race([0.1, 0.2, 0.1], ours=lambda request: {"objective": 1.01})
    assert found.verdict == "keep_default"


def test_a_policy_that_never_branched_is_not_recommended(race):
    with pytest.warns(PostprintWarning, match="no_branching"):
        found = race([0.9, 0.91, 0.9], ours=lambda request: {"branchings": 0})
    assert found.verdict == "keep_default"


@pytest.mark.parametrize(
    ("pscost", "verdict", "settings"),
    [
        (0.2, "use_settings", {"branching/pscost/priority": 999_999}),
        (0.51, "use_settings", {"branching/pscost/priority": 999_999}),  # the policy adds 2%
        (0.8, "use_policy", {}),
    ],
)
def test_the_plain_rule_wins_unless_the_policy_adds_to_it(race, pscost, verdict, settings):
    found = race([0.5, 0.5], pscost=pscost)
    assert (found.verdict, found.settings) == (verdict, settings)


def test_the_plain_rule_is_not_recommended_on_noise(auctions, fake_solver):
    pscost = iter([0.7, 1.3, 0.9])
    fake_solver(
        lambda request: {"seconds": next(pscost)} if request.get("rule") == "pscost" else {}
    )
    assert compare("general", auctions[:3]).verdict == "keep_default"


def test_lean_is_tried_beside_a_policy_that_carries_no_settings(auctions, fake_solver):
    def answer(request):
        is_lean = "separating/gomory/freq = -1" in (request["settings"][1] or "")
        return {"seconds": (0.25 if is_lean else 1) * (0.8 if "policy" in request else 1)}

    fake_solver(answer)
    found = compare("general", auctions[:3])
    worth = {each["part"]: each["time_ratio"] for each in found.parts}
    assert worth == pytest.approx({"settings": 0.25, "policy": 0.8, "both": 0.2})
    assert (found.verdict, found.winner) == ("use_settings", "lean")
    assert (found.time_ratio, found.settings["presolving/maxrestarts"]) == (pytest.approx(0.8), 0)


def test_real_rules_search_different_trees_to_one_optimum(auctions, bare):
    policies = [Policy.parse("score = 1"), Policy.parse("score = dual_weight"), "general"]
    found = compare(policies, auctions[:2], baselines=["pscost"], settings=bare, keep_settings=True)
    names = ["policy", "policy 2", "general", "relpscost", "pscost"]
    assert [each["rule"] for each in found.rules] == names
    assert len({each["nodes"] for each in found.rules}) == 5
    assert len({(run["file"], round(run["objective"], 5)) for run in found.runs}) == 2
    assert len(found.pairs) == 6


def test_an_unknown_baseline_is_refused(auctions):
    with pytest.raises(InputError, match='no branching rule "pscots"'):
        compare("general", auctions[0], baselines=["pscots"])


@pytest.mark.parametrize("priority", [1_000_000, 536_870_911])
def test_a_settings_file_cannot_put_its_own_rule_in_every_place(auctions, bare, write, priority):
    def trees(settings):
        runs = compare("general", auctions[0], settings=settings, keep_settings=True).runs
        return [(run["rule"], run["nodes"], run["branchings"]) for run in runs]

    favoring = write("my.set", f"{bare.read_text()}\nbranching/pscost/priority = {priority}\n")
    assert trees(favoring) == trees(bare)


def test_a_quick_proof_of_infeasibility_is_held_against_any_solution(auctions, fake_solver):
    infeasible = {"status": "infeasible", "objective": None}
    fake_solver(lambda request: infeasible if "policy" in request else {"status": "timelimit"})
    with pytest.warns(PostprintWarning, match="answers_differ"):
        assert compare("general", auctions[:3]).verdict == "keep_default"
