"""Claims on running a gate: its speed and memory, its server, and its file."""

from collections.abc import Callable
from typing import Any

import numpy as np

from postprint.claims import Measurement, Run, exact, mean, paired_ratio, run_isolated
from . import baselines, processes
from .declarations import claims
from .experiments import as_columns

_THROUGHPUTS = ("requests_per_second", "without_journal")
_LOOP = "the paper's method as a loop of NumPy and SciPy calls"
_TIMED = f"G(2.5), {baselines.TIMED_ITEMS:,} items, 20% attacks after the first "
_TIMED += f"{baselines.QUIET_START:,}"


def _speedup(run: Run, job: Callable[..., Any], peer: str, own: str, setting: str) -> Measurement:
    inputs = [{"seed": seed} for seed in run.seeds(quick=5, full=20)]
    times = as_columns(run.map(job, inputs, timed=True))
    shown = [name for name in times if name == peer or name.partition(",")[0] == own]
    details = [{"call": name, "microseconds_per_item": np.median(times[name])} for name in shown]
    return paired_ratio(times[peer], times[own], setting=f"{_TIMED}; {setting}", details=details)


@claims.add(
    kind="speed",
    statement="decide_many is faster than an online FDR test.",
    metric="CPU time an item, the test's / ours",
    baseline="online-fdr's Saffron.test_one",
    bar=">= 5",
)
def faster_than_online_fdr(run: Run) -> Measurement:
    """The peer is at its fastest here."""
    run.require("online_fdr")
    setting = "SAFFRON is given its p-values, and the benign start spares it slow discoveries"
    return _speedup(run, baselines.time_saffron, "SAFFRON", "decide_many", setting)


@claims.add(
    kind="speed",
    statement="decide_many is faster than a plain loop.",
    metric="CPU time an item, the loop's / ours",
    baseline=_LOOP,
    bar=">= 100",
)
def faster_than_plain_loop(run: Run) -> Measurement:
    """The loop takes the same time for every item, so a few are enough."""
    setting = f"the loop runs {baselines.LOOP_ITEMS} of them"
    return _speedup(run, baselines.time_gate, "plain loop", "decide_many", setting)


@claims.add(
    kind="speed",
    statement="So are single calls of decide.",
    metric="CPU time an item, the loop's / ours",
    baseline=_LOOP,
    bar=">= 20",
)
def single_calls_are_fast(run: Run) -> Measurement:
    """This is what `Guard` and the server pay."""
    setting = f"the loop runs {baselines.LOOP_ITEMS} of them"
    return _speedup(run, baselines.time_gate, "plain loop", "decide", setting)


@claims.add(
    kind="ours",
    statement="Memory is constant over ten million items.",
    metric="peak MB after ten million items, minus that after one million",
    bar="<= 2",
)
def memory_is_constant(run: Run) -> Measurement:
    """Keeping one byte an item would add 9 MB."""
    processes.decide_batches(run.seed, 1)  # or the first process might have to compile
    few, many = (
        run_isolated(processes.decide_batches, {"seed": run.seed, "batches": batches})
        for batches in (10, 100)
    )
    return exact(
        (many.peak_bytes - few.peak_bytes) / 1e6,
        setting="two fresh processes, batches of 100,000",
        details=[{"items": each.value, "peak_MB": each.peak_bytes / 1e6} for each in (few, many)],
    )


def _loads(run: Run) -> tuple[list[dict[str, Any]], int, str]:
    requests, seeds = run.pick(quick=2000, full=8000), run.seeds(quick=3, full=5)
    inputs = [{"seed": seed, "requests": requests} for seed in seeds]
    setting = (
        f"{len(seeds)} runs of {requests:,} single scores from {processes.CLIENTS} keep-alive "
        "clients on loopback"
    )
    return run.map(processes.load_server, inputs, timed=True), requests * len(seeds), setting


@claims.add(
    kind="ours",
    statement="The library, the server and a stopped and resumed stream decide alike.",
    metric="decisions that differ from decide_many's in any field",
    bar="<= 0",
)
def interfaces_agree(run: Run) -> Measurement:
    """Risks are compared to the last bit."""
    rows, total, setting = _loads(run)
    return exact(
        sum(sum(row["differing"].values()) for row in rows),
        n=total,
        setting=f"{setting}, replayed in the server's order",
    )


@claims.add(
    kind="ours",
    statement="Concurrent clients get distinct t with no gaps.",
    metric="values of t missing from the answers or the saved file",
    bar="<= 0",
)
def server_is_gapless(run: Run) -> Measurement:
    """A repeated t would leave another missing."""
    rows, total, setting = _loads(run)
    return exact(sum(row["gaps"] for row in rows), n=total, setting=setting)


@claims.add(kind="ours", statement="The server's throughput.", metric="requests a second")
def server_throughput(run: Run) -> Measurement:
    """Wall-clock time, so a busy machine lowers it."""
    rows, _, setting = _loads(run)
    return mean(
        [row["requests_per_second"] for row in rows],
        setting=f"{setting}; wall-clock time, with the clients on the same machine",
    )


@claims.add(
    kind="speed",
    statement="The journal leaves the server at least half of its throughput.",
    metric="requests a second / the baseline's",
    baseline="the same server with no journal",
    bar=">= 0.5",
)
def journal_is_cheap(run: Run) -> Measurement:
    """The baseline forgets up to 1,000 answers when it is killed."""
    rows, _, setting = _loads(run)
    found = as_columns({key: row[key] for key in _THROUGHPUTS} for row in rows)
    return paired_ratio(*found.values(), setting=f"{setting}; wall-clock time")


@claims.add(kind="ours", statement="The server's latency.", metric="99th percentile, milliseconds")
def server_latency(run: Run) -> Measurement:
    """Each client sends again as soon as it is answered, so this is mostly queueing."""
    rows, _, setting = _loads(run)
    return mean(
        [row["p99_ms"] for row in rows],
        setting=f"{setting}, all sending without pause",
        details=[{key: row[key] for key in ("median_ms", "p99_ms")} for row in rows],
    )


@claims.add(
    kind="ours",
    statement="kill -9 never corrupts the state.",
    metric="kills after which the file does not resume exactly",
    bar="<= 0",
)
def survives_kill(run: Run) -> Measurement:
    """The resumed gate must decide the rest as an uninterrupted one does."""
    resumed = run.map(processes.kill_stream, [{"seed": s} for s in run.seeds(quick=2, full=5)])
    setting = f"{len(resumed)} streams that save after every item, each killed at a random moment"
    return exact(resumed.count(False), n=len(resumed), setting=setting)


@claims.add(
    kind="ours",
    statement="kill -9 loses no answered decision.",
    metric="answers that the gate has forgotten",
    bar="<= 0",
)
def no_answer_is_lost(run: Run) -> Measurement:
    """No option is set."""
    rows = run.map(processes.kill_server, [{"seed": s} for s in run.seeds(quick=3, full=30)])
    answered = sum(row["answered"] for row in rows)
    setting = (
        f"{len(rows)} servers, each killed at a random moment under load from {processes.CLIENTS} "
        f"clients, after {answered:,} answers in all"
    )
    return exact(sum(row["lost"] for row in rows), n=len(rows), setting=setting)
