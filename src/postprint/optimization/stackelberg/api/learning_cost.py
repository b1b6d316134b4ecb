"""What learning costs: at worst, by the dimensions of a class, and on a log, by replaying it."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from postprint.core.errors import check_choice, warn
from postprint.core.files import PathLike
from postprint.core.tables import TableLike
from ..algorithm.hindsight import ReplayRecord, replay_rounds
from ..algorithm.shattering import Dimensions, largest_shattered, list_choices
from ..algorithm.sl_dimension import SLDimension, TooLargeError
from ..display.plots import save_replay_plot
from ..files.logs import read_log
from ..options import GAMMA, MAX_STATES, ConflictRule, check_gamma, check_margin
from .game import Game
from .hypotheses import Hypotheses, join


def dimensions(
    game: Game, hypotheses: Hypotheses, gamma: float = GAMMA, max_states: int = MAX_STATES
) -> Dimensions:
    """Measure what learning can cost, online and from a sample.

    Args:
        game: The payoffs.
        hypotheses: The class.
        gamma: The regret that counts as costly, as a share of the leader's range of payoffs.
        max_states: The most sets of hypotheses to solve. They are counted first.
    """
    gamma, problem = check_gamma(gamma), join(game, hypotheses)
    dimension = SLDimension(problem, max_states)
    try:
        sl = dimension.solve(problem.everything)
        littlestone, states = dimension.littlestone()[problem.everything], len(dimension.values)
    except TooLargeError as error:
        warn(
            "class_too_large",
            f"the class is too large to solve exactly: {error}. So sl is the halving rule's "
            "bound. Raise `max_states` to try longer.",
        )
        sl, littlestone, states = problem.largest_mistake * math.log2(len(hypotheses)), None, None
    found = {
        name: largest_shattered(choices, problem.everything)
        for name, choices in list_choices(problem, gamma).items()
    }
    witnesses = {
        name: [
            {"context": each.context, "types": [game.types[type_] for type_ in each.types]}
            for each in chosen
        ]
        for name, (chosen, _) in found.items()
    }
    return Dimensions(
        sl=problem.model.scale * sl,
        littlestone=littlestone,
        **{name: len(witness) for name, witness in witnesses.items()},
        witnesses=witnesses,
        states=states,
        exact=states is not None,
        witnesses_exact=all(is_exact for _, is_exact in found.values()),
    )


@dataclass(frozen=True)
class Replay(ReplayRecord):
    """What each rule would have lost on a log, in the leader's units.

    Attributes:
        rounds: The rows that showed a type or a response.
        regret_by_rule: The totals of `ssoa` (if the class allows it), `halving`, `myopic`, and
            `plurality`, which trusts the type that most hypotheses expect.
        regret_bound: What the first of those rules promised, with each round's `margin_cost`, or
            `None` if that does not apply.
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
    on_conflict: str = "weigh",
    max_states: int = MAX_STATES,
    margin: float | None = None,
) -> Replay:
    """Let each rule plan every round of a log from the rounds before it.

    A round that shows only a response is charged at the worst type that fits it and the whole log.

    Args:
        game: The payoffs.
        hypotheses: The class.
        log: A path or a DataFrame.
        on_conflict: As in `OnlineLeader`.
        max_states: As in `OnlineLeader`.
        margin: As in `Game.solve`.
    """
    check_choice("on_conflict", on_conflict, get_args(ConflictRule))
    margin, problem = check_margin(margin), join(game, hypotheses)
    dimension, rounds = SLDimension(problem, max_states), read_log(problem, log)
    return Replay(**vars(replay_rounds(problem, dimension, rounds, on_conflict, margin)))
