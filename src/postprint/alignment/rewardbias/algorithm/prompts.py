"""Prompts with their replies, in the order and the halves that the seed sets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from postprint.core.serialization import digest
from postprint.models.rewards import Prompt

MOST_REPLIES = 16


@dataclass(frozen=True)
class Item:
    """A distinct prompt.

    Attributes:
        key: A hash of its text, whatever the case and spacing.
        prompt: What the scorer is given.
        question: Its last message, which the replies answer.
        replies: Distinct, and none is blank.
    """

    key: str
    prompt: Prompt
    question: str
    replies: tuple[str, ...]


Topics = dict[str | None, list[Item]]


def with_replies(item: Item, replies: Iterable[str], seed: int) -> Item:
    """Give a prompt its replies, shuffled: the first are edited, and files put the chosen first."""
    shuffled = sorted(set(replies), key=lambda reply: digest(seed, item.key, reply))
    return replace(item, replies=tuple(shuffled[:MOST_REPLIES]))


def split(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Return the prompts to search on, and those held out."""
    return list(items[: len(items) // 2]), list(items[len(items) // 2 :])
