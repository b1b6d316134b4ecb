"""From a table with context to its model: a race of structures and penalties over five folds."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.checkpoints import Checkpoints
from postprint.core.errors import InputError, listing
from postprint.core.progress import progress
from postprint.core.serialization import hash_of
from ...options import FitOptions, Graph, Structure
from ..columns import Columns
from ..forms import Form
from ..learning import Learned, unsuited_to_mconvex
from ..nonconvex.parts import Parts
from ..nonconvex.tables import find_tables
from ..observations import Cells
from ..scoring import boosted_trees
from ..selection import GRAPHS, UNTRAINED, Candidate, folds, race
from ..standardized import HUBER_THRESHOLD, Samples
from ..survey.outliers import find_slips
from ..training import History, count_steps
from .habits import find_features, find_habit
from .model import ContextModel, ShiftedNetwork
from .training import fit_shifted

_PENALTIES = 2.0, 8.0, 32.0
_SHORTEST_RUN = 400
_BRIEF = 0.4  # the share of a short run at which a noisy log may do better to stop
_NOISY = 0.3  # with more of the variance unexplained, stopping early is what smooths
_NO_CHOICE = 0.01  # a decision that keeps less of its spread was never chosen freely
_MANY_CONTEXTS, _MANY_DAYS = 100, 30
_FOLDS = 5
_TO_TILT = 0.6  # a tilt adds many parameters, so it may leave at most this share of the error
_STEPS_EXPLAIN, _STANDARD_ERRORS = 0.02, 3.0  # cause to try tables of values, and to keep them
_BACKFITS = 3


@dataclass(eq=False, kw_only=True)
class _Entry(Candidate):
    penalty: float
    steps: int
    fits: list[ShiftedNetwork]
    tilted: bool = False
    parts: Parts = field(default_factory=Parts)


class ContextLearning:
    """One table with context on its way to a model. Arguments are as for `Learning`.

    An earlier model's features may stand in for the `cells`.

    Attributes:
        slips: Marks the rows whose cost is taken for a slip.
        trees: Each row's cost by boosted trees, which saw the same features and not that row.
    """

    def __init__(
        self,
        x: Floats,
        cells: Cells | ContextModel,
        cost: Floats,
        weight: Floats,
        columns: Columns,
        options: FitOptions,
        checkpoints: Checkpoints,
    ) -> None:
        if (named := options.structure) in (*UNTRAINED, "tables", "dips"):
            raise InputError(f"structure: {named} cannot learn a `context`. Leave it at auto.")
        self._x, self._cost, self._weight, self._columns = x, cost, weight, columns
        self._options, self._checkpoints = options, checkpoints
        self._advance: Callable[[int], object] = lambda count: None
        if isinstance(cells, ContextModel):
            self._encoder, self._features, cells = cells.encoder, cells.features, {}
        else:
            self._encoder = find_features(x, cells)
            self._features = self._encoder.encode(cells)
        self._habit = find_habit(x, self._features)
        self._unusual = x - self._features @ self._habit
        if (tied := self._unusual.std(axis=0) < _NO_CHOICE * x.std(axis=0)).any():
            raise InputError(
                f"{listing(columns.named(tied))}: the context settles it in every row, so nothing "
                "shows what another choice would cost. Add rows that vary it, or leave it out."
            )
        self._both = np.hstack([x, self._features])
        self._folds = _periods(cells) or self._random_folds()
        self.slips = self._find_slips(np.full(len(x), np.median(cost)))
        self.trees = np.full(len(x), np.nan)

    def fit(self) -> tuple[Learned, ContextModel]:
        """Return the network of the average context, and the model of all others."""
        options, cost = self._options, self._cost
        long = count_steps(len(cost), options.batch_size, options.epochs)
        short = min(long, max(_SHORTEST_RUN, long // 5))
        first, *others = self._structures()
        runs = len(_PENALTIES) + len(others)
        with progress("fitting", (runs * len(self._folds) + 1) * short) as self._advance:
            field = [_entry(first, penalty, short) for penalty in _PENALTIES]
            penalty = self._winner(field).penalty
            field += [_entry(structure, penalty, short) for structure in others]
            winner = self._winner(field)
        is_clear = self._error(winner) < _NOISY * cost[~self.slips].var()
        if short < long and (options.epochs or is_clear):
            with progress("fitting closely", 2 * len(self._folds) * long) as self._advance:
                field += [_entry(winner.structure, winner.penalty / by, long) for by in (1, 10)]
                winner = self._winner([winner, *field[-2:]])
        elif not options.epochs:
            brief = round(_BRIEF * short)
            with progress("fitting briefly", len(self._folds) * brief) as self._advance:
                field.append(_entry(winner.structure, winner.penalty, brief))
                winner = self._winner([winner, field[-1]])
        if is_clear:
            tilted = replace(_entry(winner.structure, winner.penalty, winner.steps), tilted=True)
            with progress("fitting a tilt", len(self._folds) * tilted.steps) as self._advance:
                won = self._winner([winner, tilted]) is tilted
            if won and self._error(tilted) < _TO_TILT * self._error(winner):
                winner = tilted
        convex = winner
        if options.structure == "auto":
            winner = self._with_tables(convex)

        predicted = self._gathered(winner)
        self.slips = self._find_slips(predicted)
        fit, history = self._fit(winner, np.zeros(len(cost), dtype=bool), "all")
        weight = self._weight * ~self.slips
        self.trees = boosted_trees(self._both, cost, weight, self._folds, options.seed)
        excess = np.average((predicted - cost) ** 2 - (self.trees - cost) ** 2, weights=weight)
        model = ContextModel(
            self._encoder, self._features, self._habit, fit, winner.fits, max(float(excess), 0.0)
        )
        field.sort(key=lambda entry: -np.concatenate(entry.losses).mean())
        rivals: dict[Structure, Floats]
        rivals = {entry.structure: self._gathered(entry) for entry in [*field, convex]}
        if winner.parts:
            rivals["tables"] = predicted
        everything = np.ones(len(cost), dtype=bool)
        learned = Learned(
            fit.network, Form(), winner.structure, history, everything, predicted, rivals
        )
        return replace(learned, parts=winner.parts), model

    def _with_tables(self, convex: _Entry) -> _Entry:
        """Add each column's steps, such as a price break, if they clearly predict better.

        No context moves them. The steps and the network are each fitted to what the other leaves.
        """
        best, weight = convex, self._weight * ~self.slips
        for _ in range(_BACKFITS):
            network = self._gathered(best) - best.parts.tabled(self._x)
            found = find_tables(self._x, self._cost - network, weight, known=network)
            if found.explained < _STEPS_EXPLAIN:
                break
            entry = _entry(convex.structure, convex.penalty, convex.steps)
            entry = replace(entry, tilted=convex.tilted, parts=Parts(tables=found.tables))
            with progress("fitting steps", len(self._folds) * entry.steps) as self._advance:
                for fold in range(len(self._folds)):
                    self._run_fold(entry, fold)
            lead = np.concatenate(best.losses) - np.concatenate(entry.losses)
            needed = _STANDARD_ERRORS if best is convex else 1.0
            if lead.sum() <= needed * lead.std() * np.sqrt(len(lead)):
                break
            best = entry
        return best

    def _random_folds(self) -> list[Mask]:
        """Rows of one occasion share its luck, and stay in one fold. Those of one shop must not."""
        contexts = len(np.unique(self._features, axis=0))
        are_occasions = contexts >= max(_MANY_CONTEXTS, 3 * self._features.shape[1])
        rows = self._features if are_occasions else self._both
        return folds(rows, 1 / _FOLDS, np.random.default_rng(self._options.seed), few=len(rows))

    def _structures(self) -> list[Graph]:
        if self._options.structure != "auto":
            return [graph for graph in GRAPHS if graph == self._options.structure]
        if unsuited_to_mconvex(Form(), self._columns).any():
            return ["stiff", "general"]
        return ["stiff", "general", "mconvex"]

    def _winner(self, field: list[_Entry]) -> _Entry:
        winner = race(field, len(self._folds), self._run_fold, noisy=True)
        return next(entry for entry in field if entry is winner)

    def _run_fold(self, entry: Candidate, fold: int) -> None:
        assert isinstance(entry, _Entry)
        held_out = self._folds[fold]
        entry.fits.append(self._fit(entry, held_out, str(fold))[0])
        x, weight = self._x[held_out], (self._weight * ~self.slips)[held_out]
        predicted = entry.fits[-1].cost(x, self._features[held_out]) + entry.parts.tabled(x)
        entry.predictions.append(predicted)
        entry.losses.append(weight * (predicted - self._cost[held_out]) ** 2)

    def _fit(self, entry: _Entry, held_out: Mask, name: str) -> tuple[ShiftedNetwork, History]:
        kind = "tilted" if entry.tilted else "context"
        if entry.parts:
            kind += hash_of(*entry.parts.to_arrays().values(), length=8)
        file = f"{kind}-{entry.structure}-{entry.penalty:g}-{entry.steps}-{name}.safetensors"
        if saved := self._checkpoints.load(file):
            fit = ShiftedNetwork.from_arrays(saved.arrays, whole=entry.structure == "mconvex")
            return fit, History(*saved.arrays["history"])
        used, rows = self._columns.varying, ~held_out & ~self.slips
        samples = Samples.standardize(
            self._unusual[np.ix_(rows, used)],
            (self._cost - entry.parts.tabled(self._x))[rows],
            self._weight[rows],
            whole=self._columns.whole[used],
            threshold=HUBER_THRESHOLD if self._options.loss == "huber" else np.inf,
        )
        fit, history = fit_shifted(
            entry.structure,
            samples,
            self._features[rows],
            self._options,
            penalty=entry.penalty,
            steps=entry.steps,
            tilted=entry.tilted,
            advance=self._advance,
        )
        shift, tilt = self._habit.copy(), np.zeros_like(self._habit)
        shift[:, used] += fit.shift
        tilt[:, used] = fit.tilt
        network = fit.network.widened(used, self._columns.low)
        fit = replace(fit, network=network, shift=shift, tilt=tilt)
        self._checkpoints.save(file, {**fit.to_arrays(), "history": history.to_array()})
        return fit, history

    def _find_slips(self, expected: Floats) -> Mask:
        if self._options.loss != "auto":
            return np.zeros(len(expected), dtype=bool)
        return find_slips(self._both, self._cost, expected)

    def _error(self, entry: _Entry) -> float:
        squares = (self._gathered(entry) - self._cost) ** 2
        return float(np.average(squares, weights=self._weight * ~self.slips))

    def _gathered(self, entry: _Entry) -> Floats:
        gathered = np.full(len(self._x), np.nan)
        for held_out, predicted in zip(self._folds, entry.predictions, strict=False):
            gathered[held_out] = predicted
        return gathered


def _periods(cells: Cells) -> list[Mask]:
    """Return folds that are stretches of time, if there are dates.

    Plans are for later days, so no fit may score by recalling the week around a held-out day.
    """
    for dates in cells.values():
        if dates.dtype.kind == "M":
            days, day = np.unique(dates.astype("datetime64[D]"), return_inverse=True)
            if len(days) >= _MANY_DAYS:
                return [day * _FOLDS // len(days) == fold for fold in range(_FOLDS)]
    return []


def _entry(structure: Graph, penalty: float, steps: int) -> _Entry:
    return _Entry(Form(), structure, penalty=penalty, steps=steps, fits=[])
