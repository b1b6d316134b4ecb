"""Minimum-cost flows for many supplies on one graph, and their gradients."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linprog
from scipy.sparse import csr_array

from postprint.core.arrays import Floats, Integers
from postprint.core.compilation import kernel
from postprint.core.errors import InputError, PostprintError
from . import network_simplex
from .network_simplex import Indices

# Rows solved at a time. It bounds memory, and keeps the flows in the processor's cache.
CHUNK_ROWS = 256


class Flows(NamedTuple):
    """Optimal flows, one row for each row of supplies.

    Attributes:
        value: The least cost, shape `(rows,)`.
        flow: Shape `(rows, arcs)`. It is also the derivative of `value` by each arc's cost.
        potential: Shape `(rows, nodes)`, zero at node 0. It is the derivative of `value` by a
            node's supply, when node 0 absorbs the change.
    """

    value: Floats
    flow: Floats
    potential: Floats


class FlowSolver:
    """Solves flows on a graph where each node has an uncapacitated arc to and from node 0.

    Those arcs make every supply feasible. Uncapacitated arcs must not have negative costs.
    """

    def __init__(self, tail: Integers, head: Integers, cost: Floats, n_nodes: int) -> None:
        self._tail, self._head = tail, head
        self._edges = _group_arcs(tail, head, n_nodes)
        self._stairs = _empty_stairs(self._edges, cost)
        self.n_nodes = n_nodes

    def cold_trees(self, n_rows: int) -> Indices:
        """Return the `trees` for rows that have not been solved before."""
        return np.full((n_rows, self.n_nodes), network_simplex.COLD, dtype=np.uint32)

    def solve(
        self, cost: Floats, capacity: Floats, supply: Floats, trees: Indices | None = None
    ) -> Flows:
        """Solve each row of `supply`, starting from `trees` and leaving the optimal ones there."""
        n_rows = len(supply)
        limited = _limit_capacities(capacity, supply)
        network_simplex.build_stairs(self._edges, self._stairs, cost, limited)
        potential = np.empty((self.n_nodes, n_rows))
        edge_flow = np.empty((self._edges.first.size, n_rows))
        pivots = np.empty(n_rows, dtype=np.int64)
        trees = self.cold_trees(n_rows) if trees is None else trees
        network_simplex.solve_rows(
            self._edges, self._stairs, supply, trees, potential, edge_flow, pivots
        )
        flow, value = _split_flows(self._edges, self._stairs, cost, limited, edge_flow)
        self.pivots = pivots
        for row in np.flatnonzero(pivots < 0):
            solved = self._solve_as_program(cost, capacity, supply[row])
            value[row], flow[:, row], potential[:, row] = solved
        return Flows(value, flow.T, potential.T)

    def capacity_gradient(self, cost: Floats, flows: Flows, weights: Floats) -> Floats:
        """Return the derivative of `weights @ flows.value` by each arc's capacity."""
        potential = np.ascontiguousarray(flows.potential.T)
        return _weighted_savings(self._tail, self._head, cost, potential, weights)

    def _solve_as_program(
        self, cost: Floats, capacity: Floats, supply: Floats
    ) -> tuple[float, Floats, Floats]:
        """Fall back on a linear program, should ties or rounding ever stall the simplex."""
        result = linprog(
            cost,
            A_eq=incidence_matrix(self._tail, self._head, self.n_nodes)[1:],
            b_eq=supply[1:],
            bounds=np.column_stack([np.zeros_like(capacity), capacity]),
        )
        if not result.success:
            raise PostprintError(
                f"a flow could not be solved ({result.message}). Rescale the data."
            )
        return result.fun, result.x, np.append(0.0, result.eqlin.marginals)


