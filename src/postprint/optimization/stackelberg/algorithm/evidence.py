"""What a round shows, and what the rounds so far say about the hypotheses.

While some hypothesis fits every round, those that do are the version space, as in the paper. Once
none does, they are weighed by the models of noise.py.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import InputError, listing, warn
from postprint.core.text import quoted
from .noise import Exceptions, Tally, allowing_change, error_rate, find_exceptions
from .plans import check_allowed, check_strategy
from .version_space import Context, Problem, pack, unpack

_UNLIKELY = 0.02  # of the likeliest hypothesis's weight: one with less is not planned for
# The chance that the plan played was not the one logged: to 3 digits or more, and to fewer.
_DOUBT_IF_FINE, _DOUBT_IF_COARSE = 0.1, 0.5


@dataclass(frozen=True)
class Round:
    """What one round showed.

    Attributes:
        context: Where it was played.
        types: Those that could have come.
        log_chances: For each type, the log probability of what was seen: as its choice if it is
            among `types`, and otherwise as its error.
        is_typed: Whether the type itself was seen.
        place: Where the round is written, for errors.
        seen: What was seen, for errors.
    """

    context: Context
    types: Mask
    log_chances: Floats
    is_typed: bool
    place: str
    seen: str


def log_chance(choices: int) -> float:
    """Return the log probability that an error is one given wrong choice."""
    return -float(np.log(max(choices - 1, 1)))


def typed_round(problem: Problem, context: Context, type_: object, place: str) -> Round:
    """Return a round whose type was seen."""
    types = problem.model.types
    index = types.find(type_, place)
    seen = f"the type {quoted(types.all[index])}"
    fits = np.arange(len(types)) == index
    return Round(context, fits, np.where(fits, 0, log_chance(len(types))), True, place, seen)


def response_round(
    problem: Problem, context: Context, strategy: Floats, response: object, place: str
) -> Round:
    """Return a round in which only the response was seen.

    Good plans leave the follower nearly tied, and a log may round them. So a type is ruled out
    only if another response pays it more at every plan that rounds to this one. Still, a type that
    needs such an excuse is less likely than one that does not.
    """
    model, payoffs = problem.model, context.solver.payoffs
    index = model.responses.find(response, place)
    low, high = check_strategy(model, strategy, place)
    check_allowed(model, payoffs.allowed, strategy, place)
    fits = payoffs.could_choose(index, low, high)
    is_best = np.isfinite(payoffs.offers(strategy))
    choices = int(payoffs.responses.any(axis=0).sum())
    doubt = _DOUBT_IF_FINE if (high - low).max() < 2e-3 else _DOUBT_IF_COARSE
    chances = (1 - doubt) * is_best[:, index] / is_best.sum(axis=1) + doubt / choices
    seen = f"the response {quoted(model.responses.all[index])} to this plan"
    log_chances = np.where(fits, np.log(chances), log_chance(choices))
    return Round(context, fits, log_chances, False, place, seen)


@dataclass(frozen=True, eq=False)
class Belief:
    """The hypotheses to plan against.

    Attributes:
        space: Those that fit the log or, if the opponent errs, that are still likely.
        weights: Each one's probability, if the opponent errs or some type was not seen. Those
            outside `space` have none.
        error_rate: If it errs, the fitted share of rounds that no likely rule explains.
        stray_rate: The part of that share in which another type came.
        is_blind: Whether most rounds show only the response.
        exceptions: If it errs, the contexts whose own rounds speak against the likeliest rule.
        since: If the rule has changed, how many rounds came before that.
    """

    space: int
    weights: Floats | None = None
    error_rate: float | None = None
    stray_rate: float = 0.0
    is_blind: bool = False
    exceptions: Exceptions | None = None
    since: int = 0

    def votes(self, context: Context) -> dict[int, float]:
        """Return how much of the space expects each type, leaving out those that none does."""
        split = context.split(self.space)
        if self.weights is None:
            return {type_: part.bit_count() for type_, part in split.items()}
        shares = np.bincount(context.labels, self.weights)
        return {type_: float(shares[type_]) for type_ in split}

    def chances(self, context: Context, types: int) -> Floats:
        """Return the probability that each type comes, by a likely rule or against it."""
        votes, expected, found = self.votes(context), np.zeros(types), self.exceptions
        expected[list(votes)] = list(votes.values())
        often = np.ones(types) if found is None else found.strays + 1
        away = expected / np.maximum(often.sum() - often, 1)  # an error is any type but that one
        chances = (1 - self.stray_rate) * expected + self.stray_rate * often * (away.sum() - away)
        if found is not None and context.index is not None:
            chances += found.shares[context.index] * (found.own[context.index] - chances)
        return np.asarray(chances)

    def by_name(self, problem: Problem) -> dict[str, float]:
        """Return the probability of each hypothesis of the space, likeliest first."""
        names, weights = problem.hypotheses.names, self.weights
        if weights is None:
            weights = unpack(self.space, len(names)) / self.space.bit_count()
        order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        return {names[at]: float(weights[at]) for at in order}


@dataclass(frozen=True)
class Evidence:
    """The tallies of a log. Adding to them makes new ones, so a refused log changes nothing.

    Attributes:
        whole: Of each hypothesis, over all rounds.
        local: Of each type, over each listed context's rounds: `(contexts, types)`.
        paths: Of the likeliest sequence of rules that ends in each hypothesis.
        since: How many rounds came before each sequence's last change.
        rounds: All rounds.
        untyped: Those in which only the response was seen.
        conflicts: Those that none of the hypotheses then kept could explain.
    """

    whole: Tally
    local: Tally
    paths: Tally
    since: Integers
    rounds: int = 0
    untyped: int = 0
    conflicts: int = 0

    @classmethod
    def empty(cls, problem: Problem) -> "Evidence":
        """Return the tallies before any round."""
        none = Tally.zeros(len(problem.hypotheses))
        local = Tally.zeros(len(problem.listed), len(problem.model.types))
        return cls(none, local, none, np.zeros_like(none.mistakes))

    @property
    def space(self) -> int:
        """The hypotheses with the fewest mistakes."""
        return pack(self.whole.mistakes == self.whole.mistakes.min())

    @property
    def keeps_bound(self) -> bool:
        """Whether the regret bound's premises hold: types are seen, and a hypothesis is true."""
        return not (self.untyped or self.conflicts)

    def belief(self, problem: Problem, on_conflict: str, *, is_ordered: bool = True) -> Belief:
        """Return the hypotheses with the fewest mistakes, or weigh them if the log calls for it.

        Only rounds in the order of time can show that the rule has changed.
        """
        if on_conflict != "weigh" or self.keeps_bound:
            return Belief(self.space)
        is_whole = self.whole.mistakes == 0
        rate, is_blind = self._rate(self.whole.mistakes.min()), 2 * self.untyped >= self.rounds
        scores = self.whole.scores(rate)
        if not self.conflicts and scores[is_whole].max() == scores.max():  # no error shows
            weights = np.maximum(np.exp(scores - scores.max()), 1e-300) * is_whole
            return Belief(self.space, weights / weights.sum(), is_blind=is_blind)
        expected = problem.recode[problem.hypotheses.labels[scores.argmax()]].astype(np.int64)
        found = find_exceptions(self.local, expected, rate, is_typed=not self.untyped)
        steady = replace(self._weighed(scores, rate), exceptions=found)
        last = int(self.paths.scores(self._rate(self.paths.mistakes.min())).argmax())
        if not is_ordered or not self.since[last]:
            return steady
        new_rate = self._rate(self.paths.mistakes[last])
        new_scores = self.paths.scores(new_rate)
        odds = new_scores[last] - scores.max() + self.rounds * np.log((1 - new_rate) / (1 - rate))
        if odds <= max(found.gain, 0):
            return steady
        return replace(self._weighed(new_scores, new_rate), since=int(self.since[last]))

    def _rate(self, mistakes: int) -> float:
        choices = 2 if self.untyped else self.local.mistakes.shape[1]
        return error_rate(int(mistakes), self.rounds, choices)

    def _weighed(self, scores: Floats, rate: float) -> Belief:
        weights, untyped = np.exp(scores - scores.max()), self.untyped / self.rounds
        weights[weights < _UNLIKELY] = 0
        space = pack(weights > 0)
        return Belief(space, weights / weights.sum(), rate, rate * (1 - untyped), untyped >= 0.5)

    def after(self, problem: Problem, seen: Round, on_conflict: str) -> "Evidence":
        """Return the tally with one more round."""
        later = self.counting(seen)
        is_conflict = later.conflicts > self.conflicts
        if is_conflict and on_conflict == "error":
            raise InputError(
                f"{self._contradiction(problem, seen)}\nCorrect the row, widen the class, or give "
                '`on_conflict="weigh"` to allow for an opponent who errs.'
            )
        if is_conflict and not self.conflicts:
            sequel = (
                "So the opponent is taken to err, hypotheses are weighed by how well they fit"
                if on_conflict == "weigh"
                else "Those with the fewest mistakes are kept"
            )
            warn(
                "log_conflict",
                f"{self._contradiction(problem, seen)} {sequel}, and the regret bound does not "
                "apply.",
            )
        if not seen.is_typed and not self.untyped:
            warn(
                "types_unseen",
                f"{seen.place}: the response was seen, but not the type. Hypotheses are "
                "judged by whether they explain it, and the regret bound does not apply.",
            )
        return later

    def counting(self, seen: Round) -> "Evidence":
        """Return the same, with no refusal and no warning."""
        labels, local = seen.context.labels, self.local
        shown = ~seen.types[labels], seen.log_chances[labels]
        whole = self.whole.adding(*shown)
        if seen.context.index is not None:
            local = local.adding(~seen.types, seen.log_chances, seen.context.index)
        later = Evidence(
            whole=whole,
            local=local,
            paths=self.paths.adding(*shown) if self.conflicts else whole,
            since=self.since,
            rounds=self.rounds + 1,
            untyped=self.untyped + (not seen.is_typed),
            conflicts=self.conflicts + bool(whole.mistakes.min() > self.whole.mistakes.min()),
        )
        if not later.conflicts:
            return later
        paths, changed = allowing_change(later.paths, later._rate(later.paths.mistakes.min()))
        return replace(later, paths=paths, since=np.where(changed, later.rounds, self.since))

    def after_all(self, problem: Problem, rounds: Iterable[Round], on_conflict: str) -> "Evidence":
        """Return the tally with several more rounds."""
        evidence = self
        for seen in rounds:
            evidence = evidence.after(problem, seen, on_conflict)
        return evidence

    def _contradiction(self, problem: Problem, seen: Round) -> str:
        names = problem.model.types.all
        expected = listing(names[type_] for type_ in seen.context.split(self.space))
        cause = f"those left expect {expected}" if seen.types.any() else "no type would choose it"
        return (
            f"{seen.place}: {seen.seen} in the context {quoted(seen.context.name)} contradicts "
            f"every hypothesis: {cause}."
        )
