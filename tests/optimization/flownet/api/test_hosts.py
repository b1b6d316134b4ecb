"""The model inside other tools: files, embeddings and torch."""

import itertools
import os
import re
import shutil
import subprocess

import highspy
import numpy as np
import pandas as pd
import pyomo.environ as pyomo
import pyscipopt
import pytest
import torch

from postprint import InputError, PostprintWarning
from postprint.optimization.flownet import FlowNetRegressor, FlowNetwork

COLUMNS = ["a", "b", "c"]
SIZES = [1, 10, 100, 1_000, 10_000]


def new_scip():
    scip = pyscipopt.Model()
    scip.hideOutput()
    return scip


def solve_file(path):
    scip = new_scip()
    scip.readProblem(str(path))
    scip.optimize()
    if scip.getStatus() != "optimal":
        return scip.getStatus(), {}
    return scip.getObjVal(), {each.name: scip.getVal(each) for each in scip.getVars()}


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_scip_solves_the_export_to_the_same_optimum(model, tmp_path, suffix):
    rules, bounds = ["1 <= a - b <= 3", "a + 2*c == 11"], {"b": (-2, 9)}
    written, optimum = (
        model.export(tmp_path / f"m.{suffix}", rules, bounds),
        model.minimize(rules, bounds),
    )
    value, found = solve_file(written.files[0])
    assert value == pytest.approx(optimum.model_optimum["predicted"], abs=1e-6)
    assert {name: round(found[name]) for name in COLUMNS} == optimum.model_optimum["x"]
    assert len(found) == written.variables


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_awkward_names_gains_and_logarithms_survive_export(plans, tmp_path, suffix, codes):
    x = plans[COLUMNS].set_axis(["end", "2 x/größe", "inflow"], axis=1).assign(e1=4)
    model = FlowNetRegressor("quadratic", maximize=True, log_target=True)
    written = model.fit(x, np.exp(-plans.cost / 50)).export(tmp_path / f"m.{suffix}", "end <= 5")
    value, found = solve_file(written.files[0])
    best = model.minimize("end <= 5").model_optimum
    assert np.exp(value if suffix == "lp" else -value) == pytest.approx(best["predicted"], rel=1e-6)
    assert {name: round(found[safe]) for name, safe in written.names.items()} == best["x"]
    assert codes(written) - {"log_objective"} == (
        {"negated_objective"} if suffix == "mps" else set()
    )


@pytest.mark.parametrize("suffix", ["lp", "mps"])
@pytest.mark.parametrize("rules", [{"where": "2*a + 2*b == 7"}, {"bounds": {"a": (20, None)}}])
def test_an_infeasible_export_is_infeasible(models, tmp_path, suffix, rules):
    models["stiff"].export(tmp_path / f"m.{suffix}", **rules)
    assert solve_file(tmp_path / f"m.{suffix}")[0] == "infeasible"


def in_highs(models, sense):
    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("mip_rel_gap", 0.0)
    x = highs.addIntegrals(3, lb=0, ub=10)
    highs.addConstr(highs.qsum(x) == 14)
    getattr(highs, sense)(sum(model.add_to_highs(highs, x) for model in models))
    return highs.getObjectiveValue(), [name for name in highs.getLp().col_names_ if name]


def in_scip(models, sense):
    scip = new_scip()
    x = {name: scip.addVar(name, vtype="I", lb=0, ub=10) for name in reversed(COLUMNS)}
    scip.addCons(pyscipopt.quicksum(x.values()) == 14)
    scip.setObjective(sum(model.add_to_scip(scip, x) for model in models), sense)
    scip.optimize()
    return scip.getObjVal(), [each.name for each in scip.getVars()]


def in_pyomo(models, sense):
    block = pyomo.ConcreteModel()
    block.x = pyomo.Var(range(3), domain=pyomo.Integers, bounds=(0, 10))
    block.total = pyomo.Constraint(expr=sum(block.x.values()) == 14)
    total = sum(model.add_to_pyomo(block, block.x) for model in models)
    block.objective = pyomo.Objective(expr=total, sense=getattr(pyomo, sense))
    pyomo.SolverFactory("highs").solve(block, options={"mip_rel_gap": 0.0})
    return pyomo.value(total), [each.name for each in block.component_data_objects(pyomo.Var)]


@pytest.mark.parametrize("host", [in_highs, in_scip, in_pyomo])
def test_embeddings_reproduce_minimize_and_can_coexist(models, plans, host):
    for model in models.values():
        expected = model.minimize("sum(*) == 14").model_optimum["predicted"]
        assert host([model], "minimize")[0] == pytest.approx(expected, abs=1e-6)

    gain = FlowNetRegressor("quadratic", maximize=True).fit(plans[COLUMNS], -plans.cost)
    expected = gain.minimize("sum(*) == 14").model_optimum["predicted"]
    assert host([gain], "maximize")[0] == pytest.approx(expected, abs=1e-6)

    grid = pd.DataFrame([(a, b, 14 - a - b) for a in range(11) for b in range(11)], columns=COLUMNS)
    grid, pair = grid[grid.c.between(0, 10)], [models["general"], models["mconvex"]]
    value, names = host(pair, "minimize")
    assert value == pytest.approx(sum(model.predict(grid) for model in pair).min(), abs=1e-6)
    assert len(set(names)) == len(names)


