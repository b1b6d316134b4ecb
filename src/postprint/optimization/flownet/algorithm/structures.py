"""The convex structures: their graphs, and their parameters before training.

Nodes are numbered root, terminals (which the inputs supply), hidden nodes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise, product

import numpy as np

from postprint.core.arrays import Floats, Integers
from ..options import Graph
from .couplings import fit_coupled
from .network import Network
from .standardized import Samples, is_wide

_PIECES = 32
_SMALLEST_LAYER = 4  # with one to three columns, that many directions would be too few
_START_ROWS = 5_000
_MOST_BENDS = 600
_BESIDE_CURVES = 0.3  # the share of their usual cost at which other root arcs then start
_NEGLIGIBLE = 1e-9  # costs must be positive


@dataclass(frozen=True)
class Arcs:
    """Arcs in three runs: between nodes other than the root, root arcs, and slack arcs."""

    tail: Integers
    head: Integers
    nodes: int
    terminals: int
    inner_arcs: int

    @property
    def bounded_arcs(self) -> int:
        """The number of arcs before the slack ones."""
        return len(self.tail) - 2 * (self.nodes - 1)


def build_graph(structure: Graph, columns: int, hidden: Sequence[int], parallel_arcs: int) -> Arcs:
    """Return a structure's graph for a table with this many columns."""
    if structure in ("quadratic", "separable"):
        return _join([], columns, columns + 1, columns, _PIECES)
    width = max(columns, _SMALLEST_LAYER)
    terminals = columns if structure == "mconvex" else 2 * width
    ends = np.cumsum([terminals + 1, *hidden]).tolist()
    layers = [range(start, stop) for start, stop in pairwise(ends)]
    if structure == "mconvex":
        layers = [range(1, terminals + 1), *layers]
        pairs, rooted = list(combinations(layers[0], 2)), ends[-1] - 1
    else:
        layers = [range(1, width + 1), *layers, range(width + 1, terminals + 1)]
        pairs, rooted = [], terminals
    pairs += [pair for one, other in pairwise(layers) for pair in product(one, other)]
    return _join(pairs, terminals, ends[-1], rooted, parallel_arcs)


def initial_network(
    structure: Graph,
    samples: Samples,
    *,
    hidden: Sequence[int],
    parallel_arcs: int,
    rng: np.random.Generator,
) -> Network:
    """Return the network that training starts from. The last three graphs are fitted."""
    columns, wide = samples.z.shape[1], is_wide(samples.z)
    if structure == "coupled" or (structure == "separable" and wide):
        return fit_coupled(samples, couple=structure == "coupled")
    graph = build_graph(structure, columns, hidden, parallel_arcs)
    resolution = 64 * max(1.0, samples.spread.max())
    if structure == "mconvex":
        resolution = max(8.0, samples.spread.mean())
        rows = np.diag(samples.spread / resolution)
    elif structure == "quadratic":
        resolution *= 16  # no training follows that could make up for coarse rounding
        rows = samples.curvature[1]
    elif structure == "separable":
        resolution *= 16
        rows = np.diag(np.rint(resolution / samples.spread) * samples.spread / resolution)
    else:
        further = rng.normal(size=(graph.terminals - 2 * columns, columns))
        further /= np.linalg.norm(further, axis=1, keepdims=True)
        rows = np.vstack([np.eye(columns), samples.curvature[1], further])
    matrix = np.zeros((graph.nodes, columns))
    matrix[1 : graph.terminals + 1] = rows

    if structure == "quadratic":
        cost, capacity = _parabolas(samples)
        offset = np.zeros(graph.nodes)
    elif structure == "separable":
        cost, capacity, offset = _curves(samples, rows.diagonal())
    else:
        cost, capacity = _random_arcs(graph, rng)
        offset = np.append(0.0, rng.normal(0, 0.1, graph.nodes - 1))
    network = Network(
        tail=graph.tail,
        head=graph.head,
        cost=cost,
        capacity=capacity,
        matrix=matrix,
        offset=offset,
        slope=np.zeros(columns),
        intercept=0.0,
        origin=samples.origin,
        spread=samples.spread,
        center=samples.center,
        scale=samples.scale,
        resolution=float(resolution),
    )
    if wide and structure != "quadratic":
        network = _started_from(fit_coupled(samples, couple=False), network, graph)
    return _with_linear_part(network, samples.thinned(_START_ROWS))


def standard_values(network: Network, samples: Samples) -> Floats:
    """Return the network's predictions for `samples`, in their standard units."""
    values = network.evaluate(samples.z * samples.spread + samples.origin)
    return (values - samples.center) / samples.scale


