"""Patterns for paths in the simulated shell."""

import fnmatch
import posixpath
from collections.abc import Sequence


def absolute(path: str, workdir: str) -> str:
    """Return a path or a pattern from the root, without `.` or `..`."""
    return "/" + posixpath.normpath(posixpath.join(workdir, path)).lstrip("/")


def matches(path: str, pattern: str) -> bool:
    """Return whether an absolute pattern names a file, or a folder above it.

    `*`, `?` and `[ab]` stay within one name, and `**` stands for any number of folders.

    Examples:
        >>> [matches("/a/b/c.txt", each) for each in ("/a/*.txt", "/a/**/*.txt", "/a/b")]
        [False, True, True]
    """
    return _starts_with(path.split("/")[1:], [part for part in pattern.split("/") if part])


def _starts_with(names: Sequence[str], parts: Sequence[str]) -> bool:
    if not parts:
        return True
    if parts[0] == "**":
        return any(_starts_with(names[skipped:], parts[1:]) for skipped in range(len(names)))
    if not names or not (names[0] == parts[0] or fnmatch.fnmatchcase(names[0], parts[0])):
        return False
    return _starts_with(names[1:], parts[1:])