def test_an_embedding_takes_fixed_numbers_and_names_what_is_missing(models):
    scip, model = new_scip(), models["general"]
    a = scip.addVar(vtype="I", lb=0, ub=10)
    with pytest.raises(InputError, match="no variable for b, c"):
        model.add_to_scip(scip, {"a": a})
    with pytest.raises(InputError, match="3 columns"):
        model.add_to_scip(scip, [a])
    scip.setObjective(model.add_to_scip(scip, [a, 2, np.int64(5)]))
    scip.optimize()
    assert scip.getObjVal() == pytest.approx(
        model.minimize(bounds={"b": 2, "c": 5}).model_optimum["predicted"]
    )


def test_the_torch_module_matches_the_estimator_there_and_back(model, plans):
    x, module = plans[COLUMNS], model.to_torch()
    np.testing.assert_allclose(module(torch.tensor(x.to_numpy())).detach(), model.predict(x))
    back = FlowNetRegressor.from_torch(module, x, plans.cost)
    np.testing.assert_allclose(back.predict(x), model.predict(x))
    assert back.minimize("a <= 4").model_optimum["x"] == model.minimize("a <= 4").model_optimum["x"]


def test_torch_gradients_match_finite_differences():
    torch.manual_seed(0)
    module = FlowNetwork(2, hidden=(2,), parallel_arcs=1)
    names, values = zip(*module.named_parameters(), strict=True)
    x = torch.randn(3, 2, dtype=torch.float64, requires_grad=True)

    def call(x, *parameters):
        return torch.func.functional_call(module, dict(zip(names, parameters, strict=True)), x)

    assert torch.autograd.gradcheck(call, (x, *values), eps=1e-8)


def test_a_module_trained_in_torch_can_be_minimized(plans, cost):
    torch.manual_seed(0)
    x, y = torch.tensor(plans[COLUMNS].to_numpy()).float(), torch.tensor(plans.cost).float()
    module = FlowNetwork(3).float()
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    module.initialize(x, y)
    for _ in range(150):
        optimizer.zero_grad()
        ((module(x) - y) ** 2).mean().backward()
        optimizer.step()
    copy = FlowNetwork(3).float()
    copy.load_state_dict(module.state_dict())
    assert torch.equal(copy(x), module(x))
    model = FlowNetRegressor.from_torch(copy, plans[COLUMNS], plans.cost)
    assert model.report_.validation.nmse < 0.01
    assert cost([list(model.minimize().x.values())])[0] < 23  # the least is 20.5


def test_a_wide_column_survives_export_and_embedding(plans, tmp_path):
    x = plans[COLUMNS].assign(a=plans.a * 1e7 + plans.index)
    model = FlowNetRegressor("stiff", epochs=10).fit(x, plans.cost / 50)
    expected = model.minimize().model_optimum["predicted"]
    value, _ = solve_file(model.export(tmp_path / "m.mps").files[0])
    highs = highspy.Highs()
    highs.silent()
    wide = highs.addVariable(lb=x.a.min(), ub=x.a.max())
    highs.minimize(model.add_to_highs(highs, [wide, *highs.addIntegrals(2, lb=0, ub=10)]))
    assert [value, highs.getObjectiveValue()] == pytest.approx([expected] * 2, abs=1e-5)


def test_an_embedding_warns_of_a_total_that_it_does_not_keep(plans):
    model = FlowNetRegressor("quadratic").fit(plans[["a", "b"]].assign(c=10 - plans.a), plans.cost)
    with pytest.warns(PostprintWarning, match=r"a \+ c == 10"):
        model.add_to_scip(new_scip(), [1, 2, 3])


def test_the_torch_bridge_never_changes_the_function(plans):
    x = plans[COLUMNS]
    model = FlowNetRegressor("stiff", epochs=5, log_target=True).fit(x, plans.cost)
    module = FlowNetwork(3, "stiff")
    module.load_state_dict(model.to_torch().state_dict())
    np.testing.assert_allclose(module(torch.tensor(x.to_numpy())).detach(), model.predict(x))
    edge = x.assign(b=10)
    back = FlowNetRegressor.from_torch(module, edge, plans.cost)
    np.testing.assert_allclose(back.predict(edge), model.predict(edge))
    with pytest.raises(InputError, match="ranks"):
        FlowNetRegressor("quadratic", levels=["a"]).fit(x, plans.cost).to_torch()


def in_cbc(path):
    answer = path.with_suffix(".txt")
    subprocess.run(["cbc", path, "solve", "solution", answer], check=True, capture_output=True)
    head, *rows = answer.read_text().splitlines()
    assert head.startswith("Optimal")
    return float(head.split()[-1]), {row.split()[1]: float(row.split()[2]) for row in rows}


