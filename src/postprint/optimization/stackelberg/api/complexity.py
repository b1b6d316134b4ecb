"""How hard a class is to learn in a game, beside how hard it is to classify."""

import math

from postprint.core.errors import warn
from ..algorithm.shattering import Dimensions, largest_shattered, list_choices
from ..algorithm.sl_dimension import SLDimension, TooLargeError
from ..options import GAMMA, MAX_STATES, check_gamma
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
