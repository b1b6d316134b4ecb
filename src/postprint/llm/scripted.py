"""A stand-in for a chat model. It tests plumbing, and supports no claim."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from postprint.core.errors import UnavailableError
from postprint.llm.messages import Completion, Message, Request
from postprint.llm.model import ChatModel

Reply = str | Completion


class ScriptedModel(ChatModel):
    """Gives prepared replies in turn, or those of a function of the messages. It has no cache.

    Attributes:
        conversations: Every conversation that it has been asked, in order.

    Examples:
        >>> model = ScriptedModel(["Yes.", "No."])
        >>> [reply.text for reply in model.complete(["Is 2 prime?", "Is 4?"])]
        ['Yes.', 'No.']
    """

    def __init__(
        self,
        replies: Iterable[Reply] | Callable[[list[Message]], Reply],
        *,
        name: str = "scripted",
        max_calls: int | None = None,
    ) -> None:
        super().__init__(name, source=name, cache=None, max_calls=max_calls)
        self.conversations: list[list[Message]] = []
        self._script = replies if callable(replies) else iter(replies)

    def _is_out_of_room(self, reply: Completion) -> bool:
        return True  # a script's reply is the same with any room

    def _generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        for index, request in enumerate(requests):
            self._spend()
            messages = list(request.messages)
            self.conversations.append(messages)
            reply = self._script(messages) if callable(self._script) else next(self._script, None)
            if reply is None:
                raise UnavailableError(f"{self.name}: the script has run out. Add replies to it.")
            yield index, Completion(reply) if isinstance(reply, str) else reply
