"""The largest set of contexts on which a class takes every combination of two outcomes."""

from dataclasses import dataclass

MAX_STEPS = 2_000_000  # intersections of spaces, in one search


@dataclass(frozen=True, slots=True)
class Choice:
    """Two outcomes at one context, each as the hypotheses that give it."""

    context: str
    types: tuple[int, ...]
    first: int
    second: int


def largest_shattered(choices: list[Choice], everything: int) -> tuple[list[Choice], bool]:
    """Return the largest set that was found, and whether no larger one exists.

    A set of size `k` cuts the class into `2^k` cells, none empty. It grows only by choices that
    cut every cell, and only while each cell has hypotheses enough to beat the best set so far.
    """
    best: list[Choice] = []
    steps, cost = 0, 1 + everything.bit_length() // 2_000

    def grow(chosen: list[Choice], cells: list[int], candidates: list[Choice]) -> bool:
        nonlocal best, steps
        best = max(best, chosen, key=len)
        cells = sorted(cells, key=int.bit_count)  # the smallest is the likeliest to refuse
        if cells[0].bit_count() < 2 ** (len(best) + 1 - len(chosen)):
            return True
        steps += cost * len(candidates) * (1 + len(cells) // 8)
        for cell in cells:
            candidates = [each for each in candidates if cell & each.first and cell & each.second]
        for index, each in enumerate(candidates):
            if len(chosen) + len(candidates) - index <= len(best):
                break
            steps += cost * len(cells) + 20
            if steps > MAX_STEPS and chosen:
                return False
            halves = [cell & side for cell in cells for side in (each.first, each.second)]
            if not grow([*chosen, each], halves, candidates[index + 1 :]):
                return False
        return True

    # Two choices at one context can never both be taken: some pair of their sides is disjoint.
    distinct = {frozenset((each.first, each.second)): each for each in choices}
    ordered = sorted(
        distinct.values(),
        key=lambda each: -min(each.first.bit_count(), each.second.bit_count()),
    )
    is_exact = grow([], [everything], ordered)
    return best, is_exact
