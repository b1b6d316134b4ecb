"""Synthetic families of integer programs, written as LP files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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


class Row(NamedTuple):
    """A constraint: its coefficients by variable, and the rest of it, such as `<= 1`."""

    coefficients: Mapping[int, float]
    bound: str


class Program(NamedTuple):
    """A program whose first variables are binary. The last `continuous` ones are not."""

    maximizes: bool
    weights: Floats
    rows: Sequence[Row]
    continuous: int = 0


def auction(items: int, bids: int, rng: np.random.Generator) -> Program:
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
    return Program(True, prices, [_sum(row, "<= 1") for row in bidders if row])


def set_cover(rows: int, columns: int, rng: np.random.Generator) -> Program:
    """Return a set cover with costs from 1 to 3. Every row has at least two columns."""
    lengths = np.maximum(rng.binomial(columns, _DENSITY, rows), 2)
    members = [sorted(rng.choice(columns, length, replace=False)) for length in lengths]
    return Program(
        False, rng.integers(1, 4, columns).astype(float), [_sum(row, ">= 1") for row in members]
    )


def independent_set(nodes: int, affinity: int, rng: np.random.Generator) -> Program:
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
    return Program(True, np.ones(nodes), [_sum(edge, "<= 1") for edge in edges])


def facility_location(customers: int, sites: int, rng: np.random.Generator) -> Program:
    """Return a capacitated facility location, after Cornuejols, Sridharan and Thizy (1991)."""
    distances = np.linalg.norm(rng.random((customers, 1, 2)) - rng.random((sites, 2)), axis=2)
    demands, sizes = rng.integers(5, 36, customers), rng.integers(10, 161, sites)
    opening = np.floor(rng.integers(100, 111, sites) * np.sqrt(sizes) + rng.integers(0, 91, sites))
    capacities = np.ceil(5 * demands.sum() * sizes / sizes.sum())
    shares = sites + np.arange(customers * sites).reshape(customers, sites)
    rows = [_sum(row, ">= 1") for row in shares]
    rows.append(_weighted(range(sites), capacities, f">= {demands.sum()}"))
    for site, column in enumerate(shares.T):
        rows.append(_weighted([*column, site], [*demands, -capacities[site]], "<= 0"))
        rows += [Row({share: 1, site: -1}, "<= 0") for share in column]
    weights = np.append(opening, 10 * distances * demands[:, None])
    return Program(False, weights, rows, continuous=shares.size)


def multi_knapsack(items: int, constraints: int, rng: np.random.Generator) -> Program:
    """Return a multidimensional knapsack, after Chu and Beasley (1998), with tightness 0.4."""
    sizes = rng.integers(1, 1000, (constraints, items))
    rows = [_weighted(range(items), row, f"<= {int(0.4 * row.sum())}") for row in sizes]
    return Program(True, np.round(sizes.mean(axis=0) + 500 * rng.random(items)), rows)


def generalized_assignment(jobs: int, agents: int, rng: np.random.Generator) -> Program:
    """Return an assignment of Chu and Beasley's (1997) type D: a cheap job takes much room."""
    sizes = rng.integers(1, 101, (agents, jobs))
    costs = 111.0 - sizes + rng.integers(-10, 11, sizes.shape)
    choices = np.arange(sizes.size).reshape(sizes.shape)
    rows = [_sum(column, "= 1") for column in choices.T]
    for own, row in zip(choices, sizes, strict=True):
        rows.append(_weighted(own, row, f"<= {int(0.8 * row.sum() / agents)}"))
    return Program(False, costs.ravel(), rows)


def _sum(variables: Iterable[int], bound: str) -> Row:
    return Row(dict.fromkeys(variables, 1), bound)


def _weighted(variables: Iterable[int], coefficients: Iterable[float], bound: str) -> Row:
    return Row(dict(zip(variables, coefficients, strict=True)), bound)


class Family(NamedTuple):
    """A generator, what its two sizes mean, and their defaults."""

    make: Callable[[int, int, np.random.Generator], Program]
    meaning: str
    size: tuple[int, int]


FAMILIES = {
    "auction": Family(auction, "items,bids", (50, 200)),
    "setcover": Family(set_cover, "rows,columns", (200, 200)),
    "indset": Family(independent_set, "nodes,affinity", (110, 10)),
    "facility": Family(facility_location, "customers,sites", (30, 30)),
    "knapsack": Family(multi_knapsack, "items,constraints", (30, 5)),
    "assignment": Family(generalized_assignment, "jobs,agents", (18, 4)),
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


def to_lp(program: Program, title: str) -> str:
    """Return a program in the LP format."""
    goal = "Maximize" if program.maximizes else "Minimize"
    terms = (f"+{weight:.6g} x{index}" for index, weight in enumerate(program.weights))
    lines = [f"\\ {title}", goal, f" total: {_wrap(terms)}", "Subject To"]
    for number, row in enumerate(program.rows):
        terms = (f"+ x{i}" if a == 1 else f"{a:+.10g} x{i}" for i, a in row.coefficients.items())
        lines.append(f" r{number}: {_wrap(terms)} {row.bound}")
    binaries = range(len(program.weights) - program.continuous)
    lines += ["Binaries", f" {_wrap(f'x{index}' for index in binaries)}", "End"]
    return "\n".join(lines) + "\n"


def _wrap(words: Iterable[str]) -> str:
    """Some readers limit the length of a line."""
    return "".join(("\n " if i and i % 8 == 0 else " ") + w for i, w in enumerate(words)).lstrip()


def _check_size(family: str, first: int, second: int) -> None:
    found = f"`size` {first},{second} ({FAMILIES[family].meaning})"
    least = 1 if family in ("indset", "knapsack") else 2
    if not (2 <= first <= LARGEST_SIZE and least <= second <= LARGEST_SIZE):
        raise InputError(f"{found}: out of range. Give sizes from 2 to {LARGEST_SIZE:,}.")
    if family == "indset" and second >= first:
        raise InputError(f"{found}: a node cannot have so many neighbors. Lower the affinity.")
    entries = first * second * {"auction": 0, "setcover": _DENSITY, "facility": 4}.get(family, 2)
    if entries > MOST_ENTRIES:
        raise InputError(f"{found}: over {MOST_ENTRIES:,} coefficients. Give smaller sizes.")
