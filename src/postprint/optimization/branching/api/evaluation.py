"""What a policy costs on a set of problems: the figure that tuning and discovery minimize."""

import contextlib
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from postprint.core.checks import MAX_ITEMS, check_count, check_number, check_seed
from postprint.core.errors import InputError, UnavailableError, check_choice, listing, warn
from postprint.core.files import PathLike
from postprint.core.jobs import Pool
from postprint.core.progress import note, showing_progress
from postprint.core.runs import open_run
from postprint.optimization.branching.algorithm.policy import Policy
from postprint.optimization.branching.api.instances import Instance
from postprint.optimization.branching.api.solving import (
    SolveResult,
    job_value,
    make_request,
    run_request,
)
from postprint.optimization.branching.files.scip_settings import Settings

Objective = Literal["nodes", "time", "gap"]

CAP_FACTOR = 5
# Added before the logarithm, so that the easiest problems do not dominate.
_SHIFT = {"nodes": 10, "time": 0.01, "gap": 1e-3}
# A gap has no natural cap, so its least one is simply very large.
_LEAST_CAP = {"nodes": 500, "time": 1.0, "gap": 10.0}


@dataclass(frozen=True)
class Evaluation:
    """One policy on some problems.

    Attributes:
        cost: The mean of log(amount + shift), where the amount is nodes, seconds or the gap.
        caps: For each problem, the most that a variant of this policy may spend.
    """

    cost: float
    caps: tuple[float, ...]


@dataclass
class Evaluator:
    """Runs solves under one set of conditions, and counts what they take.

    Attributes:
        objective: What a solve is charged for.
        settings: SCIP's settings.
        time_limit: The most seconds for any solve.
        seed: Shifts SCIP's random seeds.
        pool: Where solves run.
        store: The folder that keeps their results, if any.
        solves: The solves so far.
        seconds: Their CPU time. A solve that was lost counts as its time limit.
        failures: How many crashed or hung.
    """

    objective: Objective
    settings: Settings
    time_limit: float
    seed: int
    pool: Pool
    store: Path | None = None
    solves: int = 0
    seconds: float = 0.0
    failures: int = 0

    def evaluate(
        self, policies: Sequence[Policy], instances: Sequence[Instance], caps: Sequence[float]
    ) -> list[Evaluation]:
        """Solve every problem by every policy, each within its cap."""
        capped = list(zip(instances, caps, strict=True))
        results = iter(self._solve([(policy, *pair) for policy in policies for pair in capped]))
        return [self.summarize([next(results) for _ in caps], caps) for _ in policies]

    def solve_uncapped(self, policy: Policy, instances: Sequence[Instance]) -> list[SolveResult]:
        """Solve by a policy that has no parent, so that only the time limit applies."""
        return self._solve([(policy, instance, None) for instance in instances])

    def probe(
        self, policy: Policy, instances: Sequence[Instance], *, enough: int
    ) -> tuple[list[tuple[Instance, SolveResult]], list[Instance]]:
        """Solve problems in turn until `enough` needed branching. Return those, and the untried.

        Raises:
            InputError: None needs branching.
        """
        note("Solving the files once, to see which need branching.")
        usable: list[tuple[Instance, SolveResult]] = []
        skipped, waiting = [], list(instances)
        while waiting and (wanted := enough - len(usable)):
            batch, waiting = waiting[:wanted], waiting[wanted:]
            for instance, result in zip(batch, self.solve_uncapped(policy, batch), strict=True):
                if result.branchings:
                    usable.append((instance, result))
                else:
                    skipped.append(f"{instance.name} ({_why_unusable(instance, result)})")
        if not usable and self.failures == len(skipped):
            raise UnavailableError(f"SCIP failed on every file: {listing(skipped, limit=3)}.")
        if not usable:
            raise InputError(
                f"no file needs branching, so there is nothing to tune: {listing(skipped, limit=3)}"
                ".\nGive harder files, or a longer time limit."
            )
        if skipped:
            warn("files_skipped", f"Of no use for tuning: {listing(skipped)}.")
        self._advise([result for _, result in usable])
        return usable, waiting

    def summarize(
        self, results: Sequence[SolveResult], caps: Sequence[float] | None = None
    ) -> Evaluation:
        """Return the cost of some solves. One that is unfinished counts double its cap."""
        if caps is None:
            caps = [self._cap_after(self._amount(result)) for result in results]
        amounts, next_caps = [], []
        for result, cap in zip(results, caps, strict=True):
            counts = result.finished or (self.objective == "gap" and result.gap is not None)
            amounts.append(min(self._amount(result), 2 * cap) if counts else 2 * cap)
            next_caps.append(self._cap_after(amounts[-1]) if counts else cap)
        cost = np.mean(np.log(np.add(amounts, _SHIFT[self.objective])))
        return Evaluation(float(cost), tuple(next_caps))

    def typical(self, cost: float) -> float:
        """Return a cost in its own unit: the shifted geometric mean of nodes, seconds or gaps."""
        return max(math.exp(cost) - _SHIFT[self.objective], 0.0)

    def warn_of_failures(self) -> None:
        """Say how many solves were lost, if any were."""
        if self.failures:
            warn(
                "failed_solves",
                f"{self.failures} of {self.solves} solves crashed or hung. Each counted as double "
                "its cap.",
            )

    def _solve(self, tasks: Sequence[tuple[Policy, Instance, float | None]]) -> list[SolveResult]:
        requests = [self._request(*task) for task in tasks]
        with showing_progress(False):
            jobs = self.pool.map(run_request, requests, store=self.store)
        results = [SolveResult(**job_value(job, if_lost={"status": "crashed"})) for job in jobs]
        for request, result in zip(requests, results, strict=True):
            self.solves += 1
            self.failures += result.seconds is None
            self.seconds += request["time_limit"] if result.seconds is None else result.seconds
        return results

    def _request(self, policy: Policy, instance: Instance, cap: float | None) -> dict[str, Any]:
        return make_request(
            instance,
            policy,
            self.settings,
            seed=self.seed,
            time_limit=cap if cap and self.objective == "time" else self.time_limit,
            node_limit=int(cap) if cap and self.objective == "nodes" else None,
        )

    def _amount(self, result: SolveResult) -> float:
        if self.objective == "gap":
            return 0.0 if result.status == "infeasible" else float(result.gap or 0)
        return float((result.nodes if self.objective == "nodes" else result.seconds) or 0)

    def _cap_after(self, amount: float) -> float:
        least = _LEAST_CAP[self.objective]
        cap = least if self.objective == "gap" else max(least, CAP_FACTOR * amount)
        return min(cap, self.time_limit) if self.objective == "time" else cap

    def _advise(self, results: Sequence[SolveResult]) -> None:
        unfinished = sum(not result.finished for result in results)
        if self.objective == "gap" and not unfinished:
            warn(
                "no_gaps",
                "Every file is solved within the time limit, so there is no gap to close. "
                "Use the objective nodes or time.",
            )
        elif self.objective != "gap" and unfinished:
            warn(
                "unfinished_solves",
                f"{unfinished} of {len(results)} tuning files are not solved within the limits, "
                "and teach little. Raise the time limit, or use the objective gap.",
            )


