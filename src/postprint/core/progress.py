"""Progress bars and notes on standard error. They are silent unless a command turns them on."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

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

        tqdm.write(message, file=sys.stderr)


@contextlib.contextmanager
def progress(label: str, total: int, *, unit: str = "step") -> Iterator[Callable[[int], object]]:
    """Show a bar with the time left, and yield the function that advances it.

    In a log file the bar appears only for long work, and is redrawn twice a minute.

    Examples:
        >>> with progress("fitting", total=3) as advance:
        ...     for _ in range(3):
        ...         advance(1)
    """
    if not _shown.get():
        yield lambda count: None
        return
    from tqdm import tqdm

    terminal = sys.stderr.isatty()
    with tqdm(
        desc=label,
        total=total,
        unit=unit,
        file=sys.stderr,
        leave=False,
        delay=0.3 if terminal else 30,
        mininterval=0.1 if terminal else 30,
        maxinterval=10 if terminal else 60,
    ) as bar:
        yield bar.update
