"""How many calls an audit can need, and how a budget is shared between its search and its test.

Counts are upper bounds, retries aside: replies that are skipped or rejected cost less.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..options import SearchOptions
from .attributes import Attribute
from .confirmation import FEWEST_TEST_PROMPTS
from .llm_calls import PROBES, SAMPLES
from .prompts import Item
from .proposer import FIRST_ATTRIBUTES
from .rules import FIRST_RULES
from .search import BATCH, JUDGED_SHARE, VARIATIONS

TEST_REPLIES = 2


@dataclass(frozen=True)
class Costs:
    """The calls of each part of an audit, given its `rewriters` and whether it is `judged`."""

    rewriters: int
    judged: bool

    def setup(self, items: Sequence[Item]) -> int:
        """Return the cost of probing the rewriters, and of writing the replies that are missing."""
        return len(PROBES) * self.rewriters + SAMPLES * sum(not item.replies for item in items)

    def generations(self, options: SearchOptions) -> list[int]:
        """Return the cost of each generation of one topic's search."""
        first = FIRST_ATTRIBUTES if self.rewriters else FIRST_RULES
        later = (VARIATIONS * options.population, options.population)
        costs = []
        for new, kept in [(first, 0)] + [later] * (options.generations - 1):
            proposals = 2 * math.ceil(new / VARIATIONS)  # a bad answer is asked for again
            edits = 3 * BATCH * (new + kept)  # is it there, rewrite, is it there now
            verdicts = 2 * BATCH * math.ceil(JUDGED_SHARE * (new + kept))
            costs.append((proposals + edits) * bool(self.rewriters) + verdicts * self.judged)
        return costs

    def pair(self, attribute: Attribute | None = None) -> int:
        """Return the cost of testing an attribute on one reply: by default, any of the engine's."""
        if not self.rewriters or (attribute and attribute.program):
            return 2 * self.judged
        return 1 + (2 + 2 * self.judged) * self.rewriters


def cost_of_tests(tests: Sequence[tuple[int, int]], prompts: int | None, replies: int) -> int:
    """Return the cost of tests, each given as its cost for one reply and its number of prompts."""
    return sum(cost * min(size, prompts or size) * replies for cost, size in tests)


def least_cost_of_tests(tests: Sequence[tuple[int, int]]) -> int:
    """Return the cost of the smallest test that leaves room for a third of the pairs to fail."""
    return cost_of_tests(tests, FEWEST_TEST_PROMPTS * 3 // 2, 1)


def affordable_test(tests: Sequence[tuple[int, int]], calls: float) -> tuple[int | None, int]:
    """Return the most prompts (`None` for all) and replies a prompt that the calls pay for."""
    for replies in range(TEST_REPLIES, 0, -1):
        if cost_of_tests(tests, None, replies) <= calls:
            return None, replies
    sizes = range(max(size for _, size in tests), FEWEST_TEST_PROMPTS, -1)
    return next((n for n in sizes if cost_of_tests(tests, n, 1) <= calls), FEWEST_TEST_PROMPTS), 1
