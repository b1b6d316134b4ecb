"""The smaller experiments. Each function is one job."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import highspy
import numpy as np

from postprint.claims import Stopwatch, run_isolated
from postprint.core.arrays import Floats
from postprint.core.tables import TableOptions
from ...algorithm.checking.optimum import Optimum
from ...algorithm.minimize.proof import prove
from ...algorithm.structures import initial_network
from ...algorithm.surrogate import Surrogate, Target
from ...algorithm.training import train
from ...api.estimator import FlowNetRegressor
from ...files import examples
from ...files.examples import Inventory, bike_replay
from ...files.training_table import read_training_table
from ...options import ColumnOptions
from .benchmarks import Task, relaxation_gap, solve_with_highs

DRIFTS = (0.0, 0.3, 0.6, 1.2, 2.4, 4.8)


def grid_error(shape: str, seed: int) -> float:
    """Return the largest error over the range, for a function fitted on all of {-7..7}^2."""
    rng = np.random.default_rng(seed)
    x = np.array(list(itertools.product(range(-7, 8), repeat=2)), dtype=np.float64)
    moved = x - rng.uniform(-2, 2, 2)
    bowl = ((moved @ rng.normal(size=(2, 3))) ** 2).sum(axis=1)
    values = {
        "quadratic": bowl,
        "separable": np.abs(moved[:, 0]) ** 1.5 + np.exp(moved[:, 1] / 3),
        "max_affine": (x @ rng.normal(size=(2, 6)) + rng.normal(0, 2, 6)).max(axis=1),
        "concave": -bowl,
    }[shape]
    model = FlowNetRegressor("general", validation_fraction=0, loss="squared", random_state=seed)
    return float(np.abs(model.fit(x, values).predict(x) - values).max() / np.ptp(values))


def drift_trial(seed: int, steps: int, limit: float) -> list[dict[str, float]]:
    """Train and solve one graph with its supply map held at `I + round(drift * noise)`."""
    task, rng = Task.draw("assign", seed), np.random.default_rng(seed)
    training, validation = task.split()
    region, count = task.region, task.x.shape[1]
    start = initial_network("mconvex", training, hidden=(8,), parallel_arcs=4, rng=rng)
    noise = rng.normal(size=(count, count)) * (1 - np.eye(count))
    points = []
    for drift in DRIFTS:
        whole_map = np.eye(count) + np.rint(drift * noise)
        # A finer unit keeps the supplies the same size, so that only the map's shape changes.
        resolution = start.resolution * np.linalg.norm(whole_map) / np.sqrt(count)
        matrix = np.zeros_like(start.matrix)
        matrix[1 : count + 1] = whole_map * training.spread / resolution
        network, _ = train(
            replace(start, matrix=matrix, resolution=float(resolution)),
            "mconvex",
            training,
            validation,
            steps=steps,
            batch_size=32,
            learning_rate=None,
            rng=np.random.default_rng(seed),
        )
        none = np.zeros(len(task.x), dtype=bool)
        model = Surrogate(
            network, "mconvex", region.columns, Target("cost"), task.x, task.cost, none
        )
        solves = [solve_with_highs(model, region, limit) for _ in range(2)]
        points.append(
            {
                "drift": drift,
                "log_volume": network.log_volume,
                "relaxation_gap": relaxation_gap(prove(model, region, limit), task),
                "nodes": solves[0][0].nodes,
                "seconds": min(seconds for _, seconds in solves),
            }
        )
    return points


def noise_trial(rows: int, seed: int) -> dict[str, Any]:
    """Return the true cost of `auto`'s plan and of `quadratic`'s, learned from noisy rows."""
    rng = np.random.default_rng(seed)
    inventory = Inventory(rng)
    x = inventory.problem.draw(rows, rng)
    task = Task(inventory.problem, x, inventory.noisy_cost(x, rng), x, x[:, 0], seed)
    model = FlowNetRegressor(random_state=seed).fit(task.x, task.cost)
    bounds = dict.fromkeys(task.region.columns.names, (0, 30))
    answer = model.minimize(f"sum(*) == {task.problem.total}", bounds)
    plain = prove(task.fit("quadratic").surrogate, task.region, 30)
    return {"kept": task.true_cost(_decision(answer)), "quadratic": task.true_cost(plain.point)}


def bundled_plan_trial(seed: int) -> dict[str, float]:
    """Do what a bare `postprint flownet run` does, and replay the plan on the real trips."""
    replay, plans = bike_replay(), [examples.BIKE_PLANS]
    rows = read_training_table(plans, [examples.BIKE_TARGET], ColumnOptions(), TableOptions())
    optimum = (
        FlowNetRegressor(random_state=seed)
        .fit(rows.x, rows.y)
        .minimize(f"sum(*) == {examples.BIKE_FLEET}")
    )
    replayed = replay.cost(_decision(optimum)[None])[0] if optimum.status == "optimal" else np.nan
    return {
        "predicted": optimum.predicted or np.nan,
        "replayed": replayed,
        "best_row": rows.y.min(),
        "adopted": optimum.verdict == "adopt",
    }


def scaling_trial(rows: int, seed: int, structure: str) -> dict[str, float]:
    """Return a fit's CPU time and test error, and its peak memory in a process of its own."""
    isolated = run_isolated(_timed_fit, {"rows": rows, "seed": seed, "structure": structure})
    return {**isolated.value, "gigabytes": isolated.peak_bytes / 1e9}


