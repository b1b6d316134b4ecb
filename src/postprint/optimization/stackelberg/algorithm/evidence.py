"""What a round shows, and what the rounds so far say about the hypotheses."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.errors import InputError, listing, warn
from postprint.core.text import quoted
from .plans import check_strategy
from .version_space import Context, Problem, pack


@dataclass(frozen=True)
class Round:
    """What one round showed.

    Attributes:
        context: Where it was played.
        types: Those that could have come.
        is_typed: Whether the type itself was seen.
        place: Where the round is written, for errors.
        seen: What was seen, for errors.
    """

    context: Context
    types: Mask
    is_typed: bool
    place: str
    seen: str


def typed_round(problem: Problem, context: Context, type_: object, place: str) -> Round:
    """Return a round whose type was seen."""
    types = problem.model.types
    index = types.find(type_, place)
    seen = f"the type {quoted(types.all[index])}"
    return Round(context, np.arange(len(types)) == index, True, place, seen)


def response_round(
    problem: Problem, context: Context, strategy: Floats, response: object, place: str
) -> Round:
    """Return a round in which only the response was seen.

    Optimal plans leave the follower tied, and rounding breaks ties at random. So a type is ruled
    out only if another response pays it more at every plan that rounds to this one.
    """
    model = problem.model
    index = model.responses.find(response, place)
    types = context.solver.payoffs.could_choose(index, *check_strategy(model, strategy, place))
    seen = f"the response {quoted(model.responses.all[index])} to this plan"
    return Round(context, types, False, place, seen)


@dataclass(frozen=True)
class Evidence:
    """A tally of rounds. Adding to it makes a new one, so a refused log changes nothing.

    Attributes:
        mistakes: How many rounds each hypothesis fails to explain.
        rounds: All rounds.
        untyped: Those in which only the response was seen.
        conflicts: Those that none of the hypotheses then kept could explain.
    """

    mistakes: Integers
    rounds: int = 0
    untyped: int = 0
    conflicts: int = 0

    @classmethod
    def empty(cls, problem: Problem) -> "Evidence":
        """Return the tally before any round."""
        return cls(np.zeros(len(problem.hypotheses), dtype=np.int64))

    @property
    def space(self) -> int:
        """The hypotheses with the fewest mistakes."""
        return pack(self.mistakes == self.mistakes.min())

    @property
    def keeps_bound(self) -> bool:
        """Whether the regret bound's premises hold: types are seen, and a hypothesis is true."""
        return not (self.untyped or self.conflicts)

    def kept(self, problem: Problem) -> list[str]:
        """Return the names of the hypotheses with the fewest mistakes."""
        names = problem.hypotheses.names
        return [names[at] for at in np.flatnonzero(self.mistakes == self.mistakes.min())]

    def after(self, problem: Problem, seen: Round, on_conflict: str) -> "Evidence":
        """Return the tally with one more round."""
        mistakes = self.mistakes + ~seen.types[seen.context.labels]
        is_conflict = bool(mistakes.min() > self.mistakes.min())
        if is_conflict and on_conflict == "error":
            raise InputError(
                f"{self._contradiction(problem, seen)}\nCorrect the row, widen the class, or give "
                '`on_conflict="best"` to keep the hypotheses with the fewest mistakes.'
            )
        if is_conflict and not self.conflicts:
            warn(
                "log_conflict",
                f"{self._contradiction(problem, seen)} Those with the fewest mistakes are kept, "
                "and the regret bound does not apply.",
            )
        if not seen.is_typed and not self.untyped:
            warn(
                "types_unseen",
                f"{seen.place}: the response was seen, but not the type. The hypotheses that "
                "explain it are kept, and the regret bound does not apply.",
            )
        return replace(
            self,
            mistakes=mistakes,
            rounds=self.rounds + 1,
            untyped=self.untyped + (not seen.is_typed),
            conflicts=self.conflicts + is_conflict,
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
