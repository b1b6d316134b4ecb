"""Score many models, a job for each, keeping every finished one."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from postprint import __version__
from postprint.core.errors import InputError, check_choice
from postprint.core.files import PathLike, check_output, check_output_folder, together
from postprint.core.jobs import JobResult, open_pool
from postprint.core.runs import open_run
from postprint.core.serialization import hash_of, to_json
from postprint.core.tables import TableLike
from ..algorithm.summary import DESCRIPTIONS, summarize
from ..files.stimuli import Stimuli, read_stimuli
from ..files.study_tables import RESULTS_FILE, read_models, read_parquet, write_parquet
from ..options import DEFAULT_METRICS, POOLS, check_metrics
from .alignment import align, check_brain
from .data import BrainData, as_brain
from .features import Features

_SUMMARY_FILE, _FAILURES_FILE = "summary.parquet", "failures.parquet"


@dataclass(frozen=True, eq=False)
class Sweep:
    """What `sweep` did.

    Attributes:
        results: The tables of `align`, joined, with each model's descriptions.
        done: How many models were scored now.
        skipped: How many had been scored before.
        failed: The `model`, `revision` and `error` of each that failed twice.
        files: The results, their summary and the failures, as written.
    """

    results: pd.DataFrame
    done: int
    skipped: int
    failed: list[dict[str, str]]
    files: list[Path]


def sweep(
    models: TableLike | Sequence[str],
    stimuli: TableLike | Stimuli | None,
    brain: BrainData | PathLike,
    out: PathLike,
    *,
    jobs: int = 1,
    cluster: str | None = None,
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    sigma: float | None = None,
    layers: Sequence[str] | None = None,
    pool: str = "mean",
    untrained: bool = False,
    batch_size: int = 16,
    seed: int = 0,
    device: str = "auto",
) -> Sweep:
    """Run `extract` and `align` for each model. A rerun does only what is missing or has changed.

    A model that fails, or whose worker dies, is tried once more, and then recorded while the
    others go on.

    Args:
        models: Names as `extract` takes them; or a table with `model`, and perhaps `revision`,
            `modality`, `family`, `params`, `performance`, `run` and `step`.
        stimuli: As in `extract`. `None` will do if every model is a file of features.
        brain: The brain data.
        out: The folder for the results and the caches. A cluster's workers must share it.
        jobs: Local worker processes.
        cluster: The address of your Dask scheduler, on a trusted network.
        metrics: As in `align`. A new one needs no forward pass.
        sigma: As in `align`.
        layers: As in `extract`.
        pool: As in `extract`.
        untrained: As in `extract`.
        batch_size: As in `extract`.
        seed: As in both.
        device: As in `extract`. Each worker chooses its own.
    """
    metrics = check_metrics(metrics, sigma)
    check_choice("pool", pool, POOLS)
    folder = check_output_folder(out)
    for name in (RESULTS_FILE, _SUMMARY_FILE, _FAILURES_FILE):
        check_output(folder / name)
    listed, brain = read_models(models), as_brain(brain)
    check_brain(brain, metrics)
    shown = None if stimuli is None else read_stimuli(stimuli).select(brain.stimulus_ids)
    to_run = listed[~listed["model"].str.lower().str.endswith(".npz")]
    if shown is None and len(to_run):
        raise InputError("the models need stimuli. Give a table with id, and image or caption.")
    for modality in sorted(set(to_run["modality"]) - {""}):
        assert shown is not None
        shown.require(modality)
    shared = {
        "stimuli": shown,
        "stimuli_key": shown and shown.fingerprint(),
        "brain_key": brain._fingerprint(),
        "scoring": {"metrics": metrics, "sigma": sigma, "seed": seed},
        "running": {"batch_size": batch_size, "device": device},
    }
    reading = {"layers": layers, "pool": pool, "untrained": untrained, "seed": seed}

    # No settings: each part's key holds its own, so that a change redoes only what it touches.
    with open_run(out, kind="brains.sweep", settings={}) as folder:
        _share(brain, folder / "brain" / f"{shared['brain_key']}.npz")
        tasks = [
            {"folder": folder.absolute(), "model": row.source, **shared}
            | {"reading": reading | {"revision": row.revision, "modality": row.modality or None}}
            for row in listed.itertuples()
        ]
        before = {path.name for path in folder.glob("parts/*.parquet")}
        try:
            with open_pool(jobs=jobs, cluster=cluster) as workers:
                outcomes = workers.map(score_model, tasks, label="models")
                # A job that killed its worker has no trace, and has had its second try.
                again = [index for index, each in enumerate(outcomes) if each.trace]
                retried = workers.map(score_model, [tasks[x] for x in again], label="retrying")
        finally:
            _load_brain.cache_clear()
        for index, outcome in zip(again, retried, strict=True):
            outcomes[index] = outcome
        return _gather(folder, listed, outcomes, before, untrained)


def score_model(
    *,
    folder: Path,
    model: str,
    stimuli: Stimuli | None,
    stimuli_key: str | None,
    brain_key: str,
    reading: Mapping[str, Any],
    scoring: Mapping[str, Any],
    running: Mapping[str, Any],
) -> dict[str, Any]:
    """Write one model's part, unless it is there. Return its name, and whether it was."""
    from ..files import networks
    from . import extraction

    brain = folder / "brain" / f"{brain_key}.npz"
    if not brain.exists():
        raise InputError(
            f"{folder}: this worker cannot see it. Use a folder that all workers share."
        )
    weights = networks.fingerprint(model, reading["revision"], reading["seed"])
    # The seed matters to features only through random weights.
    settings = {**reading, "seed": reading["seed"] if reading["untrained"] else None}
    features_key = _hash(weights, stimuli_key, settings)
    part = folder / "parts" / f"{_hash(features_key, brain_key, scoring)}.parquet"
    if _read_or_none(read_parquet, part) is not None:
        return {"part": part.name, "skipped": True}
    cached = folder / "features" / f"{features_key}.npz"
    if (features := _read_or_none(Features.load, cached)) is None:
        features = extraction.extract(model, stimuli, **reading, **running)
        if not networks.names_features(model):
            features.save(cached)
    table = align(features, _load_brain(brain), **scoring)
    write_parquet(part, table.assign(params=float(features.params or "nan")))
    return {"part": part.name, "skipped": False}


