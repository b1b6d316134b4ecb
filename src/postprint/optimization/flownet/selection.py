"""Fitting the candidate structures, and choosing among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.artifacts import open_artifact, save_artifact
from postprint.core.progress import progress
from postprint.optimization.flownet.network import Network
from postprint.optimization.flownet.samples import Samples
from postprint.optimization.flownet.settings import Settings
from postprint.optimization.flownet.structures import Structure, initial_network, standard_values
from postprint.optimization.flownet.training import History, count_steps, train

STRUCTURES: tuple[Structure, ...] = get_args(Structure)
_MCONVEX_ALLOWANCE = 1.1  # it is solved at once and exactly, which is worth 10% more error
_CHECKPOINT_KIND = "flownet.candidate"


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted structure, with its loss on each held-out row and its error on them all."""

    structure: Structure
    network: Network
    history: History
    losses: Floats
    mean_squared_error: float


def hold_out(x: Floats, fraction: float, rng: np.random.Generator) -> Mask:
    """Mark the validation rows. Repeats of a decision stay together, or they would leak."""
    groups = np.unique(x, axis=0, return_inverse=True)[1].ravel()
    if groups.max() < 20:  # with so few decisions, training can spare none of them
        groups = np.arange(len(x))
    count = int(groups.max()) + 1
    chosen = min(max(round(fraction * count), 2), count - 2) if fraction else 0
    return np.asarray(rng.permutation(count)[groups] < chosen)


def fit_candidates(
    structures: Sequence[Structure],
    training: Samples,
    validation: Samples,
    settings: Settings,
    *,
    checkpoints: Path | None = None,
) -> list[Candidate]:
    """Fit each structure. Each has its own random stream, so none depends on the others."""
    steps = settings.steps or count_steps(len(training), settings.batch_size, settings.epochs)
    candidates = []
    with progress("fitting", steps * sum(each != "quadratic" for each in structures)) as advance:
        for structure in structures:
            saved = checkpoints / f"{structure}.safetensors" if checkpoints else None
            if saved and saved.exists():
                network, history = _load_checkpoint(saved)
                advance(steps * (structure != "quadratic"))
            else:
                rng = np.random.default_rng([settings.seed, STRUCTURES.index(structure)])
                network = initial_network(
                    structure,
                    training,
                    hidden=settings.hidden,
                    parallel_arcs=settings.parallel_arcs,
                    rng=rng,
                )
                if structure == "quadratic":
                    network, history = network.rounded(), History(*np.zeros((3, 0)))
                else:
                    network, history = train(
                        network,
                        structure,
                        training,
                        validation,
                        steps=steps,
                        batch_size=settings.batch_size,
                        learning_rate=settings.learning_rate,
                        rng=rng,
                        advance=advance,
                    )
                if saved:
                    _save_checkpoint(saved, network, history)
            candidates.append(score(structure, network, history, validation))
    return candidates


def score(structure: Structure, network: Network, history: History, rows: Samples) -> Candidate:
    """Return a fitted network as a candidate, scored on held-out rows."""
    predicted = standard_values(network, rows)
    error = np.average((predicted - rows.y) ** 2, weights=rows.weight) if len(rows) else np.nan
    return Candidate(structure, network, history, rows.losses(predicted), float(error))


def choose(candidates: Sequence[Candidate]) -> Candidate:
    """Return the best learned network, unless it fails to beat the quadratic clearly.

    On few or noisy rows the quadratic makes better decisions than a network of the same error,
    so the network must win by two paired standard errors.
    """
    if len(candidates) == 1:
        return candidates[0]
    best = min(
        (each for each in candidates if each.structure != "quadratic"),
        key=lambda each: each.losses.mean() / _MCONVEX_ALLOWANCE ** (each.structure == "mconvex"),
    )
    for plain in (each for each in candidates if each.structure == "quadratic"):
        gains = plain.losses - best.losses
        if not gains.mean() > 2 * gains.std(ddof=1) / np.sqrt(len(gains)):
            return plain
    return best


def _save_checkpoint(path: Path, network: Network, history: History) -> None:
    arrays = {**network.to_arrays(), "history": history.to_array()}
    save_artifact(path, kind=_CHECKPOINT_KIND, format_version=1, settings={}, arrays=arrays)


def _load_checkpoint(path: Path) -> tuple[Network, History]:
    with open_artifact(path, kind=_CHECKPOINT_KIND, newest_version=1) as artifact:
        return Network.from_arrays(artifact.arrays), History(*artifact.arrays["history"])
