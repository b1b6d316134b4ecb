"""The program that runs in the solver process. `isolation` starts it and talks to it.

It reads one JSON request a line, and answers each with one line.
"""

import contextlib
import json
import math
import os
import queue
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pyscipopt import Model

from postprint.core.errors import InputError, PostprintError, PostprintWarning
from ..algorithm import libscip
from ..files.policies import Policy
from ..files.problem_files import check_lp_text, check_whole, read_problem, warn_of_sense
from ..files.scip_settings import (
    PRIORITY,
    ScipSettings,
    apply_carried,
    apply_settings,
    apply_switches,
    changed_parameters,
    favor_rule,
)
from ..options import Parameters
from .rule import attach, has_rule

_SEEDS = 2**30  # SCIP adds its own seeds to ours, in a C int


def describe_solver(settings: list[Any], rules: list[str]) -> dict[str, Any]:
    """Check the settings and the names of SCIP's rules, and say which backend there is."""
    with _new_model(ScipSettings(*settings)) as model:
        for name in rules:
            if not has_rule(model, name):
                raise InputError(
                    f'SCIP has no branching rule "{name}". Try relpscost, pscost or fullstrong.'
                )
    return {"backend": "python" if libscip.link() else "native"}


def combine_settings(
    settings: list[Any], carried: Parameters, switches: list[str], rule: str | None
) -> Parameters:
    """Return the parameters after a policy's settings, switches and a rule go on top of some."""
    with _new_model(ScipSettings(*settings)) as model:
        apply_carried(model, carried)
        apply_switches(model, switches)
        if rule:
            favor_rule(model, rule)
        return changed_parameters(model)


def describe_problem(path: str) -> dict[str, Any]:
    """Return the sizes of a problem as it is written."""
    with _new_model(ScipSettings("default")) as model:
        read_problem(model, Path(path))
        check_whole(Path(path))
        check_lp_text(Path(path))
        warn_of_sense(Path(path))
        return {
            "variables": model.getNVars(),
            "binary": model.getNBinVars(),
            "integer": model.getNIntVars(),
            "constraints": model.getNConss(),
        }


def solve_problem(
    path: str,
    *,
    settings: list[Any],
    policy: str | None = None,
    rule: str | None = None,
    seed: int = 0,
    permutation: int = 0,
    time_limit: float | None = None,
    node_limit: int | None = None,
    solution: str | None = None,
) -> dict[str, Any]:
    """Solve with a policy's text or one of SCIP's rules, and return a `SolveResult`'s fields."""
    with _new_model(ScipSettings(*settings)) as model:
        shift = int(model.getParam("randomization/randomseedshift"))
        model.setParam("randomization/randomseedshift", (shift + seed) % _SEEDS)
        if permutation:
            model.setParam("randomization/permutationseed", permutation)
            model.setParam("randomization/permutevars", True)
        for name, limit in (("limits/time", time_limit), ("limits/totalnodes", node_limit)):
            if limit is not None and not 0 <= float(model.getParam(name)) < limit:  # -1 is no limit
                model.setParam(name, limit)
        read_problem(model, Path(path))
        attached = None if policy is None else attach(model, Policy(policy))
        if rule:
            model.setParam(f"branching/{rule}/priority", PRIORITY)
        started = time.process_time()
        model.optimizeNogil()  # so that the thread which watches the parent can run
        seconds = time.process_time() - started
        status = model.getStatus()
        found = model.getNSols() > 0 and status not in ("unbounded", "inforunbd")
        if solution and found:
            model.writeBestSol(solution)
        gap = model.getGap()
        return {
            "status": status,
            "objective": model.getObjVal() if found else None,
            "gap": gap if found and not model.isInfinity(gap) else math.inf,
            "nodes": model.getNTotalNodes(),
            "seconds": seconds,
            "rule_seconds": attached.seconds if attached else None,
            "branchings": attached.calls if attached else None,
            "backend": attached.backend if attached else None,
        }


def serve() -> None:
    """Answer requests until the parent closes its end, or dies."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever SCIP prints must not mix with the replies
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)  # even in the middle of a solve, which nobody wants any more

    threading.Thread(target=listen, daemon=True).start()
    tasks = {
        task.__name__: task
        for task in (describe_solver, combine_settings, describe_problem, solve_problem)
    }
    reply: dict[str, Any] = {}  # the first, empty one says that the process is ready
    while True:
        replies.write(json.dumps(reply) + "\n")
        replies.flush()
        task, arguments = json.loads(requests.get())
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                reply = {"value": tasks[task](**arguments)}
            except PostprintError as error:
                reply = {"error": str(error), "exit_status": error.exit_status}
        notices = [each.message for each in caught if isinstance(each.message, PostprintWarning)]
        reply["warnings"] = [(notice.code, notice.message) for notice in notices]


@contextlib.contextmanager
def _new_model(settings: ScipSettings) -> Iterator[Model]:
    model = Model()
    try:
        model.hideOutput()
        apply_settings(model, settings)
        yield model
    finally:
        model.free()
