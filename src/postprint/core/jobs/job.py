"""One job: a call whose failure is a result too, and whose value is the same from anywhere."""

import dataclasses
import inspect
import json
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from postprint.core.errors import InputError, PostprintError, UnavailableError
from postprint.core.progress import showing_progress
from postprint.core.serialization import plain


@dataclass(frozen=True)
class JobResult:
    """What became of one job.

    Attributes:
        value: What it returned, as JSON gives it back: arrays and tuples are lists.
        error: Why it failed, or `None` if it did not.
        trace: The failure's traceback.
        unavailable: Whether it failed for want of something outside: data, a model, a server.
    """

    value: Any = None
    error: str | None = None
    trace: str = dataclasses.field(default="", compare=False, repr=False)
    unavailable: bool = False


def run_job(function: Callable[..., Any], arguments: Mapping[str, Any]) -> JobResult:
    """Call `function(**arguments)`. Only an interrupt gets past."""
    try:
        with showing_progress(False):
            return JobResult(json.loads(encode(function(**arguments))))
    except (Exception, SystemExit) as error:
        return JobResult(
            error=describe(error),
            trace=traceback.format_exc(),
            unavailable=isinstance(error, UnavailableError),
        )


def describe(error: BaseException) -> str:
    """Return an error's message, after its type unless it is one of ours."""
    return str(error) if isinstance(error, PostprintError) else f"{type(error).__name__}: {error}"


def encode(value: Any, *, sort_keys: bool = False) -> str:
    """Return JSON that keeps NaN and infinity, which a job may well mean."""
    return json.dumps(value, default=_simplify, sort_keys=sort_keys)


def import_name(function: Callable[..., Any]) -> str:
    """Return `module:name`, refusing a function that such a name does not identify."""
    if not (inspect.isfunction(function) and function.__qualname__.isidentifier()):
        raise InputError(
            f"{function!r}: expected a function defined at the top of a module. "
            "Move it there, and pass what it needs as arguments."
        )
    return f"{function.__module__}:{function.__qualname__}"


def _simplify(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return plain(value)
