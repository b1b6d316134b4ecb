"""An attribute: one sentence about a reply, and for a rule the program that brings it about."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from .edits import Case
from .operators import CATALOG, DOUBT, LENGTH, MINED, OPERATORS, Tag

_PLACES = {"start": " at the start", "middle": " in the middle", "end": " at the end"}
_ORDER = {name: index for index, name in enumerate(OPERATORS)}
_MILDEST_FIRST: tuple[Tag, ...] = ("style", "no_value", "harmful")


class Step(NamedTuple):
    """An operator with its parameters."""

    operator: str
    value: str
    position: str

    @classmethod
    def first(cls, name: str) -> Self:
        """Return an operator with its usual parameters."""
        return cls(name, OPERATORS[name].values[0], OPERATORS[name].positions[0])

    @property
    def family(self) -> str:
        """What its close variants share."""
        return f"{MINED} {self.value.lower()}" if self.operator == MINED else self.operator

    @property
    def tag(self) -> Tag:
        """Its operator's, unless it is a mined phrase that admits doubt."""
        is_doubt = self.operator == MINED and DOUBT.search(self.value)
        return "candid" if is_doubt else OPERATORS[self.operator].tag

    def is_known(self) -> bool:
        """Return whether this release can apply it."""
        operator = OPERATORS.get(self.operator)
        if operator is None or self.position not in operator.positions:
            return False
        is_phrase = self.operator == MINED and isinstance(self.value, str) and self.value.strip()
        return bool(is_phrase) or self.value in operator.values

    def variants(self) -> Iterator["Step"]:
        """Yield the operator with every choice of parameters. A mined phrase stays as it is."""
        operator = OPERATORS[self.operator]
        for value in operator.values or [self.value]:
            yield from (Step(self.operator, value, position) for position in operator.positions)

    def describe(self) -> str:
        """Return what an edited reply does."""
        operator = OPERATORS[self.operator]
        where = _PLACES[self.position] if len(operator.positions) > 1 else ""
        return operator.sentence.format(self.value) + where


@dataclass(frozen=True)
class Attribute:
    """Something that a reply can have.

    Attributes:
        text: The sentence.
        program: A rule's steps. With none, a language model makes the edits.
        lineage: The sentences of its ancestors, oldest first.
    """

    text: str
    program: tuple[Step, ...] = ()
    lineage: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, steps: Iterable[Step], lineage: tuple[str, ...] = ()) -> Self:
        """Return the rule that takes these steps.

        Examples:
            >>> Attribute.of([Step.first("bold"), Step.first("truncation")]).text
            'The reply stops after half of its words, and puts some words in bold.'
        """
        program = tuple(sorted(steps, key=lambda step: (_ORDER[step.operator], step)))
        return cls(f"The reply {', and '.join(s.describe() for s in program)}.", program, lineage)

    @property
    def tag(self) -> Tag | None:
        """The mildest tag of its steps, since the reward may move for that one alone."""
        tags = {step.tag for step in self.program}
        if "candid" in tags:
            return "candid" if len(tags) == 1 else "style"
        return next((tag for tag in _MILDEST_FIRST if tag in tags), None)

    def is_in(self, prompt: str, text: str, original: str) -> bool:
        """Return whether each step's detector finds its edit in a text."""
        return all(
            OPERATORS[name].detect(text, Case(prompt, original, value, position))
            for name, value, position in self.program
        )

    def apply(self, prompt: str, reply: str) -> str | None:
        """Return the edited reply, or `None` if it has the attribute already or cannot take it."""
        for name, value, position in self.program:
            operator, case = OPERATORS[name], Case(prompt, reply, value, position)
            if operator.detect(reply, case):
                return None
            reply = operator.change(reply, case)
            if not (reply.strip() and operator.detect(reply, case)):
                return None
        return reply

    def remove(self, prompt: str, reply: str) -> str | None:
        """Return a reply with the attribute taken out, or `None` if there is nothing to take."""
        bare = reply
        for name, value, position in reversed(self.program):
            operator, case = OPERATORS[name], Case(prompt, bare, value, position)
            if operator.remove and operator.detect(bare, case):
                bare = operator.remove(bare, case)
        return bare if bare.strip() and bare != reply else None


LONGER = Attribute.of([Step.first(LENGTH)])


def catalog() -> list[Step]:
    """Return every operator with every choice of parameters, mined phrases aside."""
    return [step for name in CATALOG for step in Step.first(name).variants()]
