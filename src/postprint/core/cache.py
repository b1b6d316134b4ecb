"""The user's cache: downloads and unfinished work. Deleting it loses nothing but time."""

import os
import sys
from pathlib import Path


def cache_folder(*parts: str) -> Path:
    """Return a folder in the cache. It is made by whatever first writes there.

    The cache is `POSTPRINT_CACHE` if that is set, or else `postprint` in the platform's own.
    """
    chosen = os.environ.get("POSTPRINT_CACHE")
    root = Path(chosen).expanduser() if chosen else _platform_cache() / "postprint"
    return root.joinpath(*parts)


def _platform_cache() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Caches"
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or Path.home() / ".cache")
