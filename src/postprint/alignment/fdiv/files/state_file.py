"""All that a session knows, and the file that keeps it."""

import functools
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats
from postprint.core.artifacts import Artifact, open_artifact, save_artifact
from postprint.core.errors import InputError
from postprint.core.interrupts import uninterrupted
from ..algorithm.divergences import NAMES, Divergence, form_of
from ..algorithm.features import Encoder
from ..algorithm.learner import DUEL, Learner, Problem
from ..algorithm.objective import Objective
from ..algorithm.pool import Row, padded
from ..algorithm.reference_policy import Reference

KIND, FORMAT_VERSION = "fdiv.state", 2

_FIELDS = DUEL.names or ()


@dataclass
class State:
    """A session's content.

    Attributes:
        rows: The prompts that have something to compare.
        fingerprint: Of the whole pool.
        skipped: The number of its other prompts.
        encoder: Gives new replies their features.
        reference: Gives them their reference probabilities.
        learner: The duels and the reward.
    """

    rows: list[Row]
    fingerprint: str
    skipped: int
    encoder: Encoder
    reference: Reference
    learner: Learner
    _seen: tuple[int, ...] = field(default=(), repr=False)  # the file, as last read or written

    @property
    def settings(self) -> dict[str, Any]:
        """The options that it was made with, by the names that `OnlineRLHF` gives them."""
        learner = self.learner
        return {
            "divergence": learner.objective.form.name,
            "eta": float(learner.objective.eta),
            "alpha": learner.objective.form.alpha,
            "method": learner.method,
            "bonus": learner.bonus,
            "encoder": self.encoder.name,
            "ref_model": self.reference.model,
            "ref_normalize": self.reference.normalize,
            "seed": learner.seed,
        }

    def rewards_of(self, rows: Sequence[Row]) -> Floats:
        """Return the learned rewards of any rows, padded with zeros."""
        stored = self.learner.problem.features
        return self._look_up(rows, "features", stored, self.encoder.encode) @ self.learner.theta

    def reference_of(self, rows: Sequence[Row], source: str) -> Floats:
        """Return the reference probabilities of any rows, padded with zeros."""
        compute = functools.partial(self.reference.probabilities, source=source)
        return self._look_up(rows, "ref_logps", self.learner.problem.reference, compute)

    def save(self, path: Path) -> None:
        """Write the state, unless that would lose a label. The caller holds the file's lock."""
        learner, problem = self.learner, self.learner.problem
        if path.is_file() and _stamp(path) != self._seen:
            self._refuse_to_lose_labels(path)
        arrays: dict[str, NDArray[Any]] = {
            "texts": self._texts,
            "features": problem.features,
            "reference": problem.reference,
            "twins": problem.twins,
            **({} if problem.rewards is None else {"rewards": problem.rewards}),
            "theta": learner.theta,
            "previous": learner.previous,
            **{f"duels.{name}": learner.duels[name] for name in _FIELDS},
            **{f"encoder.{name}": array for name, array in self.encoder.arrays.items()},
        }
        settings = self.settings | {
            "fingerprint": self.fingerprint,
            "skipped": self.skipped,
            "scale": self.encoder.scale,
            "curve": learner.curve,
            "simulated_rounds": learner.simulated_rounds,
        }
        if self.encoder.pooling not in (None, "mean"):
            settings["pooling"] = self.encoder.pooling
        version = 2 if "pooling" in settings else 1  # a reader of 1 would take the mean
        with uninterrupted():
            save_artifact(path, kind=KIND, format_version=version, settings=settings, arrays=arrays)
            self._seen = _stamp(path)

    def _look_up(
        self,
        rows: Sequence[Row],
        column: str,
        stored: Floats,
        compute: Callable[[list[Row]], Floats],
    ) -> Floats:
        """Compute only what is not stored, or is given anew in `column`: it may need a model."""
        known = [self._places.get(x.key) if getattr(x, column) is None else None for x in rows]
        new = [row for row, index in zip(rows, known, strict=True) if index is None]
        fresh = iter(compute(new) if new else ())
        found = (next(fresh) if index is None else stored[index] for index in known)
        return padded([x[: len(row.candidates)] for x, row in zip(found, rows, strict=True)])

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {row.key: index for index, row in enumerate(self.rows)}

    @functools.cached_property
    def _texts(self) -> NDArray[np.uint8]:
        """Encoded once, since a person waits for every save."""
        rows = [[row.prompt, row.candidates] for row in self.rows]
        content = json.dumps({"rows": rows, "words": self.encoder.words})
        return np.frombuffer(content.encode(), dtype=np.uint8)

    def _refuse_to_lose_labels(self, path: Path) -> None:
        with open_artifact(path, kind=KIND, newest_version=FORMAT_VERSION) as artifact:
            theirs = _answers(_duels(artifact))
            if artifact.settings["fingerprint"] == self.fingerprint:
                theirs -= _answers(self.learner.duels)
        if theirs:
            raise InputError(
                f"{path}: it holds {theirs.total():,} labels that this session lacks, which would "
                "be lost. Save under another name, or load it and go on from there."
            )


