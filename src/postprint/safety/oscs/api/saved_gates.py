"""Make a gate's file, recalibrate it, or keep it up to date as its only writer."""

import contextlib
import copy
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from postprint.core.checks import MAX_CEILING, check_count
from postprint.core.errors import InputError, Notice, PostprintWarning, UnavailableError, warn
from postprint.core.files import check_writable
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.runs import hold_lock
from postprint.core.tables import TableOptions
from ..files import journal
from ..files.gate_file import load_state, replace_state, save_state
from ..files.score_files import read_attacks, read_benign
from ..options import GateOptions
from .gate import OSCS

# With time for a slow disk, every change would outlast a power cut within five seconds.
SAVE_SECONDS = 2.0


class Checkpointer:
    """A gate, its file and its journal. `checkpointing` makes one.

    One thread decides, commits and recalibrates. Any thread may save.

    Attributes:
        gate: Decide with this, and `commit` before answering.
        failure: Why the last checkpoint failed, or `None` if it did not.
    """

    def __init__(self, path: Path, every: int) -> None:
        self.gate = OSCS.load(path)
        self.gate.decide_many([])  # loads the kernel now, not while the first item waits
        self.failure: Notice | None = None
        self._path, self._every = path, every
        self._saved = self._last_turn = self.gate._seen
        self._saving = threading.RLock()
        if journal.journal_of(path).exists():  # a killed run's, which is about to be replaced
            save_state(path, self.gate._fitted())
        self._journal = journal.Journal(path, self.gate._fitted())

    def commit(self) -> bool:
        """Make every decision so far outlast a kill. If this returns true, `checkpoint` too.

        It does so once for every so many items, and whenever the journal cannot be written.
        """
        try:
            self._journal.write(self._journal.record())
        except OSError:
            return True
        seen = self.gate._seen
        if seen - self._last_turn < self._every:
            return False
        self._last_turn = seen
        return True

    def recalibrate(self, benign: ArrayLike, attacks: ArrayLike | None) -> dict[str, Any]:
        """Swap in fresh scores, and return the status. If they cannot be saved, nothing changes."""
        with self._saving:
            with warnings.catch_warnings(record=True, action="always") as caught:
                gate = copy.copy(self.gate).recalibrate(benign, attack_scores=attacks)
            save_state(self._path, gate._fitted())
            self._journal.follow(gate._fitted())
            self.gate, self._saved, self.failure = gate, gate._seen, None
        raised = [one.message for one in caught if isinstance(one.message, PostprintWarning)]
        return self.status() | {"warnings": [warn(one.code, one.message) for one in raised]}

    def checkpoint(self) -> None:
        """Save any change. A failure is a warning, since deciding must go on."""
        with self._saving:
            try:
                self.save()
            except UnavailableError as error:
                if self.failure is None:
                    cause = " ".join(str(error).split())
                    # The count makes each outage a new warning, where repeats are hidden.
                    risked = f"Deciding goes on, but items after {self._saved:,} may be lost."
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

    def close(self) -> None:
        """Save, and only then remove the journal."""
        self._journal.close()
        self.save()
        journal.discard(self._path)

    def status(self) -> dict[str, Any]:
        """Return the gate's status, with a failing checkpoint among its warnings."""
        status, failure = self.gate.status(), self.failure
        status["warnings"] += [failure] if failure else []
        return status


@contextlib.contextmanager
def checkpointing(path: Path, *, every: int) -> Iterator[Checkpointer]:
    """Lock and load a gate, save it on a timer, and save it again however the block ends.

    Args:
        path: The gate's file.
        every: The items between checkpoints, which the caller makes: see `commit`.

    Raises:
        InputError: The file is missing, damaged, or held by another writer.
        UnavailableError: The last save failed.
    """
    check_count("checkpoint_every", every, most=MAX_CEILING)
    with _locking(path):
        checkpointer, stopped = Checkpointer(path, every), threading.Event()

        def save_on_time() -> None:
            while not stopped.wait(SAVE_SECONDS):
                checkpointer.checkpoint()

        timer = threading.Thread(target=save_on_time, name="oscs-checkpoints", daemon=True)
        timer.start()
        try:
            yield checkpointer
        finally:
            stopped.set()
            timer.join()
            checkpointer.close()


def fit_file(
    path: Path,
    benign: Path,
    attacks: Path | None,
    column: str,
    table: TableOptions,
    options: GateOptions,
) -> OSCS:
    """Calibrate a new gate on files of scores, and save it unless a used gate would be lost."""
    if _count_decided(check_writable(path, inputs=[benign, attacks])):
        with hold_lock(path):  # forcing would not help with a gate that is running
            _check_unused(path)
    scores, known = read_benign(benign, column, table), read_attacks(attacks, column, table)
    gate = OSCS(**vars(options)).fit(scores, attack_scores=known)
    with hold_lock(path):
        _check_unused(path)  # a stream may have come and gone during the fit
        replace_state(path, gate._snapshot())
    return gate


def recalibrate_file(
    path: Path, benign: Path, attacks: Path | None, column: str, table: TableOptions
) -> OSCS:
    """Swap files of fresh scores into a saved gate, holding its lock from load to save."""
    with _locking(path):
        scores, known = read_benign(benign, column, table), read_attacks(attacks, column, table)
        gate = OSCS.load(path).recalibrate(scores, attack_scores=known)
        replace_state(path, gate._snapshot())
    return gate


def _locking(path: Path) -> contextlib.AbstractContextManager[None]:
    """Return the lock on an existing gate. Load the gate once the lock is held."""
    load_state(path)  # or a mistyped path would leave a lock file behind
    return hold_lock(check_writable(path))


def _count_decided(path: Path) -> int:
    """Return the items that the gate at a path has decided. Refuse any other file."""
    try:
        return load_state(path).seen if path.is_file() and path.stat().st_size else 0
    except InputError:
        refuse_unless_forced(path, "this file exists, and is not a readable gate")
        return 0


def _check_unused(path: Path) -> None:
    if seen := _count_decided(path):
        cause = f"this gate has decided {seen:,} items. `recalibrate` would keep its counters"
        refuse_unless_forced(path, cause)
