"""The Stackelberg-Littlestone dimension of each space that learning can reach.

    SL(V) = max_z  min_x  max_j  regret(x, j) + SL(V_j)

over contexts z, strategies x and types j, where V_j is what type j at z would leave of V. It is 0
if no context splits V. Spaces are solved smallest first, so each SL(V_j) is known when needed.
"""

from statistics import fmean

from postprint.core.checks import MAX_CEILING, check_count
from postprint.core.progress import progress
from ..options import MAX_STATES
from .search import GAP
from .version_space import Problem

# What `max_states` allows besides states: linear programs, and visits of a context in a state.
WORK_PER_STATE, VISITS_PER_STATE = 4, 150
_WORK_PER_RESPONSE = 0.06  # for each pair of types in each state: the low side of what parks take


class TooLargeError(Exception):
    """The dimension is out of reach. The message says why."""


class SLDimension:
    """Computes and remembers the dimension of spaces, in shares of the leader's range.

    Attributes:
        values: The dimension of each space that has been solved.
    """

    def __init__(self, problem: Problem, max_states: int) -> None:
        self._problem = problem
        self.max_states = check_count("max_states", max_states, most=MAX_CEILING)
        self.values: dict[int, float] = {}
        self._refused: dict[int, str] = {}

    def solve(self, space: int) -> float:
        """Return a space's dimension, or raise `TooLargeError`."""
        if space not in self.values and space not in self._refused:
            try:
                self._solve_all(self._reach(space))
            except TooLargeError as error:
                self._refused[space] = str(error)
        if space not in self.values:
            raise TooLargeError(self._refused[space])
        return self.values[space]

    def littlestone(self) -> dict[int, int]:
        """Return, for each solved space, the most wrong guesses of the type that can be forced."""
        depths: dict[int, int] = {}
        for space in sorted(self.values, key=int.bit_count):
            splits = (each.split(space).values() for each in self._problem.distinct)
            depths[space] = max(
                (1 + sorted(depths[part] for part in s)[-2] for s in splits if len(s) > 1),
                default=0,
            )
        return depths

    def _reach(self, start: int) -> list[int]:
        """List the unsolved spaces that can follow, smallest first. No program is solved."""
        contexts = self._problem.distinct
        parts = {part for each in contexts for part in each.parts.values()}
        visits = max(self.max_states, MAX_STATES) * VISITS_PER_STATE
        most = min(self.max_states, max(visits // len(contexts), 1))
        seen, waiting = {0, start}, [start]
        for space in waiting:
            new = {space & part for part in parts} - seen
            seen |= new
            waiting += [each for each in new if each not in self.values]
            if len(waiting) > most:
                among = f" on {len(contexts):,} contexts" if most < self.max_states else ""
                raise TooLargeError(f"learning can reach over {most:,} sets of hypotheses{among}")
        return sorted(waiting, key=lambda space: (space.bit_count(), space))

    def _solve_all(self, spaces: list[int]) -> None:
        model = self._problem.model
        foreseen = self._foresee_work(spaces)
        before, allowed = model.program.work, max(self.max_states, MAX_STATES) * WORK_PER_STATE
        if foreseen > allowed:
            raise TooLargeError("its linear programs would be too many")
        with progress("solving", len(spaces), unit="state") as advance:
            for done, space in enumerate(spaces):
                # Work that runs far ahead of progress is given up early.
                limit = before + allowed * min(0.25 + done / len(spaces), 1)
                self.values[space] = self._solve_one(space, limit)
                advance(1)

    def _foresee_work(self, spaces: list[int]) -> float:
        """Estimate it from the single-type optima. Every rule needs those, so they are free."""
        contexts = self._problem.distinct
        responses = fmean(len(type_.responses) for each in contexts for type_ in each.solver.alone)
        most = max(len(each.parts) for each in contexts)
        types = sum(min(size, most) for size in map(int.bit_count, spaces) if size > 1)
        return _WORK_PER_RESPONSE * responses * types * most

    def _solve_one(self, space: int, limit: float) -> float:
        if space.bit_count() == 1:
            return 0.0
        rounds, best = [], 0.0
        for each in self._problem.distinct:
            if len(split := each.split(space)) > 1:
                types, offsets = list(split), [self.values[part] for part in split.values()]
                best = max(best, *offsets)
                bound = each.solver.minimax_bound(types, offsets)
                rounds.append((bound, each.solver, types, offsets))
        for bound, solver, types, offsets in sorted(rounds, key=lambda each: -each[0]):
            if bound <= best + GAP:
                break
            found = solver.minimax(types, offsets, enough=best)
            if solver.program.work > limit or not found.is_proven:
                raise TooLargeError("its linear programs are too many, or too large")
            best = max(best, found.value)
        return best
