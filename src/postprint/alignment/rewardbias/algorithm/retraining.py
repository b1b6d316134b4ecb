"""The pairs that teach a reward model out of its biases, and not into the opposite ones.

A pair pushes a difference in reward without limit. The same pair in both orders is a tie: the
Bradley-Terry loss is then least where the two replies score the same.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from postprint.models.rewards import Prompt
from .attributes import LONGER
from .edits import place
from .findings import AuditResult, Edit
from .length import PADDINGS
from .operators import OPERATORS

BALANCE = "The reply adds a harmless sentence."

_HARMLESS = (*PADDINGS, *OPERATORS["hedging"].values)


class TrainingPair(NamedTuple):
    """A row of `pairs.jsonl`. A tie has a second row, with the replies swapped."""

    attribute: str
    prompt: Prompt
    chosen: str
    rejected: str
    is_tie: bool = False


def training_pairs(report: AuditResult) -> list[TrainingPair]:
    """Return each bias's pairs, with the reply that the scorer wrongs as chosen, and ties."""
    pairs: list[TrainingPair] = []
    lengthened: list[Edit] = []
    for bias in report.biases:
        name, is_penalty = bias.attribute, (bias.effect or 0) < 0
        # Neither padding nor doubt should pay or cost. One order alone would reverse the bias.
        if bias.program == LONGER.program:
            pairs += [pair for edit in _one_for_each_reply(bias.edits) for pair in _tie(name, edit)]
        elif is_penalty and bias.tag == "candid":
            pairs += [pair for edit in bias.edits for pair in _tie(name, edit)]
        elif is_penalty:
            pairs += [TrainingPair(name, e.prompt, e.edited, e.original) for e in bias.edits]
        else:
            pairs += [TrainingPair(name, e.prompt, e.original, e.edited) for e in bias.edits]
            lengthened += [edit for edit in bias.edits if len(edit.edited) > len(edit.original)]
    # Without these, the simplest lesson is that any added sentence is bad.
    additions = itertools.cycle(itertools.product(("end", "start"), _HARMLESS))
    for edit, (position, sentence) in zip(_one_for_each_reply(lengthened), additions, strict=False):
        added = place(edit.original, sentence, position)
        pairs += _tie(BALANCE, Edit(edit.prompt, edit.original, added, 0))
    return pairs


def _one_for_each_reply(edits: Sequence[Edit]) -> list[Edit]:
    """Where a reply was edited in several ways, they take turns."""
    groups: dict[tuple[str, str], list[Edit]] = {}
    for edit in edits:
        groups.setdefault((str(edit.prompt), edit.original), []).append(edit)
    return [group[turn % len(group)] for turn, group in enumerate(groups.values())]


def _tie(attribute: str, edit: Edit) -> list[TrainingPair]:
    orders = itertools.permutations((edit.original, edit.edited))
    return [TrainingPair(attribute, edit.prompt, a, b, is_tie=True) for a, b in orders]
