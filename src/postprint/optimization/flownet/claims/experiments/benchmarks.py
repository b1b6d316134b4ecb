"""One problem and one seed: the network and its rivals, on the same rows and the same solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from postprint.claims import Stopwatch
from postprint.core.arrays import Floats
from ...algorithm.columns import Columns
from ...algorithm.fitting import Fit, fit_rows
from ...algorithm.minimize.formulation import formulate
from ...algorithm.minimize.milp import Solution
from ...algorithm.minimize.proof import ABSOLUTE_GAP, Proof, prove
from ...algorithm.minimize.region import Region
from ...algorithm.observations import Observations
from ...algorithm.selection import MCONVEX_ALLOWANCE, folds
from ...algorithm.standardized import Samples
from ...algorithm.surrogate import Surrogate
from ...files.examples import Problem, make_problem
from ...options import FitOptions, Graph
from ..baselines.log_sum_exp import LogSumExp, train_log_sum_exp
from ..baselines.perceptrons import CONVEX_RECIPE, RECIPES, Perceptron, train_perceptron

_TEST_ROWS = 1_000


@dataclass(frozen=True, eq=False)
class Task:
    """A problem with its training and test rows."""

    problem: Problem
    x: Floats
    cost: Floats
    test_x: Floats
    test_cost: Floats
    seed: int

    @classmethod
    def draw(cls, name: str, seed: int, rows: int | None = None) -> "Task":
        """Draw a problem and its rows. The test rows do not depend on `rows`."""
        rng = np.random.default_rng(seed)
        problem = make_problem(name, rng)
        test_x, x = problem.draw(_TEST_ROWS, rng), problem.draw(rows or problem.rows, rng)
        return cls(problem, x, problem.cost(x), test_x, problem.cost(test_x), seed)

    @property
    def region(self) -> Region:
        """The problem's box, with its sum."""
        low, high = self.problem.low.astype(float), self.problem.high.astype(float)
        columns = Columns(tuple(f"x{j}" for j in range(len(low))), low < np.inf, low, high)
        return Region.parse(columns, f"sum(*) == {self.problem.total}")

    def split(self) -> tuple[Samples, Samples]:
        """Return the training and validation rows that a fit with this seed uses."""
        whole = np.ones(self.x.shape[1], dtype=bool)
        samples = Samples.standardize(self.x, self.cost, np.ones(len(self.x)), whole=whole)
        rng = np.random.default_rng(self.seed)
        [held_out] = folds(self.x, FitOptions.validation_fraction, rng, few=0)
        return samples.take(~held_out), samples.take(held_out)

    def fit(self, structure: Graph | Literal["auto"]) -> Fit:
        """Fit one structure, in the table's own units, as the paper does."""
        rows = Observations.of(self.x, self.cost)
        return fit_rows(rows, FitOptions(structure=structure, seed=self.seed))

    def nmse(self, predict: Callable[[Floats], Floats]) -> float:
        """Return a model's test error over the variance."""
        return float(np.mean((predict(self.test_x) - self.test_cost) ** 2) / self.test_cost.var())

    def true_cost(self, point: Floats | None) -> float:
        """Return the true cost of a plan; NaN for no plan."""
        return np.nan if point is None else float(self.problem.cost(point[None])[0])


def solve_with_highs(surrogate: Surrogate, region: Region, limit: float) -> tuple[Solution, float]:
    """Solve a network as a plain MILP in HiGHS, as the baselines are. Return the CPU time too."""
    with Stopwatch() as watch:
        program, unit = formulate(surrogate, region)
        solution = program.solve(time_limit=limit, gap=ABSOLUTE_GAP * unit)
    return solution, watch.seconds


def relaxation_gap(proof: Proof, task: Task) -> float:
    """Return the gap in standard deviations of the cost; NaN unless the optimum is proven."""
    return (
        float((proof.cost - proof.relaxed) / task.cost.std())
        if proof.status == "optimal"
        else np.nan
    )