def in_glpk(path):
    answer, reader = path.with_suffix(".txt"), {".lp": "--lp", ".mps": "--freemps"}[path.suffix]
    subprocess.run(["glpsol", reader, path, "-o", answer], check=True, capture_output=True)
    text = answer.read_text()
    assert "INTEGER OPTIMAL" in text
    values = re.findall(r"^ +\d+ (\w+)\s+\* +(\S+)", text, re.MULTILINE)
    return float(re.search(r"obj = (\S+)", text)[1]), {name: float(v) for name, v in values}


def file_in_highs(path):
    highs = highspy.Highs()
    highs.silent()
    highs.setOptionValue("mip_rel_gap", 0.0)
    highs.readModel(str(path))
    highs.run()
    values = zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True)
    return highs.getObjectiveValue(), dict(values)


def needing(program, solver):
    # CI installs both, and must not pass without them.
    absent = not shutil.which(program) and "POSTPRINT_SOLVERS" not in os.environ
    return pytest.param(solver, marks=pytest.mark.skipif(absent, reason=f"needs {program}"))


@pytest.mark.parametrize("suffix", ["lp", "mps"])
@pytest.mark.parametrize(
    "solve", [solve_file, file_in_highs, needing("cbc", in_cbc), needing("glpsol", in_glpk)]
)
def test_every_solver_finds_the_enumerated_optimum(plans, tuned, tmp_path, suffix, solve):
    gain = FlowNetRegressor("stiff", epochs=10, maximize=True).fit(plans[COLUMNS], 500 - plans.cost)
    grid = pd.DataFrame(itertools.product(range(11), repeat=3), columns=COLUMNS)
    grid = grid.query("2 <= a - b <= 3 and 2*a + 2*c <= 13")
    written = gain.export(tmp_path / f"m.{suffix}", ["2 <= a - b <= 3", "2*a + 2*c <= 13"])
    value, found = solve(written.files[0])
    assert value == pytest.approx(gain.predict(grid).max() * {"lp": 1, "mps": -1}[suffix])
    best = grid.iloc[gain.predict(grid).argmax()]
    assert [round(found.get(name, 0)) for name in COLUMNS] == best.tolist()

    grid = pd.DataFrame(itertools.product(SIZES, range(1, 9)), columns=["size", "workers"])
    grid = grid.query("size + 5*workers <= 50")
    value, found = solve(tuned.export(tmp_path / f"t.{suffix}", "size + 5*workers <= 50").files[0])
    assert value == pytest.approx(tuned.predict(grid).min(), rel=2e-6)
    best = grid.iloc[tuned.predict(grid).argmin()]
    assert [round(found[name]) for name in grid] == best.tolist()


@pytest.mark.parametrize("size", [1, 55, 100, 4_000])
def test_ranks_and_logarithms_stay_inside_an_embedding(tuned, size):
    expected = tuned.predict(pd.DataFrame({"size": size, "workers": range(1, 9)})).min()
    scip = new_scip()
    scip.setObjective(tuned.add_to_scip(scip, [size, scip.addVar(vtype="I", lb=1, ub=8)]))
    scip.optimize()
    highs = highspy.Highs()
    highs.silent()
    highs.minimize(tuned.add_to_highs(highs, [size, highs.addIntegral(1, 8)]))
    block = pyomo.ConcreteModel()
    block.workers = pyomo.Var(domain=pyomo.Integers, bounds=(1, 8))
    block.cost = pyomo.Objective(expr=tuned.add_to_pyomo(block, [size, block.workers]))
    pyomo.SolverFactory("highs").solve(block)
    found = [scip.getObjVal(), highs.getObjectiveValue(), pyomo.value(block.cost)]
    assert found == pytest.approx([expected] * 3, rel=1e-4)


def test_ranks_and_logarithms_cross_the_torch_bridge(tuned, tuning):
    x = pd.DataFrame({"size": [1, 55, 100, 4_000], "workers": [2, 5, 5, 8]})
    module = tuned.to_torch()
    np.testing.assert_allclose(module(torch.tensor(x.to_numpy())).detach(), tuned.predict(x))
    back = FlowNetRegressor.from_torch(module, tuning.drop(columns="latency"), tuning.latency)
    np.testing.assert_allclose(back.predict(x), tuned.predict(x))


def test_a_variable_that_holds_a_rank_says_so(plans, tmp_path):
    x = plans[COLUMNS].assign(a=10.0**plans.a).rename(columns={"b": "a_rank"})
    model = FlowNetRegressor("quadratic", levels=["a"]).fit(x, plans.cost)
    written = model.export(tmp_path / "m.lp")
    assert all("rank" in written.names[name] for name in ("a", "a_rank"))
    rank = round(solve_file(written.files[0])[1][written.names["a"]])
    assert 10**rank == model.minimize().model_optimum["x"]["a"]
