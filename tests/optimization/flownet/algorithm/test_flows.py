import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import linprog

from postprint import InputError
from postprint.optimization.flownet import min_cost_flow
from postprint.optimization.flownet.algorithm import network_simplex
from postprint.optimization.flownet.algorithm.flows import FlowSolver
from postprint.optimization.flownet.algorithm.structures import build_graph

OR_TOOLS = """
import json, sys
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow
values = []
for tail, head, cost, capacity, supply in json.load(sys.stdin):
    solver = SimpleMinCostFlow()
    solver.add_arcs_with_capacity_and_unit_cost(tail, head, capacity, cost)
    solver.set_nodes_supplies(range(len(supply)), supply)
    values.append(solver.optimal_cost() if solver.solve() == solver.OPTIMAL else None)
json.dump(values, sys.stdout)
"""


def random_graph(seed, whole):
    """Parallel arcs, loops, ties, negative costs and zero capacities all occur."""
    rng = np.random.default_rng(seed)
    nodes, arcs = rng.integers(2, 12), rng.integers(8, 70)
    tail, head = rng.integers(nodes, size=(2, arcs))
    if whole:
        cost, capacity = rng.integers(-1, 4, arcs), rng.integers(0, 5, arcs)
        supply = rng.integers(-3, 4, nodes)
    else:
        cost, capacity = rng.uniform(-0.3, 2, arcs), rng.uniform(0, 3, arcs)
        capacity[(rng.random(arcs) < 0.1) & (cost > 1)] = np.inf
        supply = rng.normal(size=nodes)
    supply[0] -= supply.sum()
    return tail, head, cost, capacity, supply


def balance(tail, head, nodes):
    matrix = np.zeros((nodes, len(tail)))
    np.add.at(matrix, (tail, np.arange(len(tail))), 1)
    np.add.at(matrix, (head, np.arange(len(tail))), -1)
    return matrix


def value_or_none(graph):
    try:
        return min_cost_flow(*graph).value[0]
    except InputError:
        return None


def test_values_equal_or_tools_on_whole_graphs():
    graphs = [random_graph(seed, whole=True) for seed in range(300)]
    request = json.dumps([[part.tolist() for part in graph] for graph in graphs])
    # A process of its own, since some highspy releases clash with OR-Tools.
    reply = subprocess.run(
        [sys.executable, "-c", OR_TOOLS], input=request, capture_output=True, text=True, check=True
    )
    expected = json.loads(reply.stdout)
    assert 30 < expected.count(None) < 200
    assert [value_or_none(graph) for graph in graphs] == expected


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_flows_are_feasible_and_match_linprog_and_their_own_dual(scale):
    for seed in range(40):
        tail, head, cost, capacity, supply = random_graph(seed, whole=False)
        matrix = balance(tail, head, len(supply))
        oracle = linprog(cost, A_eq=matrix, b_eq=supply, bounds=[(0, most) for most in capacity])
        graph = tail, head, cost, scale * capacity, scale * supply
        if oracle.status:
            assert value_or_none(graph) is None
            continue
        [value], [flow], [potential] = min_cost_flow(*graph)
        flow = flow / scale
        reduced = np.minimum(cost - potential[tail] + potential[head], 0)
        dual = potential @ supply + reduced @ np.minimum(capacity, 1e3)
        np.testing.assert_allclose([value / scale, dual], oracle.fun, atol=1e-8)
        np.testing.assert_allclose(matrix @ flow, supply, atol=1e-9)
        assert np.all((flow >= 0) & (flow <= capacity + 1e-12))


def test_a_negative_cycle_without_limit_is_refused():
    with pytest.raises(InputError, match="negative cost"):
        min_cost_flow([0, 1], [1, 0], [1, -2], [np.inf, np.inf], [0, 0])
    assert min_cost_flow([0, 1], [1, 0], [1, -2], [np.inf, 3], [0, 0]).value == -3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tail": [0, 5]}, "node numbers"),
        ({"head": [1]}, "one value for each arc"),
        ({"cost": [1, np.nan]}, "finite"),
        ({"capacity": [1, -1]}, "capacity"),
        ({"supply": [1, np.inf]}, "finite"),
        ({"supply": [[1, -1], [1, 0]]}, "row 1"),
    ],
)
def test_bad_graphs_are_refused(change, message):
    graph = {"tail": [0, 1], "head": [1, 0], "cost": [1, 1], "capacity": [2, 2], "supply": [1, -1]}
    with pytest.raises(InputError, match=message):
        min_cost_flow(**graph | change)


def layered(rng, ties=False):
    graph = build_graph("general", 5, (4,), 3)
    cost = (
        rng.integers(1, 4, len(graph.tail)) * 1.0 if ties else rng.uniform(0.1, 2, len(graph.tail))
    )
    capacity = rng.integers(0, 3, len(cost)) * 1.0 if ties else rng.uniform(0, 1, len(cost))
    capacity[graph.bounded_arcs :] = np.inf
    return graph, cost, capacity


@pytest.mark.parametrize("ties", [False, True])
def test_any_earlier_tree_gives_the_cold_answer(ties):
    rng = np.random.default_rng(1)
    graph, cost, _ = layered(rng)
    solver = FlowSolver(graph.tail, graph.head, cost, graph.nodes)
    trees = solver.cold_trees(50)
    for _ in range(10):
        _, cost, capacity = layered(rng, ties)
        supply = np.rint(rng.normal(size=(50, graph.nodes)) * 10.0 ** rng.integers(0, 7, (50, 1)))
        warm = solver.solve(cost, capacity, supply, trees).value
        assert (
            trees[:, 1:] != network_simplex.COLD
        ).all()  # no row fell back on the linear program
        np.testing.assert_allclose(warm, solver.solve(cost, capacity, supply).value, rtol=1e-8)


def test_a_stalled_row_falls_back_on_a_linear_program(monkeypatch):
    rng = np.random.default_rng(2)
    graph, cost, capacity = layered(rng)
    solver = FlowSolver(graph.tail, graph.head, cost, graph.nodes)
    supply = rng.normal(size=(3, graph.nodes))
    expected, solve_rows = solver.solve(cost, capacity, supply), network_simplex.solve_rows

    def stall(edges, stairs, supply, trees, potential, edge_flow, pivots):
        solve_rows(edges, stairs, supply, trees, potential, edge_flow, pivots)
        potential[:, 1], edge_flow[:, 1], pivots[1] = 0, 0, -1

    monkeypatch.setattr(network_simplex, "solve_rows", stall)
    for found, wanted in zip(solver.solve(cost, capacity, supply), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-7)
