"""Replay a log, to see what each rule would have lost."""

from pathlib import Path
from typing import get_args

from postprint.core.errors import check_choice
from postprint.core.files import PathLike
from postprint.core.tables import TableLike
from ..algorithm.hindsight import ReplayRecord, replay_rounds
from ..algorithm.sl_dimension import SLDimension
from ..display.plots import save_replay_plot
from ..files.logs import read_log
from ..options import MAX_STATES, ConflictRule
from .game import Game
from .hypotheses import Hypotheses, join


class Replay(ReplayRecord):
    """What each rule would have lost on a log, in the leader's units.

    Attributes:
        rounds: The rows that showed a type or a response.
        regret_by_rule: The totals of `ssoa` (if the class allows it), `halving`, `myopic`, and
            `plurality`, which trusts the type that most hypotheses expect.
        regret_bound: What the first of those rules promised, or `None` if that does not apply.
        conflicts: The rounds that contradicted every hypothesis then kept.
        regrets: Each rule's regret in each round.
    """

    def plot(self, path: PathLike) -> Path:
        """Draw each rule's running total, under the bound."""
        return save_replay_plot(self, path)


def replay(
    game: Game,
    hypotheses: Hypotheses,
    log: TableLike,
    *,
    on_conflict: str = "error",
    max_states: int = MAX_STATES,
) -> Replay:
    """Let each rule plan every round of a log from the rounds before it.

    A round that shows only a response is charged at the worst type that fits it and the whole log.

    Args:
        game: The payoffs.
        hypotheses: The class.
        log: A path or a DataFrame.
        on_conflict: As in `OnlineLeader`.
        max_states: As in `OnlineLeader`.
    """
    check_choice("on_conflict", on_conflict, get_args(ConflictRule))
    problem = join(game, hypotheses)
    dimension, rounds = SLDimension(problem, max_states), read_log(problem, log)
    return Replay(**vars(replay_rounds(problem, dimension, rounds, on_conflict)))
