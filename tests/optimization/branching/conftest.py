import pytest

from postprint.core import extras
from postprint.optimization.branching.files.generators import generate

if not extras.is_installed("branching"):
    collect_ignore_glob = ["*test_*.py"]


@pytest.fixture(scope="session")
def bare(tmp_path_factory):
    """Settings without heuristics, cuts or presolving: even a tiny problem then branches."""
    from pyscipopt import SCIP_PARAMSETTING, Model

    model, path = Model(), tmp_path_factory.mktemp("settings") / "bare.set"
    for switch in (model.setHeuristics, model.setSeparating, model.setPresolve):
        switch(SCIP_PARAMSETTING.OFF)
    model.writeParams(str(path), verbose=False)
    return path


@pytest.fixture(scope="session")
def auctions(tmp_path_factory):
    """Fourteen tiny auctions, each of which needs branching under `bare`."""
    return generate("auction", tmp_path_factory.mktemp("auctions"), count=14, size=(22, 60), seed=1)


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


@pytest.fixture
def fake_solver(monkeypatch):
    """Replace SCIP by a function from a request to a result's fields. Returns the requests."""
    from postprint.optimization.branching.api import solving

    def install(answer):
        requests, ask = [], solving.ask_solver

        def fake(task, request, *, deadline):
            if task != "solve_problem":
                return ask(task, request, deadline=deadline)
            requests.append(request)
            usual = {"status": "optimal", "objective": 1.0, "gap": 0.0, "nodes": 100}
            return {**usual, "seconds": 1.0, "branchings": 50, **answer(request)}

        monkeypatch.setattr(solving, "ask_solver", fake)
        return requests

    return install
