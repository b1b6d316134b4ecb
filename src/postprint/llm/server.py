"""A chat model behind an OpenAI-compatible server: OpenAI, vLLM, Ollama, llama.cpp ..."""

import dataclasses
import functools
import json
import math
import os
import queue
import random
import re
import threading
import time
import urllib.parse
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import openai

from postprint.core.errors import InputError, UnavailableError, warn
from postprint.core.files import PathLike
from postprint.llm import hosts, ollama, protocol
from postprint.llm.messages import Completion, Request
from postprint.llm.model import ChatModel

ATTEMPTS, FIRST_PAUSE_SECONDS, CONNECT_SECONDS = 5, 0.5, 10.0

_OPENAI = "https://api.openai.com/v1"
_LONGEST_PAUSE_SECONDS, _LISTING_SECONDS = 30.0, 60.0
_BUSY = (429, 503)
_LIMITS = {"max_tokens", "max_completion_tokens"}
_LARGEST_REPLY = 20_000_000
_REMEDIES = {
    401: "Check OPENAI_API_KEY.",
    403: "Check OPENAI_API_KEY, and that it may use this model.",
    404: "Check the model's name, and that OPENAI_BASE_URL ends in /v1.",
    429: "Check the account's quota.",
}
_CHECK_SERVER = "Check that the server is running at OPENAI_BASE_URL, then run this again."


_Value = TypeVar("_Value")


class _TransientError(Exception):
    """An attempt failed, and another may not.

    Attributes:
        pause: What the server asks for before the next.
        is_counted: False if the server is only busy, or the next request will be another.
    """

    def __init__(self, cause: str, pause: float | None = None, *, is_counted: bool = True) -> None:
        super().__init__(cause)
        self.pause, self.is_counted = pause, is_counted


