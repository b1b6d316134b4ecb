"""Check the user's problem files, and solve them by a policy or by one of SCIP's own rules."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from postprint.core.checks import check_number, check_seed
from postprint.core.errors import InputError, UnavailableError, listing, warn
from postprint.core.files import PathLike, check_output, read_input, write_output
from postprint.core.jobs import JobResult, Pool, stored_as
from postprint.core.progress import progress, showing_progress
from postprint.core.serialization import hash_of
from ..algorithm.evaluation import Evaluator, Instance, Solve, SolveResult
from ..algorithm.formula import Formula
from ..files.policies import Policy, as_policy, is_in_use
from ..files.scip_settings import ScipSettings, as_settings, read_settings, warn_of_differences
from ..options import Objective, Parameters
from .isolation import SolverLostError, ask_solver

Files = PathLike | Iterable[PathLike]

# What a solve may take beyond its own limit: for compiling, and for reading a large file.
GRACE_SECONDS, SECONDS_PER_BYTE = 60.0, 5e-6

_PROBLEM_NAME = re.compile(r"[^.].*\.(lp|mps|cip|opb|wbo|pip|fzn|osil|nl|zpl|cnf)(\.gz)?", re.I)


def solve(
    policy: Policy | PathLike,
    path: PathLike,
    *,
    settings: PathLike = "default",
    time_limit: float | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> SolveResult:
    """Solve a problem file by a policy and its settings, which are applied as `attach` does.

    Args:
        policy: A policy, its file, or a built-in name.
        path: Any file that SCIP reads.
        settings: `default`, `paper`, `lean`, or a SCIP `.set` file.
        time_limit: Seconds on the clock, after which the best solution so far is returned.
        seed: Shifts SCIP's random seeds.
        out: Where to write the best solution, in SCIP's format. Without one, nothing is written.
    """
    loaded, chosen = as_policy(policy), read_settings(settings)
    check_seed(seed)
    if time_limit is not None:
        check_number("time_limit", time_limit, above=0)
    if out is not None:
        check_output(out, inputs=[path, settings, *policy_files([policy])])
    instance = open_instance(Path(path))
    rule = loaded if is_in_use(loaded) else ""
    request = make_request(
        instance, rule, under_policy(chosen, loaded), seed=seed, time_limit=time_limit
    )
    with tempfile.TemporaryDirectory() as folder:
        solution = Path(folder, "best.sol")
        if out is not None:
            request["solution"] = str(solution)
        result = SolveResult(**run_request(**request))
        if out is not None and result.objective is not None:
            write_output(out, solution.read_bytes())
    return result


def policy_files(policies: Iterable[Policy | PathLike]) -> list[PathLike]:
    """Return the policies that were given as files, which no output may replace."""
    return [policy for policy in policies if not isinstance(policy, Policy)]


def make_evaluator(
    objective: Objective,
    settings: ScipSettings,
    time_limit: float,
    seed: int,
    pool: Pool,
    folder: Path | None = None,
) -> Evaluator:
    """Return an evaluator whose solves run in a pool, and are kept in a folder of checkpoints."""

    def run(solves: Sequence[Solve]) -> list[SolveResult]:
        requests = [
            make_request(instance, policy, settings, seed=seed, time_limit=time, node_limit=nodes)
            for policy, instance, time, nodes in solves
        ]
        return run_requests(requests, pool, folder)

    return Evaluator(objective, time_limit, run)


def run_requests(
    requests: Sequence[dict[str, Any]], pool: Pool, folder: Path | None
) -> list[SolveResult]:
    """Run solves in a pool, and keep them in a folder of checkpoints."""
    with showing_progress(False):
        jobs = pool.map(run_request, requests, store=folder and folder / "jobs")
    return [SolveResult(**job_value(job, if_lost={"status": "crashed"})) for job in jobs]


def combine(
    settings: ScipSettings,
    *,
    carried: Parameters | None = None,
    switches: Sequence[str] = (),
    rule: str | None = None,
) -> Parameters:
    """Return the parameters after a policy's settings, switches and a rule go on top of some."""
    arguments = {"settings": list(settings), "carried": carried or {}, "switches": list(switches)}
    with contextlib.suppress(SolverLostError):
        return ask_solver("combine_settings", {**arguments, "rule": rule}, deadline=GRACE_SECONDS)
    raise InputError(f"{settings.name}: SCIP failed on these settings. Check them.")


def under_policy(settings: ScipSettings, policy: Policy) -> ScipSettings:
    """Return some settings with those that a policy carries on top."""
    if not policy.settings:
        return settings
    combined = combine(settings, carried=policy.settings)
    warn_of_differences(combine(settings), policy.settings)
    return as_settings(combined)


def make_request(
    instance: Instance,
    rule: Formula | str,
    settings: ScipSettings,
    *,
    seed: int,
    time_limit: float | None,
    node_limit: int | None = None,
) -> dict[str, Any]:
    """Return the arguments of `run_request`, in a form that can key a saved job."""
    return {
        "path": str(instance.path.absolute()),
        "permutation": instance.permutation,
        **({"policy": rule.text} if isinstance(rule, Formula) else {"rule": rule}),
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


def check_solver(settings: ScipSettings, rules: Sequence[str] = ()) -> str:
    """Refuse settings or rules that SCIP does not know, and return the backend that it allows."""
    arguments = {"settings": list(settings), "rules": list(rules)}
    with contextlib.suppress(SolverLostError):
        return str(ask_solver("describe_solver", arguments, deadline=GRACE_SECONDS)["backend"])
    raise InputError(f"{settings.name}: SCIP failed on these settings. Check them.")


def open_instances(files: Files) -> list[Instance]:
    """Return the problems in some files and folders, each read once by SCIP to check it."""
    paths = find_files(files)
    distinct: dict[str, Instance] = {}
    repeats = []
    with progress("reading", len(paths), unit="file") as advance:
        for path in paths:
            instance = open_instance(path)
            if distinct.setdefault(instance.digest, instance) is not instance:
                repeats.append(path)
            advance(1)
    if repeats:
        warn("repeated_files", f"Left out, as the same as earlier files: {listing(repeats)}.")
    return list(distinct.values())


def find_files(files: Files) -> list[Path]:
    """Return the files named, with each folder replaced by the problem files directly in it."""
    paths: list[Path] = []
    for path in map(Path, [files] if isinstance(files, str | os.PathLike) else files):
        if not path.is_dir():
            paths.append(path)
            continue
        inside = [each for each in path.iterdir() if _PROBLEM_NAME.fullmatch(each.name)]
        if not inside:
            raise InputError(
                f"{path}: no .lp, .mps or other problem file is in this folder. Check the path."
            )
        paths += sorted(inside)
    if not paths:
        raise InputError("no problem files were given. Name some, or their folder.")
    return paths


def open_instance(path: Path) -> Instance:
    """Check one file."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path}: a pipe or a device cannot be read twice. Save it to a file.")
    content = read_input(path)
    grace = GRACE_SECONDS + SECONDS_PER_BYTE * len(content)
    try:
        sizes = ask_solver("describe_problem", {"path": str(path.absolute())}, deadline=grace)
    except SolverLostError as error:
        raise InputError(
            f"{path}: SCIP failed while reading this file ({error}). Check that it is whole."
        ) from None
    return Instance(path, hash_of(content, length=16), grace, sizes)
