"""A reply's reasoning as a graph: its steps, and which supports which."""

from collections.abc import Sequence
from dataclasses import dataclass

from postprint.core.errors import InputError

PROMPT = -1


@dataclass(frozen=True)
class Step:
    """One step of a reply.

    Attributes:
        text: What it says.
        probability: The chance that it is right.
        contradicted: Whether it holds a false equation, or another step contradicts it.
        operands: How many numbers it builds on.
        unsourced: Those of them that neither the prompt nor an earlier step gave.
    """

    text: str
    probability: float
    contradicted: bool = False
    operands: int = 0
    unsourced: Sequence[float] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.probability <= 1:
            raise InputError(f"a step's probability must be from 0 to 1, found {self.probability}.")

    @property
    def faults(self) -> list[str]:
        """What is wrong with it, in words."""
        unsourced = [f"no source for {number:.12g}" for number in self.unsourced]
        return ["contradicted"] * self.contradicted + unsourced


@dataclass(frozen=True)
class ReasoningGraph:
    """The steps of a reply, of which the last is its conclusion. Print it to read it.

    Attributes:
        steps: At least one.
        edges: `(i, j)` says that step `i` supports step `j`. Steps count from 0, and the prompt
            is -1.

    Examples:
        >>> print(ReasoningGraph([Step("It rains.", 0.9), Step("So stay in.", 0.8)], [(-1, 0)]))
        0. It rains.  [p 0.9; from the prompt; unused]
        1. So stay in.  [p 0.8; unsupported]
    """

    steps: Sequence[Step]
    edges: Sequence[tuple[int, int]]

    def __post_init__(self) -> None:
        count = len(self.steps)
        if not count:
            raise InputError("a reasoning graph needs at least one step.")
        for source, target in self.edges:
            if source not in range(PROMPT, count) or target not in range(count):
                raise InputError(
                    f"the edge [{source}, {target}] names no step of 0 to {count - 1}."
                )
        object.__setattr__(self, "edges", sorted({(int(i), int(j)) for i, j in self.edges}))

    def __str__(self) -> str:
        lines, unused = [], self.unused()
        sources: list[list[str]] = [[] for _ in self.steps]
        for source, target in self.edges:
            sources[target].append("the prompt" if source == PROMPT else str(source))
        for index, step in enumerate(self.steps):
            support = f"from {', '.join(sources[index])}" if sources[index] else "unsupported"
            notes = [f"p {step.probability:.2g}", support, *step.faults]
            notes += ["unused"] * (index in unused)
            lines.append(f"{index}. {step.text}  [{'; '.join(notes)}]")
        return "\n".join(lines)

    def on_path(self) -> set[int]:
        """Return the steps that lie on a path from the prompt to the conclusion."""
        backward = [(target, source) for source, target in self.edges]
        return (_reach(PROMPT, self.edges) & _reach(len(self.steps) - 1, backward)) - {PROMPT}

    def on_cycle(self) -> set[int]:
        """Return the steps that support themselves, directly or not."""
        found = set()
        # Every cycle has an edge that does not point forward.
        for source, target in self.edges:
            if source >= target and source in (ahead := _reach(target, self.edges)):
                found |= ahead & _reach(source, [(j, i) for i, j in self.edges])
        return found

    def unused(self) -> set[int]:
        """Return the steps before the conclusion that support no other."""
        return set(range(len(self.steps) - 1)) - {i for i, j in self.edges if i != j}


def _reach(start: int, edges: Sequence[tuple[int, int]]) -> set[int]:
    following: dict[int, list[int]] = {}
    for source, target in edges:
        following.setdefault(source, []).append(target)
    seen, waiting = {start}, [start]
    while waiting:
        for node in following.get(waiting.pop(), ()):
            if node not in seen:
                seen.add(node)
                waiting.append(node)
    return seen
