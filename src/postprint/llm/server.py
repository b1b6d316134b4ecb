"""A chat model behind an OpenAI-compatible server: OpenAI, vLLM, Ollama, llama.cpp ..."""

import dataclasses
import os
import queue
import random
import re
import threading
import time
import urllib.parse
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import openai

from postprint.core.errors import InputError, UnavailableError, warn
from postprint.core.files import PathLike
from postprint.core.progress import note
from postprint.llm import protocol
from postprint.llm.messages import Completion, Request
from postprint.llm.model import ChatModel

ATTEMPTS, FIRST_PAUSE_SECONDS, CONNECT_SECONDS = 5, 0.5, 10.0

_OPENAI = "https://api.openai.com/v1"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LARGEST_REPLY = 20_000_000
_SHORTEST_SECRET = 16  # a shorter key can be a word that only fills the field: "ollama", "x"
_REMEDIES = {
    401: "Check OPENAI_API_KEY.",
    403: "Check OPENAI_API_KEY, and that it may use this model.",
    404: "Check the model's name, and that OPENAI_BASE_URL ends in /v1.",
    429: "Check the account's quota.",
}
_CHECK_SERVER = "Check that the server is running at OPENAI_BASE_URL, then run this again."


class _TransientError(Exception):
    """An attempt failed, and another may not. `pause` is what the server asks for before it."""

    def __init__(self, cause: str, pause: float | None = None) -> None:
        super().__init__(cause)
        self.pause = pause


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
        source = f"{address.geturl()} {model}"
        super().__init__(f"openai/{model}", source=source, cache=cache, max_calls=max_calls)
        self._model, self._concurrency, self._deadline = model, concurrency, deadline
        self._host = address.netloc
        self._length_field = "max_tokens"  # Ollama ignores its successor
        self._client = openai.OpenAI(
            base_url=address.geturl(),
            api_key=self._key or "none",  # the library insists on one
            max_retries=0,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,  # prompts go to the host that was announced, and no other
                trust_env=address.hostname not in _LOOPBACK,  # a proxy's loopback is not ours
            ),
        )

    def _generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Completion]]:
        if self.calls == 0:
            note(f"Sending prompts for {self._model} to {self._host}.")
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
                    self._check_truncation(requests[result[0]], result[1])
        finally:
            failed.set()
        if errors:
            raise errors[0]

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
                results.put((index, self._ask(request, failed)))
            except Exception as error:
                results.put(error)
                failed.set()
        results.put(None)

    def _ask(self, request: Request, failed: threading.Event) -> Completion:
        """The one retry loop."""
        ends, attempt = time.monotonic() + self._deadline, 0
        while True:
            attempt += 1
            self._spend()
            try:
                return self._attempt(request, ends)
            except _TransientError as error:
                backoff = FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(1, 1.5)
                pause = backoff if error.pause is None else error.pause
                if time.monotonic() + pause >= ends:
                    raise self._failure(
                        f"{error}, and the deadline of {self._deadline:g} s leaves no time to wait "
                        f"{pause:.3g} s and retry"
                    ) from None
                if attempt == ATTEMPTS or failed.wait(pause):
                    raise self._failure(f"{error} (attempt {attempt})") from None

    def _attempt(self, request: Request, ends: float) -> Completion:
        length_field, left = self._length_field, max(ends - time.monotonic(), 0.001)
        fields: dict[str, Any] = {
            "model": self._model,
            "messages": request.messages,
            "temperature": request.temperature,  # always, since servers' defaults differ
            "top_p": request.top_p,
            length_field: request.max_tokens,
            "timeout": openai.Timeout(left, connect=min(left, CONNECT_SECONDS)),
        }
        body = bytearray()
        try:
            with self._client.chat.completions.with_streaming_response.create(**fields) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > _LARGEST_REPLY or time.monotonic() > ends:
                        raise _TransientError("its reply did not end")
        except openai.APIStatusError as error:
            return self._handle_refusal(error, length_field)
        except _TransientError:
            raise
        except Exception as error:  # while the body streams, the HTTP library's own errors come
            cause = error.__cause__ or error
            raise _TransientError(f"no answer ({type(cause).__name__})") from None
        try:
            reply = protocol.read_completion(bytes(body))
        except ValueError as error:
            raise _TransientError(f"it sent {self._quote(str(error))}") from None
        # Some gateways send their complaint, with the key in it, as the model's reply.
        return dataclasses.replace(reply, text=self._without_secret(reply.text))

    def _handle_refusal(self, error: openai.APIStatusError, length_field: str) -> Completion:
        status, said = error.status_code, str(error.body or "")
        message = error.body.get("message") if isinstance(error.body, dict) else None
        cause = f"status {status}: {self._quote(str(message or said))}".rstrip(": ")
        # First, since vLLM's message about the context names max_tokens too.
        if status == 413 or (status in (400, 422) and protocol.says_prompt_is_too_long(said)):
            return Completion("", "prompt_too_long")
        if status == 400 and length_field == "max_tokens" and "max_tokens" in said:
            self._length_field = "max_completion_tokens"
            raise _TransientError(cause, pause=0)
        if (status in (408, 409, 429) or status >= 500) and "insufficient_quota" not in said:
            raise _TransientError(cause, protocol.read_retry_after(error.response.headers))
        remedy = _REMEDIES.get(status, "Check OPENAI_BASE_URL and the model's name.")
        raise self._failure(cause, remedy) from None

    def _check_truncation(self, request: Request, reply: Completion) -> None:
        if protocol.looks_truncated(request, reply):
            warn(
                "prompt_truncated",
                f"{self._host} counted far too few tokens for a prompt, so it may have cut it "
                "short. Raise the server's context length (Ollama: OLLAMA_CONTEXT_LENGTH).",
            )

    def _without_secret(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text

    def _quote(self, text: str) -> str:
        """Return a server's words fit for a terminal. Some repeat the key that they refuse."""
        if self._key:
            text = re.sub(
                rf"(?<!\w){re.escape(self._key)}(?!\w)", "[key]", self._without_secret(text)
            )
        return "".join(filter(str.isprintable, " ".join(text.split())))[:300].rstrip(".")

    def _failure(self, cause: str, remedy: str = _CHECK_SERVER) -> UnavailableError:
        return UnavailableError(f"{self.name} at {self._host}: {cause}.\n{remedy}")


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
