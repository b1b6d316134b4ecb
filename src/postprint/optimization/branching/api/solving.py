"""Solve one file by a policy, or by one of SCIP's own rules."""

import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from postprint.core.checks import check_number, check_seed
from postprint.core.errors import InputError, UnavailableError
from postprint.core.files import PathLike, check_output, write_output
from postprint.core.jobs import JobResult, stored_as
from postprint.optimization.branching.algorithm.policy import Policy, as_policy
from postprint.optimization.branching.api.instances import GRACE_SECONDS, Instance, open_instance
from postprint.optimization.branching.api.isolation import SolverLostError, ask_solver
from postprint.optimization.branching.files.scip_settings import Settings, read_settings

DEFAULT_TIME_LIMIT = 300.0

_FINISHED = {"optimal", "infeasible", "unbounded", "inforunbd"}
_FINISHED |= {"gaplimit", "primallimit", "duallimit"}  # goals that a settings file can set


@dataclass(frozen=True)
class SolveResult:
    """How one solve ended.

    Attributes:
        status: SCIP's word (`optimal`, `infeasible`, `unbounded`, `timelimit` ...), or `crashed`
            or `overdue` if it gave no answer. Then every figure is `None`.
        objective: The best solution's value, or `None` without one.
        gap: SCIP's relative gap: 0 at a proven optimum, and infinite without a solution.
        nodes: The nodes of the search tree, over all restarts.
        seconds: CPU time, without reading the file or compiling.
        rule_seconds: The part of that spent in the policy.
        branchings: How often the policy was asked to branch.
        backend: `native` or `python`. Like the last two, it is `None` for SCIP's own rules.
        error: What is known about a crash.
    """

    status: str
    objective: float | None = None
    gap: float | None = None
    nodes: int | None = None
    seconds: float | None = None
    rule_seconds: float | None = None
    branchings: int | None = None
    backend: str | None = None
    error: str | None = None

    @property
    def finished(self) -> bool:
        """Whether SCIP settled the problem, and did not run into a limit of time or size."""
        return self.status in _FINISHED


def solve(
    policy: Policy | PathLike,
    path: PathLike,
    *,
    settings: PathLike = "default",
    time_limit: float | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> SolveResult:
    """Solve a problem file, branching by a policy.

    Args:
        policy: A policy, its file, or a built-in name.
        path: Any file that SCIP reads.
        settings: `default`, `paper`, `lean`, or a SCIP `.set` file.
        time_limit: Seconds on the clock, after which the best solution so far is returned.
        seed: Shifts SCIP's random seeds.
        out: Where to write the best solution, in SCIP's format. Without one, nothing is written.
    """
    policy, chosen = as_policy(policy), read_settings(settings)
    check_seed(seed)
    if time_limit is not None:
        check_number("time_limit", time_limit, above=0)
    if out is not None:
        check_output(out, inputs=[path, settings])
    instance = open_instance(Path(path))
    request = make_request(instance, policy, chosen, seed=seed, time_limit=time_limit)
    with tempfile.TemporaryDirectory() as folder:
        solution = Path(folder, "best.sol")
        if out is not None:
            request["solution"] = str(solution)
        result = SolveResult(**run_request(**request))
        if out is not None and result.objective is not None:
            write_output(out, solution.read_bytes())
    return result


def make_request(
    instance: Instance,
    rule: Policy | str,
    settings: Settings,
    *,
    seed: int,
    time_limit: float | None,
    node_limit: int | None = None,
) -> dict[str, Any]:
    """Return the arguments of `run_request`, in a form that can key a saved job."""
    return {
        "path": str(instance.path.absolute()),
        "permutation": instance.permutation,
        **({"policy": rule.text} if isinstance(rule, Policy) else {"rule": rule}),
        "settings": list(settings),
        "seed": int(seed),
        "time_limit": time_limit and float(time_limit),
        "node_limit": node_limit,
        # SCIP looks at its clock only now and then.
        "deadline": time_limit and 1.5 * time_limit + instance.grace,
    }


@stored_as("postprint.optimization.branching.solving:run_request")
def run_request(*, deadline: float | None, **request: Any) -> dict[str, Any]:
    """Return a `SolveResult`'s fields. A crash or a hang is a result too."""
    try:
        return ask_solver("solve_problem", request, deadline=deadline)
    except SolverLostError as error:
        return {"status": error.status, "error": str(error)}


def job_value(job: JobResult, *, if_lost: Any) -> Any:
    """Return what a job of solves gave, or `if_lost` if its worker died."""
    if job.error is None:
        return job.value
    if job.trace:  # it raised, so the file or the installation has changed since it was checked
        raise (UnavailableError if job.unavailable else InputError)(job.error)
    return if_lost


def check_solver(settings: Settings, rules: Sequence[str] = ()) -> str:
    """Refuse settings or rules that SCIP does not know, and return the backend that it allows."""
    arguments = {"settings": list(settings), "rules": list(rules)}
    with contextlib.suppress(SolverLostError):
        return str(ask_solver("describe_solver", arguments, deadline=GRACE_SECONDS)["backend"])
    raise InputError(f"{settings.name}: SCIP failed on these settings. Check them.")