@functools.lru_cache(maxsize=1)
def _load_brain(path: Path) -> BrainData:
    """A worker reads the data, and finds its ceilings, once for all of its jobs."""
    return BrainData.load(path)


def _share(brain: BrainData, path: Path) -> None:
    brain.save(path)
    for old in path.parent.glob(f"{'[0-9a-f]' * len(path.stem)}.npz"):
        if old != path:
            old.unlink()


def _hash(*content: Any) -> str:
    return hash_of(to_json([__version__, *content], indent=None, sort_keys=True), length=32)


def _read_or_none(read: Any, path: Path) -> Any:
    try:
        return read(path)
    except InputError:
        return None  # jobs are repeatable, so a damaged file is only a missing one


def _gather(
    folder: Path,
    listed: pd.DataFrame,
    outcomes: Sequence[JobResult],
    before: set[str],
    untrained: bool,
) -> Sweep:
    parts, failed = [], []
    for row, outcome in zip(listed.to_dict("records"), outcomes, strict=True):
        if outcome.error is not None:
            failed.append(
                {"model": row["model"], "revision": row["revision"], "error": outcome.error}
            )
            continue
        labels = {name: row[name] for name in ("model", "revision", *DESCRIPTIONS)}
        labels["model"] += " (untrained)" if untrained else ""
        if pd.isna(labels["params"]):
            del labels["params"]  # the count from the model itself stands
        parts.append(read_parquet(folder / "parts" / outcome.value["part"]).assign(**labels))
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    failures = pd.DataFrame(failed, columns=["model", "revision", "error"], dtype=str)
    with together():
        files = [write_parquet(folder / _FAILURES_FILE, failures)]
        if parts:  # if all failed, as when the network is down, the last results are kept
            files.insert(0, write_parquet(folder / RESULTS_FILE, table))
            files.insert(1, write_parquet(folder / _SUMMARY_FILE, summarize(table)))
    # A job that is run again, because its worker died holding the answer, finds its own part.
    values = [each.value for each in outcomes if each.error is None]
    skipped = sum(each["skipped"] and each["part"] in before for each in values)
    return Sweep(table, len(parts) - skipped, skipped, failed, files)