def _join(
    pairs: Iterable[tuple[int, int]], terminals: int, nodes: int, rooted: int, parallel_arcs: int
) -> Arcs:
    """Join each pair both ways, and the first `rooted` nodes to the root many times."""
    inner = list(pairs)
    to_root = [(node, 0) for node in range(1, rooted + 1) for _ in range(parallel_arcs)]
    slack = [(node, 0) for node in range(1, nodes)]
    one_way = np.array(inner + to_root + slack, dtype=np.int64)
    return Arcs(one_way.ravel(), one_way[:, ::-1].ravel(), nodes, terminals, 2 * len(inner))


def _random_arcs(graph: Arcs, rng: np.random.Generator) -> tuple[Floats, Floats]:
    arcs = len(graph.tail)
    cost = rng.uniform(0.1, 2, arcs) / graph.terminals
    capacity = rng.uniform(0.5, 1.5, arcs)
    capacity[: graph.inner_arcs] *= 2 * graph.nodes / arcs
    capacity[graph.inner_arcs :] /= 4
    cost[graph.bounded_arcs :], capacity[graph.bounded_arcs :] = 4 / graph.terminals, np.inf
    return cost, capacity


def _parabolas(samples: Samples) -> tuple[Floats, Floats]:
    """Write each eigenvector's parabola as chords, one root arc each way for each."""
    values, vectors = samples.curvature
    values = np.maximum(values, 1e-9)  # a concave direction is left flat
    # The chords reach the corners of the training box, and are shortest where the rows are.
    reach = np.abs(vectors) @ np.abs(samples.z).max(axis=0)
    knots = reach[:, None] * np.linspace(0, 1, _PIECES + 1) ** 1.5
    slopes = values[:, None] * (knots[:, 1:] + knots[:, :-1]) / 2
    cost = np.append(slopes, values * reach + 1e-9)
    capacity = np.append(np.diff(knots), np.full(len(values), np.inf))
    return np.repeat(np.maximum(cost, 1e-12), 2), np.repeat(capacity, 2)


def _curves(samples: Samples, supplied: Floats) -> tuple[Floats, Floats, Floats]:
    """Fit a convex curve to each column, and write each piece of it as an arc to the root.

    A curve is a line plus bends that are never negative. The line is left to the linear part.
    """
    rows = samples.thinned(_START_ROWS)
    supply, columns = rows.z * supplied, len(supplied)
    most = int(np.clip(min(len(rows) // 2, _MOST_BENDS) // columns, 2, _PIECES))
    knots = [np.unique(column) for column in supply.T]
    knots = [
        own[np.unique(np.linspace(0, len(own) - 1, most + 1).round().astype(int))] for own in knots
    ]
    bends = np.hstack([np.maximum(supply[:, [j]] - own[1:-1], 0) for j, own in enumerate(knots)])
    sizes = np.split(rows.fit_convex(bends), np.cumsum([max(len(own) - 2, 0) for own in knots]))
    cost, capacity = np.full((2, columns, _PIECES + 1, 2), _NEGLIGIBLE)
    for j, own in enumerate(knots):
        slopes = _NEGLIGIBLE + np.append(0.0, np.cumsum(sizes[j]))
        cost[j, :, 0] = np.pad(slopes, (0, _PIECES + 1 - len(slopes)), mode="edge")
        capacity[j, : len(own) - 1, 0] = np.diff(own)
    capacity[:, -1] = np.inf  # the slack arcs, which come after all others
    cost, capacity = (np.append(part[:, :-1], part[:, -1]) for part in (cost, capacity))
    return cost, capacity, np.append(0.0, [-own[0] for own in knots])


def _started_from(curves: Network, random: Network, graph: Arcs) -> Network:
    """Give each column's node the arcs of its own curve, and leave the others little to do."""
    count, arcs = curves.nodes, np.arange(random.arcs)
    unit = np.append(1.0, random.matrix[1:count].diagonal() / curves.matrix[1:].diagonal())
    node = curves.tail + curves.head
    own_cost = np.maximum(curves.cost / unit[node], 0.01 / count)
    is_inner = arcs < graph.inner_arcs
    kept = is_inner | (random.tail + random.head >= count)
    cost = random.cost * np.where(is_inner, np.median(own_cost) * graph.terminals, _BESIDE_CURVES)
    capacity = np.append(random.capacity[kept], curves.capacity * unit[node])
    order = np.argsort(np.isinf(capacity), kind="stable")  # slack arcs come last
    return replace(
        random,
        tail=np.append(random.tail[kept], curves.tail)[order],
        head=np.append(random.head[kept], curves.head)[order],
        cost=np.append(cost[kept], own_cost)[order],
        capacity=capacity[order],
        offset=np.append(curves.offset * unit, random.offset[count:]),
    )


def _with_linear_part(network: Network, samples: Samples) -> Network:
    fitted = samples.fit_linear(samples.z, standard_values(network, samples), ridge=1e-3)
    return replace(network, slope=fitted[:-1], intercept=float(fitted[-1]))
