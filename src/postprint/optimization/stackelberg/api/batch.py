"""The leader that learns once, from a sample of rounds."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from postprint.core.errors import InputError
from postprint.core.files import PathLike
from postprint.core.progress import progress
from postprint.core.tables import TableLike
from ..algorithm.evidence import Belief, Evidence, Round, typed_round
from ..algorithm.rules import IsCostly, move_by_posterior, move_from_sample
from ..algorithm.search import GAP
from ..algorithm.version_space import Context
from ..files import leader_file, logs
from ..files.contexts import locate_all
from ..files.name_tables import is_table
from ..options import GAMMA, BatchOptions, BatchRule, ConflictRule, check_margin
from .game import Game
from .hypotheses import Hypotheses, join
from .plans import Plan, make_plan

_KIND = "stackelberg.batch"

Contexts = Iterable[object] | TableLike


class BatchLeader:
    """Keeps the hypotheses that fit a log, and plans for any context from them.

    Contexts are a list of names, or a table with `context` and, for new ones, the features.

    Args:
        game: The payoffs.
        hypotheses: The class, one of which is taken to be true.
        gamma: The regret that is acceptable, as a share of the leader's range of payoffs.
        rule: `minimax` always hedges between the possible types. `guarded` does so if that keeps
            regret within `gamma`, and otherwise plays against the type that most hypotheses expect.
            If the log shows errors, `weigh` replaces either by `posterior`.
        on_conflict: When a round contradicts every hypothesis, `weigh` takes the opponent to err,
            and plans against the hypotheses that are still likely. `error` refuses the round, and
            `best` keeps the hypotheses with the fewest mistakes.
        margin: As in `Game.solve`.
    """

    def __init__(
        self,
        game: Game,
        hypotheses: Hypotheses,
        gamma: float = GAMMA,
        rule: BatchRule = "guarded",
        on_conflict: ConflictRule = "weigh",
        *,
        margin: float | None = None,
    ) -> None:
        self._options = BatchOptions(gamma, rule, on_conflict)
        self._margin = check_margin(margin)
        self._game, self._problem = game, join(game, hypotheses)
        self._fitted: Evidence | None = None
        self._is_costly = IsCostly(self._options.gamma) if rule == "guarded" else None

    @property
    def remaining(self) -> list[str]:
        """The names of the hypotheses that are left, the likeliest first."""
        return list(self.weights)

    @property
    def weights(self) -> dict[str, float]:
        """The probability of each of those. They are equal on a clean log of types."""
        return self._belief().by_name(self._problem)

    def fit(self, contexts: Contexts, types: Iterable[object] | None = None) -> Self:
        """Learn afresh from contexts and their types. Without `types`, `contexts` is a log."""
        rounds = self._rounds(contexts, types)
        empty = Evidence.empty(self._problem)
        self._fitted = empty.after_all(self._problem, rounds, self._options.on_conflict)
        return self

    def predict(self, contexts: Contexts) -> list[Plan]:
        """Return a plan for each context. Its `rule` is `minimax`, `plurality` or `posterior`."""
        return self._plans(locate_all(self._problem, contexts))

    def score(self, contexts: Contexts, types: Iterable[object]) -> float:
        """Return the share of contexts whose regret is within `gamma`: 1 less the cut-off loss."""
        rounds = self._rounds(contexts, types)
        if not rounds or not all(each.is_typed for each in rounds):
            raise InputError("types: a score needs the type of each context, and at least one.")
        game, limit = self._game, (self._options.gamma + 10 * GAP) * self._problem.model.scale
        plans = self._plans([each.context for each in rounds])
        return sum(
            game.regret(plan, game.types[int(each.types.argmax())]) <= limit
            for plan, each in zip(plans, rounds, strict=True)
        ) / len(rounds)

    def save(self, path: PathLike) -> Path:
        """Write the game, the class and what has been learned."""
        options = {**vars(self._options), "margin": self._margin}
        return leader_file.save_leader(path, _KIND, self._problem, self._evidence, options)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read what `save` wrote."""
        with leader_file.open_leader(path, _KIND) as (game, hypotheses, evidence, options):
            leader = cls(Game(game), Hypotheses(hypotheses), **options)
        leader._fitted = evidence
        return leader

    @property
    def _evidence(self) -> Evidence:
        if self._fitted is None:
            raise InputError("this BatchLeader has seen no log. Call `fit` first.")
        return self._fitted

    def _belief(self) -> Belief:
        return self._evidence.belief(self._problem, self._options.on_conflict, is_ordered=False)

    def _rounds(self, contexts: Contexts, types: Iterable[object] | None) -> list[Round]:
        if types is None:
            if not is_table(contexts):
                raise InputError("types: a list of contexts needs them. Give one for each.")
            return logs.read_log(self._problem, contexts)
        located, types = locate_all(self._problem, contexts), list(types)
        if len(located) != len(types):
            raise InputError(
                f"types: found {len(types):,} for {len(located):,} contexts. Give one for each."
            )
        return [
            typed_round(self._problem, context, type_, f"row {row}")
            for row, (context, type_) in enumerate(zip(located, types, strict=True))
        ]

    def _plans(self, located: list[Context]) -> list[Plan]:
        model, margin, plans = self._problem.model, self._margin, []
        belief = self._belief()
        with progress("planning", len(located), unit="context") as advance:
            for each in located:
                if belief.error_rate is None:
                    move = move_from_sample(each, belief, self._is_costly)
                else:
                    move = move_by_posterior(each, belief, len(model.types))
                plans.append(
                    make_plan(model, each.solver, move, margin, context=each.name, belief=belief)
                )
                advance(1)
        return plans


def tally(leader: BatchLeader) -> dict[str, Any]:
    """Return what a fitted leader has seen, and the hypotheses that are left."""
    evidence, left = leader._evidence, leader.remaining
    return {
        "rounds": evidence.rounds,
        "conflicts": evidence.conflicts,
        "hypotheses_left": len(left),
        "remaining": left,
    }
