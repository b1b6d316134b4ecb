"""The conditions under which claims are measured, and their record in the result."""

import contextlib
import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from postprint import __version__

_THREAD_VARIABLES = (
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_CORE_PACKAGES = ("numpy", "scipy", "scikit-learn", "numba", "highspy")


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS and OpenMP to one thread, so that no side of a comparison gets more cores."""
    before = {name: os.environ[name] for name in _THREAD_VARIABLES if name in os.environ}
    # The variables reach child processes and libraries loaded later; threadpoolctl, the rest.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    try:
        with threadpool_limits(1):
            yield
    finally:
        for name in _THREAD_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(before)


def describe_environment(packages: Iterable[str]) -> dict[str, Any]:
    """Return this machine's processor, and the versions of the core and of `packages`."""
    versions = {"postprint": __version__, "python": platform.python_version()}
    for package in (*_CORE_PACKAGES, *sorted(packages)):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {"cpu": _processor(), "threads": 1, "versions": versions}


def _processor() -> str:
    with contextlib.suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()
