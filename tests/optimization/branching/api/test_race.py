"""The race among settings, and what a policy's file carries from it."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from pyscipopt import Model

from postprint import PostprintWarning
from postprint.core.errors import InputError
from postprint.optimization.branching import Policy, attach, compare, discover, solve, tune
from postprint.optimization.branching.algorithm.comparison import Entrant, judge
from postprint.optimization.branching.algorithm.evaluation import SolveResult
from postprint.optimization.branching.algorithm.racing import GROUPS
from postprint.optimization.branching.algorithm.splitting import hold_out
from postprint.optimization.branching.api.solving import open_instances
from postprint.optimization.branching.files.scip_settings import apply_switches, changed_parameters

FORMATS = Path(__file__).parents[3] / "formats"
NO_CUTS, NO_CONFLICTS = "separating/gomory/freq = -1", "conflict/enable = FALSE"


def world(effects, *, policy=1.0, **answer):
    """Each of some lines of the settings multiplies the time, and so does any policy."""

    def solver(request):
        text = request["settings"][1] or ""
        factor = np.prod([effect for line, effect in effects.items() if line in text])
        rule = policy if "policy" in request else 1.0
        return {"seconds": float(factor * rule), **answer}

    return solver


def quiet_model(path=None):
    model = Model()
    model.hideOutput()
    if path:
        model.readProblem(str(path))
    return model


@pytest.mark.parametrize(
    ("cuts", "policy", "verdict"), [(0.5, 0.6, "use_policy"), (1.44, 1.1, "use_settings")]
)
def test_the_winner_is_saved_for_plain_scip(auctions, fake_solver, tmp_path, cuts, policy, verdict):
    requests = fake_solver(world({NO_CUTS: cuts, NO_CONFLICTS: 0.7}, policy=policy))
    found = discover(auctions, iterations=0, out=tmp_path / "p.branch")
    worth = {each["part"]: each["time_ratio"] for each in found.comparison.parts}
    settings = 0.7 * min(cuts, 1)
    assert worth == pytest.approx(
        {"settings": settings, "policy": policy, "both": settings * policy}
    )
    assert not {each["path"] for each in requests[: found.solves]} & set(found.split["test"])
    assert (found.verdict, Policy.load(tmp_path / "p.branch")) == (verdict, found.policy)

    plain, attached = quiet_model(), quiet_model()
    plain.readParams(str(tmp_path / "p.branch.set"))
    attach(attached, Policy(found.policy.text, settings=found.policy.settings))
    assert plain.getParams().items() <= attached.getParams().items()
    assert not plain.getParam("conflict/enable")
    assert (plain.getParam("separating/gomory/freq") == -1) == (cuts < 1)


def test_settings_that_change_the_optimum_never_lead(auctions, fake_solver):
    def answer(request):
        is_wrong = NO_CUTS in (request["settings"][1] or "")
        return {"seconds": 0.1, "objective": 2.0} if is_wrong else {}

    fake_solver(answer)
    found = discover(auctions, iterations=0)
    assert (found.verdict, found.switches, found.policy.settings) == ("keep_default", [], {})


def test_problems_that_need_no_branching_still_get_their_settings(auctions, fake_solver, write):
    fake_solver(world({NO_CUTS: 0.5}, policy=0.9, branchings=0))
    found = discover(auctions, settings=write("my.set", "limits/gap = 0.01\n"))
    assert (found.verdict, found.proposals, len(found.split["test"])) == ("use_settings", 0, 6)
    assert found.policy.settings["limits/gap"] == 0.01


def test_an_interrupted_race_resumes(auctions, fake_solver, tmp_path):
    def answer(request):
        if len(requests) in stops:
            raise KeyboardInterrupt
        return world({NO_CUTS: 0.5})(request)

    requests, stops = fake_solver(answer), ()
    unbroken, solves = discover(auctions, iterations=0), len(requests)
    requests.clear()
    stops = (13, solves - 5)
    for _ in stops:
        with pytest.raises(KeyboardInterrupt):
            discover(auctions, iterations=0, out=tmp_path / "p.branch")
    assert discover(auctions, iterations=0, out=tmp_path / "p.branch") == unbroken
    assert len(requests) <= solves + 2 + 4  # the test keeps a file's five solves as one


def test_noise_alone_leaves_the_default_nine_times_in_ten():
    rng, policy = np.random.default_rng(0), Policy.load("general")
    entrants = {"policy": Entrant(policy, {}, "policy"), "settings": Entrant("", {}, "extra")}
    entrants |= {name: Entrant(name, {}, "baseline") for name in ("relpscost", "pscost")}
    cases, verdicts = [(str(number), 0) for number in range(8)], []
    for _ in range(100):
        results = {
            name: [SolveResult("optimal", 1, 0, 9, x, 0, 5) for x in rng.lognormal(0, 0.5, 8)]
            for name in entrants
        }
        verdicts.append(judge(results, cases, entrants, time_limit=60).verdict)
    assert verdicts.count("keep_default") >= 90


def test_attach_and_solve_apply_the_settings_and_keep_the_users_limits(auctions):
    policy = Policy.load(FORMATS / "branching.policy.v2.branch")
    assert (policy.verdict, policy.settings["conflict/enable"]) == ("use_policy", False)
    model = quiet_model(auctions[0])
    model.setParams({"limits/time": 50, "separating/maxroundsroot": 9})
    with pytest.warns(PostprintWarning) as caught:
        rule = attach(model, policy)
    assert "limits/time = 600" in str(caught[0].message)
    assert "of yours: separating/maxroundsroot = 0" in str(caught[1].message)
    assert [model.getParam(x) for x in ("limits/time", "separating/maxroundsroot")] == [50, 0]
    model.optimize()
    with pytest.warns(PostprintWarning, match="settings_not_applied"):
        assert 0 < rule.calls == solve(policy, auctions[0]).branchings


@pytest.mark.parametrize(
    "settings",
    [
        {"limits/gap": 0.5},
        {"limits/solutions": 1},
        {"numerics/feastol": 1e-3},
        {"constraints/countsols/active": True},
        {"lp/checkprimfeas": False},
    ],
    ids=str,
)
def test_a_policy_cannot_change_what_counts_as_solved(auctions, fake_solver, settings):
    policy, model = Policy("score = centrality", settings=settings), quiet_model()
    requests = fake_solver(lambda request: {})
    for use, *arguments in [
        (attach, model, policy),
        (solve, policy, auctions[0]),
        (compare, policy, auctions[:2]),
    ]:
        with pytest.warns(PostprintWarning, match="settings_not_applied"):
            use(*arguments)
    assert changed_parameters(model) == {}
    assert not any(next(iter(settings)) in (each["settings"][1] or "") for each in requests)


@pytest.mark.parametrize("switch", [switch for group in GROUPS for switch in group])
def test_a_policy_can_carry_all_that_is_raced(switch):
    raced, attached = quiet_model(), quiet_model()
    apply_switches(raced, [switch])
    attach(attached, Policy("score = frac", settings=changed_parameters(raced)))
    assert changed_parameters(attached) == changed_parameters(raced) != {}


def test_a_policy_wins_alone_where_the_raced_settings_fail_their_test(auctions, fake_solver):
    seen = {str(each.path) for each in hold_out(open_instances(auctions), 0)[0]}

    def answer(request):
        return world({NO_CUTS: 0.5 if request["path"] in seen else 3}, policy=0.6)(request)

    fake_solver(answer)
    found = discover(auctions, iterations=0)
    assert "no cuts" in found.switches
    assert (found.verdict, found.policy.settings) == ("use_policy", {})
    assert found.comparison.time_ratio == pytest.approx(0.6)


def test_a_loss_stands_until_a_new_test_is_saved(postprint, auctions, fake_solver, tmp_path):
    path = Policy(
        Policy.load("start").text, "user", "keep_default", {"conflict/enable": False}
    ).save(tmp_path / "p.branch")
    assert Policy.parse(path.read_text().replace("1.0", "0.9")).verdict == "keep_default"
    requests = fake_solver(lambda request: {"nodes": 900 if len(requests) == 1 else 100})
    tuned = tune(path, auctions[0], calls=3, out=path)
    assert (tuned.verdict, tuned.parameters == {"a": 1, "b": 1}) == ("keep_default", False)

    fake_solver(world({NO_CONFLICTS: 0.7}, policy=0.5))
    assert postprint("branching", "compare", path, *auctions[:3], "--save", path).status == 0
    assert Policy.load(path) == Policy(tuned.text, "user", "use_policy", tuned.settings)
    assert NO_CONFLICTS in (tmp_path / "p.branch.set").read_text()


def test_a_note_above_the_header_does_not_hide_a_loss(tmp_path):
    lost = Policy("score = frac", "user", "keep_default", {"conflict/enable": False})
    text = "# for Mondays\n" + lost.save(tmp_path / "p.branch").read_text()
    assert Policy.parse(text) == dataclasses.replace(lost, text="# for Mondays\nscore = frac")
    with pytest.raises(InputError, match="line 3"):
        Policy.parse(text.replace("= frac", "= fraq"))


def test_a_settings_file_of_the_users_is_not_replaced(postprint, auctions, fake_solver, write):
    requests, mine = fake_solver(lambda request: {}), write("p.branch.set", "limits/gap = 0.1\n")
    out = mine.with_suffix("")
    with pytest.raises(InputError, match="postprint did not write this file"):
        discover(auctions, out=out)
    assert postprint("branching", "compare", "start", auctions[0], "--save", out).status == 2
    assert (mine.read_text(), requests, out.exists()) == ("limits/gap = 0.1\n", [], False)
    mine.unlink()
    for _ in range(2):
        compare("start", auctions[:2], save=out)


@pytest.mark.parametrize("verdict", ["keep_default", "use_settings"])
def test_a_policy_that_lost_does_not_branch(auctions, bare, verdict):
    lost = Policy("score = -centrality", "user", verdict, {"conflict/enable": False})
    model = quiet_model(auctions[0])
    model.readParams(str(bare))
    with pytest.warns(PostprintWarning, match="policy_not_used"):
        rule = attach(model, lost)
    model.optimize()
    with pytest.warns(PostprintWarning, match="policy_not_used"):
        solved = solve(lost, auctions[0], settings=bare)
    assert (rule.calls, solved.branchings, model.getParam("conflict/enable")) == (0, None, False)
    assert solved.nodes == model.getNTotalNodes()
    assert solve(Policy(lost.text), auctions[0], settings=bare).branchings > 0


def test_a_verdict_does_not_outlive_its_program(auctions, fake_solver):
    text = (FORMATS / "branching.policy.v2.branch").read_text()
    assert Policy.parse(f"{text}# a note\n").verdict == "use_policy"
    with pytest.warns(PostprintWarning, match="policy_changed"):
        assert Policy.parse(f"{text}score = frac\n").verdict is None
    requests = fake_solver(lambda request: {"nodes": 900 if len(requests) == 1 else 100})
    with pytest.warns(PostprintWarning, match="settings_not_applied"):
        tuned = tune(Policy.parse(text), auctions[0], calls=3)
    assert (tuned.verdict, tuned.settings) == (None, Policy.parse(text).settings)
    assert all(NO_CONFLICTS in request["settings"][1] for request in requests)


@pytest.mark.parametrize(
    "fields",
    [
        {"verdict": "maybe"},
        {"settings": ["lean"]},
        {"settings": {"visual/vbcfilename": "notes.txt"}},
        {"settings": {"nlp/solver": "a\nlimits/gap = 1"}},
    ],
    ids=str,
)
def test_a_header_that_postprint_would_not_write_is_refused(fields):
    header = {"kind": "branching.policy", "format_version": 2, "origin": "user", **fields}
    with pytest.raises(InputError, match="header comment is damaged"):
        Policy.parse(f"# postprint {json.dumps(header)}\nscore = frac")


def test_a_released_policy_branches_as_it_did(auctions, bare):
    """The counts are those of release 0.1.0, with SCIP 10.0."""
    policy, model = Policy.load(FORMATS / "branching.policy.v1.branch"), quiet_model()
    before = model.getParams()
    attach(model, policy)
    assert before.items() <= model.getParams().items()
    assert [solve(policy, path, settings=bare).nodes for path in auctions[:4]] == [26, 39, 13, 32]
