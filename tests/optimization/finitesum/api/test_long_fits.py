"""Checkpoints, and arrays that are mapped from a file."""

import shutil
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from postprint.core.checkpoints import Checkpoints
from postprint.optimization.finitesum import FiniteSumRegressor, FiniteSumRegressorCV
from postprint.optimization.finitesum.algorithm.iterates import Iterate
from postprint.optimization.finitesum.algorithm.path import Fold
from postprint.optimization.finitesum.algorithm.problem import Problem
from postprint.optimization.finitesum.algorithm.solver import Settings, Solver
from postprint.optimization.finitesum.api import resuming

FORMATS = Path(__file__).parents[3] / "formats"


@pytest.fixture
def unfinished(tmp_path, monkeypatch):
    """Treat every fit as long, and give a function that lists what is saved."""
    monkeypatch.setenv("POSTPRINT_CACHE", str(tmp_path))
    monkeypatch.setattr(resuming, "LONG_WORK", 0)
    return lambda: [path.name for path in tmp_path.glob("finitesum/*/*")]


def count_calls(monkeypatch, owner, name, *, interrupt_at):
    calls, original = [], getattr(owner, name)

    def counted(*arguments):
        calls.append(None)
        if len(calls) == interrupt_at:
            signal.raise_signal(signal.SIGINT)
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_ctrl_c_saves_a_fit_and_only_the_same_call_resumes_it(rows, unfinished, monkeypatch):
    x, y = rows
    whole = FiniteSumRegressor(0.01, method="saga").fit(x, y)
    assert unfinished() == []
    checks = count_calls(monkeypatch, Iterate, "measure", interrupt_at=4)
    with pytest.raises(KeyboardInterrupt):
        FiniteSumRegressor(0.01, method="saga").fit(x, y)
    other = FiniteSumRegressor(0.01, method="saga").fit(x, 2 * y)
    assert other.history_[0]["objective"] == pytest.approx(4 * whole.history_[0]["objective"])
    assert unfinished() == ["fit"]
    checks[:] = [None] * 100
    resumed = FiniteSumRegressor(0.01, method="saga").fit(x, y)
    assert resumed.history_[:5] == whole.history_[:5]
    assert 3 * (len(checks) - 100) == resumed.n_iter_ - 12
    np.testing.assert_allclose(resumed.coef_, whole.coef_, atol=1e-4)
    assert unfinished() == []


def test_a_path_resumes_at_its_next_penalty(rows, unfinished, monkeypatch):
    model = FiniteSumRegressorCV([1, 0.1, 0.01], l1_ratio=[0, 1], cv=2)
    whole = model.fit(*rows).path_
    fits = count_calls(monkeypatch, Fold, "advance", interrupt_at=7)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*rows)
    assert (len(fits), unfinished()) == (8, ["path"])
    np.testing.assert_allclose(model.fit(*rows).path_.losses, whole.losses, rtol=1e-3)
    assert (len(fits), unfinished()) == (12, [])


def test_a_path_does_not_resume_once_a_small_column_is_shuffled(unfinished, monkeypatch):
    signs = np.random.default_rng(0).permuted(np.tile([-1.0, 1.0], (3, 32)), axis=1).T
    signs *= signs[0]  # so that the two tables have the same moments, to the last digit
    x, other, y = signs[:, [0, 1]] * [2.0**60, 1], signs[:, [0, 2]] * [2.0**60, 1], signs[:, 1]
    model = FiniteSumRegressorCV([0.1, 0.01], cv=2)
    count_calls(monkeypatch, Fold, "advance", interrupt_at=1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y)
    assert model.fit(other, y).path_.losses.min() > 0.5


def test_a_checkpoint_of_format_1_still_resumes(tmp_path):
    shutil.copy(FORMATS / "finitesum.checkpoint.v1.safetensors", tmp_path / "fit")
    x = np.arange(4.0)[:, None]
    problem = Problem.of(x, 2 * x[:, 0] + 1, np.ones(4), classes=0, fit_intercept=True)
    solver = Solver(problem, Settings(tol=1e-4, max_iter=99), np.random.default_rng(0))
    found = solver.solve(problem, store=Checkpoints(tmp_path, "finitesum.checkpoint"))
    assert [row[0] for row in found.history[:3]] == [0, 3, 4]
    np.testing.assert_allclose(np.ravel(problem.unpack(found.point.theta)[0]), [2])


@pytest.mark.parametrize(("dtype", "order"), [("float64", "C"), ("float32", "F")])
def test_a_mapped_array_is_not_copied(tmp_path, dtype, order):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.normal(size=(20_000, 150)), dtype, order)
    y = x[:, 0] + rng.normal(size=len(x))
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    expected = FiniteSumRegressor(0).fit(mapped, y).predict(mapped)
    tracemalloc.start()
    found = FiniteSumRegressor(0).fit(mapped, y).predict(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    np.testing.assert_array_equal(found, expected)
    assert np.abs((found - y) @ x).max() / len(x) < 1e-5
