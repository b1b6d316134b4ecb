"""What all chat models share: batches, the call budget, the cache, and asking for JSON."""

import abc
import contextlib
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from postprint.core.checks import MAX_CEILING, check_count, check_number
from postprint.core.errors import InputError, UnavailableError, warn
from postprint.core.files import PathLike, check_output_folder, write_output
from postprint.core.progress import progress
from postprint.llm.extraction import extract_json
from postprint.llm.messages import Completion, Conversation, Message, Request, as_messages


class ReplyCache:
    """One model's complete replies, a file each, so that none is paid for twice.

    The prompt and the address go into a file's name only, hashed.
    """

    def __init__(self, folder: PathLike, source: str) -> None:
        self._folder, self._source = check_output_folder(folder), source

    def load(self, request: Request) -> Completion | None:
        """Return the saved reply. A damaged file is only a missing one."""
        try:
            reply = Completion(**{**json.loads(self._path(request).read_bytes()), "cached": True})
        except (OSError, ValueError, TypeError):
            return None
        return reply if isinstance(reply.text, str) and reply.complete else None

    def save(self, request: Request, reply: Completion) -> None:
        """Keep a reply, unless it is a failure of any kind."""
        if reply.complete:
            write_output(self._path(request), json.dumps(vars(reply)))

    def _path(self, request: Request) -> Path:
        digest = request.digest(self._source)
        return self._folder / digest[:2] / f"{digest[2:40]}.json"


class BudgetSpentError(UnavailableError):
    """A model has made all the calls that `max_calls` allows. Its complete replies are cached."""


class ChatModel(abc.ABC):
    """A language model that answers conversations. `connect` makes one.

    Attributes:
        name: Its spec, such as `openai/qwen3`.
        calls: The attempts made so far, retries included and cached replies not.
        max_calls: The most attempts allowed, or `None`.
    """

    def __init__(
        self, name: str, *, source: str, cache: PathLike | None, max_calls: int | None
    ) -> None:
        if max_calls is not None:
            check_count("max_calls", max_calls, least=0, most=MAX_CEILING)
        self.name, self.calls, self.max_calls = name, 0, max_calls
        self._cache = None if cache is None else ReplyCache(cache, source)
        self._counting = threading.Lock()

    def __repr__(self) -> str:
        return f"<ChatModel {self.name}>"

    def complete(
        self,
        conversations: Iterable[Conversation],
        *,
        temperature: float = 0.0,
        top_p: float = 1.0,
        max_tokens: int = 1024,
        sample: int | Sequence[int] = 0,
    ) -> list[Completion]:
        """Return a reply to each conversation, in order. Check each one's `complete`.

        Args:
            conversations: Each is a list of messages, or a text that stands for one from the user.
            temperature: 0 takes the likeliest token each time.
            top_p: The share of the probability to sample from.
            max_tokens: The longest reply.
            sample: Which draw this is. The same number gives the cached reply again. A
                conversation that recurs in the batch takes the next numbers. A list gives each
                conversation a number of its own.

        Raises:
            BudgetSpentError: `max_calls` has been reached.
            UnavailableError: The server refuses, or keeps failing.
        """
        requests = _make_requests(conversations, temperature, top_p, max_tokens, sample)
        return self._answer(requests)

    def complete_json(
        self,
        conversations: Iterable[Conversation],
        *,
        validate: Callable[[Any], Any] = lambda value: value,
        attempts: int = 2,
        temperature: float = 0.0,
        top_p: float = 1.0,
        max_tokens: int = 1024,
        sample: int = 0,
    ) -> list[Any]:
        """Return the JSON object or array in each reply, or `None` where no attempt gave one.

        The conversation must say what JSON it wants. After a bad reply, the model is told the
        fault and asked again.

        Args:
            conversations: As in `complete`.
            validate: Takes the parsed JSON and returns what to keep of it. It rejects a reply by
                raising `ValueError`, `TypeError` or `LookupError`.
            attempts: The most replies to ask for in each conversation.
            temperature: As in `complete`.
            top_p: As in `complete`.
            max_tokens: As in `complete`.
            sample: As in `complete`.
        """
        check_count("attempts", attempts)
        requests = _make_requests(conversations, temperature, top_p, max_tokens, sample)
        values: list[Any] = [None] * len(requests)
        unsettled = list(range(len(requests)))
        for _ in range(attempts):
            asked, unsettled = unsettled, []
            for index, reply in zip(asked, self._answer([requests[i] for i in asked]), strict=True):
                try:
                    if not reply.complete:
                        raise ValueError(f"the reply was cut off ({reply.finish_reason})")
                    values[index] = validate(extract_json(reply.text))
                except (ValueError, TypeError, LookupError) as error:
                    if reply.finish_reason != "prompt_too_long":
                        requests[index].messages.extend(_correction(reply, error))
                        unsettled.append(index)
        return values

    @abc.abstractmethod
    def _generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        """Yield each request's index and reply as it is ready. Call `_spend` before an attempt."""

    def _spend(self) -> None:
        with self._counting:
            if self.max_calls is not None and self.calls >= self.max_calls:
                raise BudgetSpentError(
                    f"{self.name}: the budget of {self.max_calls:,} calls is spent. "
                    "Raise it to go on."
                )
            self.calls += 1

    def _answer(self, requests: Sequence[Request]) -> list[Completion]:
        replies = [self._cache.load(request) if self._cache else None for request in requests]
        missing = [index for index, reply in enumerate(replies) if reply is None]
        if missing:
            bar = progress(self.name, len(missing), unit="reply")
            with bar if len(missing) > 1 else contextlib.nullcontext(lambda count: None) as advance:
                for place, reply in self._generate([requests[index] for index in missing]):
                    replies[missing[place]] = reply
                    if self._cache:
                        self._cache.save(requests[missing[place]], reply)
                    advance(1)
        answered = [reply for reply in replies if reply is not None]
        if any(reply.finish_reason == "prompt_too_long" for reply in answered):
            warn(
                "prompt_too_long",
                f"{self.name}: a prompt does not fit the model's context, and got no reply. "
                "Shorten it, or raise the context length.",
            )
        return answered


def _make_requests(
    conversations: Iterable[Conversation],
    temperature: float,
    top_p: float,
    max_tokens: int,
    sample: int | Sequence[int],
) -> list[Request]:
    if isinstance(conversations, str | Mapping):
        raise InputError("expected a list of conversations. Put even a single one in a list.")
    check_number("temperature", temperature)
    check_number("top_p", top_p, above=0, most=1)
    check_count("max_tokens", max_tokens)
    conversations = list(conversations)
    for each in sample if isinstance(sample, Sequence) else [sample]:
        check_count("sample", each, least=0, most=MAX_CEILING)
    if isinstance(sample, Sequence) and len(sample) != len(conversations):
        raise InputError(f"sample: expected {len(conversations)} numbers, found {len(sample)}.")
    repeats: Counter[str] = Counter()
    requests = []
    for number, conversation in enumerate(conversations, start=1):
        messages = as_messages(conversation, number=number)
        draw = int(
            sample[number - 1] if isinstance(sample, Sequence) else sample + repeats[repr(messages)]
        )
        repeats[repr(messages)] += 1
        requests.append(Request(messages, float(temperature), float(top_p), int(max_tokens), draw))
    return requests


def _correction(reply: Completion, error: Exception) -> list[Message]:
    fault = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
    turns: list[Message] = [
        {"role": "assistant", "content": reply.text or "(empty)"},
        {"role": "user", "content": f"That is not valid: {fault}. Reply with the JSON alone."},
    ]
    return as_messages(turns, number=1)
