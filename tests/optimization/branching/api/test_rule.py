import ctypes

import highspy
import numpy as np
import pyscipopt
import pytest
from pyscipopt import SCIP_PARAMSETTING, SCIP_RESULT, Branchrule, Model, quicksum

from postprint import PostprintWarning
from postprint.core.errors import InputError, UnavailableError
from postprint.optimization.branching import Policy, attach
from postprint.optimization.branching.algorithm import libscip, native_backend, python_backend
from postprint.optimization.branching.algorithm.features import FEATURES, NATIVE_ONLY
from postprint.optimization.branching.files.generators import generate

# The rules that watch a search stand above the policy on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:branching/watcher/priority")

SHARED = ~np.isin(list(FEATURES), NATIVE_ONLY)
MANY = "score = norm(pc_up*pc_down) + norm(cand_share*frac) + active_inv/degree + norm(obj*value)"


def write_mixed(path):
    """General integers, continuous variables, and coefficients of both signs."""
    rng, model = np.random.default_rng(0), Model()
    x = [model.addVar(f"x{i}", "I" if i < 18 else "C", lb=-2, ub=6) for i in range(21)]
    for _ in range(12):
        weights = rng.integers(-4, 20, 21) * (rng.random(21) < 0.6)
        model.addCons(quicksum(int(w) * v for w, v in zip(weights, x, strict=True)) <= 150.5)
    model.setObjective(quicksum(int(rng.integers(5, 30)) * v for v in x), "maximize")
    model.writeProblem(str(path), verbose=False)
    return path


@pytest.fixture(scope="module", params=["auction", "setcover", "indset", "mixed"])
def problem(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("problem")
    if request.param == "mixed":
        return write_mixed(folder / "mixed.mps")
    size = {"auction": (25, 80), "setcover": (150, 110), "indset": (35, 6)}[request.param]
    return generate(request.param, folder, count=1, size=size, seed=2)[0]


def read(path, *, cuts=False):
    model = Model()
    model.hideOutput()
    model.setHeuristics(SCIP_PARAMSETTING.OFF)
    model.setSeparating(SCIP_PARAMSETTING.FAST if cuts else SCIP_PARAMSETTING.OFF)
    model.setParam("presolving/maxrestarts", 0)
    model.readProblem(str(path))
    return model


class Watcher(Branchrule):
    """Looks at each node, and leaves the branching to the next rule."""

    def __init__(self, model, look):
        self.look, self.seen = look, []
        model.includeBranchrule(self, "watcher", "", 2_000_000, -1, 1.0)

    def branchexeclp(self, allowaddcons):
        self.seen.append(self.look(self.model))
        return {"result": SCIP_RESULT.DIDNOTRUN}


def read_natively(model):
    assert libscip.link() is None
    return native_backend.read_features(
        libscip.address_of(model), np.ones(len(FEATURES), dtype=bool)
    )[1]


def from_the_dense_matrix(model):
    variables, values, _, _, count, _ = model.getLPBranchCands()
    rows, values = model.getLPRowsData(), np.array(values[:count])
    matrix = np.zeros((len(rows), model.getNLPCols()))
    for index, row in enumerate(rows):
        matrix[index, [column.getLPPos() for column in row.getCols()]] = row.getVals()
    picked = matrix[:, [variable.getCol().getLPPos() for variable in variables[:count]]]
    active = (picked != 0) & np.array([[row.getBasisStatus() != "basic"] for row in rows])
    duals = np.array([[row.getDualsol()] for row in rows])
    return {
        "value": values,
        "centrality": 4 * (values % 1) * (1 - values % 1),
        "obj": [abs(variable.getObj()) for variable in variables[:count]],
        "degree": (picked != 0).sum(axis=0),
        "active_rows": active.sum(axis=0),
        "dual_weight": (active * abs(picked * duals)).sum(axis=0),
        "active_inv": (active / (matrix != 0).sum(axis=1, keepdims=True)).sum(axis=0),
        "cand_share": (active / np.maximum(active.sum(axis=1, keepdims=True), 1)).sum(axis=0),
    }


@pytest.mark.parametrize("cuts", [False, True])
def test_backends_agree_exactly_and_match_dense_algebra(problem, cuts):
    model = read(problem, cuts=cuts)
    model.setParams({"limits/nodes": 25, "separating/maxroundsroot": 1})
    watcher = Watcher(
        model,
        lambda m: (
            read_natively(m),
            python_backend.read_features(m, SHARED)[1],
            from_the_dense_matrix(m),
        ),
    )
    attach(model, "general")
    model.optimize()
    assert watcher.seen
    for natively, by_python, dense in watcher.seen:
        np.testing.assert_array_equal(natively[SHARED], by_python[SHARED])
        for name, expected in dense.items():
            np.testing.assert_allclose(natively[list(FEATURES).index(name)], expected, atol=1e-9)


def test_history_features_match_scips_table_of_branching_statistics(tmp_path):
    library, report = ctypes.CDLL(pyscipopt.scip.__file__), tmp_path / "statistics"

    def look(model):
        report.unlink(missing_ok=True)
        model.setLogfile(str(report))
        model.hideOutput(False)
        library.SCIPprintBranchingStatistics(ctypes.c_void_p(libscip.address_of(model)), None)
        model.hideOutput()
        model.setLogfile(None)
        table = {line.split()[0]: line.split() for line in report.read_text().splitlines()}
        names = [variable.name for variable in model.getLPBranchCands()[0]]
        columns = [dict(zip(FEATURES, column, strict=True)) for column in read_natively(model).T]
        return [(table[n], c) for n, c in zip(names, columns, strict=True) if n in table]

    model = read(write_mixed(tmp_path / "mixed.mps"))
    model.setParam("limits/nodes", 150)
    watcher = Watcher(model, look)
    attach(model, Policy.parse("score = 1"))
    model.optimize()
    # SCIP's columns 6 and 7 count branchings; 9 to 16 are inferences, cutoffs, gains and counts.
    both_ways = [pair for node in watcher.seen for pair in node if "0" not in pair[0][6:8]]
    assert len(both_ways) > 5
    for row, ours in both_ways:
        *theirs, count_down, count_up = (float(cell.rstrip("%")) for cell in row[9:17])
        inferences = [ours["inf_down"], ours["inf_up"]]
        cutoffs = [100 * ours["cut_down"], 100 * ours["cut_up"]]
        gains = [ours["pc_down"] / ours["frac"], ours["pc_up"] / (1 - ours["frac"])]
        assert inferences + cutoffs + gains == pytest.approx(theirs, abs=0.051)
        assert ours["pc_count"] == min(count_down, count_up)
    for name in ("pc_count", "inf_down", "cut_up", "conflict"):
        assert any(ours[name] for _, ours in both_ways), name


def test_backends_search_the_same_tree(problem):
    outcomes = []
    for backend in ("native", "python"):
        model = read(problem)
        rule = attach(model, Policy.parse(MANY), backend)
        model.optimize()
        assert rule.backend == backend
        outcomes.append((rule.calls, model.getNTotalNodes(), model.getNLPIterations()))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][0] > 1


