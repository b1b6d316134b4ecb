"""Users' `.partial` folders are keyed by these bytes, whatever the code is called today."""

from pathlib import Path

from postprint.core.jobs import store
from postprint.optimization.branching import Policy
from postprint.optimization.branching.algorithm.evaluation import Instance
from postprint.optimization.branching.api.comparison import solve_in_turn
from postprint.optimization.branching.api.solving import make_request, run_request
from postprint.optimization.branching.files.scip_settings import read_settings


def test_a_solve_and_a_race_keep_their_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "__version__", "0.1.0")
    problem, policy = Instance(Path("/problems/a.lp"), "", 60.0, {}), Policy.parse("score = frac")
    limits = {"seed": 3, "time_limit": 300, "node_limit": 500}
    request = make_request(problem, policy, read_settings("lean"), **limits)
    store.JobStore(tmp_path, run_request).save(request, None, alone=True)
    store.JobStore(tmp_path, solve_in_turn).save(
        {"requests": [("policy", request)]}, None, alone=True
    )
    assert {path.name for path in tmp_path.iterdir()} == {
        "19f547ba61f0a2191b5156475ac8f43f.json",
        "fa1b72e0ddb86684a9dd0c38d66c1e9c.json",
    }
