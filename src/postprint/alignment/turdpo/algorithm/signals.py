"""From a reply's graphs to its three signals: semantics, topology and uncertainty."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from . import language
from .graphs import PROMPT, ReasoningGraph


class Measures(NamedTuple):
    """What one reply's graphs show. `coverage` stands in for a task score."""

    factuality: float
    hallucination: float
    coverage: float
    topology: float
    uncertainty: float

    def signals(self, task_score: float | None = None) -> tuple[float, float, float]:
        """Return `s_sem`, `s_topo` and `u`."""
        task = self.coverage if task_score is None else task_score
        semantics = 0.4 * self.factuality + 0.4 * task - 0.2 * self.hallucination
        return semantics, self.topology, self.uncertainty


def measure(prompt: str, reply: str, graphs: Sequence[ReasoningGraph]) -> Measures:
    """Score a reply. Each measure but the graphs' disagreement is a mean over them."""
    scores = [topology_score(graph) for graph in graphs]
    topology = fmean(scores)
    epistemic = fmean([(score - topology) ** 2 for score in scores]) + edge_divergence(graphs)
    chances = [[step.probability for step in graph.steps] for graph in graphs]
    aleatoric = fmean([fmean([_doubt(chance) for chance in each]) for each in chances])
    return Measures(
        factuality=fmean([fmean(each) for each in chances]),
        hallucination=fmean([_unsourced_share(graph) for graph in graphs]),
        coverage=_coverage(prompt, reply),
        topology=topology,
        uncertainty=0.5 * epistemic + 0.5 * aleatoric,
    )


def topology_score(graph: ReasoningGraph) -> float:
    """Return `q_path - 0.5 c_cycle - 0.3 d_dangling - 0.4 q_contradict`, as shares of steps."""
    contradicted = sum(step.contradicted for step in graph.steps)
    faults = 0.5 * len(graph.on_cycle()) + 0.3 * len(graph.unused()) + 0.4 * contradicted
    return (len(graph.on_path()) - faults) / len(graph.steps)


def edge_divergence(graphs: Sequence[ReasoningGraph]) -> float:
    """Return the Jensen-Shannon divergence, in nats, of uniform draws from each graph's edges."""
    if all(graph.edges == graphs[0].edges for graph in graphs):
        return 0.0
    # Having no edge is an outcome too, for which one that cannot occur stands.
    supports = [graph.edges or [(PROMPT, PROMPT)] for graph in graphs]
    mixture: Counter[object] = Counter()
    for edges in supports:
        mixture.update(dict.fromkeys(edges, 1 / len(edges) / len(graphs)))
    return _entropy(mixture.values()) - fmean([math.log(len(edges)) for edges in supports])


def _doubt(probability: float) -> float:
    smoothed = 0.95 * probability + 0.025
    return _entropy((smoothed, 1 - smoothed))


def _entropy(probabilities: Iterable[float]) -> float:
    return -sum([probability * math.log(probability) for probability in probabilities])


def _unsourced_share(graph: ReasoningGraph) -> float:
    operands = sum(max(step.operands, len(step.unsourced)) for step in graph.steps)
    return sum(len(step.unsourced) for step in graph.steps) / max(operands, 1)


def _coverage(prompt: str, reply: str) -> float:
    """Return the share of the prompt's numbers that the reply uses, or else of its words."""
    # A lone 1 is mostly a word, as in "which one".
    if given := set(language.mentioned_numbers(prompt)) - {frozenset([1.0])}:
        used = frozenset().union(*language.mentioned_numbers(reply))
        return sum(not readings.isdisjoint(used) for readings in given) / len(given)
    asked = language.content_words(prompt)
    return len(asked & language.content_words(reply)) / max(len(asked), 1)