def test_scip_branches_on_the_top_score(auctions):
    def look(model):
        variables, values, *_ = model.getLPBranchCands()
        node = model.getCurrentNode()
        branched = node.getParentBranchings()
        return variables[int(np.argmin(values))].name, branched and branched[0][0].name

    model = read(auctions[0])
    watcher = Watcher(model, look)
    attach(model, Policy.parse("score = -value"))
    model.optimize()
    (smallest_at_root, _), (_, branched_above_next) = watcher.seen[:2]
    assert branched_above_next == smallest_at_root


@pytest.mark.parametrize(
    "text", ["score = 1", "score = exp(1000)", f"score = {' + '.join(NATIVE_ONLY)}", MANY]
)
def test_any_policy_reaches_the_optimum_of_highs_and_of_scip(problem, text):
    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("mip_rel_gap", 0)
    highs.readModel(str(problem))
    highs.run()
    model, default = read(problem), read(problem)
    rule = attach(model, Policy.parse(text))
    model.optimize()
    default.optimize()
    assert rule.calls > 0
    assert model.getObjVal() == pytest.approx(highs.getObjectiveValue(), rel=1e-6)
    assert model.getObjVal() == pytest.approx(default.getObjVal(), rel=1e-6)


def test_attaching_changes_no_other_setting_and_survives_a_second_solve(auctions):
    model = read(auctions[0])
    before = model.getParams()
    rule = attach(model, "start")
    assert {name: model.getParam(name) for name in before} == before
    with pytest.raises(InputError, match="has a policy already"):
        attach(model, "general")
    model.optimize()
    with pytest.raises(InputError, match="freeTransform"):
        attach(model, "general")
    calls, objective = rule.calls, model.getObjVal()
    model.freeTransform()
    model.optimize()
    assert rule.calls > calls
    assert model.getObjVal() == pytest.approx(objective)


def test_nodes_without_an_lp_and_nonlinear_branching_are_left_to_scip():
    for solves_lp in (True, False):
        model = Model()
        model.hideOutput()
        model.setPresolve(SCIP_PARAMSETTING.OFF)
        model.setHeuristics(SCIP_PARAMSETTING.OFF)
        x, y = (model.addVar(vtype="C" if solves_lp else "I", ub=5, obj=-1) for _ in "xy")
        model.addCons(x * y <= 3 if solves_lp else 2 * x + 3 * y <= 13)
        model.setParam("lp/solvefreq", 1 if solves_lp else -1)
        attach(model, "general")
        model.optimize()
        assert model.getObjVal() == pytest.approx(-5.6 if solves_lp else -6, abs=1e-4)


def test_a_missing_symbol_falls_back_and_says_so(monkeypatch):
    monkeypatch.setattr(libscip, "_SYMBOLS", ["SCIPnoSuchFunction"])
    monkeypatch.setattr(libscip, "link", libscip.link.__wrapped__)
    with pytest.warns(PostprintWarning, match="SCIPnoSuchFunction.*python_backend"):
        assert attach(Model(), "general").backend == "python"
    with pytest.raises(UnavailableError, match="reading conflict needs the native backend"):
        attach(Model(), Policy.parse("score = conflict"))
    with pytest.raises(UnavailableError, match="you asked for the native backend"):
        attach(Model(), "general", backend="native")
    with pytest.raises(InputError, match="python backend cannot read cut_up"):
        attach(Model(), Policy.parse("score = cut_up"), backend="python")


def test_attaching_warns_of_a_rule_that_would_branch_instead():
    model = Model()
    model.setParam("branching/pscost/priority", 1_000_000)
    with pytest.warns(PostprintWarning, match="branching/pscost/priority.*policy_outranked"):
        attach(model, "start")
