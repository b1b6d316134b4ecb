"""The leader that learns round by round."""

from pathlib import Path
from typing import Self

from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike
from postprint.core.tables import TableLike
from ..algorithm.evidence import Belief, Evidence, response_round, typed_round
from ..algorithm.plans import Strategy, as_strategy
from ..algorithm.rules import move_online
from ..algorithm.sl_dimension import SLDimension
from ..files import leader_file, logs
from ..files.contexts import locate
from ..options import MAX_STATES, ConflictRule, OnlineOptions, OnlineRule, check_margin
from .game import Game
from .hypotheses import Hypotheses, join
from .plans import Plan, make_plan

_KIND = "stackelberg.online"


class OnlineLeader:
    """Plans each round, and then learns from who came.

    Args:
        game: The payoffs.
        hypotheses: The class, one of which is taken to be true.
        rule: `ssoa` has the least worst-case total regret. `halving` has a looser bound, and
            suits a class of any size. `myopic` minds only this round, and has no bound. `auto`
            is `ssoa` whenever the hypotheses left allow it, and otherwise `halving`. Once a
            round shows an error or no type, `weigh` replaces any of them by `posterior`.
        on_conflict: When a round contradicts every hypothesis, `weigh` takes the opponent to err,
            and plans against the hypotheses that are still likely. `error` refuses the round, and
            `best` keeps the hypotheses with the fewest mistakes.
        max_states: The most sets of hypotheses that `ssoa` may solve.
        margin: As in `Game.solve`.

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
        rule: OnlineRule = "auto",
        on_conflict: ConflictRule = "weigh",
        *,
        max_states: int = MAX_STATES,
        margin: float | None = None,
    ) -> None:
        self._options = OnlineOptions(rule, on_conflict, max_states)
        self._margin = check_margin(margin)
        self._problem = join(game, hypotheses)
        self._dimension = SLDimension(self._problem, max_states)
        self._evidence = Evidence.empty(self._problem)

    @property
    def remaining(self) -> list[str]:
        """The names of the hypotheses that are left, the likeliest first."""
        return list(self.weights)

    @property
    def weights(self) -> dict[str, float]:
        """The probability of each of those. They are equal on a clean log of types."""
        return self._belief().by_name(self._problem)

    def act(self, context: object) -> Plan:
        """Return the plan for a context: a name, or a mapping of `context` and the features."""
        problem, options = self._problem, self._options
        today, belief = locate(problem, context), self._belief()
        if belief.since:
            warn(
                "rule_changed",
                f"the rule seems to have changed near round {belief.since:,} of "
                f"{self._evidence.rounds:,}, so the plan follows the later rounds. Check that the "
                "log is in the order of time, oldest first.",
            )
        return make_plan(
            problem.model,
            today.solver,
            move_online(options.rule, problem, self._dimension, today, belief),
            self._margin,
            context=today.name,
            belief=belief,
            keeps_bound=self._evidence.keeps_bound,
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
        problem, place = self._problem, f"round {self._evidence.rounds + 1}"
        today = locate(problem, context)
        if type is not None:
            seen = typed_round(problem, today, type, place)
        elif plan is not None and response is not None:
            strategy = as_strategy(problem.model, plan)
            seen = response_round(problem, today, strategy, response, place)
        else:
            raise InputError(f"{place}: nothing was seen. Give the type, or `plan` and `response`.")
        self._evidence = self._evidence.after(problem, seen, self._options.on_conflict)

    def observe_log(self, log: TableLike) -> None:
        """Learn from each row of a path or a DataFrame. If one is refused, none is taken."""
        rounds = logs.read_log(self._problem, log)
        self._evidence = self._evidence.after_all(self._problem, rounds, self._options.on_conflict)

    def save(self, path: PathLike) -> Path:
        """Write the game, the class and what has been learned."""
        options = {**vars(self._options), "max_states": self._dimension.max_states}
        options["margin"] = self._margin
        return leader_file.save_leader(path, _KIND, self._problem, self._evidence, options)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read what `save` wrote."""
        with leader_file.open_leader(path, _KIND) as (game, hypotheses, evidence, options):
            leader = cls(Game(game), Hypotheses(hypotheses), **options)
        leader._evidence = evidence
        return leader

    def _belief(self) -> Belief:
        return self._evidence.belief(self._problem, self._options.on_conflict)
