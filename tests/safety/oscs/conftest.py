import subprocess
import sys

import numpy as np
import pytest

from postprint.safety.oscs import OSCS


@pytest.fixture
def benign():
    return np.random.default_rng(0).normal(size=2000)


@pytest.fixture
def traffic():
    """Scores and labels of 3,000 items, of which 30% are attacks."""
    rng = np.random.default_rng(1)
    labels = rng.random(3000) < 0.3
    return rng.normal(size=3000) + 2.5 * labels, labels


@pytest.fixture
def saved(benign, tmp_path):
    """The file of a new gate, in a folder of its own."""
    path = tmp_path / "state" / "gate.json"
    OSCS().fit(benign).save(path)
    return path


@pytest.fixture
def start():
    """Start `postprint oscs ...` with pipes, and kill it after the test if it still runs."""
    children = []

    def start(*arguments, python=("-m", "postprint"), **streams):
        command = [sys.executable, *python, "oscs", *map(str, arguments)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        children.append(subprocess.Popen(command, bufsize=0, **pipes))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def break_saving(saved):
    """Put a file where the gate's folder was, which stops even root. Returns the way to mend it."""
    folder, aside = saved.parent, saved.parent.with_name("aside")

    def mend():
        folder.unlink()
        aside.rename(folder)

    def block():
        folder.rename(aside)
        folder.touch()
        return mend

    return block
