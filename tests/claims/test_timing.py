import importlib
import os

import pytest

from postprint.claims import Stopwatch, run_isolated
from postprint.claims.run import JobFailedError


@pytest.fixture
def probes(toy):
    return importlib.import_module("toy_method.probes")


def test_the_stopwatch_reads_the_cpu_clock(monkeypatch):
    monkeypatch.setattr("time.process_time", iter([2.0, 5.5]).__next__)
    with Stopwatch() as watch:
        pass
    assert watch.seconds == 3.5


def test_an_isolated_call_is_charged_for_its_own_memory_only(probes):
    ballast = b"x" * (400 * 2**20)
    result = run_isolated(probes.allocate, {"megabytes": 100})
    size, process = result.value
    assert process != os.getpid()
    assert result.added_bytes == pytest.approx(size, rel=0.1)
    assert result.added_bytes < result.peak_bytes < len(ballast)
    assert result.seconds > 0


@pytest.mark.parametrize(("hard", "message"), [(False, "ValueError: no luck"), (True, "status 7")])
def test_an_isolated_failure_is_raised(probes, hard, message):
    with pytest.raises(JobFailedError, match=message):
        run_isolated(probes.fail, {"hard": hard})
