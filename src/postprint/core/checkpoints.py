"""Finished parts of long work, kept until the whole is done, so that a rerun can resume."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from postprint.core.artifacts import Artifact, open_artifact, save_artifact
from postprint.core.errors import InputError, PostprintError, warn
from postprint.core.interrupts import holding_ctrl_c

_FORMAT_VERSION = 1


class Checkpoints:
    """A store of named parts, which an algorithm can be handed in place of a path.

    A checkpoint only saves time. So one that cannot be written is a warning, and one that cannot
    be read is computed again. No lock is needed: equal work writes equal files, and each write is
    atomic. A `with` block that succeeds clears the store.

    Args:
        folder: It must belong to this work alone, by a hash in its name or by `open_run`.
            With `None`, nothing is kept and the store is false.
        kind: What the files hold, as `method.thing`.
    """

    def __init__(self, folder: Path | None = None, kind: str = "") -> None:
        self._folder, self._kind, self._can_write = folder, kind, True

    def __bool__(self) -> bool:
        return self._folder is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None and self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def within(self, name: str) -> Self:
        """Return the store of one stage of the work, which is cleared with this one."""
        return type(self)(self._folder and self._folder / name, self._kind)

    def load(self, name: str) -> Artifact | None:
        """Return a part's `arrays` and `settings`, or `None` if it is missing or damaged."""
        if self._folder is None:
            return None
        path = self._folder / name
        try:
            with open_artifact(path, kind=self._kind, newest_version=_FORMAT_VERSION) as saved:
                return saved
        except InputError:
            return None

    def save(
        self,
        name: str,
        arrays: Mapping[str, NDArray[Any]],
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """Keep a part's arrays, and any `settings` that JSON can hold."""
        if self._folder is None or not self._can_write:
            return
        try:
            save_artifact(
                self._folder / name,
                kind=self._kind,
                format_version=_FORMAT_VERSION,
                settings=settings or {},
                arrays=arrays,
            )
        except PostprintError:
            self._can_write = False
            warn(
                "no_checkpoint",
                f"{self._folder}: cannot be written, so interrupted work would start again. "
                "Make room there; POSTPRINT_CACHE moves the cache.",
            )

    @contextlib.contextmanager
    def autosaving(
        self, save: Callable[[], object], *, seconds: float = 60
    ) -> Iterator[Callable[[], None]]:
        """Call `save` this often, at Ctrl-C, and when the block succeeds.

        Yields the function to call after each step. Only then is the state whole, so Ctrl-C waits
        for that call, and the resumed work ends exactly where unbroken work would.
        """
        if not self:
            yield lambda: None
            return
        saved_at = time.monotonic()

        def step_done() -> None:
            nonlocal saved_at
            is_stopping = pressed.is_set()
            if is_stopping or time.monotonic() - saved_at > seconds:
                save()
                saved_at = time.monotonic()
            if is_stopping:
                raise KeyboardInterrupt

        with holding_ctrl_c() as pressed:
            yield step_done
            save()
