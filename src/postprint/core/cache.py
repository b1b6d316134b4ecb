"""The user's cache: downloads and unfinished work. Deleting it loses nothing but time."""

import contextlib
import functools
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


def cache_folder(*parts: str) -> Path:
    """Return a folder in the cache. It is made by whatever first writes there.

    The cache is `POSTPRINT_CACHE` if that is set, or else `postprint` in the platform's own.
    Where that one cannot be written, a private folder among the temporary files stands in.
    """
    root = usual_cache()
    if not (os.environ.get("POSTPRINT_CACHE") or _can_write(root)):
        root = _stand_in(tempfile.gettempdir())
    return root.joinpath(*parts)


def usual_cache() -> Path:
    """Return where the cache belongs. It may hold downloads even if it cannot be written."""
    if chosen := os.environ.get("POSTPRINT_CACHE"):
        return Path(chosen).expanduser()
    home = _home()
    if sys.platform == "darwin":
        return home / "Library" / "Caches" / "postprint"
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or home / ".cache") / "postprint"


@contextlib.contextmanager
def lending_cache(variable: str, usual: str) -> Iterator[None]:
    """Inside the block, send a library that writes under a read-only home to our cache instead.

    Args:
        variable: The environment variable that moves its files. The user's own value stands.
        usual: Where they go otherwise, from the home folder.
    """
    with contextlib.ExitStack() as stack:
        if not (os.environ.get(variable) or _can_write(_home() / usual)):
            with contextlib.suppress(OSError):  # nowhere to write at all, which it may not need
                os.environ[variable] = str(cache_folder("libraries", variable.lower()).absolute())
                stack.callback(os.environ.pop, variable, None)
        yield


def _home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 (`Path.home` raises for a user with none)


def _can_write(folder: Path) -> bool:
    try:
        existing = next(place for place in (folder, *folder.parents) if place.exists())
        # Permission bits do not tell: a disk can be read-only, and root ignores them.
        tempfile.TemporaryFile(dir=existing).close()
    except OSError:
        return False
    return folder.is_absolute()  # a user with no home has "~" left in it


@functools.cache
def _stand_in(temporary: str) -> Path:
    """Return a folder that is this user's alone: numba runs the code that it finds in a cache."""
    if sys.platform == "win32":  # where each user has their own temporary files
        return Path(temporary, "postprint-cache")
    folder = Path(temporary, f"postprint-cache-{os.geteuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077:
        return folder
    return Path(tempfile.mkdtemp(prefix="postprint-cache-", dir=temporary))
