"""Choosing a form and a structure, by a race on held-out rows."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from postprint.core.arrays import Floats, Mask
from ..options import FitOptions, Graph
from .forms import Form
from .network import Network
from .standardized import Samples
from .structures import initial_network
from .threads import in_threads
from .training import History, train

GRAPHS: tuple[Graph, ...] = get_args(Graph)
UNTRAINED: tuple[Graph, ...] = "quadratic", "separable", "coupled"  # least squares fits them
_MOST_FOLDS = 5
MCONVEX_ALLOWANCE = 1.1  # it is solved at once and exactly, which is worth 10% more error
_FORM_ALLOWANCE = 1.1  # as is a program in the table's own units


def folds(x: Floats, fraction: float, rng: np.random.Generator, *, few: int) -> list[Mask]:
    """Return the held-out rows of each fold. Repeats of a plan stay together, or they would leak.

    A table of no more than `few` plans gets enough folds to hold out every one.
    """
    groups = np.unique(x, axis=0, return_inverse=True)[1].ravel()
    if groups.max() < 20:  # with so few decisions, training can spare none of them
        groups = np.arange(len(x))
    count = int(groups.max()) + 1
    place = rng.permutation(count)[groups]
    if count <= few:
        parts = min(max(round(1 / fraction), 2), _MOST_FOLDS, count // 2)
        return [place % parts == part for part in range(parts)]
    return [place < (min(max(round(fraction * count), 2), count - 2) if fraction else 0)]


def fit_network(
    structure: Graph,
    training: Samples,
    watched: Samples,
    options: FitOptions,
    steps: int,
    *,
    advance: Callable[[int], object] = lambda count: None,
) -> tuple[Network, History]:
    """Fit one structure. Each has its own random stream, so none depends on the others.

    Args:
        structure: The structure.
        training: The rows to learn from.
        watched: Rows that pick the best epoch. With none, the last is kept.
        options: The options.
        steps: Steps of Adam. The `UNTRAINED` take none.
        advance: Is told of the steps taken.
    """
    rng = np.random.default_rng([options.seed, GRAPHS.index(structure)])
    network = initial_network(
        structure, training, hidden=options.hidden, parallel_arcs=options.parallel_arcs, rng=rng
    )
    if structure in UNTRAINED:
        return network.rounded(), History.empty()
    return train(
        network,
        structure,
        training,
        watched,
        steps=steps,
        batch_size=options.batch_size,
        learning_rate=options.learning_rate,
        rng=rng,
        advance=advance,
    )


@dataclass(eq=False)
class Candidate:
    """A form and a structure, with its predictions and losses on the held-out rows of each fold."""

    form: Form
    structure: Graph
    predictions: list[Floats] = field(default_factory=list)
    losses: list[Floats] = field(default_factory=list)

    @property
    def handicap(self) -> float:
        """The factor on its loss, which favors what is simple to solve."""
        allowance = MCONVEX_ALLOWANCE if self.structure == "mconvex" else 1.0
        return float(_FORM_ALLOWANCE**self.form.changes / allowance)


def race(
    candidates: Sequence[Candidate],
    folds: int,
    run_fold: Callable[[Candidate, int], None],
    *,
    noisy: bool,
    prepare: Callable[[Candidate, int], object] | None = None,
) -> Candidate:
    """Run the candidates fold by fold, dropping any that fall far behind, and return the best.

    With `noisy` rows most of each loss is noise, which no handicap should multiply.
    Candidates run on threads, so `run_fold` may change only its own. Once one is left, `prepare`
    is called for all its further folds at once, to do their work ahead.
    """
    running = list(candidates)
    for fold in range(folds):
        losses, due = {}, [one for one in running if len(one.losses) == fold]
        if prepare and len(running) == len(due) == 1:
            in_threads([functools.partial(prepare, due[0], later) for later in range(fold, folds)])
        due.sort(key=lambda one: GRAPHS.index(one.structure))  # the slowest first
        in_threads([functools.partial(run_fold, one, fold) for one in due])
        for candidate in running:
            handicap = candidate.handicap ** (0.1 if noisy else 1)
            losses[candidate] = handicap * np.concatenate(candidate.losses[: fold + 1]).sum()
        # One fold's loss can rest on a row or two, so the margin starts wide.
        most = min(losses.values()) * math.exp(2.4 / (fold + 1))
        running = [one for one in sorted(losses, key=losses.__getitem__) if losses[one] <= most]
    return running[0]
