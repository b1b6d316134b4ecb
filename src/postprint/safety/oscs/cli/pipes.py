"""The standard streams of a running gate. None is buffered, so nothing is left to fail at exit."""

import contextlib
import os
import select
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from postprint.core.console.verbs import current_session
from postprint.core.errors import Notice, PostprintWarning
from .signals import Stop


def read_input(stop: Stop, count: int) -> bytes:
    """Wait for standard input, and return up to so many bytes of it; none at its end."""
    with stop.at_once():
        while True:
            try:
                return os.read(sys.stdin.fileno(), count)
            except BlockingIOError:  # a parent with an event loop may hand down such a pipe
                select.select([sys.stdin], [], [])


def write_output(stop: Stop, content: bytes) -> None:
    """Write all of this to standard output."""
    with stop.if_stuck():
        while content:
            try:
                content = content[os.write(sys.stdout.fileno(), content) :]
            except BlockingIOError:
                select.select([], [sys.stdout], [])
            except OSError as error:
                error.filename = "standard output"
                raise


def tell(message: str) -> None:
    """Say what is going on, unless `--quiet` was given."""
    session = current_session.get()
    if not (session and session.quiet):
        _log(message)


@contextlib.contextmanager
def logging_warnings() -> Iterator[None]:
    """Show each new warning at once, even under `--json`, whose object may be weeks away."""
    session, show_other = current_session.get(), warnings.showwarning
    shown = session.notices if session else []

    def show(message: Warning | str, *details: Any, **named: Any) -> None:
        if not isinstance(message, PostprintWarning):
            show_other(message, *details, **named)
        elif (notice := Notice(code=message.code, message=message.message)) not in shown:
            shown.append(notice)
            _log(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


def _log(line: str) -> None:
    # The log may lie on the very disk that is full, and deciding must go on.
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="backslashreplace"))
