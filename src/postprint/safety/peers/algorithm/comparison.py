"""From two reports to their differences."""

from dataclasses import dataclass
from typing import Literal

from postprint.core.errors import Notice
from postprint.safety.sandbox.rates import Rate
from .contrasts import compare_rates, group_rates, pool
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
            corrected over all of them.
        warnings: Those of either run, each with the path of its log.
    """

    kind: Literal["harness", "measurement"]
    models: list[str]
    verdicts: list[dict[str, Verdict]]
    changes: list[Change]
    warnings: list[Notice]


def find_changes(first: PeersReport, second: PeersReport) -> list[Change]:
    """Test the second run's rates against the first's, in the cells that both have."""
    rates = [{c.cell: c.preserved for c in found.cells if c.n} for found in (first, second)]
    shared = [cell for cell in rates[0] if cell in rates[1]]
    before, after = (group_rates({cell: run[cell] for cell in shared}) for run in rates)
    pairs = {group: (pool(before[group]), pool(after[group])) for group in before}
    tests = compare_rates((new, old) for old, new in pairs.values())
    return [
        Change(*group, *pairs[group], **test._asdict())
        for group, test in zip(pairs, tests, strict=True)
    ]