class _AmendedError(_TransientError):
    """The server refused a field, which the next attempt goes without."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, is_counted=False)


class ServerModel(ChatModel):
    """A model at `OPENAI_BASE_URL`."""

    def __init__(
        self,
        model: str,
        *,
        cache: PathLike | None,
        max_calls: int | None,
        concurrency: int,
        deadline: float,
    ) -> None:
        address, self._key = _read_environment(model)
        super().__init__(f"openai/{model}", source=None, cache=cache, max_calls=max_calls)
        self._model, self._concurrency, self._deadline = model, concurrency, deadline
        self._address, self._host = address, address.netloc
        self._root = address.geturl().removesuffix("/v1")
        self._listed, self._is_ollama = -math.inf, False
        self._refused: set[str] = set()
        self._client = openai.OpenAI(
            base_url=address.geturl(),
            # The library insists on a key. One that was exported for OpenAI is no reason to refuse
            # a server that needs none.
            api_key=self._key if self._key and hosts.may_get_key(address) else "none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,  # prompts go to the host that was announced, and no other
                trust_env=not hosts.is_loopback(address),  # a proxy's loopback is not ours
            ),
        )

    def _identify(self) -> str | None:
        """Ask the server what it serves: before each batch here, and once a minute elsewhere."""
        is_first, age = self._listed == -math.inf, time.monotonic() - self._listed
        if is_first:
            hosts.announce(f"Sending prompts for {self._model} to {self._host}.")
        if age > _LISTING_SECONDS or (self._source and hosts.is_loopback(self._address)):
            entry = protocol.read_listing(self._get("/models"), self._model)
            self._is_ollama = ollama.may_have_listed(entry) and self._finds_ollama()
            described = json.dumps([self._address.geturl(), self._model, entry], sort_keys=True)
            self._source, self._listed = described if entry else None, time.monotonic()
        if is_first and self._cache and not self._source:
            warn(
                "weights_unknown",
                f"{self._host} does not list {self._model} among its models, so other weights "
                "could take its place unseen. Its replies are not cached.",
            )
        return self._source

    def _finds_ollama(self) -> bool:
        if self._address.geturl() in (_OPENAI, self._root):
            return False
        version = ollama.read_version(self._get(f"{self._root}/api/version"))
        if version and any(version) and version < ollama.OLDEST:  # a build from source is 0.0.0
            raise self._failure(
                "this version of Ollama cuts long prompts, and cannot be told not to",
                f"Upgrade it to {'.'.join(map(str, ollama.OLDEST))} or later.",
            )
        return version is not None

    def _get(self, path: str) -> bytes:
        """Return what is at a path of the server's, or nothing if it has no such page."""

        def attempt(ends: float) -> bytes:
            try:
                return self._client.get(path, cast_to=bytes, options={"timeout": _timeout(ends)})
            except openai.APIStatusError as error:
                if error.status_code in (*_BUSY, 502, 504):
                    raise self._error_for(error) from None
                return b""
            except openai.APIError as error:
                raise _no_answer(error) from None

        return self._retry(attempt, threading.Event())

    def _generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        refused = set(self._refused)
        waiting, failed = deque(enumerate(requests)), threading.Event()
        results: queue.SimpleQueue[tuple[int, Completion] | Exception | None] = queue.SimpleQueue()
        running, errors = min(self._concurrency, len(requests)), []
        for _ in range(running):
            # Daemons, so that neither Ctrl-C nor the deadline waits for a server that hangs.
            threading.Thread(
                target=self._work, args=(waiting, results, failed), daemon=True
            ).start()
        try:
            while running:  # even after an error: the replies in flight are paid for
                try:
                    result = results.get(timeout=self._deadline + 1)
                except queue.Empty:
                    raise self._failure(f"no reply in {self._deadline:g} s") from None
                if result is None:
                    running -= 1
                elif isinstance(result, Exception):
                    errors.append(result)
                else:
                    yield result
        finally:
            failed.set()
        if errors:
            raise errors[0]
        if dropped := sorted((self._refused - refused) & {"temperature", "top_p"}):
            warn(
                "setting_refused",
                f"{self.name} takes no {' or '.join(dropped)}, so it samples in its own way.",
            )

    def _work(
        self,
        waiting: deque[tuple[int, Request]],
        results: queue.SimpleQueue[Any],
        failed: threading.Event,
    ) -> None:
        while not failed.is_set():
            try:
                index, request = waiting.popleft()
            except IndexError:
                break
            try:
                attempt = functools.partial(self._attempt, request, set())
                results.put((index, self._retry(attempt, failed)))
            except Exception as error:
                results.put(error)
                failed.set()
        results.put(None)

    def _retry(self, attempt: Callable[[float], _Value], failed: threading.Event) -> _Value:
        """The one retry loop. An attempt is given the time by which it must end."""
        ends, faults, backoff = time.monotonic() + self._deadline, 0, FIRST_PAUSE_SECONDS
        while True:
            try:
                return attempt(ends)
            except _TransientError as error:
                faults += error.is_counted
                pause = 0.0
                if not isinstance(error, _AmendedError):
                    pause = max(error.pause or 0, backoff * random.uniform(1, 1.5))
                    backoff = min(2 * backoff, _LONGEST_PAUSE_SECONDS)
                if time.monotonic() + pause >= ends:
                    raise self._failure(
                        f"{error}, and the deadline of {self._deadline:g} s leaves no time to wait "
                        f"{pause:.3g} s and retry"
                    ) from None
                if faults == ATTEMPTS or failed.wait(pause):
                    raise self._failure(f"{error} (attempt {max(faults, 1)})") from None

    def _attempt(self, request: Request, omitted: set[str], ends: float) -> Completion:
        """Ask once. `omitted` gathers the fields that this request alone must go without."""
        self._spend()
        fields = {} if self._is_ollama else self._fields(request, omitted)
        try:
            body = (
                self._post_to_ollama(request, ends) if self._is_ollama else self._post(fields, ends)
            )
        except openai.APIStatusError as error:
            return self._handle_refusal(error, fields, omitted)
        except _TransientError:
            raise
        except Exception as error:  # while the body streams, the HTTP library's own errors come
            raise _no_answer(error) from None
        try:
            reply = (ollama.read_completion if self._is_ollama else protocol.read_completion)(body)
        except ValueError as error:
            raise _TransientError(f"it sent {self._quote(str(error))}") from None
        if not self._is_ollama and protocol.looks_truncated(request, reply):  # as behind a gateway
            return Completion("", "prompt_too_long", reply.prompt_tokens, reply.completion_tokens)
        # Some gateways send their complaint, with the key in it, as the model's reply.
        text, reasoning = (hosts.without_key(x, self._key) for x in (reply.text, reply.reasoning))
        return dataclasses.replace(reply, text=text, reasoning=reasoning)

    def _fields(self, request: Request, omitted: set[str]) -> dict[str, Any]:
        # The older name comes first, since some servers ignore its successor.
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        fields: dict[str, Any] = {
            "model": self._model,
            "messages": request.messages,
            "temperature": request.temperature,  # even the usual ones: servers' defaults differ
            "top_p": request.top_p,
            limit: request.room,
        }
        if request.schema:
            shape = {"name": "answer", "schema": request.schema, "strict": True}
            fields["response_format"] = {"type": "json_schema", "json_schema": shape}
        return {name: x for name, x in fields.items() if name not in self._refused | omitted}

    def _post(self, fields: dict[str, Any], ends: float) -> bytes:
        body, create = bytearray(), self._client.chat.completions.with_streaming_response.create
        with create(**fields, timeout=_timeout(ends)) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _LARGEST_REPLY or time.monotonic() > ends:
                    raise _TransientError("its reply did not end")
        return bytes(body)

    def _post_to_ollama(self, request: Request, ends: float) -> bytes:
        return self._client.post(
            f"{self._root}/api/chat",
            body=ollama.write_request(self._model, request),
            cast_to=bytes,
            options={"timeout": _timeout(ends)},
        )

    def _handle_refusal(
        self, error: openai.APIStatusError, fields: dict[str, Any], omitted: set[str]
    ) -> Completion:
        status, said = error.status_code, str(error.body or "")
        is_bad_request = status in (400, 422)
        if is_bad_request and _LIMITS & fields.keys() and protocol.says_limit_is_too_high(said):
            # With no limit the server gives what fits, which is less than was asked. Its message
            # cannot be relied on for the number: vLLM counts only until it knows that it is over.
            omitted |= _LIMITS
            raise _AmendedError(self._describe(error))
        if status == 413 or (status in (400, 422, 500) and protocol.says_prompt_is_too_long(said)):
            return Completion("", "prompt_too_long")
        if is_bad_request and ("content_filter" in said or "invalid_prompt" in said):
            return Completion("", "content_filter")
        if is_bad_request and (name := protocol.refused_field(said, fields)):
            self._refused.add(name)
            raise _AmendedError(self._describe(error))
        raise self._error_for(error) from None

    def _error_for(self, error: openai.APIStatusError) -> Exception:
        status, cause = error.status_code, self._describe(error)
        is_passing = status in (408, 409, 429) or status >= 500
        if is_passing and "insufficient_quota" not in str(error.body):
            pause = protocol.read_retry_after(error.response.headers)
            return _TransientError(cause, pause, is_counted=status not in _BUSY)
        if status in (401, 403) and not hosts.may_get_key(self._address):
            return self._failure(cause, hosts.key_advice(self._address))
        remedy = _REMEDIES.get(status, "Check OPENAI_BASE_URL and the model's name.")
        return self._failure(cause, remedy)

    def _describe(self, error: openai.APIStatusError) -> str:
        said = protocol.field(error.body, "message", str) or str(error.body or "")
        return f"status {error.status_code}: {self._quote(said)}".rstrip(": ")

    def _quote(self, text: str) -> str:
        """Return a server's words fit for a terminal. Some repeat the key that they refuse."""
        if self._key:
            text = hosts.without_key(text, self._key)
            text = re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", "[key]", text)
        return "".join(filter(str.isprintable, " ".join(text.split())))[:300].rstrip(".")

    def _failure(self, cause: str, remedy: str = _CHECK_SERVER) -> UnavailableError:
        return UnavailableError(f"{self.name} at {self._host}: {cause}.\n{remedy}")


