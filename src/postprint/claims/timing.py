"""Instruments for claims about speed and memory."""

import contextlib
import json
import pkgutil
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from postprint.claims.run import JobFailedError, raise_if_failed
from postprint.core.jobs.job import JobResult, encode, import_name, run_job

# The child takes the parent's import path before it imports anything of ours.
_CHILD = (
    "import json, sys; request = json.load(sys.stdin); sys.path[:] = request.pop('path'); "
    f"from {__name__} import _serve; _serve(**request)"
)


class Stopwatch:
    """Counts this process's CPU seconds in a block, which a busy machine hardly disturbs.

    Examples:
        >>> with Stopwatch() as watch:
        ...     total = sum(range(1000))
        >>> watch.seconds >= 0
        True
    """

    seconds: float

    def __enter__(self) -> Self:
        self._started = time.process_time()
        return self

    def __exit__(self, *exception: object) -> None:
        self.seconds = time.process_time() - self._started


@dataclass(frozen=True)
class IsolatedResult:
    """What a call returned in a process of its own, and what it cost.

    Attributes:
        value: As JSON gives it back.
        seconds: CPU time of the call, without starting Python or importing its module.
        peak_bytes: The most memory that the process ever held.
        added_bytes: How far the call raised that peak.
    """

    value: Any
    seconds: float
    peak_bytes: int
    added_bytes: int


def run_isolated(
    function: Callable[..., Any], arguments: Mapping[str, Any] | None = None
) -> IsolatedResult:
    """Call a function in a fresh Python, to measure its memory or keep two libraries apart.

    Args:
        function: Defined at the top of a module, which the new process imports.
        arguments: Its keyword arguments, in any form that JSON can hold.
    """
    name = import_name(function)
    with tempfile.TemporaryDirectory() as folder:
        reply = Path(folder, "reply.json")  # not standard output, where solvers write
        request = {"path": sys.path, "name": name, "arguments": arguments or {}, "reply": reply}
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD],
            input=encode(request).encode(),
            capture_output=True,
        )
        if not reply.exists():
            last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise JobFailedError(
                f"{name}: its process ended with status {child.returncode}. {last_words}".strip()
            )
        result = JobResult(**json.loads(reply.read_bytes()))
    raise_if_failed(result, name)
    return IsolatedResult(**result.value)


def _serve(name: str, arguments: Mapping[str, Any], reply: str) -> None:
    def measure() -> IsolatedResult:
        function = pkgutil.resolve_name(name)
        before = _peak_bytes()
        with Stopwatch() as watch:
            value = function(**arguments)
        peak = _peak_bytes()
        return IsolatedResult(value, watch.seconds, peak, peak - before)

    Path(reply).write_text(encode(run_job(measure, {})))


def _peak_bytes() -> int:
    # On Linux, getrusage would start from the parent's peak.
    with contextlib.suppress(OSError):
        if match := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text()):
            return int(match[1]) * 1024
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
