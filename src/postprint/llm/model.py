"""What all chat models share: the call budget, the cache, and the rule for what counts.

Only a reply that finished, on a prompt that was read whole, is an answer. Nothing else is parsed
or cached.
"""

import abc
import contextlib
import dataclasses
import json
import re
import threading
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from postprint.core.checks import MAX_CEILING, check_count, check_number
from postprint.core.errors import InputError, UnavailableError, warn
from postprint.core.files import PathLike, check_output_folder, write_output
from postprint.core.progress import progress
from postprint.llm.extraction import extract_choice, extract_json, object_schema
from postprint.llm.messages import Completion, Conversation, Message, Request, as_messages
from postprint.llm.reasoning import without_reasoning

FIRST_TOKENS, MOST_ANSWER_TOKENS, REASONING_TOKENS = 1024, 4096, 16_384

_WORD = re.compile(r"[a-z0-9]+( [a-z0-9]+)*")
_REJECTIONS = (ValueError, TypeError, LookupError)
# Prose and code compress to about a third. A model that repeats itself gives far less.
_LOOP_COMPRESSION, _LOOP_CHARACTERS = 8, 2000


class ReplyCache:
    """Complete replies, a file each, so that none is paid for twice.

    The prompt and the address go into a file's name only, hashed.
    """

    def __init__(self, folder: PathLike) -> None:
        self._folder = check_output_folder(folder)

    def load(self, key: str) -> Completion | None:
        """Return the saved reply. A damaged file is only a missing one."""
        try:
            saved = json.loads(self._path(key).read_bytes())
            reply = without_reasoning(Completion(**{**saved, "cached": True}))
        except (OSError, ValueError, TypeError):
            return None
        return reply if reply.complete else None

    def save(self, key: str, reply: Completion) -> None:
        """Keep a reply."""
        write_output(self._path(key), json.dumps(vars(reply)))

    def _path(self, key: str) -> Path:
        return self._folder / key[:2] / f"{key[2:40]}.json"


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
        self, name: str, *, source: str | None, cache: PathLike | None, max_calls: int | None
    ) -> None:
        if max_calls is not None:
            check_count("max_calls", max_calls, least=0, most=MAX_CEILING)
        self.name, self.calls, self.max_calls = name, 0, max_calls
        self._cache = None if cache is None else ReplyCache(cache)
        self._source, self._nonce, self._reasons = source, uuid.uuid4().hex, False
        self._counting = threading.Lock()

    def __repr__(self) -> str:
        return f"<ChatModel {self.name}>"

    @property
    def version(self) -> str:
        """What changes when the weights do. If they are unknown, it is new for each connection."""
        return self._identify() or self._nonce

    def complete(
        self,
        conversations: Iterable[Conversation],
        *,
        temperature: float = 0.0,
        top_p: float = 1.0,
        max_tokens: int | None = None,
        sample: int | Sequence[int] = 0,
    ) -> list[Completion]:
        """Return a reply to each conversation, in order. Check each one's `complete`.

        Args:
            conversations: Each is a list of messages, or a text that stands for one from the user.
            temperature: 0 takes the likeliest token each time.
            top_p: The share of the probability to sample from.
            max_tokens: The longest reply. By default it is 1,024, and a reply that is cut off is
                asked for again with 4,096. A model that reasons gets 16,384 more in any case.
            sample: Which draw this is. The same number gives the cached reply again. A
                conversation that recurs in the batch takes the next numbers. A list gives each
                conversation a number of its own.

        Raises:
            BudgetSpentError: `max_calls` has been reached.
            UnavailableError: The server refuses, or keeps failing.
        """
        requests = _make_requests(conversations, temperature, top_p, max_tokens, sample, None)
        return [reply for reply, _ in self._answer(requests, str)]

    def complete_json(
        self,
        conversations: Iterable[Conversation],
        *,
        schema: dict[str, Any] | None = None,
        validate: Callable[[Any], Any] = lambda value: value,
        attempts: int = 2,
        temperature: float = 0.0,
        top_p: float = 1.0,
        max_tokens: int | None = None,
        sample: int = 0,
    ) -> list[Any]:
        """Return the JSON object or array in each reply, or `None` where no attempt gave one.

        The conversation must say what JSON it wants. After a malformed reply, the model is told
        the fault and asked again.

        Args:
            conversations: As in `complete`.
            schema: A JSON schema. The model is held to it if it can be, and the reply is checked.
            validate: Takes the parsed JSON and returns what to keep of it. It rejects a reply by
                raising `ValueError`, `TypeError` or `LookupError`.
            attempts: The most replies to read in each conversation.
            temperature: As in `complete`.
            top_p: As in `complete`.
            max_tokens: As in `complete`.
            sample: As in `complete`.
        """
        check_count("attempts", attempts)
        conforming = _checker(schema)
        requests = _make_requests(conversations, temperature, top_p, max_tokens, sample, schema)
        return self._read(requests, lambda text: validate(conforming(extract_json(text))), attempts)

    def choose(
        self,
        conversations: Iterable[Conversation],
        options: Sequence[str],
        *,
        key: str = "answer",
        sample: int | Sequence[int] = 0,
    ) -> list[str | None]:
        """Return the option that the model chooses in each conversation, or `None` if none.

        Args:
            conversations: As in `complete`. Each should ask for JSON such as `{"answer": "yes"}`.
            options: Words or numbers, in lower case.
            key: The key of that JSON.
            sample: As in `complete`.
        """
        if not options or not all(isinstance(x, str) and _WORD.fullmatch(x) for x in options):
            raise InputError('options: expected words in lower case, such as ["yes", "no"].')
        schema = object_schema(**{key: {"type": "string", "enum": list(options)}})
        requests = _make_requests(conversations, 0.0, 1.0, None, sample, schema)
        return self._read(requests, lambda text: extract_choice(text, key, options), attempts=2)

    @abc.abstractmethod
    def _generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        """Yield each request's index and reply as it is ready. Call `_spend` before an attempt."""

    def _identify(self) -> str | None:
        """Return what tells these weights from any others, or `None` if nothing does."""
        return self._source

    def _is_out_of_room(self, reply: Completion) -> bool:
        """Return whether a reply is known to have taken all the room that there is."""
        return False

    def _spend(self) -> None:
        with self._counting:
            if self.max_calls is not None and self.calls >= self.max_calls:
                raise BudgetSpentError(
                    f"{self.name}: the budget of {self.max_calls:,} calls is spent. "
                    "Raise it to go on."
                )
            self.calls += 1

    def _read(
        self, requests: Sequence[Request], read: Callable[[str], Any], attempts: int
    ) -> list[Any]:
        """Return what `read` makes of each answer. The model is told of one that it rejects."""
        values: list[Any] = [None] * len(requests)
        unsettled = list(range(len(requests)))
        for _ in range(attempts):
            asked, unsettled = unsettled, []
            outcomes = self._answer([requests[index] for index in asked], read)
            for index, (reply, value) in zip(asked, outcomes, strict=True):
                if not isinstance(value, Exception):
                    values[index] = value
                elif reply.finish_reason in ("stop", "empty", "length"):
                    requests[index].messages.extend(_correction(reply, value))
                    unsettled.append(index)
        return values

    def _answer(
        self, requests: Sequence[Request], read: Callable[[str], Any]
    ) -> list[tuple[Completion, Any]]:
        """Return each reply with what `read` makes of it, or the error, and cache the good ones."""
        source = self._identify() if requests else None
        cache = self._cache if source else None
        keys = [request.digest(source or "") for request in requests]
        outcomes: dict[int, tuple[Completion, Any]] = {}
        for index, key in enumerate(keys):
            saved = cache.load(key) if cache else None
            if saved and not isinstance(value := _attempt(read, saved), Exception):
                outcomes[index] = saved, value
        missing = [index for index in range(len(requests)) if index not in outcomes]
        bar = progress(self.name, len(missing), unit="reply")
        with bar if len(missing) > 1 else contextlib.nullcontext(lambda count: None) as advance:
            for place, reply in self._generate_whole([requests[index] for index in missing]):
                index, value = missing[place], _attempt(read, reply)
                outcomes[index] = reply, value
                if cache and not isinstance(value, Exception):
                    cache.save(keys[index], reply)
                advance(1)
        if any(reply.finish_reason == "prompt_too_long" for reply, _ in outcomes.values()):
            warn(
                "prompt_too_long",
                f"{self.name}: a prompt does not fit the model's context, and got no reply. "
                "Shorten it, or raise the context length (Ollama: OLLAMA_CONTEXT_LENGTH).",
            )
        return [outcomes[index] for index in range(len(requests))]

    def _generate_whole(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        """Yield replies without their reasoning. One that more room may finish is asked again."""
        waiting = {
            index: _with_room_to_reason(request) if self._reasons else request
            for index, request in enumerate(requests)
        }
        while waiting:
            asked, waiting = list(waiting.items()), {}
            for place, written in self._generate([request for _, request in asked]):
                (index, request), reply = asked[place], without_reasoning(written)
                is_cut = reply.finish_reason == "length"
                # OpenAI hides reasoning, which then shows only as tokens spent on no text.
                self._reasons |= bool(reply.reasoning) or (is_cut and not reply.text)
                roomier = self._with_more_room(request)
                can_finish = not (self._is_out_of_room(reply) or _is_looping(written.text))
                if is_cut and can_finish and roomier.room > request.room:
                    waiting[index] = roomier
                else:
                    yield index, reply

    def _with_more_room(self, request: Request) -> Request:
        if self._reasons:
            return _with_room_to_reason(request)
        return (
            dataclasses.replace(request, room=MOST_ANSWER_TOKENS) if request.may_grow else request
        )


def _with_room_to_reason(request: Request) -> Request:
    return dataclasses.replace(request, room=request.max_tokens + REASONING_TOKENS)


def _is_looping(text: str) -> bool:
    end = text[-_LOOP_CHARACTERS:].encode(errors="replace")
    return len(end) > _LOOP_COMPRESSION * len(zlib.compress(end))


def _attempt(read: Callable[[str], Any], reply: Completion) -> Any:
    if not reply.complete:
        return ValueError("the reply was cut off or empty")
    try:
        return read(reply.text)
    except _REJECTIONS as error:
        return error


def _checker(schema: dict[str, Any] | None) -> Callable[[Any], Any]:
    """Return what passes on a value that fits a schema. A server may have ignored it."""
    if schema is None:
        return lambda value: value
    import jsonschema
    import referencing

    try:
        jsonschema.Draft202012Validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InputError(f"schema: {error.message}. Give a valid JSON schema.") from None
    # With a registry of its own, it downloads no `$ref`.
    validator = jsonschema.Draft202012Validator(schema, registry=referencing.Registry())

    def check(value: Any) -> Any:
        if fault := jsonschema.exceptions.best_match(validator.iter_errors(value)):
            raise ValueError(f"at {fault.json_path}, {fault.message[-200:]}")
        return value

    return check


def _make_requests(
    conversations: Iterable[Conversation],
    temperature: float,
    top_p: float,
    max_tokens: int | None,
    sample: int | Sequence[int],
    schema: dict[str, Any] | None,
) -> list[Request]:
    if isinstance(conversations, str | Mapping):
        raise InputError("expected a list of conversations. Put even a single one in a list.")
    check_number("temperature", temperature)
    check_number("top_p", top_p, above=0, most=1)
    room = FIRST_TOKENS if max_tokens is None else check_count("max_tokens", max_tokens)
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
        settings = float(temperature), float(top_p), room, draw, schema
        requests.append(Request(messages, *settings, room=room, may_grow=max_tokens is None))
    return requests


def _correction(reply: Completion, error: Exception) -> list[Message]:
    fault = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
    turns: list[Message] = [
        {"role": "assistant", "content": reply.text if reply.complete else "(no answer)"},
        {"role": "user", "content": f"That is not valid: {fault}. Reply with the JSON alone."},
    ]
    return as_messages(turns, number=1)
