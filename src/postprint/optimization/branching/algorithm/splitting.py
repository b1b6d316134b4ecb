"""Which problems the search sees, and which are held out for the test."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from postprint.core.errors import warn
from .evaluation import Evaluation, Evaluator, Instance
from .formula import builtin

TRAIN_SIZE, VALIDATION_SIZE, FEWEST_TEST_FILES, FILLED_TEST_SIZE = 4, 4, 4, 8
SEARCH_SIZE = TRAIN_SIZE + VALIDATION_SIZE

_FIRST_TEST_COPY = 101  # far beyond any copy that the search can take


@dataclass(frozen=True)
class Split:
    """The search's two sets, and `general`'s evaluations on them, which choosing them gave.

    Attributes:
        unseen: The problems on offer that were not needed, and so can join the test.
    """

    train: list[Instance]
    validation: list[Instance]
    general: tuple[Evaluation, Evaluation]
    unseen: list[Instance]


def hold_out(problems: Sequence[Instance], seed: int) -> tuple[list[Instance], list[Instance]]:
    """Shuffle the problems into those that the search may see, and those that it may not."""
    shuffled = [problems[index] for index in np.random.default_rng(seed).permutation(len(problems))]
    offered = max(SEARCH_SIZE, len(problems) // 2)
    seen, test = shuffled[:offered], shuffled[offered:]
    if len(test) < FEWEST_TEST_FILES:
        warn(
            "few_files",
            f"With only {len(problems)} {'files' if problems[1:] else 'file'}, shuffled copies "
            "fill the sets, so the verdict covers these files only. Give at least 12 for one that "
            "speaks of unseen problems.",
        )
        copies = _copies([*test, *seen], first=_FIRST_TEST_COPY)
        test += itertools.islice(copies, FILLED_TEST_SIZE - len(test))
    return seen, test


def filled(problems: Sequence[Instance]) -> list[Instance]:
    """Return as many problems as a search takes: the first ones, and copies if they are too few."""
    return list(itertools.islice(itertools.chain(problems, _copies(problems)), SEARCH_SIZE))


def split_instances(seen: Sequence[Instance], evaluator: Evaluator) -> Split | None:
    """Fill the search's sets with problems that need branching. Return `None` if none does."""
    general = builtin("general")
    usable, unseen = evaluator.probe(general, seen, enough=SEARCH_SIZE, may_find_none=True)
    if not usable:
        return None
    searched, results = filled([each for each, _ in usable]), [result for _, result in usable]
    results += evaluator.solve_uncapped(general, searched[len(usable) :])
    evaluations = (
        evaluator.summarize(results[:TRAIN_SIZE]),
        evaluator.summarize(results[TRAIN_SIZE:]),
    )
    return Split(searched[:TRAIN_SIZE], searched[TRAIN_SIZE:], evaluations, unseen)


def _copies(files: Sequence[Instance], first: int = 1) -> Iterator[Instance]:
    for permutation in itertools.count(first):
        for each in files:
            yield dataclasses.replace(each, permutation=permutation)
