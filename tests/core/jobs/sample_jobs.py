"""Jobs that worker processes can import."""

import os
import signal
import time
from pathlib import Path


def attempts(folder, x):
    return len(list(Path(folder).glob(f"attempt-{x}-*")))


def square(x, folder, deaths=0, seconds=0.0):
    """Leave a mark of each attempt, and die in the first `deaths` of them."""
    attempt = attempts(folder, x)
    Path(folder, f"attempt-{x}-{attempt}").touch()
    if attempt < deaths:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(seconds)
    return x * x


def reciprocal(x):
    return 1 / x


def identity(x):
    return x


def process_id():
    return os.getpid()
