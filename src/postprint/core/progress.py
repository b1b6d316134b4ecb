"""Progress bars and notes on standard error. They are silent unless a command turns them on."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from postprint.core.text import escape_controls

_SECONDS_BETWEEN_LINES = 30.0

_shown: ContextVar[bool] = ContextVar("progress_shown", default=False)


@contextlib.contextmanager
def showing_progress(shown: bool = True) -> Iterator[None]:
    """Turn bars and notes on, or off, inside the block."""
    token = _shown.set(shown)
    try:
        yield
    finally:
        _shown.reset(token)


def note(message: str) -> None:
    """Tell the person waiting what is going on."""
    if _shown.get():
        from tqdm import tqdm

        tqdm.write(escape_controls(message), file=sys.stderr)


@contextlib.contextmanager
def progress(label: str, total: int, *, unit: str = "step") -> Iterator[Callable[[int], object]]:
    """Show a bar with the time left, and yield the function that advances it.

    A log file gets a line twice a minute instead.

    Examples:
        >>> with progress("fitting", total=3) as advance:
        ...     for _ in range(3):
        ...         advance(1)
    """
    if not _shown.get():
        yield lambda count: None
        return
    from tqdm import tqdm

    label = escape_controls(label)
    if sys.stderr.isatty():
        with tqdm(desc=label, total=total, unit=unit, file=sys.stderr, leave=False) as bar:
            yield bar.update
        return
    started = logged = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        if time.monotonic() - logged >= _SECONDS_BETWEEN_LINES:
            logged = time.monotonic()
            note(tqdm.format_meter(done, total, logged - started, 0, label, unit=unit))

    yield advance