def min_cost_flow(
    tail: ArrayLike, head: ArrayLike, cost: ArrayLike, capacity: ArrayLike, supply: ArrayLike
) -> Flows:
    """Return the cheapest flow on one graph for each of many supplies.

    Minimizes `cost @ flow` with `0 <= flow <= capacity`, where each node's outflow minus its
    inflow is its supply.

    Args:
        tail: The node that each arc leaves, counted from 0; shape `(arcs,)`.
        head: The node that it enters.
        cost: Its cost for a unit of flow, of either sign.
        capacity: Its largest flow, or `inf`.
        supply: Shape `(rows, nodes)`, or `(nodes,)` for one row. Each row sums to zero.

    Raises:
        InputError: A row cannot be routed, or a cycle makes the cost unbounded.

    Examples:
        >>> flows = min_cost_flow([0, 0], [1, 1], cost=[1, 5], capacity=[2, 9], supply=[[3, -3]])
        >>> flows.value.tolist(), flows.flow.tolist()
        ([7.0], [[2.0, 1.0]])
    """
    tails, heads, costs, capacities, supplies = _checked(tail, head, cost, capacity, supply)
    n_arcs, n_nodes = len(costs), supplies.shape[1]
    # No flow exceeds this unless it circles for ever, so a larger capacity changes nothing.
    finite_gains = capacities[(costs < 0) & np.isfinite(capacities)].sum()
    finite_rest = capacities[np.isfinite(capacities)].sum() if np.any(costs < 0) else 0.0
    ceiling = np.abs(supplies).sum(axis=1).max(initial=0) + finite_gains + finite_rest or 1.0
    # A new root, reached only by arcs dearer than any path, takes what cannot be routed.
    nodes, root = np.arange(1, n_nodes + 1), np.zeros(n_nodes, dtype=np.int64)
    penalty = n_nodes * np.abs(costs).max(initial=0) or 1.0
    all_costs = np.append(costs, np.full(2 * n_nodes, penalty))
    all_capacities = np.append(np.minimum(capacities, 2 * ceiling), np.full(2 * n_nodes, np.inf))
    solver = FlowSolver(
        np.concatenate([tails + 1, nodes, root]),
        np.concatenate([heads + 1, root, nodes]),
        all_costs,
        n_nodes + 1,
    )
    flow, potential = np.empty((len(supplies), n_arcs)), np.empty(supplies.shape)
    for start in range(0, len(supplies), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        solved = solver.solve(all_costs, all_capacities, np.pad(supplies[rows], ((0, 0), (1, 0))))
        flow[rows] = solved.flow[:, :n_arcs]
        potential[rows] = solved.potential[:, 1:] - solved.potential[:, 1:2]
        scale = np.abs(supplies[rows]).sum(axis=1) + flow[rows].max(axis=1, initial=0)
        for row in np.flatnonzero(solved.flow[:, n_arcs:].sum(axis=1) > 1e-8 * scale):
            raise InputError(
                f"supply, row {start + row}: no flow can meet it. Check that the row sums to "
                "zero, and that the arcs have room for it."
            )
    open_arcs = np.isinf(capacities)
    reduced = costs[open_arcs] - potential[:1, tails[open_arcs]] + potential[:1, heads[open_arcs]]
    if np.any(reduced < -1e-9 * penalty):
        raise InputError("cost: a cycle of uncapacitated arcs has a negative cost. Limit one arc.")
    return Flows(flow @ costs, flow, potential)


def incidence_matrix(tail: Integers, head: Integers, n_nodes: int) -> csr_array:
    """Return the sparse matrix that maps flows to each node's outflow minus inflow."""
    arcs = np.arange(len(tail))
    places = (np.concatenate([tail, head]), np.concatenate([arcs, arcs]))
    return csr_array((np.repeat([1.0, -1.0], len(arcs)), places), shape=(n_nodes, len(arcs)))


def _checked(
    tail: ArrayLike, head: ArrayLike, cost: ArrayLike, capacity: ArrayLike, supply: ArrayLike
) -> tuple[Integers, Integers, Floats, Floats, Floats]:
    arcs = [np.asarray(values, dtype=np.float64) for values in (tail, head, cost, capacity)]
    supplies = np.atleast_2d(np.asarray(supply, dtype=np.float64))
    if any(values.ndim != 1 or values.shape != arcs[0].shape for values in arcs):
        raise InputError("tail, head, cost and capacity must each hold one value for each arc.")
    if supplies.ndim != 2 or not supplies.shape[1] or not np.isfinite(supplies).all():
        raise InputError("supply must be finite, with shape (rows, nodes).")
    if not np.isin(arcs[:2], np.arange(supplies.shape[1])).all():
        raise InputError(f"tail and head must be node numbers, 0 to {supplies.shape[1] - 1}.")
    if not (np.isfinite(arcs[2]).all() and (arcs[3] >= 0).all()):
        raise InputError("each cost must be finite, and each capacity zero, positive or inf.")
    return arcs[0].astype(np.int64), arcs[1].astype(np.int64), arcs[2], arcs[3], supplies


def _group_arcs(tail: Integers, head: Integers, n_nodes: int) -> network_simplex.Edges:
    # Ordered by their lower node, the root's edges come first, as the simplex expects.
    keys = np.minimum(tail, head) * n_nodes + np.maximum(tail, head)
    pairs, arc_edge = np.unique(keys, return_inverse=True)
    second, first = np.divmod(pairs, n_nodes)
    ends, others = np.concatenate([first, second]), np.concatenate([second, first])
    links = np.argsort(ends, kind="stable")
    return network_simplex.Edges(
        first=first.astype(np.uint32),
        second=second.astype(np.uint32),
        link_start=np.searchsorted(ends[links], np.arange(n_nodes + 1)).astype(np.uint32),
        link_edge=(links % len(pairs)).astype(np.uint32),
        link_node=others[links].astype(np.uint32),
        link_sign=np.where(links < len(pairs), 1.0, -1.0),
        arc_edge=arc_edge.astype(np.uint32),
        arc_sign=np.where(tail >= head, 1.0, -1.0),
    )


def _empty_stairs(edges: network_simplex.Edges, cost: Floats) -> network_simplex.Stairs:
    start = np.append(0, np.cumsum(np.bincount(edges.arc_edge) + 2))
    order = np.lexsort((edges.arc_sign * cost, edges.arc_edge))
    arc, price = np.zeros(start[-1], dtype=np.uint32), np.full(start[-1], np.inf)
    arc[np.arange(len(order)) + 2 * edges.arc_edge[order] + 1] = order
    price[start[:-1]] = -np.inf
    step_of_arc = np.zeros(len(order), dtype=np.uint32)
    return network_simplex.Stairs(
        start.astype(np.uint32), arc, price, np.zeros(len(arc)), step_of_arc
    )


@kernel
def _limit_capacities(capacity: Floats, supply: Floats) -> Floats:
    """Replace each infinite capacity by one that no row of this batch can fill."""
    ceiling = 0.0
    for row in range(supply.shape[0]):
        total = 0.0
        for node in range(supply.shape[1]):
            total += abs(supply[row, node])
        ceiling = max(ceiling, total)
    for value in capacity:
        ceiling += value if value < np.inf else 0.0
    limited = np.empty(capacity.size)
    for arc in range(capacity.size):
        limited[arc] = min(capacity[arc], 2.0 * ceiling if ceiling else 1.0)
    return limited


@kernel
def _split_flows(
    edges: network_simplex.Edges,
    stairs: network_simplex.Stairs,
    cost: Floats,
    capacity: Floats,
    edge_flow: Floats,
) -> tuple[Floats, Floats]:
    """Share each edge's net flow among its arcs, and add up the cost."""
    n_rows = edge_flow.shape[1]
    flow, value = np.empty((cost.size, n_rows)), np.zeros(n_rows)
    for arc in range(cost.size):
        edge, sign, room, price = edges.arc_edge[arc], edges.arc_sign[arc], capacity[arc], cost[arc]
        empty_at = stairs.level[stairs.step_of_arc[arc] + (sign < 0)]
        for row in range(n_rows):
            share = min(max(sign * (edge_flow[edge, row] - empty_at), 0.0), room)
            flow[arc, row] = share
            value[row] += price * share
    return flow, value


@kernel
def _weighted_savings(
    tail: Integers, head: Integers, cost: Floats, potential: Floats, weights: Floats
) -> Floats:
    gradient = np.empty(cost.size)
    for arc in range(cost.size):
        total = 0.0
        for row in range(weights.size):
            reduced = cost[arc] - potential[tail[arc], row] + potential[head[arc], row]
            total += weights[row] * min(reduced, 0.0)
        gradient[arc] = total
    return gradient