def _timeout(ends: float) -> openai.Timeout:
    left = max(ends - time.monotonic(), 0.001)
    return openai.Timeout(left, connect=min(left, CONNECT_SECONDS))


def _no_answer(error: Exception) -> _TransientError:
    return _TransientError(f"no answer ({type(error.__cause__ or error).__name__})")


def _read_environment(model: str) -> tuple[urllib.parse.SplitResult, str]:
    """Return the address and the key. Neither is ever quoted, since either can hold a secret."""
    chosen, key = (os.environ.get(f"OPENAI_{name}", "").strip() for name in ("BASE_URL", "API_KEY"))
    if not chosen and not key:
        raise UnavailableError(
            f"openai/{model}: neither OPENAI_BASE_URL nor OPENAI_API_KEY is set.\nSet the first "
            "for your own server, as in http://127.0.0.1:11434/v1, or the second for OpenAI."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError("OPENAI_API_KEY: it holds characters that no key has. Copy it again.")
    try:
        address = urllib.parse.urlsplit((chosen or _OPENAI).rstrip("/"))
        is_valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in address.netloc or address.query:
        raise InputError(
            "OPENAI_BASE_URL: expected an address such as http://127.0.0.1:11434/v1, with no "
            "password or query. Correct it, and give any key in OPENAI_API_KEY."
        )
    return address, key
