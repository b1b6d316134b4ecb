"""Run SCIP in a process of its own, so that a crash or a hang costs one solve and no more.

Each thread keeps one such process and reuses it, since starting one takes about a second.
"""

import contextlib
import json
import queue
import subprocess
import sys
import tempfile
import threading
import weakref
from typing import IO, Any

from postprint.core import extras
from postprint.core.errors import InputError, UnavailableError, warn

STARTUP_SECONDS = 120.0

# The process takes the parent's import path before it imports anything of ours.
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    f"from {__package__}.solver_process import serve; serve()"
)
_current = threading.local()


class SolverLostError(Exception):
    """The solver process gave no answer, and has been stopped.

    Attributes:
        status: `crashed` or `overdue`.
    """

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


def ask_solver(task: str, arguments: dict[str, Any], *, deadline: float | None) -> dict[str, Any]:
    """Call a function of `solver_process` in this thread's process, for at most `deadline` seconds.

    Raises:
        SolverLostError: The process crashed or ran late. The next call starts another.
    """
    process: SolverProcess | None = getattr(_current, "process", None)
    if process is None or not process.is_alive():
        process = _current.process = SolverProcess()
    reply = process.exchange(json.dumps([task, arguments]), deadline)
    for code, message in reply["warnings"]:
        warn(code, message)
    if "error" in reply:
        is_unavailable = reply["exit_status"] == UnavailableError.exit_status
        raise (UnavailableError if is_unavailable else InputError)(reply["error"])
    return dict(reply["value"])


class SolverProcess:
    """A Python that runs `solver_process.serve`. It ends with this object, or with its parent."""

    def __init__(self) -> None:
        extras.require("branching", "Solving an integer program")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, json.dumps([str(each) for each in sys.path])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C must stop the parent, not cut one solve short
        )
        self._stop = weakref.finalize(self, _stop, self._child, self._log)
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        listening = (self._child.stdout, self._replies)
        threading.Thread(target=_listen, args=listening, daemon=True).start()
        try:
            self.exchange(None, STARTUP_SECONDS)
        except SolverLostError as error:
            raise UnavailableError(
                f"the solver process did not start: {error}.\n"
                f"Check the installation: {extras.install_command('branching')}"
            ) from None

    def is_alive(self) -> bool:
        """Return whether it can take a request."""
        return self._child.poll() is None

    def exchange(self, request: str | None, deadline: float | None) -> dict[str, Any]:
        """Send a line, if one is given, and return the next reply."""
        try:
            if request is not None and self._child.stdin:
                with contextlib.suppress(BrokenPipeError):  # the empty reply will tell
                    self._child.stdin.write(request.encode() + b"\n")
                    self._child.stdin.flush()
            try:
                line = self._replies.get(timeout=deadline and min(deadline, threading.TIMEOUT_MAX))
            except queue.Empty:
                raise SolverLostError("overdue", f"no answer in {deadline:.0f} s") from None
            if not line.endswith(b"\n"):
                raise SolverLostError("crashed", self._last_words())
            return dict(json.loads(line))
        except BaseException:  # an interrupt too, or its reply would answer the next request
            self._stop()
            raise

    def _last_words(self) -> str:
        status = self._child.wait()
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        if status < 0:
            return f"it was ended by signal {-status}, as after a crash or for lack of memory"
        return said[:200].rstrip(".") or f"it ended with status {status}"


def _listen(pipe: IO[bytes], replies: queue.SimpleQueue[bytes]) -> None:
    with pipe:
        for line in pipe:
            replies.put(line)
    replies.put(b"")


def _stop(child: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    child.kill()
    child.wait()
    log.close()
    if child.stdin:
        with contextlib.suppress(BrokenPipeError):
            child.stdin.close()
