"""From a table's arrays to one fitted network, and its predictions for rows held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from postprint.core.arrays import Floats, Mask
from postprint.core.checkpoints import Checkpoints
from postprint.core.progress import progress
from ..options import FitOptions, Graph, Structure
from .columns import Columns
from .forms import Form, forms_to_try, plain_form
from .minimize.branch_and_bound import compile_search
from .network import Network
from .nonconvex.challenge import Challenge, Challenger
from .nonconvex.parts import Parts
from .selection import GRAPHS, UNTRAINED, Candidate, fit_network, folds, race
from .standardized import HUBER_THRESHOLD, MOST_DENSE_COLUMNS, Samples, is_wide
from .survey.first_look import Survey
from .survey.outliers import find_slips
from .survey.scales import CostScale
from .threads import ahead
from .training import History, count_steps

WIDEST_MCONVEX = 1e4  # its one shared scale cannot serve such a column
# Up to here, one held-out share has too few good rows to choose by.
_FEW_PLANS, _FEW_NOISY_PLANS = 600, 3_000
_SHORTEST_RUN = 500
_PROMISING = 1.5  # the most error, over the survey's, at which a network gets full runs
_SUSPECT_PULL = 0.02  # enough to be fitted if no other row objects, as when its cost is real
_CLEAN = 0.1  # with more error than this, full runs would all score alike
_NEARLY_EXACT = 0.15
_NOISE_AMONG_GOOD = 0.3
_LONG_TAIL = 20.0  # the ratio of the dearest cost to the cheapest
_OUTDONE = 0.7  # with less error than this share of the survey's, a cost hides no second dip
_COLUMNS_FOR_MCONVEX = 10
_ROWS_FOR_TRAINING = 40  # for each column of a wide table. With fewer, `coupled` does better
_SHORT_RATES = {"stiff": 0.08, "mconvex": 0.12}  # at their usual rates, a short run ends too soon
_ROWS_FOR_FOCUS = 300  # for each column, if none of the variance were explained


@dataclass(frozen=True, eq=False)
class Learned:
    """A network on all of a table's columns.

    Attributes:
        network: From `form.inputs(x)` to `form.outputs(cost)`.
        form: The changes of scale around it.
        structure: Its graph.
        history: Its learning curve.
        held_out: Marks the rows that some fit did not see.
        predicted: Each row's cost by that fit if there is one, and otherwise by `network`.
        rivals: The same for each structure that was tried; NaN where it was not held out.
        parts: What the model has beside the network, if it is not convex.
    """

    network: Network
    form: Form
    structure: Graph
    history: History
    held_out: Mask
    predicted: Floats
    rivals: dict[Structure, Floats]
    parts: Parts = field(default_factory=Parts)

    @property
    def name(self) -> Structure:
        """The structure, as users know it."""
        return "dips" if self.parts.dips else "tables" if self.parts.tables else self.structure


def learn(
    x: Floats,
    cost: Floats,
    weight: Floats,
    columns: Columns,
    options: FitOptions,
    checkpoints: Checkpoints,
) -> tuple[Learned, Survey, list[Mask]]:
    """Fit a table, and return the result with the survey and the folds that it rests on."""
    survey = Survey.of(x, cost)
    learning = Learning(x, cost, weight, columns, survey, options, checkpoints=checkpoints)
    learned = learning.fit()
    rows = learned.held_out & ~survey.suspects
    if options.structure == "auto" and learning.is_wide and rows.any():
        # Couplings look like noise to the survey, and trials far below all other rows hide noise.
        noisy = _is_noisy(cost[rows], learned.predicted[rows])
        scale = (CostScale.linear if noisy else CostScale.by_rank)(cost)
        survey = replace(survey, noisy=noisy, scale=scale)
    elif options.structure == "auto" and survey.noisy:
        # Steep walls look like noise to the survey. But no network can predict true noise.
        error = np.mean((learned.predicted - cost)[rows] ** 2)
        if error < _NEARLY_EXACT * cost[rows].var():
            exact, store = Survey.of(x, cost, exact=True), checkpoints.within("exact")
            again = Learning(x, cost, weight, columns, exact, options, checkpoints=store)
            other = again.fit()
            squares = (exact.scale.score(other.predicted) - exact.scale.score(cost)) ** 2
            weights = exact.focus * other.held_out * ~exact.suspects
            if np.average(np.minimum(squares, 4), weights=weights) < exact.error / 2:
                return other, exact, again.folds
    return learned, survey, learning.folds


def _is_noisy(cost: Floats, predicted: Floats) -> bool:
    """Return whether errors make up much of what sets the best predicted rows apart."""
    good = np.argsort(predicted)[: max(len(cost) // 8, 8)]
    return bool(np.var((predicted - cost)[good]) > _NOISE_AMONG_GOOD * cost[good].var())


class Learning:
    """One table on its way to a model. `x` is in model units, and a lower `cost` is better."""

    def __init__(
        self,
        x: Floats,
        cost: Floats,
        weight: Floats,
        columns: Columns,
        survey: Survey,
        options: FitOptions,
        *,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self._x, self._cost, self._weight, self._columns = x, cost, weight, columns
        self._survey, self._options = survey, options
        self._checkpoints, self._attempt = checkpoints or Checkpoints(), ""
        self._advance: Callable[[int], object] = lambda count: None
        self._raced: dict[tuple[Candidate, int], Network] = {}
        self._auto = options.structure == "auto"
        self._width = int(columns.varying.sum())
        self.is_wide = is_wide(x)
        self._unexplained = survey.error
        self._suspects = survey.suspects & (options.loss == "auto")
        self._forms = [plain_form(x, columns)]
        if self._auto:
            # A solver can minimize an exponential, but not maximize one.
            may_log = not (options.maximize or options.log_target)
            # A wide table's couplings look like noise too, so there the race on means decides.
            may_log &= not survey.noisy or (self.is_wide and cost.max() > _LONG_TAIL * cost.min())
            self._forms = forms_to_try(x, cost, columns, may_log=may_log)
        rng = np.random.default_rng(options.seed)
        few = _FEW_NOISY_PLANS if survey.noisy and not self.is_wide else _FEW_PLANS
        self.folds = folds(x, options.validation_fraction, rng, few=few if self._auto else 0)
        seen = int(np.sum(~self.folds[0]))
        self._steps = count_steps(seen, options.batch_size, options.epochs)
        self._short = max(self._steps // 4, min(self._steps, _SHORTEST_RUN))
        if self._auto and survey.noisy and not options.epochs:  # stopping early is what smooths
            self._short = self._steps = min(self._steps, max(_SHORTEST_RUN, x.size // 40))

    def fit(self) -> Learned:
        """Fit the structure that the options name, or with `auto` the one that wins a race."""
        learned = self._attempted("fitting")
        slips = find_slips(self._x, self._cost, learned.predicted)
        if self._options.loss != "auto" or not (slips & ~self._suspects).any():
            return learned
        # The network has shown up slips that the survey could not, but has been bent by them.
        self._suspects, self._attempt = self._suspects | slips, "-again"
        return self._attempted("fitting again")

    def adopt(self, network: Network, form: Form, structure: Graph) -> Learned:
        """Return a network that was trained elsewhere."""
        used, row = self._columns.varying, form.inputs(self._x[:1])[0]
        network = network.rounded().narrowed(used, row).widened(used, row)
        return self._learned(form, structure, network, History.empty())

    def _attempted(self, label: str) -> Learned:
        races = (len(self._forms) + 2) * len(self.folds) if self._auto else 0
        with progress(label, races * self._short + self._steps) as self._advance:
            learned = self._race() if self._auto else self._named()
        return self._challenged(learned) if self._auto else learned

    def _challenged(self, convex: Learned) -> Learned:
        """Return another shape in the winner's place, if it clearly wins on held-out rows."""
        if self._width > MOST_DENSE_COLUMNS:
            return convex
        # Steps and curves add up in the cost itself, so the winner's ranks stay but no logarithm.
        form = next(form for form in self._forms if form.ranked is convex.form.ranked)
        challenge, survey, rows = self._challenge(form), self._survey, convex.held_out
        error = 2 * self._losses(convex.predicted[rows], rows).sum() / self._worth[rows].sum()
        is_outdone = error > _OUTDONE * survey.error
        field = challenge.challengers(convex.predicted, is_outdone=is_outdone, noisy=survey.noisy)
        if not field:
            return convex
        winner = challenge.winner(field, convex.predicted, self._short, noisy=survey.noisy)
        field.sort(key=lambda one: (one is winner, -np.concatenate(one.losses).mean()))
        rivals = convex.rivals | {one.kind: self._gathered(one.predictions) for one in field}
        learned = winner and self._refitted(challenge, replace(winner, form=form))
        if not (learned and winner and learned.name == winner.kind):  # all rows may show no step
            return replace(convex, rivals=rivals)
        if len(self.folds) == 1:
            return replace(learned, rivals=rivals | learned.rivals)
        return replace(learned, held_out=rows, predicted=rivals[learned.name], rivals=rivals)

    def _challenge(self, form: Form) -> Challenge:
        x, samples = form.inputs(self._x)[:, self._columns.varying], self._samples(form)
        return Challenge(x, samples, ~self._suspects, self.folds, self._options, self._losses)

    def _refitted(self, challenge: Challenge, one: Challenger) -> Learned:
        held_out, used = self.folds[0] & (len(self.folds) == 1), self._columns.varying
        network, parts, history = challenge.fit(one, held_out, self._steps, lambda count: None)
        low = self._columns.low
        network, parts = network.widened(used, low), parts.widened(used, low)
        return self._learned(one.form, one.structure, network, history, parts)

    def _named(self) -> Learned:
        [form], [held_out] = self._forms, self.folds
        if (kind := self._options.structure) in ("tables", "dips"):
            return self._refitted(self._challenge(form), Challenger(form, "stiff", kind=kind))
        structure = next(one for one in GRAPHS if one == self._options.structure)
        return self._learned(form, structure, *self._fit(form, structure, held_out, self._steps))

    def _race(self) -> Learned:
        """Settle the form with two structures, then try the others in that form, in short runs."""
        first, others = self._entrants()
        field = [Candidate(form, one) for form in self._forms for one in first]
        form = self._winner(field, self._short).form if self._forms[1:] else self._forms[0]
        field = [candidate for candidate in field if candidate.form is form]
        field += [Candidate(form, one) for one in others if self._suits(form, one)]
        field.sort(key=lambda candidate: GRAPHS.index(candidate.structure))
        if len(self.folds) == 1 and not self.is_wide:
            return self._race_once(field)
        winner = self._winner(field, self._short)
        rivals, error = self._rivals(field), self._error(winner)
        self._unexplained = min(self._unexplained, error)
        nothing = np.zeros(len(self._x), dtype=bool)
        if len(self.folds) == 1 and winner.structure not in UNTRAINED:
            learned = self._run_in_full(winner)
            return replace(learned, rivals=rivals | learned.rivals)
        if len(self.folds) == 1:
            # No row can be spared here. The first fit still tells how far off the second may be.
            network, history = self._fit(form, winner.structure, nothing, self._steps, name="-all")
            learned = self._learned(form, winner.structure, self._raced[winner, 0], history)
            return replace(learned, network=network, rivals=rivals)

        steps = self._short
        if error < _PROMISING * self._survey.error and steps < self._steps and not self.is_wide:
            # The cost may well be convex, so full runs are worth their time.
            if min(error, 2 * self._survey.noise) < _CLEAN:
                steps = self._steps
                winner = self._winner(self._finalists(winner), steps)
                form, rivals[winner.structure] = winner.form, self._gathered(winner.predictions)
            elif winner.structure != "general":  # which would learn the noise
                steps = self._steps
        predicted = rivals[winner.structure]
        # A bargain that the network foresaw was real.
        self._suspects = self._suspects & (
            (self._cost > predicted) | find_slips(self._x, self._cost, predicted)
        )
        network, history = self._fit(form, winner.structure, nothing, steps, name="-all")
        return Learned(network, form, winner.structure, history, ~nothing, predicted, rivals)

    def _race_once(self, field: list[Candidate]) -> Learned:
        """Race on one fold. The leader's full run starts while `mconvex` may yet overtake it."""
        leader = self._winner([one for one in field if one.structure != "mconvex"], self._short)
        with ahead(lambda: self._run_in_full(leader)) as leaders_run:
            winner = self._winner(field, self._short)
            if winner is leader:
                with ahead(compile_search):
                    learned = leaders_run()
        if winner is not leader:
            learned = self._run_in_full(winner)
        self._unexplained = min(self._unexplained, self._error(winner))
        return replace(learned, rivals=self._rivals(field) | learned.rivals)

    def _run_in_full(self, one: Candidate) -> Learned:
        unexplained = min(self._unexplained, self._error(one))
        fitted = self._fit(one.form, one.structure, self.folds[0], self._steps, error=unexplained)
        return self._learned(one.form, one.structure, *fitted)

    def _rivals(self, field: list[Candidate]) -> dict[Structure, Floats]:
        return {one.structure: self._gathered(one.predictions) for one in field}

    def _error(self, one: Candidate) -> float:
        weight = (self._weight * self._survey.focus)[~np.isnan(self._gathered(one.predictions))]
        return float(2 * np.concatenate(one.losses).sum() / weight.sum())

    def _entrants(self) -> tuple[list[Graph], list[Graph]]:
        """Return the structures that settle the form, and those that join them in that form."""
        if not self.is_wide:
            return ["stiff", "quadratic"], ["general", "mconvex"]
        rows, others = len(self._x) / self._width, list[Graph]()
        if self._width <= MOST_DENSE_COLUMNS and rows > self._width / 2:  # a row for each product
            others.append("quadratic")
        if self._width <= MOST_DENSE_COLUMNS and rows >= _ROWS_FOR_TRAINING:
            others += ["general", "stiff", "mconvex"]
        return ["separable", "coupled"], others

    def _finalists(self, winner: Candidate) -> list[Candidate]:
        """Add what gains most by a full run: `stiff` with no logarithm, and maybe `mconvex`."""
        plain = next(form for form in self._forms if form.ranked is winner.form.ranked)
        finalists = [Candidate(plain, "stiff")]
        if self._width > _COLUMNS_FOR_MCONVEX and self._suits(plain, "mconvex"):
            finalists.append(Candidate(plain, "mconvex"))
        if winner.form is not plain or winner.structure not in [one.structure for one in finalists]:
            finalists.insert(0, Candidate(winner.form, winner.structure))
        return finalists

    def _winner(self, field: list[Candidate], steps: int) -> Candidate:
        def prepare(one: Candidate, fold: int) -> Network:
            if (one, fold) not in self._raced:
                held_out, name = self.folds[fold], f"-{fold}-{steps}"
                fitted = self._fit(one.form, one.structure, held_out, steps, name=name)
                self._raced[one, fold] = fitted[0]
            return self._raced[one, fold]

        def run_fold(candidate: Candidate, fold: int) -> None:
            form, held_out, network = candidate.form, self.folds[fold], prepare(candidate, fold)
            predicted = form.cost(network.evaluate(form.inputs(self._x[held_out])))
            candidate.predictions.append(predicted)
            candidate.losses.append(self._losses(predicted, held_out))

        return race(field, len(self.folds), run_fold, noisy=self._survey.noisy, prepare=prepare)

    @property
    def _worth(self) -> Floats:
        return np.asarray(self._weight * self._survey.focus * ~self._suspects)

    def _losses(self, predicted: Floats, rows: Mask) -> Floats:
        score = self._survey.scale.score
        error = np.abs(score(predicted) - score(self._cost[rows]))
        inner = error if self._survey.noisy else np.minimum(error, 1.0)
        return np.asarray(self._worth[rows] * inner * (error - inner / 2))

    def _fit(
        self,
        form: Form,
        structure: Graph,
        held_out: Mask,
        steps: int,
        *,
        name: str = "",
        error: float | None = None,
    ) -> tuple[Network, History]:
        """Fit all rows but `held_out`. Those pick the best epoch, except in a `name`d run."""
        samples, options = self._samples(form, error), self._options
        if steps < self._steps and structure in _SHORT_RATES and not options.learning_rate:
            options = replace(options, learning_rate=_SHORT_RATES[structure])
        file = f"{structure}{self._forms.index(form) or ''}{name}{self._attempt}.safetensors"
        if saved := self._checkpoints.load(file):
            network, history = Network.from_arrays(saved.arrays), History(*saved.arrays["history"])
        else:
            training, watched = samples.take(~held_out), samples.take(held_out & (not name))
            network, history = fit_network(
                structure, training, watched, options, steps, advance=self._advance
            )
            if self.is_wide or structure not in UNTRAINED:  # or it took no time
                self._checkpoints.save(file, {**network.to_arrays(), "history": history.to_array()})
        return network.widened(self._columns.varying, self._columns.low), history

    def _samples(self, form: Form, error: float | None = None) -> Samples:
        used = self._columns.varying
        usual = HUBER_THRESHOLD if self._options.loss == "huber" else np.inf
        weight = self._weight * self._focus(self._unexplained if error is None else error)
        if self._auto and not form.log and not self.is_wide:
            weight = weight * self._survey.damping
        return Samples.standardize(
            form.inputs(self._x)[:, used],
            form.outputs(self._cost),
            weight,
            whole=_whole_inputs(form, self._columns)[used],
            threshold=np.where(self._suspects, _SUSPECT_PULL, usual),
        )

    def _focus(self, error: float) -> Floats:
        """Return weights that favor the good rows, as far as the table can spare the others."""
        rows = len(self._x) / self._width
        strength = min(1.0, rows / (_ROWS_FOR_FOCUS * error + 1e-9))
        if not self._auto or (self.is_wide and rows < _ROWS_FOR_TRAINING):
            strength = 0.0
        return np.asarray(self._survey.focus**strength)

    def _suits(self, form: Form, structure: Graph) -> bool:
        return structure != "mconvex" or not unsuited_to_mconvex(form, self._columns).any()

    def _learned(
        self,
        form: Form,
        structure: Graph,
        network: Network,
        history: History,
        parts: Parts | None = None,
    ) -> Learned:
        parts, held_out = parts or Parts(), self.folds[0]
        predicted = form.cost(parts.evaluate(network, form.inputs(self._x)))
        learned = Learned(network, form, structure, history, held_out, predicted, {}, parts)
        return replace(learned, rivals={learned.name: np.where(held_out, predicted, np.nan)})

    def _gathered(self, predictions: Sequence[Floats]) -> Floats:
        gathered = np.full(len(self._x), np.nan)
        for held_out, predicted in zip(self.folds, predictions, strict=False):
            gathered[held_out] = predicted
        return gathered


def unsuited_to_mconvex(form: Form, columns: Columns) -> Mask:
    """Mark the columns that reach the network as fractions, or over too wide a range."""
    span = np.ptp(form.inputs(np.array([columns.low, columns.high])), axis=0)
    return np.asarray(columns.varying & ~_whole_inputs(form, columns) | (span > WIDEST_MCONVEX))


def _whole_inputs(form: Form, columns: Columns) -> Mask:
    return np.asarray(columns.whole | np.isin(np.arange(len(columns.names)), list(form.ranked)))
