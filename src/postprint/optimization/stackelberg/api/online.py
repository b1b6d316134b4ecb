"""The leader that learns round by round."""

from pathlib import Path
from typing import Self

from postprint.core.errors import InputError, check_choice
from postprint.core.files import PathLike
from postprint.core.tables import TableLike
from postprint.optimization.stackelberg.algorithm.evidence import ON_CONFLICT, Evidence
from postprint.optimization.stackelberg.algorithm.plans import Plan
from postprint.optimization.stackelberg.algorithm.rules import move_online
from postprint.optimization.stackelberg.algorithm.sl_dimension import MAX_STATES, Recursion
from postprint.optimization.stackelberg.algorithm.strategies import Strategy, as_strategy
from postprint.optimization.stackelberg.algorithm.version_space import Setting
from postprint.optimization.stackelberg.api.game import Game
from postprint.optimization.stackelberg.api.hypotheses import Hypotheses
from postprint.optimization.stackelberg.files import leader_file, logs

_KIND = "stackelberg.online"
_RULES = ("auto", "ssoa", "halving", "myopic")


class OnlineLeader:
    """Plans each round, and then learns from who came.

    Args:
        game: The payoffs.
        hypotheses: The class, one of which is taken to be true.
        rule: `ssoa` has the least worst-case total regret. `halving` has a looser bound, and
            suits a class of any size. `myopic` minds only this round, and has no bound. `auto`
            is `ssoa` whenever the hypotheses left allow it, and otherwise `halving`.
        on_conflict: When a round contradicts every hypothesis, `error` refuses it, and `best`
            keeps the hypotheses with the fewest mistakes.
        max_states: The most sets of hypotheses that `ssoa` may solve.

    Examples:
        >>> game = Game.from_matrices([[1, 0], [0, 1]], {"a": [[1, 0]] * 2, "b": [[0, 1]] * 2})
        >>> seasons = {"context": ["dry", "wet"], "rain": [0, 9]}
        >>> leader = OnlineLeader(game, Hypotheses.stumps(seasons, game.types))
        >>> leader.act("dry").regret_bound
        1.0
        >>> leader.observe("dry", "b")
        >>> leader.act("dry").strategy, leader.act("dry").regret_bound
        ({'0': 0.0, '1': 1.0}, 0.5)
    """

    def __init__(
        self,
        game: Game,
        hypotheses: Hypotheses,
        rule: str = "auto",
        on_conflict: str = "error",
        *,
        max_states: int = MAX_STATES,
    ) -> None:
        check_choice("rule", rule, _RULES)
        check_choice("on_conflict", on_conflict, ON_CONFLICT)
        self._rule, self._on_conflict = rule, on_conflict
        self._setting = Setting(game, hypotheses)
        self._recursion = Recursion(self._setting, max_states)
        self._evidence = Evidence.empty(self._setting)

    @property
    def remaining(self) -> list[str]:
        """The names of the hypotheses that are left."""
        return self._evidence.kept(self._setting)

    def act(self, context: object) -> Plan:
        """Return the plan for a context: a name, or a mapping of `context` and the features."""
        setting, space = self._setting, self._evidence.space
        situation = setting.locate(context)
        move = move_online(self._rule, setting, self._recursion, situation, space)
        return setting.model.plan(
            situation.solver,
            move.strategy,
            list(situation.split(space)),
            rule=move.rule,
            context=situation.name,
            hypotheses_left=space.bit_count(),
            regret_bound=move.bound if self._evidence.keeps_bound else None,
        )

    def observe(
        self,
        context: object,
        type: object = None,
        *,
        plan: Strategy | None = None,
        response: object = None,
    ) -> None:
        """Learn from one round: from its type, or else from the response to the plan played.

        Args:
            context: As in `act`.
            type: Who came.
            plan: The `Plan` that was played, or its probabilities, which may be rounded.
            response: The target attacked, or the follower's action. Once a round has only this,
                plans have no `regret_bound`.
        """
        setting, place = self._setting, f"round {self._evidence.rounds + 1}"
        situation = setting.locate(context)
        if type is not None:
            seen = logs.typed_round(setting, situation, type, place)
        elif plan is not None and response is not None:
            strategy = as_strategy(setting.model, plan)
            seen = logs.response_round(setting, situation, strategy, response, place)
        else:
            raise InputError(f"{place}: nothing was seen. Give the type, or plan= and response=.")
        self._evidence = self._evidence.after(setting, seen, self._on_conflict)

    def observe_log(self, log: TableLike) -> None:
        """Learn from each row of a path or a DataFrame. If one is refused, none is taken."""
        rounds = logs.read_log(self._setting, log)
        self._evidence = self._evidence.after_all(self._setting, rounds, self._on_conflict)

    def save(self, path: PathLike) -> Path:
        """Write the game, the class and what has been learned."""
        options = {
            "rule": self._rule,
            "on_conflict": self._on_conflict,
            "max_states": self._recursion.max_states,
        }
        return leader_file.save_leader(path, _KIND, self._setting, self._evidence, options)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read what `save` wrote."""
        with leader_file.open_leader(path, _KIND) as (game, hypotheses, evidence, options):
            leader = cls(game, hypotheses, **options)
        leader._evidence = evidence
        return leader
