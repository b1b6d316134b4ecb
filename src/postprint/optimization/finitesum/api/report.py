"""A fit to a file: the model, its held-out score and its largest coefficients."""

import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.errors import InputError
from postprint.core.tables import TableOptions
from ..algorithm.path import Grid, PenaltyPath
from ..algorithm.problem import Problem
from ..algorithm.solver import Settings
from ..display.text import Coefficient, FitReport, HeldOut
from ..options import FitOptions, MethodOptions, TaskOptions
from .estimators import LinearModel
from .selection import (
    FiniteSumClassifierCV,
    FiniteSumRegressorCV,
    check_settings,
    coefficient_names,
    cross_validation,
    split_rows,
)
from .task import read_task, solver_options

_L1_RATIOS: dict[tuple[str, ...], float | list[float]] = {
    ("l2",): 0.0,
    ("l1",): 1.0,
    ("l1", "l2"): [0.0, 0.5, 0.9, 1.0],
}
_ENOUGH_HELD_OUT = 10_000  # rows, after which more folds would only slow a fixed penalty's fit
_LARGEST = 10


def fit_file(
    data: Path,
    what: TaskOptions,
    how: MethodOptions,
    step: str,
    effort: FitOptions,
    table: TableOptions,
) -> tuple[LinearModel, FitReport]:
    """Return a model that takes the file's own numbers, and what to say of it."""
    if what.chosen and not effort.folds:
        raise InputError("folds: choosing a penalty needs held-out rows. Give 2 or more.")
    options = solver_options(how, step)
    options |= {"tol": effort.tolerance, "max_iter": effort.epochs, "random_state": how.seed}
    task, rows = read_task(data, what, table, can_choose=True)
    problem, started = task.problem(), time.process_time()
    model: LinearModel
    path: PenaltyPath | None
    if what.chosen:
        kind = FiniteSumRegressorCV if task.loss == "squared" else FiniteSumClassifierCV
        model = kind(l1_ratio=_L1_RATIOS[tuple(what.chosen)], cv=effort.folds, **options)
        path = model.fit(task.x, task.y, task.weights).path_
        strength, ratio = float(path.strengths[path.best]), float(path.l1_ratios[path.best])
        l1, l2, seconds = strength * ratio, strength * (1 - ratio), time.process_time() - started
    else:
        l1, l2, own = task.l1, task.l2, {x: options[x] for x in options.keys() - {"random_state"}}
        check_settings(problem, Settings(**own))
        with _scoring(problem, effort.folds, how.seed) as path:
            started = time.process_time()
            model = task.fit(**options)
            seconds = time.process_time() - started
    effects = (model.coef_ * np.sqrt(problem.columns.variance)).ravel()
    rows.adapt(model)
    classes = list(getattr(model, "classes_", []))
    return model, FitReport(
        rows=task.x.shape[0],
        columns=task.x.shape[1],
        l1=l1,
        l2=l2,
        chosen=what.chosen,
        objective=model.objective_,
        gap=model.gap_,
        grad_norm=model.grad_norm_,
        converged=model.converged_,
        epochs=model.n_iter_,
        step=model.step_,
        seconds=seconds,
        nonzeros=int(np.count_nonzero(model.coef_)),
        held_out=_held_out(problem, path) if path else None,
        toward=str(classes[1]) if len(classes) == 2 else None,
        largest=_largest(model, effects),
    )


def _scoring(problem: Problem, folds: int, seed: int) -> AbstractContextManager[PenaltyPath | None]:
    """Cross-validate the problem's own penalty, if there are folds and rows enough."""
    rng = np.random.default_rng(seed)
    if not (splits := split_rows(problem, folds, None, rng) if folds else []):
        return nullcontext()
    needed = np.searchsorted(np.cumsum([len(test) for _, test in splits]), _ENOUGH_HELD_OUT) + 1
    strength = problem.l1 + problem.l2
    grid = Grid(problem.l1 and problem.l1 / strength, np.array([strength]))
    return cross_validation(problem, splits[:needed], [grid], rng)


def _held_out(problem: Problem, path: PenaltyPath) -> HeldOut:
    loss, folds = float(path.losses[path.best].mean()), path.losses.shape[1]
    if problem.classes:
        shares = np.bincount(problem.targets.astype(np.intp), problem.weights) / len(
            problem.weights
        )
        score, baseline = float(path.scores[path.best].mean()), float(shares.max())
        return HeldOut(metric="accuracy", score=score, baseline=baseline, loss=loss, folds=folds)
    # Against the whole table's variance: that of a fold of a few rows is mostly noise.
    variance = 2 * problem.null_model()[1]
    score = 1 - loss / variance if variance else 1.0
    return HeldOut(metric="r2", score=score, baseline=0.0, loss=loss, folds=folds)


def _largest(model: LinearModel, effects: Floats) -> list[Coefficient]:
    order = np.argsort(-np.abs(effects), kind="stable")[:_LARGEST]
    places = order[effects[order] != 0]
    return [
        Coefficient(name=name, coefficient=float(model.coef_.flat[at]), effect=float(effects[at]))
        for name, at in zip(coefficient_names(model, places), places, strict=True)
    ]
