"""Synthetic families of binary programs, written as LP files."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from postprint.core.arrays import Floats
from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.errors import InputError, check_choice
from postprint.core.files import PathLike, check_output, check_output_folder, together, write_output

LARGEST_SIZE, MOST_ENTRIES = 100_000, 20_000_000

_DENSITY = 0.05
_TITLE = "Synthetic"


class BinaryProgram(NamedTuple):
    """Packing: maximize, with at most one variable set in a row. Else minimize, at least one."""

    is_packing: bool
    weights: Floats
    rows: Sequence[Sequence[int]]


def auction(items: int, bids: int, rng: np.random.Generator) -> BinaryProgram:
    """Return a combinatorial auction: accept the best bids, selling each item at most once."""
    values = rng.uniform(1, 100, items)
    prices = np.empty(bids)
    bidders: list[list[int]] = [[] for _ in range(items)]
    for bid in range(bids):
        size = min(1 + rng.geometric(0.25), items)
        bundle = rng.choice(items, size, replace=False)
        prices[bid] = np.sum(values[bundle] * rng.uniform(0.9, 1.1, size)) + size**1.2
        for item in bundle:
            bidders[item].append(bid)
    return BinaryProgram(True, prices, [row for row in bidders if row])


def set_cover(rows: int, columns: int, rng: np.random.Generator) -> BinaryProgram:
    """Return a set cover with costs from 1 to 3. Every row has at least two columns."""
    lengths = np.maximum(rng.binomial(columns, _DENSITY, rows), 2)
    members = [sorted(rng.choice(columns, length, replace=False)) for length in lengths]
    return BinaryProgram(False, rng.integers(1, 4, columns).astype(float), members)


def independent_set(nodes: int, affinity: int, rng: np.random.Generator) -> BinaryProgram:
    """Return the largest independent set of a Barabasi-Albert graph, with a row for each edge."""
    edges = [(node, affinity) for node in range(affinity)]
    ends = [end for edge in edges for end in edge]  # each node as often as its degree
    for node in range(affinity + 1, nodes):
        neighbors: set[int] = set()
        while len(neighbors) < affinity:
            neighbors.add(ends[rng.integers(len(ends))])
        for neighbor in sorted(neighbors):
            edges.append((neighbor, node))
            ends += (neighbor, node)
    return BinaryProgram(True, np.ones(nodes), edges)


class Family(NamedTuple):
    """A generator, what its two sizes mean, and their defaults."""

    make: Callable[[int, int, np.random.Generator], BinaryProgram]
    meaning: str
    size: tuple[int, int]


FAMILIES = {
    "auction": Family(auction, "items,bids", (50, 200)),
    "setcover": Family(set_cover, "rows,columns", (200, 200)),
    "indset": Family(independent_set, "nodes,affinity", (110, 10)),
}


def generate(
    family: str, folder: PathLike, *, count: int, size: Sequence[int] | None = None, seed: int = 0
) -> list[Path]:
    """Write `count` programs of one family. A larger count starts with the same files."""
    check_choice("family", family, FAMILIES)
    check_count("count", count, most=MAX_ITEMS)
    first, second = size or FAMILIES[family].size
    _check_size(family, first, second)
    folder = check_output_folder(folder)
    paths = [check_output(folder / f"{family}-{number:03}.lp") for number in range(1, count + 1)]
    with together():
        for number, path in enumerate(paths, start=1):
            program = FAMILIES[family].make(first, second, np.random.default_rng([seed, number]))
            title = f"{_TITLE} {family} {number}, size {first},{second}, seed {seed}"
            write_output(path, to_lp(program, title))
    return paths


def to_lp(program: BinaryProgram, title: str) -> str:
    """Return a program in the LP format."""
    goal, bound = ("Maximize", "<= 1") if program.is_packing else ("Minimize", ">= 1")
    terms = (f"+{weight:.6g} x{index}" for index, weight in enumerate(program.weights))
    lines = [f"\\ {title}", goal, f" total: {_wrap(terms)}", "Subject To"]
    for number, row in enumerate(program.rows):
        lines.append(f" r{number}: {_wrap(f'+ x{index}' for index in row)} {bound}")
    lines += ["Binaries", f" {_wrap(f'x{index}' for index in range(len(program.weights)))}", "End"]
    return "\n".join(lines) + "\n"


def _wrap(words: Iterable[str]) -> str:
    """Some readers limit the length of a line."""
    return "".join(("\n " if i and i % 8 == 0 else " ") + w for i, w in enumerate(words)).lstrip()


def _check_size(family: str, first: int, second: int) -> None:
    found = f"`size` {first},{second} ({FAMILIES[family].meaning})"
    least = 1 if family == "indset" else 2
    if not (2 <= first <= LARGEST_SIZE and least <= second <= LARGEST_SIZE):
        raise InputError(f"{found}: out of range. Give sizes from 2 to {LARGEST_SIZE:,}.")
    if family == "indset" and second >= first:
        raise InputError(f"{found}: a node cannot have so many neighbors. Lower the affinity.")
    entries = first * second * {"auction": 0, "setcover": _DENSITY, "indset": 2}[family]
    if entries > MOST_ENTRIES:
        raise InputError(f"{found}: over {MOST_ENTRIES:,} coefficients. Give smaller sizes.")
