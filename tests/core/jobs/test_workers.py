"""Real schedulers and workers, all on loopback."""

import asyncio
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request

import pytest

from postprint import InputError, PostprintWarning, UnavailableError
from postprint.core.errors import PostprintError, warn
from postprint.core.jobs import JobResult, map_jobs, open_pool

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")
psutil = pytest.importorskip("psutil")


@pytest.fixture(scope="class")
def pool(sample):
    before = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    with open_pool(jobs=2) as pool:
        yield pool
    assert {name: value for name, value in os.environ.items() if "PYTEST" not in name} == before


class TestLocalWorkers:
    def test_they_agree_with_a_plain_loop(self, pool, sample):
        inputs = [{"x": x} for x in range(-5, 6)]
        assert pool.map(sample.reciprocal, inputs) == map_jobs(sample.reciprocal, inputs)

    def test_they_outlive_a_map_and_take_a_closure(self, pool):
        offset = 10
        first = pool.map(lambda x: (x + offset, os.getpid()), [{"x": x} for x in range(8)])
        second = pool.map(lambda: os.getpid(), [{}] * 8)
        assert [result.value[0] for result in first] == list(range(10, 18))
        processes = {result.value[1] for result in first} | {result.value for result in second}
        assert len(processes - {os.getpid()}) == 2

    def test_they_listen_on_loopback_only(self, pool):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for process in processes for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}

    def test_they_answer_only_those_who_hold_their_certificate(self, pool):
        client = pool._workers._client
        nannies = client.cluster.workers.values()
        addresses = [client.scheduler.address, *client.nthreads(), *(x.address for x in nannies)]
        trusting = ssl.create_default_context(cadata=client.security.tls_ca_file)
        trusting.check_hostname = False
        another = distributed.Security.temporary().get_connection_args("client")["ssl_context"]
        another.load_verify_locations(cadata=client.security.tls_ca_file)

        async def identify(address, **credentials):
            async with distributed.rpc(address, connection_args=credentials, timeout=1) as server:
                return (await server.identity())["type"]

        async def try_all():
            ours = client.security.get_connection_args("client")
            for address in addresses:
                assert await identify(address, **ours) in ("Scheduler", "Worker", "Nanny")
            refused = [identify(x.replace("tls://", "tcp://")) for x in addresses]
            refused += [identify(x, ssl_context=y) for x in addresses for y in (trusting, another)]
            return await asyncio.gather(*refused, return_exceptions=True)

        assert len(addresses) == 5
        assert all(isinstance(outcome, OSError) for outcome in asyncio.run(try_all()))

    def test_the_web_servers_that_dask_always_opens_have_no_pages(self, pool):
        client = pool._workers._client
        ports = [client.cluster.scheduler.http_server.port]
        ports += client.run(lambda dask_worker: dask_worker.http_server.port).values()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for port in ports:
            for page in ("health", "metrics", "json/identity.json", "info/logs.html"):
                with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
                    direct.open(f"http://127.0.0.1:{port}/{page}", timeout=10)
                refusal.value.close()

    def test_their_warnings_reach_the_caller(self, pool):
        with pytest.warns(PostprintWarning, match="from afar"):
            pool.map(lambda: warn("far", "from afar"), [{}])

    def test_a_timed_job_reuses_nothing_that_ran_in_company(self, pool, sample, tmp_path):
        shared = pool.map(sample.process_id, [{}], store=tmp_path)
        alone = pool.map(sample.process_id, [{}], store=tmp_path, alone=True)
        assert shared != alone == [JobResult(os.getpid())]
        assert pool.map(sample.process_id, [{}], store=tmp_path) == alone

    def test_a_function_that_cannot_travel_is_refused(self, pool):
        lock = threading.Lock()
        with pytest.raises(InputError, match="cannot be sent"):
            pool.map(lambda: lock.locked(), [{}])

    def test_a_killed_worker_costs_one_retry_and_nothing_else(self, pool, sample, tmp_path):
        deaths = {2: 1, 5: 99}
        inputs = [{"x": x, "folder": tmp_path, "deaths": deaths.get(x, 0)} for x in range(10)]
        arrived = []
        results = pool.map(sample.square, inputs, on_result=lambda index, _: arrived.append(index))
        assert [result.value for result in results] == [0, 1, 4, 9, 16, None, 36, 49, 64, 81]
        assert "died twice" in results[5].error
        assert sorted(arrived) == list(range(10))
        assert [sample.attempts(tmp_path, x) for x in deaths] == [2, 2]


