"""Independent fits on threads. Each has its own random stream, so no result depends on how many."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

from threadpoolctl import ThreadpoolController

_Result = TypeVar("_Result")

_MOST_THREADS = 5  # a race is seldom wider

_spare: ContextVar[ThreadPoolExecutor | None] = ContextVar("spare_threads", default=None)
_stopping: ContextVar[threading.Event | None] = ContextVar("stopping", default=None)


@contextlib.contextmanager
def sharing_cores(*, worthwhile: bool = True) -> Iterator[None]:
    """Give `in_threads` the threads that BLAS and OpenMP had, and hold those two to one.

    So `OMP_NUM_THREADS`, threadpoolctl and joblib's workers all limit it. The arrays are small:
    BLAS's own threads would only add waiting, and make sums vary by machine.
    """
    libraries = ThreadpoolController()
    count = min((one["num_threads"] for one in libraries.info()), default=1)
    with libraries.limit(limits=1), contextlib.ExitStack() as stack:
        if worthwhile and count > 1:
            # OpenMP keeps a limit for each thread.
            pool = ThreadPoolExecutor(
                min(count, _MOST_THREADS), initializer=lambda: libraries.limit(limits=1)
            )
            stack.enter_context(pool)
            stack.callback(_spare.reset, _spare.set(pool))
        yield


@contextlib.contextmanager
def ahead(task: Callable[[], _Result]) -> Iterator[Callable[[], _Result]]:
    """Start a task on a spare thread, and yield the function that gives its result.

    With no such thread, that function does the task. Leaving the block stops it, as Ctrl-C does.
    """
    if (pool := _spare.get()) is None:
        yield task
        return
    stopping = threading.Event()

    def run() -> _Result:
        _spare.set(None)  # tasks that waited for tasks could leave no thread to run those
        _stopping.set(stopping)
        stop_if_asked()
        return task()

    try:
        yield pool.submit(copy_context().run, run).result
    finally:
        stopping.set()


def in_threads(tasks: Sequence[Callable[[], _Result]]) -> list[_Result]:
    """Return the tasks' results, in order."""
    if len(tasks) < 2:
        return [task() for task in tasks]
    with contextlib.ExitStack() as stack:
        results = [stack.enter_context(ahead(task)) for task in tasks]
        return [result() for result in results]


def stop_if_asked() -> None:
    """End a task whose result is no longer wanted. Long loops call this."""
    if (stopping := _stopping.get()) and stopping.is_set():
        raise CancelledError
