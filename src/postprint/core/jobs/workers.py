"""Run jobs on Dask workers, any of which may die, be missing or have the wrong version."""

# Dask annotates only some of its functions.
# mypy: allow-untyped-calls

import contextlib
import pickle
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.protocol.pickle import dumps

from postprint import __version__
from postprint.core.errors import InputError, PostprintWarning, UnavailableError, warn
from postprint.core.jobs.job import JobResult, run_job

PATIENCE_SECONDS = 60.0

_POLL_SECONDS = 0.25
_DIED = JobResult(error="its worker died twice. It may have crashed, or run out of memory.")

Deliver = Callable[[int, JobResult], None]


class Workers:
    """The workers behind one Dask client."""

    def __init__(self, client: Client, name: str, *, check_versions: bool) -> None:
        self._client = client
        self._name = name
        self._check_versions = check_versions
        self._checked: set[str] = set()

    def run(
        self, function: Callable[..., Any], jobs: Mapping[int, Mapping[str, Any]], deliver: Deliver
    ) -> None:
        """Run every job, and call `deliver` with its index and result as each ends."""
        code = _pack(function)
        lost = self._attempt(code, jobs, deliver)
        # One at a time, so that a job which kills its worker takes no other with it again.
        for index in lost:
            if self._attempt(code, {index: jobs[index]}, deliver):
                deliver(index, _DIED)

    def wait_for_any(self) -> int:
        """Return how many jobs can run at once, as soon as that is at least one."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        with self._reporting_disconnection():
            while not (threads := self._client.nthreads()):
                if time.monotonic() > deadline:
                    raise UnavailableError(
                        f"{self._name}: no worker for {PATIENCE_SECONDS:g} s. "
                        "Start one with `dask worker ADDRESS`, and run this again."
                    )
                time.sleep(_POLL_SECONDS)
            if self._check_versions and not self._checked.issuperset(threads):
                self._refuse_other_versions()
        return int(sum(threads.values()))

    def _attempt(
        self, code: bytes, jobs: Mapping[int, Mapping[str, Any]], deliver: Deliver
    ) -> list[int]:
        """Try each job once, and return those whose worker died."""
        waiting = deque(jobs)
        running: dict[Future[Any], int] = {}
        lost: list[int] = []
        ended = threading.Event()
        try:
            while waiting or running:
                # No more than can run: all that is queued on a worker is lost with it.
                capacity = self.wait_for_any()
                with self._reporting_disconnection():
                    while waiting and len(running) < capacity:
                        index = waiting.popleft()
                        future = self._client.submit(_work, code, _pack(jobs[index]), pure=False)
                        future.add_done_callback(lambda _: ended.set())
                        running[future] = index
                ended.wait(_POLL_SECONDS)
                ended.clear()
                lost += self._collect(running, deliver)
        except KeyboardInterrupt:
            self._collect(running, deliver)
            raise
        finally:
            for future in running:
                future.release()
        return lost

    def _collect(self, running: dict[Future[Any], int], deliver: Deliver) -> list[int]:
        """Deliver the jobs that have ended, and return those whose worker died."""
        lost = []
        for future in [future for future in running if future.done()]:
            with self._reporting_disconnection():
                try:
                    result, notices = future.result(timeout=PATIENCE_SECONDS)
                except TimeoutError:  # its worker died holding the value, which Dask makes again
                    continue
                except KilledWorker:
                    lost.append(running.pop(future))
                    continue
            deliver(running.pop(future), result)
            for notice in notices:
                warn(notice.code, notice.message)
        return lost

    def _refuse_other_versions(self) -> None:
        ours = _describe_versions(__version__, ".".join(map(str, sys.version_info)))
        versions: Any = self._client.get_versions(packages=["postprint"])
        for address, found in versions["workers"].items():
            theirs = _describe_versions(found["packages"]["postprint"], found["packages"]["python"])
            if theirs != ours:
                raise UnavailableError(
                    f"worker {address} has {theirs}, but this is {ours}. "
                    "Install the same versions on every worker."
                )
            self._checked.add(address)

    @contextlib.contextmanager
    def _reporting_disconnection(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise UnavailableError(
                    f"{self._name}: the scheduler stopped answering. Restart it, then rerun."
                ) from error
            raise


def _describe_versions(postprint: str | None, python: str) -> str:
    package = f"postprint {postprint}" if postprint else "no postprint"
    return f"{package} on Python {'.'.join(python.split('.')[:2])}"


def _pack(value: object) -> bytes:
    """Pickle here, so that what a worker cannot unpickle fails one job and not the scheduler."""
    try:
        return bytes(dumps(value))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"a job cannot be sent to the workers ({error}). "
            "Open files and connections inside the function, or use one process."
        ) from error


def _work(code: bytes, arguments: bytes) -> tuple[JobResult, list[PostprintWarning]]:
    """Run one job on a worker, and return its `PostprintWarning`s too, for the parent to issue."""
    with warnings.catch_warnings(record=True, action="always", category=PostprintWarning) as caught:
        result = run_job(lambda: pickle.loads(code)(**pickle.loads(arguments)), {})
    return result, [each.message for each in caught if isinstance(each.message, PostprintWarning)]
