"""Stopping on Ctrl-C or SIGTERM at a moment when nothing is lost."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

_PATIENCE_SECONDS = 2.0


class Stopped(BaseException):
    """A signal ended the work. `stopping_on_signals` swallows it."""


class Stop:
    """Remembers a signal, which interrupts only the blocks that allow it.

    Attributes:
        signal: The first one received, if any.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self._interrupt_at = 0  # the count of signals at which to raise; 0 is never
        self._received = 0
        self._reminder: threading.Timer | None = None

    def at_once(self) -> contextlib.AbstractContextManager[None]:
        """Let a signal, even an earlier one, interrupt the block."""
        return self._interrupted_by(1)

    def if_stuck(self) -> contextlib.AbstractContextManager[None]:
        """Let the block finish after a signal, unless it takes seconds or a second one comes."""
        return self._interrupted_by(2)

    @contextlib.contextmanager
    def _interrupted_by(self, count: int) -> Iterator[None]:
        try:
            self._interrupt_at = count
            if self._received >= count:
                raise Stopped
            yield
        finally:
            self._interrupt_at = 0

    def _handle(self, number: int, frame: object) -> None:
        self.signal = self.signal or number
        self._received += 1
        if 0 < self._interrupt_at <= self._received:
            self._interrupt_at = 0
            raise Stopped
        if self._reminder is None:
            self._reminder = threading.Timer(_PATIENCE_SECONDS, os.kill, (os.getpid(), number))
            self._reminder.start()


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[Stop]:
    """Handle SIGINT and SIGTERM inside the block, which must run in the main thread."""
    stop = Stop()
    before = {each: signal.signal(each, stop._handle) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        with contextlib.suppress(Stopped):
            yield stop
    finally:
        if stop._reminder:
            stop._reminder.cancel()
            stop._reminder.join()
        for number, handler in before.items():
            signal.signal(number, handler)