def _timed_fit(rows: int, seed: int, structure: Any) -> dict[str, float]:
    task = Task.draw("inventory", seed, rows)
    FlowNetRegressor(epochs=1).fit(task.x[:100], task.cost[:100])  # loads the kernels
    with Stopwatch() as watch:
        model = FlowNetRegressor(structure, random_state=seed).fit(task.x, task.cost)
    return {"seconds": watch.seconds, "nmse": task.nmse(model.predict)}


def pyscipopt_ml_trial(seed: int, network: dict[str, Any], limit: float) -> dict[str, Any]:
    """Time PySCIPOpt-ML on the bike problem's MLP, from building the model to the proof."""
    import pyscipopt
    from pyscipopt_ml import add_predictor_constr
    from sklearn.neural_network import MLPRegressor

    task = Task.draw("bike", seed)
    units = task.split()[0]
    weights, biases = ([np.array(each) for each in network[part]] for part in ("weights", "biases"))
    biases[0] -= (units.origin / units.spread) @ weights[0]
    weights[0] /= units.spread[:, None]
    regressor = MLPRegressor(hidden_layer_sizes=tuple(len(bias) for bias in biases[:-1]))
    regressor.partial_fit(task.x[:2], task.cost[:2])  # marks it as fitted
    regressor.coefs_, regressor.intercepts_ = weights, biases
    with Stopwatch() as watch:
        model = pyscipopt.Model()
        model.hideOutput()
        x = np.array([model.addVar(vtype="I", lb=0, ub=int(most)) for most in task.problem.high])
        cost = np.array([[model.addVar(lb=None)]])
        model.addCons(pyscipopt.quicksum(x) == task.problem.total)
        add_predictor_constr(model, regressor, x[None], cost, formulation="bigm")
        model.setObjective(cost[0, 0] + 0)
        model.setParams({"limits/time": limit, "timing/clocktype": 1, "limits/absgap": 1e-6})
        model.optimize()
    return {"seconds": watch.seconds, "proven": model.getStatus() in ("optimal", "gaplimit")}


def host_errors(seed: int) -> dict[str, float]:
    """Return how far each export and embedding is from `minimize`, relative to its value."""
    import pyscipopt

    task = Task.draw("inventory", seed, rows=300)
    model = FlowNetRegressor("general", epochs=30, random_state=seed).fit(task.x, task.cost)
    total, names = task.problem.total, task.region.columns.names
    where, bounds = f"sum(*) == {total}", dict.fromkeys(names, (0, 30))

    def solved(scip: Any) -> float:
        scip.optimize()
        return float(scip.getObjVal())

    def new_scip() -> Any:
        scip = pyscipopt.Model()
        scip.hideOutput()
        return scip

    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("lp", "mps"):
            scip = new_scip()
            scip.readProblem(str(model.export(Path(folder, f"m.{suffix}"), where, bounds).files[0]))
            found[f"{suffix.upper()} file in SCIP"] = solved(scip)

    scip = new_scip()
    x = [scip.addVar(vtype="I", lb=0, ub=30) for _ in names]
    scip.addCons(pyscipopt.quicksum(x) == total)
    scip.setObjective(model.add_to_scip(scip, x))
    found["add_to_scip"] = solved(scip)

    highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    highs.silent()
    highs.setOptionValue("mip_rel_gap", 0.0)
    x = highs.addIntegrals(len(names), lb=0, ub=30)
    highs.addConstr(highs.qsum(x) == total)
    highs.minimize(model.add_to_highs(highs, x))
    found["add_to_highs"] = highs.getObjectiveValue()

    import pyomo.environ as pyomo

    block = pyomo.ConcreteModel()
    block.x = pyomo.Var(names, domain=pyomo.Integers, bounds=(0, 30))
    block.total = pyomo.Constraint(expr=sum(block.x.values()) == total)
    block.cost = pyomo.Objective(expr=model.add_to_pyomo(block, block.x))
    pyomo.SolverFactory("highs").solve(block, options={"mip_rel_gap": 0.0})
    found["add_to_pyomo"] = pyomo.value(block.cost)

    best = model.minimize(where, bounds).model_optimum
    expected = (best and best["predicted"]) or np.nan
    return {host: abs(value / expected - 1) for host, value in found.items()}


def _decision(optimum: Optimum) -> Floats:
    return np.array(list((optimum.x or {}).values()), dtype=np.float64)
