import functools
import math
import sys

import numpy as np
import pytest

from postprint import InputError, UnavailableError
from postprint.core import extras
from postprint.core.jobs import JobResult, map_jobs


def test_a_failing_job_stops_no_other(sample):
    results = map_jobs(sample.reciprocal, [{"x": 2}, {"x": 0}, {"x": 4}])
    assert [result.value for result in results] == [0.5, None, 0.25]
    assert results[1].error == "ZeroDivisionError: division by zero"
    assert "in reciprocal" in results[1].trace


def test_a_job_that_exits_or_returns_no_json_fails_alone():
    results = map_jobs(lambda call: call(), [{"call": sys.exit}, {"call": object}, {"call": int}])
    assert results[0].error.startswith("SystemExit")
    assert "no JSON form" in results[1].error
    assert results[2] == JobResult(0)


def test_a_value_is_the_same_fresh_or_stored(sample, tmp_path):
    inputs = [{"x": {"pair": (1, np.float32(0.5)), "array": np.array([math.inf, 0.1])}}]
    expected = [JobResult({"pair": [1, 0.5], "array": [math.inf, 0.1]})]
    assert map_jobs(sample.identity, inputs, store=tmp_path) == expected
    assert map_jobs(sample.identity, inputs, store=tmp_path) == expected


def test_a_rerun_after_an_interrupt_does_only_what_is_missing(sample, tmp_path):
    inputs = [{"x": x, "folder": tmp_path} for x in range(4)]

    def interrupt(index, result):
        if index == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        map_jobs(sample.square, inputs, store=tmp_path / "store", on_result=interrupt)
    assert [sample.attempts(tmp_path, x) for x in range(4)] == [1, 1, 0, 0]

    seen = {}
    map_jobs(sample.square, inputs, store=tmp_path / "store", on_result=seen.__setitem__)
    assert seen == {x: JobResult(x * x) for x in range(4)}
    assert [sample.attempts(tmp_path, x) for x in range(4)] == [1, 1, 1, 1]


def test_the_store_tells_functions_and_versions_apart(sample, tmp_path, monkeypatch):
    assert map_jobs(sample.identity, [{"x": 2}], store=tmp_path) == [JobResult(2)]
    assert map_jobs(sample.reciprocal, [{"x": 2}], store=tmp_path) == [JobResult(0.5)]
    monkeypatch.setattr("postprint.core.jobs.store.__version__", "99")
    map_jobs(sample.identity, [{"x": 2}], store=tmp_path)
    assert len(list(tmp_path.iterdir())) == 3


def test_failures_are_not_stored(sample, tmp_path):
    map_jobs(sample.reciprocal, [{"x": 0}], store=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("damage", [b"", b'{"val', b"[]", b"{}", b"\xff"])
def test_a_damaged_result_is_made_again(sample, tmp_path, damage):
    map_jobs(sample.identity, [{"x": 2}], store=tmp_path)
    next(tmp_path.iterdir()).write_bytes(damage)
    assert map_jobs(sample.identity, [{"x": 2}], store=tmp_path) == [JobResult(2)]


@pytest.mark.parametrize("function", [lambda: 1, functools.partial(int, "1")])
def test_the_store_refuses_a_function_with_no_name_of_its_own(function, tmp_path):
    with pytest.raises(InputError, match="top of a module"):
        map_jobs(function, [{}], store=tmp_path)


@pytest.mark.parametrize("options", [{"jobs": 0}, {"jobs": 2, "cluster": "tcp://127.0.0.1:1"}])
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError, match="jobs"):
        map_jobs(int, [{}], **options)


def test_only_parallel_work_needs_the_extra(monkeypatch):
    monkeypatch.setitem(extras.EXTRAS, "cluster", ("no_such_module",))
    assert map_jobs(int, [{}]) == [JobResult(0)]
    with pytest.raises(UnavailableError, match=r"pip install .*\[cluster\]"):
        map_jobs(int, [{}], jobs=2)
