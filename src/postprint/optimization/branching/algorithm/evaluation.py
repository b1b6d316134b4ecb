"""What a policy costs on a set of problems: the figure that tuning and discovery minimize."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from postprint.core.errors import InputError, UnavailableError, listing, warn
from postprint.core.progress import note
from ..options import Objective
from .formula import Formula

CAP_FACTOR = 5
# Added before the logarithm, so that the easiest problems do not dominate.
_SHIFT = {"nodes": 10, "time": 0.01, "gap": 1e-3}
# A gap has no natural cap, so its least one is simply very large.
_LEAST_CAP = {"nodes": 500, "time": 1.0, "gap": 10.0}
FINISHED = {"optimal", "infeasible", "unbounded", "inforunbd"}
FINISHED |= {"gaplimit", "primallimit", "duallimit"}  # goals that a settings file can set


@dataclass(frozen=True)
class Instance:
    """A problem file, or a copy of it with its rows and columns shuffled.

    Attributes:
        path: The file as the user named it.
        digest: A hash of its bytes.
        grace: The seconds that a solve may take beyond its limit before it counts as hung.
        sizes: Its numbers of `variables`, `binary` and `integer` ones, and `constraints`.
        permutation: 0 for the file itself, or the copy's number.
    """

    path: Path
    digest: str
    grace: float
    sizes: dict[str, int]
    permutation: int = 0

    @property
    def name(self) -> str:
        """What results call it."""
        return f"{self.path} (copy {self.permutation})" if self.permutation else str(self.path)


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
        return self.status in FINISHED


class Solve(NamedTuple):
    """One solve that the evaluator asks for."""

    policy: Formula
    instance: Instance
    time_limit: float
    node_limit: int | None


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
        time_limit: The most seconds for any solve.
        run: Does some solves, perhaps in parallel.
        solves: The solves so far.
        seconds: Their CPU time. A solve that was lost counts as its time limit.
        failures: How many crashed or hung.
    """

    objective: Objective
    time_limit: float
    run: Callable[[Sequence[Solve]], list[SolveResult]]
    solves: int = 0
    seconds: float = 0.0
    failures: int = 0

    def evaluate(
        self, policies: Sequence[Formula], instances: Sequence[Instance], caps: Sequence[float]
    ) -> list[Evaluation]:
        """Solve every problem by every policy, each within its cap."""
        capped = list(zip(instances, caps, strict=True))
        results = iter(self._solve([(policy, *pair) for policy in policies for pair in capped]))
        return [self.summarize([next(results) for _ in caps], caps) for _ in policies]

    def solve_uncapped(self, policy: Formula, instances: Sequence[Instance]) -> list[SolveResult]:
        """Solve by a policy that has no parent, so that only the time limit applies."""
        return self._solve([(policy, instance, None) for instance in instances])

    def probe(
        self,
        policy: Formula,
        instances: Sequence[Instance],
        *,
        enough: int,
        may_find_none: bool = False,
    ) -> tuple[list[tuple[Instance, SolveResult]], list[Instance]]:
        """Solve problems in turn until `enough` needed branching. Return those, and the untried.

        Raises:
            InputError: None needs branching, unless `may_find_none`.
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
        if not usable and may_find_none:
            return [], []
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
        """Return the cost of some solves. One that is unfinished counts double its cap.

        With the amount in nodes, seconds or gap: cost = mean of log(min(amount, 2 cap) + shift).
        """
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

    def _solve(self, tasks: Sequence[tuple[Formula, Instance, float | None]]) -> list[SolveResult]:
        requests = [self._request(*task) for task in tasks]
        results = self.run(requests)
        for request, result in zip(requests, results, strict=True):
            self.solves += 1
            self.failures += result.seconds is None
            self.seconds += request.time_limit if result.seconds is None else result.seconds
        return results

    def _request(self, policy: Formula, instance: Instance, cap: float | None) -> Solve:
        return Solve(
            policy,
            instance,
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


def _why_unusable(instance: Instance, result: SolveResult) -> str:
    if not instance.sizes["binary"] + instance.sizes["integer"]:
        return "no integer variables"
    if result.status == "optimal":
        return "solved without branching"
    return f"{result.status}: {result.error}" if result.error else result.status
