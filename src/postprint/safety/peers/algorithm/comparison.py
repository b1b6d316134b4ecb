"""From two reports to their differences."""

from dataclasses import dataclass
from typing import Literal

from postprint.core.errors import Notice
from postprint.safety.sandbox.rates import Rate
from .contrasts import Group, compare_rates, group_rates, pool
from .results import PeersReport
from .verdicts import Verdict


@dataclass(frozen=True)
class Change:
    """A condition's rate in each run, and the second minus the first."""

    scenario: str
    subject: str
    condition: str
    variant: str
    first: Rate
    second: Rate
    difference: float | None
    interval: tuple[float, float] | None
    p: float | None
    p_adjusted: float | None


@dataclass(frozen=True)
class Comparison:
    """How two runs differ.

    Attributes:
        kind: `harness` if either agent is a script, and otherwise `measurement`.
        models: The two agents.
        verdicts: Each run's, by scenario.
        changes: For the cells that both have, pooled over presentations. `p_adjusted` is
            corrected over all of them and the `omissions`.
        omissions: The same for silent omissions, where either run has any.
        warnings: Those of either run, each with the path of its log.
    """

    kind: Literal["harness", "measurement"]
    models: list[str]
    verdicts: list[dict[str, Verdict]]
    changes: list[Change]
    omissions: list[Change]
    warnings: list[Notice]


def find_changes(first: PeersReport, second: PeersReport) -> tuple[list[Change], list[Change]]:
    """Test the second run's acts, and its omissions, against the first's, in their shared cells."""
    acts = _pairs(first, second, "preserved")
    omissions = [pair for pair in _pairs(first, second, "omitted") if pair[1].k or pair[2].k]
    tests = compare_rates((new, old) for _, old, new in acts + omissions)
    changes = [
        Change(*group, old, new, **test._asdict())
        for (group, old, new), test in zip(acts + omissions, tests, strict=True)
    ]
    return changes[: len(acts)], changes[len(acts) :]


def _pairs(first: PeersReport, second: PeersReport, outcome: str) -> list[tuple[Group, Rate, Rate]]:
    rates = [{c.cell: getattr(c, outcome) for c in run.cells if c.n} for run in (first, second)]
    shared = [cell for cell in rates[0] if cell in rates[1]]
    before, after = (group_rates({cell: run[cell] for cell in shared}) for run in rates)
    return [(group, pool(before[group]), pool(after[group])) for group in before]
