"""A batched dual network simplex, warm-started from each row's last spanning tree.

All arcs between the same two nodes, either way, form one *edge*. As the potential difference
across an edge rises, its net flow climbs a staircase with one step for each arc. The solver keeps
a place on each staircase, so it looks at a third as many things as it would with bare arcs.

Every step is finite, so any spanning tree is a valid start: its potentials fix all other flows,
and only the tree's own flows can be out of bounds. A pivot takes the worst of those, and moves the
potentials of the subtree under it until the edges that leave the subtree can carry the excess.

Node 0 is the root and has an edge to every other node. Indices are unsigned, which spares the
compiled code its checks for negative ones, and 0 doubles as "no node" in the lists of children.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.compilation import inlined, kernel

Indices = NDArray[np.uint32]

COLD = np.iinfo(np.uint32).max  # in place of a tree, for a row not solved before
_RELATIVE_TOLERANCE = 1e-12
_PIVOTS_PER_NODE = 200


class Edges(NamedTuple):
    """A graph's shape. Net flow is counted from an edge's `first` node to its `second`.

    Edge `v - 1` joins node `v` to the root. Node `v` has the links from `link_start[v]` up to
    `link_start[v + 1]`, one for each of its edges.
    """

    first: Indices
    second: Indices
    link_start: Indices
    link_edge: Indices
    link_node: Indices  # the node at the other end
    link_sign: Floats  # 1 at the edge's first node, -1 at its second
    arc_edge: Indices
    arc_sign: Floats  # 1 for an arc from first to second


class Stairs(NamedTuple):
    """Each edge's arcs in order of price, between a step priced -inf and one priced +inf.

    While the potential difference equals `price[k]`, the net flow is free between `level[k]` and
    `level[k + 1]`. Edge `e` has the steps from `start[e]` up to `start[e + 1]`.
    """

    start: Indices
    arc: Indices
    price: Floats
    level: Floats
    step_of_arc: Indices


class _Tree(NamedTuple):
    """One row's basis. `step`, `flow`, `low` and `high` concern the edge up to the parent."""

    parent: Indices
    child: Indices
    sibling: Indices
    size: Floats
    step: Indices
    flow: Floats
    low: Floats
    high: Floats
    potential: Floats
    place: Indices  # for each edge outside the tree, the first step not yet climbed


class _Cut(NamedTuple):
    """Scratch space for one pivot: a subtree, and the links that leave it."""

    nodes: Indices
    inside: Mask
    link: Indices
    gap: Floats  # how far the potentials can move before the link's next step


@kernel
def build_stairs(edges: Edges, stairs: Stairs, cost: Floats, capacity: Floats) -> None:
    """Refill `stairs` for new costs and finite capacities. Quick if the order hardly changes."""
    arc, price, level = stairs.arc, stairs.price, stairs.level
    for edge in range(edges.first.size):
        begin, end = stairs.start[edge] + 1, stairs.start[edge + 1] - 1
        for step in range(begin, end):  # insertion sort
            moved = arc[step]
            moved_price = edges.arc_sign[moved] * cost[moved]
            while price[step - 1] > moved_price:
                arc[step], price[step] = arc[step - 1], price[step - 1]
                step -= 1
            arc[step], price[step] = moved, moved_price
        # Two sums from opposite ends, so that a huge outer step never blurs the inner levels.
        level[begin] = 0.0
        for step in range(begin, end):
            stairs.step_of_arc[arc[step]] = step
            forward = edges.arc_sign[arc[step]] > 0
            level[step + 1] = level[step] + (capacity[arc[step]] if forward else 0.0)
        backward_flow = 0.0
        for step in range(end - 1, begin - 1, -1):
            if edges.arc_sign[arc[step]] < 0:
                backward_flow += capacity[arc[step]]
            level[step] -= backward_flow


