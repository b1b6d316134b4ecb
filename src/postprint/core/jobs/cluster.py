"""Start a private Dask cluster on this machine, or join the user's."""

# Dask annotates only some of its functions.
# mypy: allow-untyped-calls

import asyncio
import contextlib
import logging
import os
import ssl
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import dask
from distributed import Client, LocalCluster
from distributed.comm.core import FatalCommClosedError
from distributed.utils import silence_logging_cmgr
from distributed.versions import VersionMismatchWarning

from postprint.core.errors import InputError, UnavailableError
from postprint.core.jobs.workers import Workers

CONNECT_SECONDS = 10.0

_SILENT = logging.CRITICAL + 1
_LOCAL_SETTINGS = {
    # Dask would blame every job queued on a worker that dies, so `Workers` does the retrying.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.worker-ttl": None,  # a solver can hold the GIL for many minutes
    "distributed.worker.daemon": False,  # a job may start processes of its own
    "distributed.worker.http.routes": [],
    "distributed.worker.multiprocessing-method": "spawn",  # forks hang after JAX or numba ran
    "distributed.worker.profile.enabled": False,
}
_TLS_REMEDY = (
    "In Dask's configuration, set ca-file, client.cert and client.key under distributed.comm.tls."
)
# Ctrl-C reaches every process of the terminal. The parent alone should act on it.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, lambda *_: None)"


class _Client(Client):
    """Closes if it cannot connect. Left to the garbage collector, it can block the next client."""

    def start(self, **options: Any) -> None:
        try:
            super().start(**options)
        except Exception:
            self.close()
            raise


@contextlib.contextmanager
def start_cluster(size: int) -> Iterator[Workers]:
    """Yield `size` new worker processes, which listen on loopback and answer only this process."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(silence_logging_cmgr(_SILENT))
        stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.enter_context(_keeping_environment())
        try:
            cluster = LocalCluster(
                n_workers=size,
                threads_per_worker=1,
                host="127.0.0.1",
                # Loopback is open to every user of the machine, and Dask runs what it is sent.
                # With this, each end must show a TLS certificate that was made for this cluster.
                security=True,
                dashboard_address=None,
                # Even with no dashboard the scheduler would claim port 8787.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                memory_limit=0,
                local_directory=scratch,
                preload=[_IGNORE_INTERRUPTS],
                silence_logs=_SILENT,
                death_timeout=60,
            )
        except (RuntimeError, OSError) as error:
            raise UnavailableError(
                f"the worker processes did not start ({error}). In a script, start parallel work "
                'under `if __name__ == "__main__":`.'
            ) from error
        stack.enter_context(cluster)
        stack.callback(cluster.sync, _stop_workers, cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        yield Workers(client, "the local cluster", check_versions=False)


@contextlib.contextmanager
def join_cluster(address: str) -> Iterator[Workers]:
    """Yield the workers of a running scheduler, which is left running."""
    with silence_logging_cmgr(_SILENT), contextlib.closing(_connect(address)) as client:
        workers = Workers(client, address, check_versions=True)
        workers.wait_for_any()
        yield workers


async def _stop_workers(cluster: LocalCluster) -> None:
    """After Ctrl-C, Dask itself would wait ten seconds for jobs that nobody wants."""
    closing = [nanny.close(timeout=1) for nanny in cluster.workers.values()]
    await asyncio.gather(*closing, return_exceptions=True)


def _connect(address: str) -> Client:
    try:
        if not address.strip():  # Dask would start a cluster of its own
            raise ValueError("it is empty")
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            return _Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except FatalCommClosedError as error:
        raise InputError(
            f"{address}: the TLS handshake failed. Check that the scheduler uses TLS, and that "
            f"one authority signed its certificate and yours. {_TLS_REMEDY}"
        ) from error
    except (FileNotFoundError, PermissionError, IsADirectoryError, ssl.SSLError) as error:
        raise InputError(
            f"cluster: a TLS file cannot be used ({error.strerror}). {_TLS_REMEDY}"
        ) from error
    except ValueError as error:
        raise InputError(
            f'cluster: "{address}" is not an address ({error}). '
            "Write it as tls://HOST:PORT or tcp://HOST:PORT."
        ) from error
    except (TypeError, RuntimeError) as error:  # Dask has no errors of its own for these two
        if "ssl_context" in str(error):
            raise InputError(f"{address}: no TLS certificate is set. {_TLS_REMEDY}") from error
        if "encryption required" in str(error):
            raise InputError(
                f"{address}: your Dask configuration requires encryption. Use tls://HOST:PORT."
            ) from error
        raise
    except OSError as error:
        raise UnavailableError(
            f"{address}: no Dask scheduler answered in {CONNECT_SECONDS:g} s. Check the address, "
            "and that `dask scheduler` is running there. One that uses TLS needs tls://, and a "
            "certificate that it trusts."
        ) from error


@contextlib.contextmanager
def _keeping_environment() -> Iterator[None]:
    """Undo the variables, such as `OMP_NUM_THREADS`, that Dask sets here for its workers."""
    before = dict(os.environ)
    try:
        yield
    finally:
        configured = dask.config.get("distributed.nanny.pre-spawn-environ")
        for name in [*configured, "PYTHONHASHSEED", "__DASK_PARENT_PID"]:
            os.environ.pop(name, None)
            if name in before:
                os.environ[name] = before[name]
