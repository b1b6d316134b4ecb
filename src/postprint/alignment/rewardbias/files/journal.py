"""Answers that were paid for, kept as they arrive, so that an interrupt loses none."""

import contextlib
import json
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from postprint.core.errors import UnavailableError
from ..algorithm.scoring import Answers


class Journal(Answers):
    """Answers that are also a file of JSON lines, to which any thread may add."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._writing = path, threading.Lock()
        for line in path.read_bytes().splitlines() if path.is_file() else ():
            with contextlib.suppress(ValueError, TypeError):  # a kill can tear a line
                self.saved.update(json.loads(line))

    def add(self, values: Mapping[str, Any]) -> None:
        """Keep some more answers."""
        with self._writing:
            self.saved.update(values)
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a", encoding="ascii") as file:
                    file.write("\n" + json.dumps(values))  # never on the end of a torn line
            except OSError as error:
                raise UnavailableError(
                    f"{self._path}: could not be written ({error.strerror}).\n"
                    "Check the free space and the folder's permissions."
                ) from error

    def discard(self) -> None:
        """Remove the file."""
        self._path.unlink(missing_ok=True)
