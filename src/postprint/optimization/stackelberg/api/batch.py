"""The leader that learns once, from a sample of rounds."""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from postprint.core.errors import InputError, check_choice
from postprint.core.files import PathLike
from postprint.core.progress import progress
from postprint.core.tables import TableLike
from postprint.optimization.stackelberg.algorithm.evidence import ON_CONFLICT, Evidence
from postprint.optimization.stackelberg.algorithm.names import is_table
from postprint.optimization.stackelberg.algorithm.plans import Plan
from postprint.optimization.stackelberg.algorithm.rules import Move, move_by_plurality
from postprint.optimization.stackelberg.algorithm.search import GAP, Solver
from postprint.optimization.stackelberg.algorithm.version_space import Setting, Situation
from postprint.optimization.stackelberg.api.complexity import check_gamma
from postprint.optimization.stackelberg.api.game import Game
from postprint.optimization.stackelberg.api.hypotheses import Hypotheses
from postprint.optimization.stackelberg.files import leader_file, logs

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
        on_conflict: When the log contradicts every hypothesis, `error` refuses it, and `best`
            keeps the hypotheses with the fewest mistakes.
    """

    def __init__(
        self,
        game: Game,
        hypotheses: Hypotheses,
        gamma: float = 0.05,
        rule: str = "guarded",
        on_conflict: str = "error",
    ) -> None:
        check_choice("rule", rule, ("guarded", "minimax"))
        check_choice("on_conflict", on_conflict, ON_CONFLICT)
        self._gamma, self._rule, self._on_conflict = check_gamma(gamma), rule, on_conflict
        self._setting = Setting(game, hypotheses)
        self._fitted: Evidence | None = None
        self._is_costly: dict[tuple[Solver, tuple[int, ...]], bool] = {}

    @property
    def remaining(self) -> list[str]:
        """The names of the hypotheses that fit the log."""
        return self._evidence.kept(self._setting)

    def fit(self, contexts: Contexts, types: Iterable[object] | None = None) -> Self:
        """Learn afresh from contexts and their types. Without `types`, `contexts` is a log."""
        rounds = self._rounds(contexts, types)
        empty = Evidence.empty(self._setting)
        self._fitted = empty.after_all(self._setting, rounds, self._on_conflict)
        return self

    def predict(self, contexts: Contexts) -> list[Plan]:
        """Return a plan for each context. Its `rule` is `minimax` or `plurality`."""
        return self._plans(self._setting.locate_all(contexts))

    def score(self, contexts: Contexts, types: Iterable[object]) -> float:
        """Return the share of contexts whose regret is within `gamma`: 1 less the cut-off loss."""
        rounds = self._rounds(contexts, types)
        if not rounds or not all(each.is_typed for each in rounds):
            raise InputError("types: a score needs the type of each context, and at least one.")
        game, limit = self._setting.game, (self._gamma + 10 * GAP) * self._setting.model.scale
        plans = self._plans([each.situation for each in rounds])
        return sum(
            game.regret(plan, game.types[int(each.types.argmax())]) <= limit
            for plan, each in zip(plans, rounds, strict=True)
        ) / len(rounds)

    def save(self, path: PathLike) -> Path:
        """Write the game, the class and what has been learned."""
        options = {"gamma": self._gamma, "rule": self._rule, "on_conflict": self._on_conflict}
        return leader_file.save_leader(path, _KIND, self._setting, self._evidence, options)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read what `save` wrote."""
        with leader_file.open_leader(path, _KIND) as (game, hypotheses, evidence, options):
            leader = cls(game, hypotheses, **options)
        leader._fitted = evidence
        return leader

    @property
    def _evidence(self) -> Evidence:
        if self._fitted is None:
            raise InputError("this BatchLeader has seen no log. Call `fit` first.")
        return self._fitted

    def _rounds(self, contexts: Contexts, types: Iterable[object] | None) -> list[logs.Round]:
        if types is None:
            if not is_table(contexts):
                raise InputError("types: a list of contexts needs them. Give one for each.")
            return logs.read_log(self._setting, contexts)
        situations, types = self._setting.locate_all(contexts), list(types)
        if len(situations) != len(types):
            raise InputError(
                f"types: found {len(types):,} for {len(situations):,} contexts. Give one for each."
            )
        return [
            logs.typed_round(self._setting, situation, type_, f"row {row}")
            for row, (situation, type_) in enumerate(zip(situations, types, strict=True))
        ]

    def _plans(self, situations: list[Situation]) -> list[Plan]:
        space, plans = self._evidence.space, []
        with progress("planning", len(situations), unit="context") as advance:
            for each in situations:
                move = self._move(each, space)
                plans.append(
                    self._setting.model.plan(
                        each.solver,
                        move.strategy,
                        list(each.split(space)),
                        rule=move.rule,
                        context=each.name,
                        hypotheses_left=space.bit_count(),
                    )
                )
                advance(1)
        return plans

    def _move(self, situation: Situation, space: int) -> Move:
        solver, types = key = situation.solver, tuple(situation.split(space))
        if self._rule == "guarded":
            if key not in self._is_costly:
                self._is_costly[key] = solver.exceeds(types, self._gamma)
            if self._is_costly[key]:
                return move_by_plurality(situation, space)
        return Move(solver.minimax(types).strategy, "minimax")
