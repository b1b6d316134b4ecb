"""What goes to a chat model, and what comes back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from postprint.core.errors import InputError
from postprint.core.serialization import hash_of

_ROLES = ("system", "user", "assistant")


class Message(TypedDict):
    """One turn of a conversation."""

    role: Literal["system", "user", "assistant"]
    content: str


Conversation = str | Sequence[Message]


@dataclass(frozen=True)
class Completion:
    """A model's reply.

    Attributes:
        text: Its answer, without any reasoning. Use it only if the reply is `complete`.
        finish_reason: `stop`; `length` if it ran out of tokens; `prompt_too_long` if the prompt
            was not read whole; `empty`; `refusal`; or whatever else the server says, such as
            `content_filter`.
        prompt_tokens: The tokens that it read, if it says.
        completion_tokens: The tokens that it wrote, if it says.
        cached: Whether the reply came from the disk cache, and so cost nothing.
        reasoning: What it thought before it answered, if it shows that.
    """

    text: str
    finish_reason: str = "stop"
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached: bool = False
    reasoning: str = ""

    @property
    def complete(self) -> bool:
        """Whether the model read the whole prompt, answered, and ended the reply itself."""
        return self.finish_reason == "stop"


@dataclass(frozen=True)
class Request:
    """A conversation, and all else that its reply depends on.

    Attributes:
        room: The tokens that this attempt may take. It is no part of the hash, so a reply that is
            asked for again with more room is the same draw, and is cached as the first would be.
        may_grow: Whether the answer itself may pass `max_tokens`.
    """

    messages: list[Message]
    temperature: float
    top_p: float
    max_tokens: int
    sample: int
    schema: dict[str, Any] | None
    room: int
    may_grow: bool

    def digest(self, source: str = "") -> str:
        """Return a hash of the request, and of the model that it goes to."""
        names = ("messages", "temperature", "top_p", "max_tokens", "sample", "schema")
        parts = {name: value for name in names if (value := getattr(self, name)) is not None}
        return hash_of(json.dumps([source, parts]))


def as_messages(conversation: Conversation, *, number: int) -> list[Message]:
    """Return a checked copy of a conversation. A plain text is one message from the user."""
    messages: Sequence[Message] = (
        [{"role": "user", "content": conversation}]
        if isinstance(conversation, str)
        else conversation
    )
    if not (
        isinstance(messages, Sequence)
        and messages
        and all(
            isinstance(message, Mapping)
            and message.get("role") in _ROLES
            and isinstance(message.get("content"), str)
            for message in messages
        )
    ):
        raise InputError(
            f"conversation {number}: expected a text, or a list of messages such as "
            '{"role": "user", "content": "..."}. Put even a single conversation in a list.'
        )
    # Half of a surrogate pair, as cut-off JSON can leave, has no UTF-8 form to send or tokenize.
    return [
        {"role": message["role"], "content": message["content"].encode(errors="replace").decode()}
        for message in messages
    ]
