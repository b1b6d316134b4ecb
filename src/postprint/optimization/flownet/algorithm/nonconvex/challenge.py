"""Other shapes challenge the best network: tables and dips only if its errors give cause."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.errors import InputError
from postprint.core.progress import progress
from ...options import FitOptions, Graph, Structure
from ..forms import Form
from ..network import Network
from ..selection import Candidate, fit_network, race
from ..standardized import Samples, is_wide
from ..training import History
from .dips import Split, find_dips, fit_dips, refine
from .parts import Parts
from .tables import find_tables

# Each cause is a share of the convex network's squared error.
_EXPLAINED, _BUMPS, _DIPS_LEAVE = 0.25, 0.15, 0.8
_IN_NOISE = 0.08  # most of a noisy log's error is beyond any model, so less of it is asked for
_TO_WIN, _STANDARD_ERRORS = 0.8, 2.0
_STIFF_RATE = 0.08
_COLUMNS_FOR_COUPLINGS = 12  # with fewer, the trained networks learn them better
_GRAPHS: tuple[Graph, ...] = "quadratic", "stiff"


@dataclass(eq=False, kw_only=True)
class Challenger(Candidate):
    """A candidate whose networks have the graph in `structure`, and whose own name is `kind`."""

    kind: Structure


@dataclass(frozen=True, eq=False)
class Challenge:
    """One table's varying columns, as a network sees them.

    Attributes:
        x: The network's inputs.
        samples: The same rows in standard units, weighted as for training.
        sound: Marks the rows that are not suspected to be slips.
        folds: The held-out rows of each fold.
        options: The options.
        losses: Gives the loss of each marked row, from its predicted cost.
    """

    x: Floats
    samples: Samples
    sound: Mask
    folds: list[Mask]
    options: FitOptions
    losses: Callable[[Floats, Mask], Floats]

    def challengers(self, predicted: Floats, *, is_outdone: bool, noisy: bool) -> list[Challenger]:
        """Return those worth fitting, given the convex network's held-out predictions.

        Dips are looked for only if it `is_outdone` by a model of no fixed shape.
        """
        samples, weight = self.samples, self.samples.weight * self.sound
        errors = samples.y - (predicted - samples.center) / samples.scale
        error = np.average(errors**2, weights=weight)
        # One convex curve for each column takes no training, and needs no cause.
        switches = ((self.x == self.x.min(axis=0)) | (self.x == self.x.max(axis=0))).all(axis=0)
        wide, field = is_wide(self.x), []
        if not (noisy or wide):  # in a wider table, these two have had their turn
            field.append(Challenger(Form(), "separable", kind="separable"))
        if not wide and np.sum(~switches) > _COLUMNS_FOR_COUPLINGS:
            field.append(Challenger(Form(), "coupled", kind="coupled"))
        share = _IN_NOISE if noisy else 1.0
        if (
            find_tables(self.x, errors, weight).explained > share * _EXPLAINED
            and find_tables(self.x, samples.y, weight).bumps > share * _BUMPS * error
        ):
            graphs: tuple[Graph, ...] = ("coupled",) if wide else _GRAPHS
            field += [Challenger(Form(), graph, kind="tables") for graph in graphs]
        if is_outdone and self._split and self._split.error < _DIPS_LEAVE * error:
            field += [Challenger(Form(), graph, kind="dips") for graph in _GRAPHS]
        return field

    def winner(
        self, field: list[Challenger], predicted: Floats, steps: int, *, noisy: bool
    ) -> Challenger | None:
        """Race them, and return the best if it clearly beats the convex network's predictions."""
        convex = Candidate(Form(), "stiff")
        convex.losses = [self.losses(predicted[held_out], held_out) for held_out in self.folds]

        def run_fold(one: Candidate, fold: int) -> None:
            assert isinstance(one, Challenger)
            held_out = self.folds[fold]
            network, parts, _ = self.fit(one, held_out, steps, advance)
            one.predictions.append(parts.evaluate(network, self.x[held_out]))
            one.losses.append(self.losses(one.predictions[-1], held_out))

        with progress("trying other shapes", len(field) * len(self.folds) * steps) as advance:
            best = race([convex, *field], len(self.folds), run_fold, noisy=noisy)
        if not isinstance(best, Challenger):
            return None
        theirs, ours = np.concatenate(convex.losses), np.concatenate(best.losses)
        lead = theirs - ours
        is_sure = lead.sum() > _STANDARD_ERRORS * lead.std() * np.sqrt(len(lead))
        # Most of a noisy row's loss is beyond any model, so no share of it can be asked for.
        return best if is_sure and (noisy or ours.sum() < _TO_WIN * theirs.sum()) else None

    def fit(
        self, one: Challenger, held_out: Mask, steps: int, advance: Callable[[int], object]
    ) -> tuple[Network, Parts, History]:
        """Fit all rows but `held_out`."""
        samples, x = self.samples.take(~held_out), self.x[~held_out]
        sound, graph = self.sound[~held_out], one.structure
        none = samples.take(np.arange(0))
        if one.kind == graph:
            network, history = fit_network(graph, samples, none, self.options, steps)
            return network, Parts(), history
        if one.kind == "dips":
            if self._split is None:
                raise InputError("structure: the rows are too few for dips. Leave it at auto.")
            labels = self._split.labels[~held_out]
            split = refine(replace(samples, weight=samples.weight * sound), labels)
            labels = split.labels if split else np.unique(labels, return_inverse=True)[1]
            first, *others = fit_dips(graph, samples, labels, self.options, steps, advance)
            return first, Parts(dips=tuple(others)), History.empty()

        options = replace(self.options, learning_rate=self.options.learning_rate or _STIFF_RATE)
        cost, convex = samples.center + samples.scale * samples.y, np.zeros(len(x))
        # The first network shows what the columns do together, which had blurred their steps.
        for length in [steps] if graph == "quadratic" else [min(steps, 400), steps]:
            found = find_tables(x, cost, samples.weight * sound, known=convex)
            parts = Parts(tables=found.tables)
            rest = replace(samples, y=samples.y - parts.tabled(x) / samples.scale)
            network, history = fit_network(graph, rest, none, options, length)
            convex = network.evaluate(x)
        advance(steps)
        return network, parts, history

    @cached_property
    def _split(self) -> Split | None:
        samples = replace(self.samples, weight=self.samples.weight * self.sound)
        return find_dips(samples, np.random.default_rng(self.options.seed))
