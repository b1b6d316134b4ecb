"""Hand out jobs, and collect their results as they arrive."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from postprint.core import extras
from postprint.core.checks import MAX_WORKERS, check_count
from postprint.core.errors import InputError
from postprint.core.files import PathLike
from postprint.core.jobs.job import JobResult, run_job
from postprint.core.jobs.store import JobStore
from postprint.core.progress import progress

if TYPE_CHECKING:
    from postprint.core.jobs.workers import Workers


class Pool:
    """Runs any number of maps on the same workers. `open_pool` makes one."""

    def __init__(self, workers: "Workers | None" = None) -> None:
        self._workers = workers

    def map(
        self,
        function: Callable[..., Any],
        inputs: Iterable[Mapping[str, Any]],
        *,
        store: PathLike | None = None,
        label: str = "jobs",
        on_result: Callable[[int, JobResult], object] | None = None,
        alone: bool = False,
    ) -> list[JobResult]:
        """Call `function(**arguments)` for each of `inputs`, and return the results in order.

        A job that fails stops no other. Jobs must be repeatable: one whose worker dies is run
        once more.

        Args:
            function: Returns something that JSON can hold. A lambda or a closure will do,
                except with `store`, which knows a function by its name.
            inputs: Each job's keyword arguments.
            store: A folder that keeps each value as it arrives. A job found there is not run
                again. Failures are not kept.
            label: What the progress bar calls the jobs.
            on_result: Called in this process with each job's index and result as it arrives,
                stored ones included.
            alone: Run the jobs one at a time in this process, as timings need.
        """
        jobs = dict(enumerate(inputs))
        saved = None if store is None else JobStore(store, function)
        workers = None if alone else self._workers
        results: dict[int, JobResult] = {}

        def accept(index: int, result: JobResult) -> None:
            results[index] = result
            if on_result:
                on_result(index, result)

        for index, arguments in jobs.items():
            if saved and (found := saved.load(arguments, alone=alone)):
                accept(index, found)
        missing = {index: jobs[index] for index in jobs if index not in results}

        with progress(label, len(missing), unit="job") as advance:

            def finish(index: int, result: JobResult) -> None:
                if saved and result.error is None:
                    saved.save(jobs[index], result.value, alone=workers is None)
                accept(index, result)
                advance(1)

            if workers:
                workers.run(function, missing, finish)
            else:
                for index, arguments in missing.items():
                    finish(index, run_job(function, arguments))
        return [results[index] for index in jobs]


@contextlib.contextmanager
def open_pool(*, jobs: int = 1, cluster: str | None = None) -> Iterator[Pool]:
    """Yield a pool whose workers live as long as the block.

    Args:
        jobs: Local worker processes. With 1, jobs run in this process and Dask is not needed.
        cluster: The address of the user's Dask scheduler. `tls://` takes its certificates from
            Dask's configuration, and `tcp://` is for a trusted network only.

    Raises:
        UnavailableError: The `cluster` extra is missing, the scheduler does not answer, or it
            has no workers, or workers with other versions.
    """
    check_count("jobs", jobs, most=MAX_WORKERS)
    if jobs > 1 and cluster is not None:
        raise InputError("`jobs` starts local workers and `cluster` uses yours. Give only one.")
    if jobs == 1 and cluster is None:
        yield Pool()
        return
    extras.require("cluster", "Running jobs in parallel")
    from postprint.core.jobs.cluster import join_cluster, start_cluster

    with start_cluster(jobs) if cluster is None else join_cluster(cluster) as workers:
        yield Pool(workers)


def map_jobs(
    function: Callable[..., Any],
    inputs: Iterable[Mapping[str, Any]],
    *,
    jobs: int = 1,
    cluster: str | None = None,
    store: PathLike | None = None,
    label: str = "jobs",
    on_result: Callable[[int, JobResult], object] | None = None,
) -> list[JobResult]:
    """Run one `Pool.map` on a pool of its own. See there and `open_pool` for the arguments.

    Examples:
        >>> results = map_jobs(lambda x: 1 / x, [{"x": 4}, {"x": 0}])
        >>> results[0].value, results[1].error
        (0.25, 'ZeroDivisionError: division by zero')
    """
    with open_pool(jobs=jobs, cluster=cluster) as pool:
        return pool.map(function, inputs, store=store, label=label, on_result=on_result)