def test_ctrl_c_is_quiet_and_loses_no_finished_job(sample, tmp_path):
    script = f"""
import sys, sample_jobs
from postprint.core.jobs import map_jobs
inputs = [dict(x=x, folder={str(tmp_path)!r}, seconds=600 * (x > 2)) for x in range(6)]
try:
    map_jobs(sample_jobs.square, inputs, jobs=2, store={str(tmp_path / "store")!r})
except KeyboardInterrupt:
    sys.exit(130)
"""
    child = subprocess.Popen(
        [sys.executable, "-c", script], start_new_session=True, stderr=subprocess.PIPE, text=True
    )
    while child.poll() is None and not sample.attempts(tmp_path, 4):
        time.sleep(0.05)
    family = psutil.Process(child.pid).children(recursive=True)
    os.killpg(child.pid, signal.SIGINT)  # as a terminal does
    assert child.communicate(timeout=60)[1] == ""
    assert child.returncode == 130
    assert len(list((tmp_path / "store").iterdir())) == 3
    _, alive = psutil.wait_procs(family, timeout=0.5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


@pytest.fixture
def scheduler():
    """A user's scheduler, with Dask's own defaults and no worker yet."""
    with distributed.LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


@pytest.fixture
def start_worker(scheduler, sample, tmp_path):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
    command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
    command += ["--no-nanny", "--nthreads=1", f"--local-directory={tmp_path}"]
    started = []
    yield lambda: started.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    for worker in started:
        worker.kill()
        worker.wait()


def test_a_cluster_that_loses_a_worker_loses_no_job(scheduler, start_worker, sample, tmp_path):
    start_worker()
    start_worker()
    inputs = [{"x": x, "folder": tmp_path, "deaths": int(x == 3)} for x in range(8)]
    results = map_jobs(sample.square, inputs, cluster=scheduler.scheduler_address)
    assert results == [JobResult(x * x) for x in range(8)]
    assert sample.attempts(tmp_path, 3) == 2
    assert len(scheduler.scheduler.workers) == 1


def test_a_cluster_with_another_version_is_refused(scheduler, start_worker, monkeypatch):
    start_worker()
    monkeypatch.setattr("postprint.core.jobs.workers.__version__", "99")
    with pytest.raises(UnavailableError, match=r"has postprint \S+ on Python .* is postprint 99"):
        map_jobs(int, [{}], cluster=scheduler.scheduler_address)


def test_a_cluster_that_loses_its_last_worker_is_given_up(
    scheduler, start_worker, sample, tmp_path, monkeypatch
):
    start_worker()
    inputs = [{"x": x, "folder": tmp_path, "deaths": x} for x in range(2)]
    with open_pool(cluster=scheduler.scheduler_address) as pool:
        monkeypatch.setattr("postprint.core.jobs.workers.PATIENCE_SECONDS", 1.0)
        with pytest.raises(UnavailableError, match="no worker for 1 s"):
            pool.map(sample.square, inputs, store=tmp_path / "store")
    assert len(list((tmp_path / "store").iterdir())) == 1


def test_a_scheduler_that_stops_is_reported(scheduler, start_worker, sample, tmp_path, monkeypatch):
    start_worker()
    monkeypatch.setattr("postprint.core.jobs.cluster.CONNECT_SECONDS", 2.0)
    inputs = [{"x": x, "folder": tmp_path} for x in range(3)]
    address = scheduler.scheduler_address
    with pytest.raises(UnavailableError, match="stopped answering"):
        map_jobs(sample.square, inputs, cluster=address, on_result=lambda *_: scheduler.close())


def configure_tls(folder, authority, own):
    """Set Dask's own configuration, as a user's YAML file would."""
    files = {
        "ca-file": authority.tls_ca_file,
        "client.cert": own.tls_client_cert,
        "client.key": own.tls_client_key,
    }
    for name, content in files.items():
        (folder / name).write_text(content)
    return dask.config.set({f"distributed.comm.tls.{name}": str(folder / name) for name in files})


def test_a_tls_cluster_is_joined_with_dasks_own_configuration(tmp_path, monkeypatch):
    monkeypatch.setattr("postprint.core.jobs.cluster.CONNECT_SECONDS", 5.0)
    with distributed.LocalCluster(
        n_workers=1,
        processes=False,
        security=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        address, ours = cluster.scheduler_address, cluster.security
        assert address.startswith("tls://127.0.0.1:")

        def run(address=address):
            return map_jobs(lambda x: x + 1, [{"x": 1}], cluster=address)

        with pytest.raises(InputError, match=r"no TLS certificate is set.*distributed\.comm\.tls"):
            run()
        other = distributed.Security.temporary()
        for authority, own in [(other, ours), (ours, other)]:
            with configure_tls(tmp_path, authority, own), pytest.raises(PostprintError) as refusal:
                run()
            refusal.match("certificate")
        with configure_tls(tmp_path, ours, ours):
            assert run() == [JobResult(2)]
            with (
                dask.config.set({"distributed.comm.require-encryption": True}),
                pytest.raises(InputError, match="requires encryption"),
            ):
                run(address.replace("tls://", "tcp://"))
            (tmp_path / "client.key").write_text("no key")
            with pytest.raises(InputError, match="a TLS file cannot be used"):
                run()
            (tmp_path / "client.key").unlink()
            with pytest.raises(InputError, match=r"cannot be used \(No such file"):
                run()


def test_an_address_with_no_scheduler_is_reported(monkeypatch):
    monkeypatch.setattr("postprint.core.jobs.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(UnavailableError, match="no Dask scheduler answered"):
            map_jobs(int, [{}], cluster=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


@pytest.mark.parametrize("address", ["", "127.0.0.1", "bogus://127.0.0.1:1", "127.0.0.1:x"])
def test_a_malformed_address_is_bad_input(address):
    with pytest.raises(InputError, match="tcp://HOST:PORT"):
        map_jobs(int, [{}], cluster=address)