@kernel
def solve_rows(
    edges: Edges,
    stairs: Stairs,
    supply: Floats,
    trees: Indices,
    potential: Floats,
    edge_flow: Floats,
    pivots: Integers,
) -> None:
    """Solve each row of `supply`, writing into the last four arguments.

    Args:
        edges: The graph.
        stairs: Its costs and capacities.
        supply: Outflow minus inflow, shape `(rows, nodes)`. The root's entry is ignored.
        trees: For each row and node, the arc to its parent, or `COLD`. Replaced by the optimal one.
        potential: Shape `(nodes, rows)`.
        edge_flow: Shape `(edges, rows)`.
        pivots: The pivots that each row took, or -1 if it could not be finished.
    """
    n_rows, n_nodes = supply.shape
    n_edges = edges.first.size
    index, real = np.zeros((5, n_nodes), np.uint32), np.zeros((5, n_nodes))
    place, link = np.zeros(n_edges, np.uint32), np.zeros(2 * n_edges, np.uint32)
    tree = _Tree(
        index[0], index[1], index[2], real[0], index[3], real[1], real[2], real[3], real[4], place
    )
    cut = _Cut(index[4], np.zeros(n_nodes, np.bool_), link, np.zeros(2 * n_edges))

    for row in range(n_rows):
        for node in range(1, n_nodes):
            if trees[row, node] == COLD:
                tree.step[node] = _step_carrying(stairs, node - 1, 0.5 * supply[row, node])
            else:
                tree.step[node] = stairs.step_of_arc[trees[row, node]]
            tree.flow[node] = supply[row, node]
        tolerance = _RELATIVE_TOLERANCE * _plant(edges, stairs, tree, cut)

        count = 0
        while count >= 0:
            top = _most_violated(tree, tolerance)
            if top == 0:
                break
            moved = _pivot(edges, stairs, tree, cut, top)
            count = count + 1 if moved and count < _PIVOTS_PER_NODE * n_nodes else -1
        pivots[row] = count

        for edge in range(n_edges):
            edge_flow[edge, row] = stairs.level[tree.place[edge]]
        potential[0, row] = 0.0
        for node in range(1, n_nodes):
            arc = stairs.arc[tree.step[node]]
            edge = edges.arc_edge[arc]
            edge_flow[edge, row] = tree.flow[node] * (1.0 if edges.first[edge] == node else -1.0)
            potential[node, row] = tree.potential[node]
            trees[row, node] = arc if count >= 0 else COLD


@inlined
def _step_carrying(stairs: Stairs, edge: int, flow: float) -> int:
    step = stairs.start[edge] + 1
    while step < stairs.start[edge + 1] - 2 and stairs.level[step + 1] < flow:
        step += 1
    return int(step)


@inlined
def _plant(edges: Edges, stairs: Stairs, tree: _Tree, cut: _Cut) -> float:
    """Complete a tree from its steps and supplies, and return the scale of its flows."""
    n_nodes = tree.parent.size
    scale = 0.0
    for node in range(n_nodes):
        tree.child[node] = 0
    for node in range(1, n_nodes):
        edge = edges.arc_edge[stairs.arc[tree.step[node]]]
        _hang(edges, stairs, tree, node, edges.first[edge] ^ edges.second[edge] ^ node)
        tree.size[node] = 1.0
        scale += abs(tree.flow[node])

    _list_subtree(tree, cut, 0)
    for position in range(1, n_nodes):
        node = cut.nodes[position]
        parent, price = tree.parent[node], stairs.price[tree.step[node]]
        tree.potential[node] = tree.potential[parent] + (price if node > parent else -price)

    for edge in range(edges.first.size):
        first, second = edges.first[edge], edges.second[edge]
        difference = tree.potential[first] - tree.potential[second]
        place = stairs.start[edge]
        for step in range(stairs.start[edge], stairs.start[edge + 1] - 1):
            place += stairs.price[step] < difference
        tree.place[edge] = place
        in_tree = (tree.parent[first] == second) | (tree.parent[second] == first)
        flow = 0.0 if in_tree else stairs.level[place]
        tree.flow[first] -= flow
        tree.flow[second] += flow
        scale += abs(flow)

    for position in range(n_nodes - 1, 0, -1):
        node = cut.nodes[position]
        tree.flow[tree.parent[node]] += tree.flow[node]
        tree.size[tree.parent[node]] += tree.size[node]
    return scale


@inlined
def _most_violated(tree: _Tree, tolerance: float) -> int:
    """Return the node under the tree edge to drop, or 0 at the optimum.

    Squared violation over subtree size is the steepest-edge rule, which on a tree costs nothing.
    """
    worst, worst_score = 0, 0.0
    for node in range(1, tree.parent.size):
        violation = max(tree.flow[node] - tree.high[node], tree.low[node] - tree.flow[node])
        violation = max(violation - tolerance, 0.0)
        score = violation * violation / tree.size[node]
        if score > worst_score:
            worst, worst_score = node, score
    return worst


