"""A method with planted truths: it is 8 times as fast as its baseline, and no more accurate."""

import os

import numpy as np
from threadpoolctl import threadpool_info

from postprint.claims import ClaimSet, exact, mean, paired_difference, paired_ratio, worst
from postprint.datasets import locate

claims = ClaimSet()
calls = []
faults = {}  # the call at which a test wants an error, and that error


def trial(problem, seed):
    if fault := faults.pop(len(calls), None):
        raise fault
    calls.append((problem, seed))
    ours, baseline, error = np.random.default_rng([seed, problem]).lognormal(0, 0.1, 3)
    return {"problem": problem, "ours": ours, "baseline": 8 * baseline, "error": error}


def trials(run, **options):
    seeds = run.seeds(quick=3, full=5)
    return run.map(trial, [{"problem": p, "seed": s} for p in (1, 2) for s in seeds], **options)


def column(rows, name):
    return [row[name] for row in rows]


@claims.add(
    kind="paper",
    statement="It is faster.",
    metric="baseline's time / ours",
    baseline="<b>slow</b> | old",
    bar=">= 5",
    paper="28x",
)
def faster(run):
    rows = trials(run, timed=True)
    return paired_ratio(
        column(rows, "baseline"),
        column(rows, "ours"),
        strata=column(rows, "problem"),
        setting="two problems",
        details=rows,
    )


@claims.add(kind="paper", statement="It halves the error.", metric="error - 1", bar="<= -0.5")
def halves_error(run):
    errors = column(trials(run), "error")
    return paired_difference(errors, np.ones(len(errors)))


@claims.add(kind="ours", statement="Its error is low in each case.", metric="error", bar="< 2")
def low_error(run):
    rows = trials(run)
    errors = {p: [row["error"] for row in rows if row["problem"] == p] for p in (1, 2)}
    return worst({f"problem {p}": mean(errors[p]) for p in errors})


@claims.add(kind="harness", statement="It gets one thread.", metric="threads", id="threads")
def count_threads(run):
    pools = [pool["num_threads"] for pool in threadpool_info()]
    return exact(max(*pools, int(os.environ["OMP_NUM_THREADS"])), setting=f"model {run.model}")


@claims.add(kind="speed", statement="It beats a peer.", metric="ratio", bar="> 1")
def beats_peer(run):
    run.require("numpy", "no_such_peer")
    return exact(2)


def read_trips():
    return str(locate("bike_trips"))


@claims.add(kind="ours", statement="It works on real data.", metric="files", bar="> 0")
def real_data(run):
    return exact(len(run.map(read_trips, [{}])))


claims.not_measured(
    "at_scale", kind="paper", statement="It scales.", paper="70B", reason="Needs a GPU."
)
