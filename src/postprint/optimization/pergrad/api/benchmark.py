"""Time the ways to get mean squared per-example gradients: the work of `bench`."""

import math
import time
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from postprint.core.errors import warn
from postprint.core.progress import progress
from .workloads import Variant, Workload

_OURS = ("plain", "pergrad", "pergrad_token")
_HOLD_ALL_GRADIENTS = ("vmap", "opacus", "backpack")
_MAX_PEER_BYTES = 2**30
_SHORTEST_TIMING = 0.15  # seconds; quicker calls are repeated


def benchmark(
    workload: Workload, batch: Any, *, rounds: int = 5, only: Collection[str] | None = None
) -> list[dict[str, Any]]:
    """Return a row for each variant, with its median time and its error against a plain loop.

    The variants take turns in each round. Times are CPU seconds, or on an accelerator real ones.
    """
    workload.explain(batch, "example")  # bad input gets our message, before a plain loop meets it
    variants, errors = _prepare(workload, batch, only)
    times = _take_turns(variants, rounds, on_cpu=workload.on_cpu)
    seconds = {name: float(np.median(values)) for name, values in times.items()}
    return [
        {
            "name": name,
            "seconds": seconds[name],
            "ratio": seconds[name] / seconds["plain"],
            "temp_bytes": variant.temp_bytes,
            "max_error": errors[name],
            "round_seconds": times[name],
        }
        for name, variant in variants.items()
    ]


def warn_if_vmap_is_enough(rows: Sequence[Mapping[str, Any]]) -> None:
    """Say so when the simple way costs no more."""
    seconds = {row["name"]: row["seconds"] for row in rows}
    if seconds.get("vmap", math.inf) <= 1.2 * seconds["pergrad"]:
        warn(
            "vmap_is_enough",
            "vmap(grad) is about as fast on this model. That is usual when it is small, or once "
            "its sequences are as long as its layers are wide.",
        )


def _prepare(
    workload: Workload, batch: Any, only: Collection[str] | None
) -> tuple[dict[str, Variant], dict[str, float | None]]:
    """Compile each variant and run it once. A peer that cannot take this model is left out."""
    truth, size = _mean_squares(workload, batch), workload.gradient_bytes(batch)
    variants, errors = {}, {}
    for name, prepare in workload.variants().items():
        if only is not None and name not in only:
            continue
        if name in _HOLD_ALL_GRADIENTS and size > _MAX_PEER_BYTES:
            warn("peer_skipped", f"{name} would hold {size / 1e9:.1f} GB. Try a smaller batch.")
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                variant = prepare(batch)
                squares = variant.run()
        except Exception as error:  # each peer fails in its own way
            if name in _OURS:
                raise
            cause = " ".join(str(error).split())[:150]
            warn("peer_skipped", f"{name} failed on this model ({type(error).__name__}: {cause}).")
            continue
        variants[name] = variant
        errors[name] = None if squares is None else _error(map(workload.to_numpy, squares), truth)
    return variants, errors


def _mean_squares(workload: Workload, batch: Any) -> list[Any]:
    totals: dict[int, Any] = {}
    count = 0
    for gradients in workload.single_gradients(batch):
        count += 1
        for place, gradient in enumerate(gradients):
            totals[place] = totals.get(place, 0) + np.square(
                workload.to_numpy(gradient), dtype=float
            )
    return [total / count for total in totals.values()]


def _error(found: Any, truth: Sequence[Any]) -> float:
    """Return the largest difference, as a share of the largest true value."""
    gap = max(np.abs(x - y).max(initial=0) for x, y in zip(found, truth, strict=True))
    return float(gap / (max(values.max(initial=0) for values in truth) or 1))


def _take_turns(
    variants: Mapping[str, Variant], rounds: int, *, on_cpu: bool
) -> dict[str, list[float]]:
    clock = time.process_time if on_cpu else time.perf_counter
    times: dict[str, list[float]] = {name: [] for name in variants}
    with (
        progress("timing", rounds, unit="round") as advance,
        warnings.catch_warnings(action="ignore"),
    ):
        for _ in range(rounds):
            for name, variant in variants.items():
                started, calls = clock(), 0
                while (spent := clock() - started) < _SHORTEST_TIMING:
                    variant.run()
                    calls += 1
                times[name].append(spent / calls)
            advance(1)
    return times