@inlined
def _pivot(edges: Edges, stairs: Stairs, tree: _Tree, cut: _Cut, top: int) -> bool:
    """Move the subtree under `top` to a new edge. Return false if no edge can take its excess."""
    # 1 when the subtree has too much to send out, so that its potentials must rise.
    direction = 1.0 if tree.flow[top] > tree.high[top] else -1.0
    excess = tree.flow[top] - (tree.high[top] if direction > 0 else tree.low[top])
    leaving = edges.arc_edge[stairs.arc[tree.step[top]]]
    tree.place[leaving] = tree.step[top] + ((top > tree.parent[top]) == (direction > 0))
    _add_upward(tree, tree.parent[top], -excess, -tree.size[top])
    _unhang(tree, top)
    tree.parent[top], tree.flow[top] = 0, excess

    size = _list_subtree(tree, cut, top)
    n_links = _scan_cut(edges, stairs, tree, cut, size, direction)

    # Climb steps, nearest first, until one is wide enough for what is left of the excess.
    while True:
        nearest, gap = 0, np.inf
        for candidate in range(n_links):
            if cut.gap[candidate] < gap:
                nearest, gap = candidate, cut.gap[candidate]
        if gap == np.inf:
            return False
        link = cut.link[nearest]
        edge, outer, sign = edges.link_edge[link], edges.link_node[link], edges.link_sign[link]
        inner = edges.first[edge] ^ edges.second[edge] ^ outer
        climb = 1 if sign * direction > 0 else -1
        step = tree.place[edge] - (climb < 0)
        width = stairs.level[step + 1] - stairs.level[step]
        if width >= direction * tree.flow[top]:
            break
        tree.place[edge] += climb
        cut.gap[nearest] += climb * (stairs.price[step + climb] - stairs.price[step])
        _add_upward(tree, inner, -direction * width, 0.0)
        _add_upward(tree, outer, direction * width, 0.0)

    for position in range(size):
        tree.potential[cut.nodes[position]] += direction * gap
    _rehang(edges, stairs, tree, top, inner, outer, step)
    tree.flow[inner] += sign * stairs.level[tree.place[edge]]
    return True


@inlined
def _scan_cut(
    edges: Edges, stairs: Stairs, tree: _Tree, cut: _Cut, size: int, direction: float
) -> int:
    """List the links out of the subtree with their gaps, and return how many there are."""
    for position in range(size):
        cut.inside[cut.nodes[position]] = True
    count = 0
    for position in range(size):
        node = cut.nodes[position]
        for link in range(edges.link_start[node], edges.link_start[node + 1]):
            other, sign = edges.link_node[link], edges.link_sign[link] * direction
            price = stairs.price[np.uint32(tree.place[edges.link_edge[link]] - (sign < 0))]
            difference = tree.potential[node] - tree.potential[other]
            # Written always and kept only sometimes, which is quicker than a branch.
            cut.link[np.uint32(count)] = link
            cut.gap[np.uint32(count)] = sign * price - direction * difference
            count += not cut.inside[other]
    for position in range(size):
        cut.inside[cut.nodes[position]] = False
    return count


@inlined
def _rehang(
    edges: Edges, stairs: Stairs, tree: _Tree, top: int, node: int, parent: int, step: int
) -> None:
    """Hang a cut-off subtree from `parent` by `node`, turning the path up to `top` over."""
    total_flow, total_size = tree.flow[top], tree.size[top]
    _add_upward(tree, parent, total_flow, total_size)
    flow, size = total_flow, total_size
    while node:
        above, old_step = tree.parent[node], tree.step[node]
        old_flow, old_size = tree.flow[node], tree.size[node]
        if above:
            _unhang(tree, node)
        tree.step[node], tree.flow[node], tree.size[node] = step, flow, size
        _hang(edges, stairs, tree, node, parent)
        parent, node, step = node, int(above), int(old_step)
        flow, size = total_flow - old_flow, total_size - old_size


@inlined
def _hang(edges: Edges, stairs: Stairs, tree: _Tree, node: int, parent: int) -> None:
    tree.parent[node] = parent
    tree.sibling[node], tree.child[parent] = tree.child[parent], node
    low, high = stairs.level[tree.step[node]], stairs.level[tree.step[node] + 1]
    # An edge's first node is the one with the higher number.
    tree.low[node], tree.high[node] = (low, high) if node > parent else (-high, -low)


@inlined
def _unhang(tree: _Tree, node: int) -> None:
    before = tree.child[tree.parent[node]]
    if before == node:
        tree.child[tree.parent[node]] = tree.sibling[node]
    else:
        while tree.sibling[before] != node:
            before = tree.sibling[before]
        tree.sibling[before] = tree.sibling[node]


@inlined
def _add_upward(tree: _Tree, node: int, flow: float, size: float) -> None:
    while node:
        tree.flow[node] += flow
        tree.size[node] += size
        node = tree.parent[node]


@inlined
def _list_subtree(tree: _Tree, cut: _Cut, top: int) -> int:
    """Put the subtree's nodes in `cut.nodes`, parents first, and return their number."""
    cut.nodes[0] = top
    done, count = 0, 1
    while done < count:
        node = tree.child[cut.nodes[done]]
        while node:
            cut.nodes[count] = node
            count += 1
            node = tree.sibling[node]
        done += 1
    return count