def check_conditions(objective: object, time_limit: object, calls: object, seed: object) -> None:
    """Refuse the options that `tune` and `discover` share, if they are wrong."""
    check_choice("objective", objective, get_args(Objective))
    check_number("time_limit", time_limit, above=0)
    check_count("calls", calls, most=MAX_ITEMS)
    check_seed(seed)


@contextlib.contextmanager
def checkpoints_beside(
    out: PathLike | None, *, kind: str, settings: Mapping[str, Any]
) -> Iterator[Path | None]:
    """Yield the folder that keeps unfinished work for `out`. It goes when the block succeeds."""
    if out is None or (Path(out).exists() and not Path(out).is_file()):  # such as /dev/null
        yield None
        return
    folder = Path(f"{out}.partial")
    is_resumed = (folder / "run.json").exists()
    if not is_resumed and folder.exists() and not _is_unused(folder):
        raise InputError(
            f"{folder}: this name is needed for checkpoints. Move it, or rename --out."
        )
    with open_run(folder, kind=kind, settings=settings):
        if is_resumed:
            note(f"Resuming unfinished work. To start afresh instead, delete {folder}")
        try:
            yield folder
        except InputError:
            if not is_resumed and not (folder / "search.json").exists():
                # The user will change the input, which a kept folder would refuse.
                shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)


def _is_unused(folder: Path) -> bool:
    return folder.is_dir() and all(each.name == ".lock" for each in folder.iterdir())


def _why_unusable(instance: Instance, result: SolveResult) -> str:
    if not instance.sizes["binary"] + instance.sizes["integer"]:
        return "no integer variables"
    if result.status == "optimal":
        return "solved without branching"
    return f"{result.status}: {result.error}" if result.error else result.status
