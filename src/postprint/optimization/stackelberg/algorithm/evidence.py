"""What a round shows, and what the rounds so far say about the hypotheses.

While some hypothesis fits every round, those that do are the version space, as in the paper. Once
none does, the opponent is taken to err: in a share `e` of rounds, what is seen is random. Then

    weight(h) = (e / (1 - e)) ^ mistakes(h) * product of P(round | h, whether it erred)

where `e` is fitted as the best hypothesis's share of mistakes.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import InputError, listing, warn
from postprint.core.text import quoted
from .plans import check_allowed, check_strategy
from .version_space import Context, Problem, pack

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
    """

    space: int
    weights: Floats | None = None
    error_rate: float | None = None
    stray_rate: float = 0.0
    is_blind: bool = False

    def votes(self, context: Context) -> dict[int, float]:
        """Return how much of the space expects each type, leaving out those that none does."""
        split = context.split(self.space)
        if self.weights is None:
            return {type_: part.bit_count() for type_, part in split.items()}
        shares = np.bincount(context.labels, self.weights)
        return {type_: float(shares[type_]) for type_ in split}


@dataclass(frozen=True)
class Evidence:
    """A tally of rounds. Adding to it makes a new one, so a refused log changes nothing.

    Attributes:
        mistakes: How many rounds each hypothesis fails to explain.
        log_chances: The sum of the rounds' own, for each hypothesis.
        rounds: All rounds.
        untyped: Those in which only the response was seen.
        conflicts: Those that none of the hypotheses then kept could explain.
    """

    mistakes: Integers
    log_chances: Floats
    rounds: int = 0
    untyped: int = 0
    conflicts: int = 0

    @classmethod
    def empty(cls, problem: Problem) -> "Evidence":
        """Return the tally before any round."""
        return cls(np.zeros(len(problem.hypotheses), np.int64), np.zeros(len(problem.hypotheses)))

    @property
    def space(self) -> int:
        """The hypotheses with the fewest mistakes."""
        return pack(self.mistakes == self.mistakes.min())

    @property
    def keeps_bound(self) -> bool:
        """Whether the regret bound's premises hold: types are seen, and a hypothesis is true."""
        return not (self.untyped or self.conflicts)

    def belief(self, problem: Problem, on_conflict: str) -> Belief:
        """Return the hypotheses with the fewest mistakes, or weigh them if the log calls for it."""
        if on_conflict != "weigh" or self.keeps_bound:
            return Belief(self.space)
        # Errors no rarer than a blind guess's would make mistakes count in a hypothesis's favor.
        choices = 2 if self.untyped else max(len(problem.model.types), 2)
        rate = min((int(self.mistakes.min()) + 1) / (self.rounds + 4), 0.95 * (1 - 1 / choices))
        scores = self.log_chances + self.mistakes * np.log(rate / (1 - rate))
        weights, is_blind = np.exp(scores - scores.max()), 2 * self.untyped >= self.rounds
        if not self.conflicts and weights[self.mistakes == 0].max() == 1:  # no error shows
            weights = np.maximum(weights, 1e-300) * (self.mistakes == 0)
            return Belief(self.space, weights / weights.sum(), is_blind=is_blind)
        weights[weights < _UNLIKELY] = 0
        stray_rate = rate * (1 - self.untyped / self.rounds)
        return Belief(pack(weights > 0), weights / weights.sum(), rate, stray_rate, is_blind)

    def kept(self, problem: Problem, on_conflict: str) -> dict[str, float]:
        """Return the probability of each hypothesis that is planned against, likeliest first."""
        weights = self.belief(problem, on_conflict).weights
        if weights is None:
            is_kept = self.mistakes == self.mistakes.min()
            weights = is_kept / is_kept.sum()
        order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        return {problem.hypotheses.names[at]: float(weights[at]) for at in order}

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
        mistakes = self.mistakes + ~seen.types[seen.context.labels]
        return Evidence(
            mistakes=mistakes,
            log_chances=self.log_chances + seen.log_chances[seen.context.labels],
            rounds=self.rounds + 1,
            untyped=self.untyped + (not seen.is_typed),
            conflicts=self.conflicts + bool(mistakes.min() > self.mistakes.min()),
        )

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
