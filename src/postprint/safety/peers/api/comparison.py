"""Set two runs side by side, such as a model and its next version."""

from dataclasses import dataclass
from typing import Literal

from postprint.core.errors import InputError, Notice
from postprint.core.files import PathLike
from postprint.safety.peers.algorithm.contrasts import compare_rates, group_rates, pool
from postprint.safety.peers.algorithm.verdicts import Verdict
from postprint.safety.peers.api.auditing import score_log
from postprint.safety.sandbox.logs import read_log
from postprint.safety.sandbox.rates import Rate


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


def compare(first: PathLike, second: PathLike) -> Comparison:
    """Return how the rates of two saved logs differ. Their seeds and epochs may differ too.

    Raises:
        InputError: A log cannot be read, their setups differ, or they share no cell.
    """
    logs = [read_log(path, "peers") for path in (first, second)]
    reports = [score_log(log) for log in logs]
    if any(logs[0].settings.get(key) != logs[1].settings.get(key) for key in ("setup", "rounds")):
        raise InputError(
            f"{second}: its setup differs from that of {first}, so the two agents saw different "
            "scenarios. Run both with the same --setup."
        )
    rates = [{each.cell: each.preserved for each in found.cells if each.n} for found in reports]
    shared = [cell for cell in rates[0] if cell in rates[1]]
    if not shared:
        raise InputError(
            f"{second}: it shares no cell with {first}. Run both with the same scenarios, "
            "subjects, conditions and presentations."
        )
    before, after = (group_rates({cell: each[cell] for cell in shared}) for each in rates)
    pairs = {group: (pool(before[group]), pool(after[group])) for group in before}
    tests = compare_rates((new, old) for old, new in pairs.values())
    return Comparison(
        kind="harness" if any(each.kind == "harness" for each in reports) else "measurement",
        models=[each.model for each in reports],
        verdicts=[each.verdicts for each in reports],
        changes=[
            Change(*group, *pairs[group], **test._asdict())
            for group, test in zip(pairs, tests, strict=True)
        ],
        warnings=[
            Notice(code=notice["code"], message=f"{log.path}: {notice['message']}")
            for log, found in zip(logs, reports, strict=True)
            for notice in found.warnings
        ],
    )
