"""Keeps a running gate's file up to date, as its only writer."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from postprint.core.checks import MAX_CEILING, check_count
from postprint.core.errors import Notice, UnavailableError, warn
from postprint.core.files import check_writable
from postprint.core.runs import hold_lock
from postprint.safety.oscs.api.gate import OSCS
from postprint.safety.oscs.files.gate_file import load_state, save_state

# With time for a slow disk, every change is saved within five seconds.
SAVE_SECONDS = 2.0


class Keeper:
    """A gate and its file. `keeping` makes one.

    Attributes:
        gate: Decide with this.
        failure: Why the last checkpoint failed, or `None` if it did not.
    """

    def __init__(self, path: Path, every: int) -> None:
        self.gate = OSCS.load(path)
        self.gate.decide_many([])  # loads the kernel now, not while the first item waits
        self.failure: Notice | None = None
        self._path, self._every = path, every
        self._saved = self._last_turn = self.gate._seen
        self._saving = threading.RLock()

    def take_turn(self) -> bool:
        """Return true once for every so many items. That caller should then `checkpoint`."""
        seen = self.gate._seen
        if seen - self._last_turn < self._every:
            return False
        self._last_turn = seen
        return True

    def checkpoint(self) -> None:
        """Save any change. A failure is a warning, since deciding must go on."""
        with self._saving:
            try:
                self.save()
            except UnavailableError as error:
                if self.failure is None:
                    cause = " ".join(str(error).split())
                    # The count makes each outage a new warning, where repeats are hidden.
                    risked = f"Deciding goes on, but items after {self._saved:,} are not saved."
                    self.failure = warn("save_failed", f"{cause} {risked}")
            else:
                self.failure = None

    def save(self) -> None:
        """Save any change, or raise an `UnavailableError`."""
        with self._saving:
            if self.gate._seen == self._saved:
                return
            state = self.gate._snapshot()
            save_state(self._path, state)
            self._saved = state.seen

    def status(self) -> dict[str, Any]:
        """Return the gate's status, with a failing checkpoint among its warnings."""
        status, failure = self.gate.status(), self.failure
        status["warnings"] += [failure] if failure else []
        return status


@contextlib.contextmanager
def keeping(path: Path, *, every: int) -> Iterator[Keeper]:
    """Lock and load a gate, save it on a timer, and save it again however the block ends.

    Args:
        path: The gate's file.
        every: The items between checkpoints, which the caller makes: see `take_turn`.

    Raises:
        InputError: The file is missing, damaged, or held by another writer.
        UnavailableError: The last save failed.
    """
    check_count("--checkpoint-every", every, most=MAX_CEILING)
    with locking_gate(path):
        keeper, stopped = Keeper(path, every), threading.Event()

        def save_on_time() -> None:
            while not stopped.wait(SAVE_SECONDS):
                keeper.checkpoint()

        timer = threading.Thread(target=save_on_time, name="oscs-checkpoints", daemon=True)
        timer.start()
        try:
            yield keeper
        finally:
            stopped.set()
            timer.join()
            keeper.save()


def locking_gate(path: Path) -> contextlib.AbstractContextManager[None]:
    """Return the lock on an existing gate. Load the gate once the lock is held."""
    load_state(path)  # or a mistyped path would leave a lock file behind
    return hold_lock(check_writable(path))
