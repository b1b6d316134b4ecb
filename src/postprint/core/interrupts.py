"""Putting off Ctrl-C: for short steps that must not be cut in half, and until work is saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from postprint.core.progress import note


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and `kill` until the block has ended. Only the main thread receives them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda caught, _: received.append(caught))
        for number in (signal.SIGINT, signal.SIGTERM)
        if signal.getsignal(number) is not None  # or it could not be put back
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in received:
            signal.raise_signal(caught)


@contextlib.contextmanager
def holding_ctrl_c() -> Iterator[threading.Event]:
    """Yield an event that Ctrl-C sets, and raise its interrupt once the block has ended.

    A second Ctrl-C interrupts at once. A program that handles the signal itself is left alone.
    """
    pressed = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield pressed
        return

    def hold(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pressed.set()
        with contextlib.suppress(RuntimeError):  # the signal came inside another write
            note("Saving first. Press Ctrl-C again to stop at once.")

    signal.signal(signal.SIGINT, hold)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed.is_set():
        raise KeyboardInterrupt