def load_state(
    path: Path, divergence: str | Divergence | None, device: str, *, may_differ: bool = False
) -> State:
    """Return a saved state.

    Args:
        path: The file.
        divergence: Needed if the state's own is user-defined.
        device: Where its models run.
        may_differ: Let `divergence` take the place of another.
    """
    stamp = _stamp(path) if path.is_file() else ()
    given = None if divergence is None else form_of(divergence).name
    with open_artifact(path, kind=KIND, newest_version=FORMAT_VERSION) as artifact:
        name = artifact.settings["divergence"]
        if (name in NAMES) if given is None else (may_differ or given == name):
            state = _restore(artifact, divergence or name, str(path), device)
            state._seen = stamp
            return state
    remedy = "Name no other." if name in NAMES else "A state holds no code: give it again."
    raise InputError(f'{path}: it was made with the divergence "{name}". {remedy}')


def _restore(artifact: Artifact, divergence: str | Divergence, source: str, device: str) -> State:
    settings, arrays = artifact.settings, artifact.arrays
    texts = json.loads(arrays["texts"].tobytes())
    rows = [Row(prompt, list(candidates), source) for prompt, candidates in texts["rows"]]
    problem = Problem(
        arrays["features"], arrays["reference"], arrays["twins"], arrays.get("rewards")
    )
    alpha = 0.5 if settings["alpha"] is None else settings["alpha"]
    learner = Learner(
        problem,
        Objective(form_of(divergence, alpha), settings["eta"]),
        **{name: settings[name] for name in ("method", "bonus", "seed")},
    )
    learner.theta, learner.previous = arrays["theta"], arrays["previous"]
    learner.duels = _duels(artifact)
    learner.curve = [(int(rounds), float(gap)) for rounds, gap in settings["curve"]]
    learner.simulated_rounds = int(settings["simulated_rounds"])
    _check_shapes(rows, learner)
    encoder = Encoder(
        settings["encoder"],
        len(learner.theta),
        float(settings["scale"]),
        texts["words"],
        {name[8:]: array for name, array in arrays.items() if name.startswith("encoder.")},
        device,
        settings.get("pooling", "mean"),
    )
    reference = Reference(settings["ref_model"], settings["ref_normalize"], device)
    return State(rows, settings["fingerprint"], settings["skipped"], encoder, reference, learner)


def _check_shapes(rows: list[Row], learner: Learner) -> None:
    problem, duels = learner.problem, learner.duels
    counts = np.array([len(row.candidates) for row in rows])
    shape = (len(rows), counts.max())
    tables = (problem.reference, problem.twins, problem.rewards, learner.previous)
    if problem.features.shape != (*shape, len(learner.theta)) or any(
        table is not None and table.shape != shape for table in tables
    ):
        raise ValueError("its arrays do not fit its texts")
    if (np.maximum(duels["a"], duels["b"]) >= counts[duels["prompt"]]).any():
        raise ValueError("a duel names a candidate that is not there")


def _duels(artifact: Artifact) -> NDArray[Any]:
    duels = np.empty(len(artifact.arrays["duels.label"]), dtype=DUEL)
    for name in _FIELDS:
        duels[name] = artifact.arrays[f"duels.{name}"]
    return duels


def _answers(duels: NDArray[Any]) -> Counter[tuple[Any, ...]]:
    return Counter(duels[~np.isnan(duels["label"])][["prompt", "a", "b", "label"]].tolist())


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
