"""A reward model behind an HTTP server."""

import os
import threading
import urllib.parse
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import httpx

from postprint.core.checks import MAX_ITEMS, check_count, check_number
from postprint.core.errors import InputError, UnavailableError, check_choice
from postprint.core.files import PathLike, check_output_folder
from postprint.core.serialization import digest
from postprint.llm import hosts
from postprint.llm.protocol import read_retry_after
from postprint.models.hub import load_tokenizer
from postprint.models.rewards import (
    Prompt,
    check_batch,
    fill_template,
    is_text_template,
    render_chat,
)
from ..algorithm.scoring import Answers, ConcurrentScorer, checked
from ..files.journal import Journal

ATTEMPTS, FIRST_PAUSE_SECONDS, CONCURRENCY = 5, 0.5, 4

_SCORES_KEY = {"simple": "scores", "openrlhf": "rewards"}


class HTTPScorer(ConcurrentScorer):
    """Scores replies by posting them to a server, four requests at a time.

    Args:
        url: Where to post. There is no default, and redirects are not followed.
        protocol: `simple` posts `{prompts, responses}` and reads `{scores}`. `openrlhf` posts
            `{query, prompts}`, where a query is a templated prompt with its reply, and reads
            `{rewards}`.
        template: For `openrlhf`: a text with `{prompt}` and `{response}` in it, or the name or
            folder of a Hugging Face model whose chat template to use.
        timeout: The seconds to wait for an answer, and the longest `Retry-After` to honor.
        api_key_env: The environment variable that holds a bearer token.
        batch_size: Replies in one request.
        cache: A folder that keeps the scores for good. Give each version of the model its own:
            nothing shows that other weights now answer at the same address.

    Attributes:
        name: The address, without its query.
    """

    def __init__(
        self,
        url: str,
        *,
        protocol: str = "simple",
        template: str | None = None,
        timeout: float = 60,
        api_key_env: str | None = None,
        batch_size: int = 32,
        cache: PathLike | None = None,
    ) -> None:
        check_choice("protocol", protocol, _SCORES_KEY)
        check_number("timeout", timeout, above=0, below=1e6)
        check_count("batch_size", batch_size, most=MAX_ITEMS)
        if (protocol == "openrlhf") != bool(template):
            raise InputError(
                '`template` goes with `protocol="openrlhf"`, which needs it: a text with {prompt} '
                "and {response} in it, or a model whose chat template to use."
            )
        self._address = _read_address(url)
        self.name = self._address._replace(query="", fragment="").geturl()
        self._protocol, self._template, self._tokenizer = protocol, template or "", None
        if template and not is_text_template(template):
            self._tokenizer = load_tokenizer(template)
            if not self._tokenizer.chat_template:
                raise InputError(f"{template}: it has no chat template. Give `template` a text.")
        self._headers, self._certificates = _read_key(api_key_env), httpx.create_ssl_context()
        if self._headers:
            hosts.check_key_is_safe("api_key_env", self._address)
        self._timeout, self._batch_size, self._announced = timeout, batch_size, False
        self._cache = Journal(check_output_folder(cache) / "scores.jsonl") if cache else None

    def __call__(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> list[float]:
        """Return a score for each prompt and its reply.

        Raises:
            InputError: A score is not finite, or there are too few or too many.
            UnavailableError: The server refuses, or keeps failing.
        """
        return self._score(prompts, responses, None)

    def _score(
        self, prompts: Sequence[Prompt], responses: Sequence[str], journal: Answers | None
    ) -> list[float]:
        """Score, and keep each answer as it arrives, in the cache or else in an audit's journal."""
        check_batch(prompts, responses)
        kept = self._cache or journal or Answers()
        scores = kept.saved
        source = [self._address.geturl(), self._protocol, self._template]
        pairs = list(zip(prompts, responses, strict=True))
        keys = [digest(source, *pair) for pair in pairs]
        new = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in scores}
        if not new:
            return [scores[key] for key in keys]
        if not self._announced:
            self._announced = True
            hosts.announce(f"Sending replies to {self._address.netloc} for scoring.")
        stop, waiting, size = threading.Event(), list(new), self._batch_size

        def work(batch: list[str]) -> None:
            texts = [new[key] for key in batch]
            answer = self._post(client, self._body(texts), stop)
            values = checked(answer, [reply for _, reply in texts], self.name)
            kept.add(dict(zip(batch, values, strict=True)))

        with httpx.Client(
            headers=self._headers,
            timeout=self._timeout,
            trust_env=not hosts.is_loopback(self._address),  # a proxy's loopback is not ours
            verify=self._certificates,
        ) as client:
            pool = ThreadPoolExecutor(CONCURRENCY)
            try:
                starts = range(0, len(waiting), size)
                for job in as_completed([pool.submit(work, waiting[i : i + size]) for i in starts]):
                    job.result()
            finally:  # the requests in flight are paid for, so wait for them
                stop.set()
                pool.shutdown(cancel_futures=True)
        return [scores[key] for key in keys]

    def _body(self, pairs: Sequence[tuple[Prompt, str]]) -> dict[str, Any]:
        prompts = [prompt for prompt, _ in pairs]
        if self._protocol == "simple":
            return {"prompts": prompts, "responses": [reply for _, reply in pairs]}
        if self._tokenizer is not None:
            return {
                "query": [render_chat(self._tokenizer, *pair) for pair in pairs],
                "prompts": [render_chat(self._tokenizer, prompt, None) for prompt in prompts],
            }
        opening = self._template.partition("{response}")[0]
        return {
            "query": [fill_template(self._template, *pair) for pair in pairs],
            "prompts": [fill_template(opening, prompt, "") for prompt in prompts],
        }

    def _post(self, client: httpx.Client, body: dict[str, Any], stop: threading.Event) -> Any:
        """The one retry loop. A server's own words are never quoted, as they can hold the key."""
        for attempt in range(1, ATTEMPTS + 1):
            pause = None
            try:
                response = client.post(self._address.geturl(), json=body)
                if response.is_success:
                    return self._read_scores(response.json())
                cause, pause = f"status {response.status_code}", read_retry_after(response.headers)
                if response.status_code not in (408, 429) and not response.is_server_error:
                    raise self._failure(cause, "Check the address, `protocol` and `api_key_env`.")
            except httpx.HTTPError as error:
                cause = f"no answer ({type(error).__name__})"
            except (ValueError, RecursionError):
                cause = "it sent something that is not JSON"
            if pause is None:
                pause = FIRST_PAUSE_SECONDS * 2 ** (attempt - 1)
            elif pause > self._timeout:
                raise self._failure(f"{cause}, and it asks for {pause:,.0f} s", "Try again later.")
            if attempt == ATTEMPTS or stop.wait(pause):
                break
        raise self._failure(
            f"{cause} (attempt {attempt})", "Check that the server is running, and run this again."
        )

    def _read_scores(self, answer: Any) -> Any:
        wanted = _SCORES_KEY[self._protocol]
        if not (isinstance(answer, dict) and isinstance(answer.get(wanted), list)):
            raise self._failure(f'its answer has no list "{wanted}"', "Check `protocol`.")
        return [
            score if isinstance(score, int | float | list) else None for score in answer[wanted]
        ]

    def _failure(self, cause: str, remedy: str) -> UnavailableError:
        return UnavailableError(f"{self.name}: {cause}.\n{remedy}")


def _read_address(url: str) -> urllib.parse.SplitResult:
    try:
        address = urllib.parse.urlsplit(url)
        is_valid = address.scheme in ("http", "https") and address.hostname and address.port != 0
        httpx.URL(url)
    except (ValueError, httpx.InvalidURL):
        is_valid = False
    if not is_valid or "@" in address.netloc:
        raise InputError(
            "url: expected an address such as http://HOST:PORT/get_reward, with no password. "
            "Correct it, and give any key through `api_key_env`."
        )
    return address


def _read_key(variable: str | None) -> dict[str, str]:
    if variable is None:
        return {}
    key = os.environ.get(variable, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        # Not quoted, in case the key itself was given.
        raise InputError("api_key_env: that variable holds no key. Give its name, and set it.")
    return {"Authorization": f"Bearer {key}"}
