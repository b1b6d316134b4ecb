"""A reward model behind an HTTP server."""

import os
import threading
import urllib.parse
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import httpx

from postprint.core.checks import MAX_ITEMS, check_count, check_number
from postprint.core.errors import InputError, UnavailableError, check_choice
from postprint.core.files import PathLike, check_output_folder
from postprint.core.serialization import digest
from postprint.llm import hosts
from postprint.llm.protocol import read_retry_after
from postprint.models.rewards import Prompt, check_batch
from ..algorithm.scoring import Answers, ConcurrentScorer, checked
from ..files.journal import Journal
from .protocols import PROTOCOLS, Input
from .truncation import Reach

ATTEMPTS, FIRST_PAUSE_SECONDS, CONCURRENCY = 5, 0.5, 4


class _TooLongError(Exception):
    """The server refused a request for the length of one of its texts."""


class HTTPScorer(ConcurrentScorer):
    """Scores replies by posting them to a server, four requests at a time.

    No text is scored that the server would cut. vLLM and TEI are told to refuse such a text. The
    others cannot say, so they are sent copies that differ only at one end, to see if they notice.

    Args:
        url: Where to post. There is no default, and redirects are not followed.
        protocol: `simple` posts `{prompts, responses}` and reads `{scores}`. `openrlhf` is for
            OpenRLHF's `/get_reward`, `vllm` for vLLM's `/classify` and `/pooling`, and `tei` for
            `/predict` of Text Embeddings Inference. Scores are raw logits.
        template: The name or folder of a Hugging Face model whose chat template to use, or a text
            with `{prompt}` and `{response}` in it. With none, `tei` gets a text pair.
        tokenizer: With a text as `template`: the served model's name or folder, which gives its
            special tokens.
        label: The output to read, if there are several: its name for `tei`, its number for `vllm`.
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
        tokenizer: PathLike | None = None,
        label: str | int | None = None,
        timeout: float = 60,
        api_key_env: str | None = None,
        batch_size: int = 32,
        cache: PathLike | None = None,
    ) -> None:
        check_choice("protocol", protocol, PROTOCOLS)
        check_number("timeout", timeout, above=0, below=1e6)
        check_count("batch_size", batch_size, most=MAX_ITEMS)
        self._protocol = PROTOCOLS[protocol](template, tokenizer, label)
        self._address = _read_address(url)
        self.name = self._address._replace(query="", fragment="").geturl()
        self.is_chat, self.count_tokens = self._protocol.is_chat, self._protocol.count_tokens
        self._headers, self._certificates = _read_key(api_key_env), httpx.create_ssl_context()
        if self._headers:
            hosts.check_key_is_safe("api_key_env", self._address)
        self._timeout, self._batch_size, self._announced = timeout, batch_size, False
        self._cache = Journal(check_output_folder(cache) / "scores.jsonl") if cache else None
        settings = " ".join(str(x) for x in (template, tokenizer, label) if x is not None)
        self._source = [self._address.geturl(), protocol, settings]
        self._reach, self._last_fitted = Reach(self._protocol), Answers()

    def __call__(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> list[float]:
        """Return a score for each prompt and its reply.

        Raises:
            InputError: A score is not finite, there are too few or too many, or a text is too
                long. Nothing is cut silently: ask `fits` first.
            UnavailableError: The server refuses, or keeps failing.
        """
        fitted, self._last_fitted = self._last_fitted, Answers()
        scores = self._score(prompts, responses, fitted)
        if None in scores:
            raise InputError(
                f"{self.name}: responses[{scores.index(None)}] and its prompt are longer than it "
                "reads. Leave out the texts that `fits` refuses."
            )
        return [score for score in scores if score is not None]

    def fits(self, prompts: Sequence[Prompt], responses: Sequence[str]) -> list[bool]:
        """Return whether the server reads the whole of each prompt with its reply."""
        self._last_fitted = Answers()  # a server is asked by scoring, which the next call reuses
        return [score is not None for score in self._score(prompts, responses, self._last_fitted)]

    def _score(
        self, prompts: Sequence[Prompt], responses: Sequence[str], journal: Answers | None
    ) -> list[float | None]:
        """Score, and keep each answer as it arrives, in the cache or else in an audit's journal."""
        check_batch(prompts, responses)
        kept, pairs = (
            self._cache or journal or Answers(),
            list(zip(prompts, responses, strict=True)),
        )
        whole = self._reach.reads(pairs, lambda groups: self._ask(groups, kept))
        groups = [[self._protocol.input(*x)] for x, ok in zip(pairs, whole, strict=True) if ok]
        answers = iter(self._ask(groups, kept))
        return [next(answers)[0] if ok else None for ok in whole]

    def _ask(self, groups: Sequence[Sequence[Input]], kept: Answers) -> list[list[float | None]]:
        """Return each group's scores. It goes in one request, where equal tokens score alike."""
        keys = [digest(self._source, *(part for x in g for part in x.parts)) for g in groups]
        new = {key: x for key, x in zip(keys, groups, strict=True) if key not in kept.saved}
        if new:
            self._send(new, kept)
        return [x if isinstance(x, list) else [x] for x in (kept.saved[key] for key in keys)]

    def _send(self, new: Mapping[str, Sequence[Input]], kept: Answers) -> None:
        stop, waiting = threading.Event(), list(new)
        size = max(1, self._batch_size // max(map(len, new.values())))

        def work(batch: list[str]) -> None:
            inputs = [each for key in batch for each in new[key]]
            try:
                answer = self._post(client, self._protocol.body(inputs), stop)
            except _TooLongError:  # it does not say which
                if len(batch) == 1:
                    return kept.add({batch[0]: [None] * len(inputs)})
                work(batch[: len(batch) // 2])
                return work(batch[len(batch) // 2 :])
            scores = iter(checked(self._read(answer), [x.reply for x in inputs], self.name))
            return kept.add({key: [next(scores) for _ in new[key]] for key in batch})

        with httpx.Client(
            headers=self._headers,
            timeout=self._timeout,
            trust_env=not hosts.is_loopback(self._address),  # a proxy's loopback is not ours
            verify=self._certificates,
        ) as client:
            if not self._announced:
                hosts.announce(f"Sending replies to {self._address.netloc} for scoring.")
                self._check_scores_are_raw(client, stop)
                self._announced = True
            pool = ThreadPoolExecutor(CONCURRENCY)
            try:
                starts = range(0, len(waiting), size)
                for job in as_completed([pool.submit(work, waiting[i : i + size]) for i in starts]):
                    job.result()
            finally:  # the requests in flight are paid for, so wait for them
                stop.set()
                pool.shutdown(cancel_futures=True)

    def _check_scores_are_raw(self, client: httpx.Client, stop: threading.Event) -> None:
        """An older vLLM ignores a field that it does not know, and sends probabilities."""
        body = self._protocol.body([self._protocol.input("Hi", "Yes")])
        if "use_activation" not in body:
            return
        raw, squashed = (
            self._read(self._post(client, body | {"use_activation": value}, stop))
            for value in (False, True)
        )
        if raw != squashed or not all(isinstance(x, float) and 0 <= x <= 1 for x in raw):
            return
        try:  # a regression head has no activation, but its server does check the field's type
            self._post(client, body | {"use_activation": "unknown"}, stop)
        except UnavailableError:
            return
        raise self._failure(
            "it ignores `use_activation`, so it gives probabilities and not raw scores",
            "Upgrade vLLM.",
        )

    def _post(self, client: httpx.Client, body: dict[str, Any], stop: threading.Event) -> Any:
        """The one retry loop. A server's own words are never quoted, as they can hold the key."""
        for attempt in range(1, ATTEMPTS + 1):
            pause = None
            try:
                response = client.post(self._address.geturl(), json=body)
                if response.is_success:
                    return response.json()
                if self._protocol.is_too_long(response.status_code, response.text):
                    raise _TooLongError
                cause, pause = f"status {response.status_code}", read_retry_after(response.headers)
                if response.status_code not in (408, 429) and not response.is_server_error:
                    remedy = "Check the address, `protocol`, `batch_size` and `api_key_env`."
                    raise self._failure(cause, remedy)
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

    def _read(self, answer: Any) -> list[Any]:
        try:
            scores = self._protocol.scores(answer, self.name)
        except (LookupError, TypeError):
            cause = "its answer holds no scores where this protocol has them"
            raise self._failure(cause, "Check `protocol`.") from None
        return [score if isinstance(score, int | float | list) else None for score in scores]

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
