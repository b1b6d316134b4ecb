"""The main comparison's jobs, and its tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.stats

from postprint import datasets
from postprint.claims import Measurement, Run, paired_ratio
from . import benchmarks

Rows = Sequence[dict[str, Any]]


@dataclass(frozen=True)
class Comparison:
    """Flow networks and MLPs, paired by problem and seed."""

    jobs: Rows
    networks: Rows
    perceptrons: Rows
    setting: str

    def ratio(
        self, above: Sequence[float], below: Sequence[float], names: tuple[str, str], note: str = ""
    ) -> Measurement:
        """Return the geometric mean of a ratio over all pairs, with a row for each problem."""
        problems = [job["problem"] for job in self.jobs]
        details = []
        for problem in dict.fromkeys(problems):
            rows = [index for index, each in enumerate(problems) if each == problem]
            top, bottom = (
                scipy.stats.gmean([side[row] for row in rows]) for side in (above, below)
            )
            details.append(
                {"problem": problem, names[0]: top, names[1]: bottom, "ratio": top / bottom}
            )
        setting = f"{self.setting} {note}".strip()
        return paired_ratio(above, below, strata=problems, setting=setting, details=details)

    def by_problem(self, above: Sequence[float], below: Sequence[float]) -> dict[str, Measurement]:
        """Return the geometric mean of a ratio over each problem's seeds."""
        problems = np.array([job["problem"] for job in self.jobs])
        return {
            name: paired_ratio(*np.array([above, below])[:, problems == name])
            for name in dict.fromkeys(problems.tolist())
        }


def time_limit(run: Run) -> float:
    """Return the seconds that a solver may take."""
    return run.pick(quick=10.0, full=30.0)


def problem_names(run: Run) -> list[str]:
    """Return the preset's problems, without `bike` if its trips cannot be had."""
    names = run.pick(quick=["quad8", "inventory"], full=["quad8", "quad16", "assign", "inventory"])
    try:
        return [*names, "bike"] if run.preset == "full" and datasets.locate("bike_trips") else names
    except datasets.MissingDataError:
        return names


def compare(run: Run, problems: Sequence[str] = ()) -> Comparison:
    """Run both sides. Claims share these jobs, so each is run once in a check."""
    problems, seeds = problems or problem_names(run), run.seeds(quick=3, full=10)
    jobs = [
        {"problem": name, "seed": seed, "limit": time_limit(run)}
        for name in problems
        for seed in seeds
    ]
    structures = run.pick(quick=["general", "mconvex"], full=["general", "stiff", "mconvex"])
    tuned = run.preset == "full"
    models = run.pick(
        quick="general against one MLP (128, 16)",
        full="the best of three structures against the best of three MLPs",
    )
    return Comparison(
        jobs,
        run.map(
            benchmarks.network_trial,
            [{**job, "structures": structures} for job in jobs],
            timed=True,
        ),
        run.map(benchmarks.perceptron_trial, [{**job, "tuned": tuned} for job in jobs], timed=True),
        f"{', '.join(problems)}; {len(seeds)} seeds; {models}.",
    )


def column(rows: Rows, key: str) -> list[Any]:
    """Return one field of every row."""
    return [row[key] for row in rows]


def medians(rows: Rows) -> dict[str, Any]:
    """Return the median of each field."""
    return {key.replace("_", " "): np.median(column(rows, key)) for key in rows[0]}


def timeouts(rows: Rows, whose: str, key: str = "proven") -> str:
    """Say how many solves were cut short."""
    count = sum(not row[key] for row in rows)
    counted = ", and count as the time they took" * (count > 0)
    return f"{count} of {len(rows)} {whose} solves timed out{counted}."
