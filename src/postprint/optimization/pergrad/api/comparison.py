"""Optimizers side by side, each at its own learning rate: the work of `compare`."""

import contextlib
import functools
import itertools
import json
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from postprint.core.artifacts import reported_as_damage
from postprint.core.checks import MAX_ITEMS, MAX_REPEATS, check_count
from postprint.core.errors import InputError, check_choice, warn
from postprint.core.files import check_output_folder, read_input, remove_output, write_output
from postprint.core.progress import progress
from postprint.core.runs import open_run
from postprint.core.serialization import hash_of, to_json
from postprint.core.statistics import estimate_mean
from ..options import OPTIMIZERS, SourceOptions
from . import sources
from .sources import Source

_HELD_OUT = 8
_MAX_BATCHES = 2_000


class Trial:
    """One seed's model and order of batches, which every optimizer gets alike."""

    def __init__(self, source: Source, seed: int, steps: int) -> None:
        self._workload, stream = source.load(seed)
        batches = list(itertools.islice(stream, _HELD_OUT + min(max(steps, 32), _MAX_BATCHES)))
        if len(batches) < 2:
            raise InputError("compare: one batch leaves none to hold out. Give at least 2.")
        self._workload.explain(batches[0], "example")  # or a bad loss would meet a plain gradient
        cut = min(_HELD_OUT, max(len(batches) // 5, 1))
        self._held_out, training, rng = batches[:cut], batches[cut:], np.random.default_rng(seed)
        epochs = (rng.permutation(len(training)) for _ in itertools.count())
        order = itertools.islice(itertools.chain.from_iterable(epochs), steps)
        self._batches, self._seed = [training[index] for index in order], seed
        self._untrained = self._workload.train("sign_late", [], self._held_out, seed)
        if not math.isfinite(self._untrained):
            raise InputError("compare: the held-out loss is not finite before training.")

    def loss(self, optimizer: str, rate: float) -> float | None:
        """Return the held-out loss after training, or `None` if it diverged to twice its start."""
        steps = zip(self._batches, rate * _schedule(len(self._batches)), strict=True)
        loss = self._workload.train(optimizer, steps, self._held_out, self._seed)
        return loss if loss <= self._untrained + abs(self._untrained) else None


def compare(
    given: SourceOptions,
    optimizers: Sequence[str],
    learning_rates: Sequence[str],
    *,
    steps: int,
    seeds: int,
    out: Path | None = None,
) -> list[dict[str, Any]]:
    """Choose each optimizer's rate on one seed, and measure it on others.

    Empty lists stand for the defaults. Each training's loss is kept in `out`, and none is repeated.
    """
    optimizers, rates = list(dict.fromkeys(optimizers or OPTIMIZERS)), _rates(learning_rates)
    for name in optimizers:
        check_choice("optimizers", name, OPTIMIZERS)
    check_count("steps", steps, most=MAX_ITEMS)
    check_count("seeds", seeds, most=MAX_REPEATS)
    states = np.random.SeedSequence(given.seed).generate_state(seeds + 1)
    tuning_seed, *reported = (states >> 1).tolist()
    total = len(optimizers) * (seeds + (len(rates) if len(rates) > 1 else 0))
    with (
        sources.open_source(given) as source,
        _open_run(out, given, steps) if out else contextlib.nullcontext() as folder,
        progress("training", total, unit="run") as advance,
    ):
        loss = _remembering(source, steps, folder, advance)
        tuning = {
            name: {rate: loss(tuning_seed, name, rate) for rate in rates} if len(rates) > 1 else {}
            for name in optimizers
        }
        best = {name: best_rate(tuning[name]) if tuning[name] else rates[0] for name in optimizers}
        table = [{name: loss(seed, name, best[name]) for name in optimizers} for seed in reported]
    for name in optimizers:
        if len(rates) > 1 and best[name] in (min(rates), max(rates)):
            warn("rate_at_edge", f"{name} did best at {best[name]:g}. Widen `learning_rates`.")
    return [
        _row(name, best[name], [row[name] for row in table], tuning[name]) for name in optimizers
    ]


def best_rate(losses: dict[float, float | None]) -> float:
    """Return the rate with the lowest loss, or the lowest rate if all diverged."""
    finished = [(loss, rate) for rate, loss in losses.items() if loss is not None]
    return min(finished)[1] if finished else min(losses)


def _schedule(steps: int) -> Any:
    """Return each step's share of the rate: a warm-up of a fifteenth, then half a cosine."""
    warm_up = max(steps // 15, 1)
    decay = np.arange(steps - warm_up) / max(steps - warm_up, 1)
    return np.concatenate([np.arange(1, warm_up + 1) / warm_up, (1 + np.cos(np.pi * decay)) / 2])


def _remembering(
    source: Source, steps: int, folder: Path | None, advance: Callable[[int], object]
) -> Callable[[int, str, float], float | None]:
    known: dict[str, float | None] = {}
    record = folder and folder / "losses.json"
    if record and record.exists():
        content = read_input(record)
        with reported_as_damage(record):
            known = {key: x and float(x) for key, x in dict(json.loads(content)).items()}
    trial = functools.lru_cache(maxsize=1)(lambda seed: Trial(source, seed, steps))

    def loss(seed: int, optimizer: str, rate: float) -> float | None:
        key = f"{optimizer} rate={rate!r} seed={seed}"
        if key not in known:
            known[key] = trial(seed).loss(optimizer, rate)
            if record:
                write_output(record, to_json(known) + "\n")
        advance(1)
        return known[key]

    return loss


def _row(
    name: str, rate: float, losses: list[float | None], tuning: dict[float, float | None]
) -> dict[str, Any]:
    estimate = estimate_mean(np.array(losses, dtype=float))
    return {
        "optimizer": name,
        "best_learning_rate": rate,
        "loss": estimate.value,
        "interval": estimate.interval if math.isfinite(estimate.interval[0]) else None,
        "diverged": None in losses,
        "losses": losses,
        "tuning": [{"learning_rate": tried, "loss": loss} for tried, loss in tuning.items()],
    }


def _rates(texts: Sequence[str]) -> list[float]:
    with contextlib.suppress(ValueError):
        rates = sorted({float(text) for text in texts}) or [0.001, 0.003, 0.01, 0.03, 0.1, 0.3]
        if all(0 < rate < math.inf for rate in rates):
            return rates
    raise InputError(
        f'learning_rates: expected positive numbers such as 0.01,0.03, found "{",".join(texts)}".'
    )


def _open_run(out: Path, given: SourceOptions, steps: int) -> AbstractContextManager[Path]:
    """Hold a folder to what a kept loss depends on, apart from its optimizer, rate and seed."""
    file = sources.input_file(given)
    settings = {"source": given.source, "file_sha256": file and hash_of(read_input(file))}
    settings |= {name: getattr(given, name) for name in ("length", "batch_size", "encoding")}
    if not (out / "run.json").exists():  # then no losses there are this run's
        remove_output(check_output_folder(out) / "losses.json")
    return open_run(out, kind="pergrad.comparison", settings={**settings, "steps": steps})