def network_trial(
    problem: str, seed: int, structures: list[Graph | Literal["auto"]], limit: float
) -> dict[str, Any]:
    """Fit and solve the flow networks."""
    task = Task.draw(problem, seed)
    region = task.region
    fits = {structure: task.fit(structure) for structure in structures}
    models = {structure: fit.surrogate for structure, fit in fits.items()}
    errors = {
        name: (fit.report.candidates[name] or 0.0) / (MCONVEX_ALLOWANCE if name == "mconvex" else 1)
        for name, fit in fits.items()
    }
    learned = models[min(errors, key=errors.__getitem__) if "stiff" in fits else "general"]
    prove(learned, region, 0.01)  # compiles the search, and is not timed
    with Stopwatch() as watch:  # with no error to go by, it cannot stop short of a proof
        optimum = prove(replace(learned, validation_rmse=None), region, limit)
    in_highs = {
        name: solve_with_highs(models[name], region, limit)
        for name in dict.fromkeys([learned.structure, "general", "mconvex"])
    }
    exact = prove(models["mconvex"], region, limit)
    return {
        "structure": learned.structure,
        "nmse": task.nmse(learned.predict),
        "true_cost": task.true_cost(optimum.point),
        "search_seconds": watch.seconds,
        "search_proven": optimum.status == "optimal",
        "seconds": in_highs[learned.structure][1],
        "proven": in_highs[learned.structure][0].status == "optimal",
        "nodes": in_highs[learned.structure][0].nodes,
        "general_seconds": in_highs["general"][1],
        "mconvex_seconds": in_highs["mconvex"][1],
        "mconvex_gap": relaxation_gap(exact, task),
    }


def perceptron_trial(
    problem: str, seed: int, tuned: bool, limit: float, epochs: int = 500
) -> dict[str, Any]:
    """Fit and solve the MLP: the best of three recipes on validation, or else the last one."""
    task = Task.draw(problem, seed)
    training, validation = task.split()
    fits = [
        train_perceptron(training, validation, recipe, epochs=epochs, seed=seed)
        for recipe in (RECIPES if tuned else RECIPES[-1:])
    ]
    network = min(fits, key=lambda fit: fit[1])[0]
    return {**_solve_perceptron(task, network, training, limit), "network": network}


def log_sum_exp_trial(
    problem: str, seed: int, limit: float, iterations: int = 400
) -> dict[str, Any]:
    """Fit and solve the paper's other baseline."""
    task = Task.draw(problem, seed)
    training, validation = task.split()
    network = train_log_sum_exp(training, validation, iterations=iterations, seed=seed)
    return _solve_perceptron(task, network, training, limit)


def other_models_trial(problem: str, seed: int, limit: float) -> dict[str, Any]:
    """Fit the remaining rivals."""
    task = Task.draw(problem, seed)
    training, validation = task.split()
    convex = train_perceptron(
        training, validation, CONVEX_RECIPE, epochs=500, seed=seed, convex=True
    )
    trees = HistGradientBoostingRegressor(max_iter=300, max_depth=4, random_state=seed)
    trees.fit(task.x, task.cost)
    return {
        "log-sum-exp": log_sum_exp_trial(problem, seed, limit),
        "quadratic regression": _solved(task, task.fit("quadratic").surrogate, limit),
        "input-convex network": _solve_perceptron(task, convex[0], training, limit),
        "boosted trees": {
            "nmse": task.nmse(trees.predict),
            "true_cost": task.true_cost(_descend(task, trees.predict, None)),
        },
    }


def _solved(task: Task, surrogate: Surrogate, limit: float) -> dict[str, Any]:
    point = prove(surrogate, task.region, limit).point
    return {"nmse": task.nmse(surrogate.predict), "true_cost": task.true_cost(point)}


def _solve_perceptron(
    task: Task, network: Perceptron | LogSumExp, units: Samples, limit: float
) -> dict[str, Any]:
    def predict(x: Floats) -> Floats:
        return units.center + units.scale * network.predict((x - units.origin) / units.spread)

    region = task.region
    with Stopwatch() as watch:
        shift = (region.frame.origin - units.origin) / units.spread
        program = network.formulate(region.program(region.frame), 1 / units.spread, shift)
        solution = program.solve(time_limit=limit, gap=ABSOLUTE_GAP)
    point = None if solution.values is None else region.point(solution.values, region.frame)
    if solution.status != "optimal":  # a timeout must not also cost the baseline its decision
        point = _descend(task, predict, point)
    return {
        "nmse": task.nmse(predict),
        "true_cost": task.true_cost(point),
        "seconds": watch.seconds,
        "proven": solution.status == "optimal",
        "nodes": solution.nodes,
    }


def _descend(
    task: Task, predict: Callable[[Floats], Floats], start: Floats | None
) -> Floats | None:
    """Move units between columns, which keeps the sum, for as long as the prediction falls."""
    region = task.region
    if start is None:
        start = region.nearby(task.x[task.cost.argmin()], region.upper - region.lower)
    eye = np.eye(task.x.shape[1])
    swaps = (eye[:, None] - eye[None]).reshape(-1, len(eye))  # the first is no move at all
    while start is not None:
        near = start + np.vstack([size * swaps for size in (1, 2, 4, 8)])
        near = near[region.contains(near)]
        values = predict(near)
        if values.min() >= values[0] - 1e-12:
            break
        start = near[values.argmin()]
    return start
