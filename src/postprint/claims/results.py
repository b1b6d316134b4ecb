"""The shape of a check's JSON, and the measuring of one claim into it."""

import math
import re
import traceback
import warnings
from typing import Any, TypedDict

from postprint.claims.declaration import Claim, Kind
from postprint.claims.run import CheckStoppedError, Preset, Run
from postprint.claims.verdicts import Bar, Verdict, judge, settle_cases
from postprint.core.errors import PostprintWarning, UnavailableError
from postprint.core.jobs.job import describe
from postprint.core.progress import note
from postprint.core.serialization import plain

# The folders of an absolute path, at the start of a word or after a prefix such as "hf/".
_FOLDERS = re.compile(r"""(?:(?<![^\s"'(\[=])|(?<=\w/))(?:[A-Z]:)?[/\\](?:[^\s/\\]+[/\\]+)+""")


class ClaimResult(TypedDict):
    """One claim and what became of it. docs/claims.md describes the fields."""

    id: str
    kind: Kind
    statement: str
    setting: str | None
    metric: str | None
    baseline: str | None
    value: float | None
    interval: list[float] | None
    n: int | None
    bar: str | None
    verdict: Verdict
    paper: str | None
    reason: str | None
    crashed: bool
    details: list[dict[str, Any]]


class MethodResult(TypedDict):
    """One method's check."""

    method: str
    preset: Preset
    seed: int
    seconds: float
    environment: dict[str, Any]
    claims: list[ClaimResult]


def measure_claim(claim: Claim, run: Run) -> ClaimResult:
    """Measure and judge a claim. Whatever goes wrong in it alone becomes its result."""
    if claim.measure is None:
        return _unmeasured(claim, claim.reason)
    bar = None if claim.bar is None else Bar.parse(claim.bar)
    try:
        # A method's advice is about its user's data, and a claim's data is not theirs.
        with warnings.catch_warnings(action="ignore", category=PostprintWarning):
            measurement = settle_cases(claim.measure(run), bar)
        details = [_shareable(dict(row)) for row in plain(measurement.details)]
    except CheckStoppedError:
        raise
    except UnavailableError as error:
        return _unmeasured(claim, str(error))
    except Exception as error:
        note(traceback.format_exc().rstrip())
        return _unmeasured(claim, describe(error), crashed=True)

    verdict, reason = judge(measurement, bar)
    result = _unmeasured(claim, reason)
    result["setting"] = _shareable(measurement.setting or None)
    result["value"] = plain(measurement.value)
    if measurement.interval and all(map(math.isfinite, (measurement.value, *measurement.interval))):
        result["interval"] = plain(measurement.interval)
    result["n"] = plain(measurement.n)
    result["verdict"] = verdict
    result["details"] = details
    return result


def _unmeasured(claim: Claim, reason: str | None, *, crashed: bool = False) -> ClaimResult:
    return ClaimResult(
        id=claim.id,
        kind=claim.kind,
        statement=claim.statement,
        setting=None,
        metric=claim.metric,
        baseline=claim.baseline,
        value=None,
        interval=None,
        n=None,
        bar=claim.bar,
        verdict="not_measured",
        paper=claim.paper,
        reason=_shareable(reason),
        crashed=crashed,
        details=[],
    )


def _shareable(value: Any) -> Any:
    """Cut absolute paths down to their last part, in a text or a row of details."""
    if isinstance(value, dict):
        return {key: _shareable(cell) for key, cell in value.items()}
    return _FOLDERS.sub("", value) if isinstance(value, str) else value
