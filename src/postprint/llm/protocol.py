"""Reading what a chat-completions server sends, however loosely it keeps to the protocol."""

import email.utils
import json
import math
import re
import time
from collections.abc import Collection, Mapping
from typing import Any

from postprint.llm.messages import Completion, Request
from postprint.llm.reasoning import split_reasoning

# No tokenizer in use joins words, or averages ten letters a token. A server's context is never so
# small that it would cut a shorter prompt than this.
_FEWEST_TOKENS_A_WORD, _MOST_LETTERS_A_TOKEN, _FEWEST_TO_JUDGE = 0.9, 10, 400
_WORD = re.compile(r"[^\W_]+(?:['\u2019][^\W_]+)*")
_ABOUT_THE_REPLY = re.compile(r"max_(completion_|new_)?tokens|output tokens|in the completion")
_OUT_OF_RANGE = re.compile(
    r"too large|above.max|below.min|between|(less|greater) than|must be in|at most|[<>]=", re.I
)
# Each field that a request can do without, and the words by which a server names it.
_OPTIONAL = {
    "max_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "response_format": "response_format|json_schema|grammar",
}
# These give the time of the request as a model's `created`.
_UNDATED = ("vllm", "llamacpp", "sglang")
_ENDED = ("eos", "eos_token")  # Together's and TGI's words for "stop"
_TOO_LONG = re.compile(
    r"context.(length|size|window)|maximum (context|model length)|prompt is too long", re.I
)


def read_completion(body: bytes) -> Completion:
    """Return the reply in the body of a 200.

    Raises:
        ValueError: It holds none. The message completes "the server sent ...".
    """
    data = read_json(body)
    choices = field(data, "choices", list)
    if not choices:
        said = field(field(data, "error", dict), "message", str) or field(data, "error", str)
        raise ValueError(f"no choices, and the error: {said}" if said else "no choices")
    message = field(choices[0], "message", dict)
    text, reason = field(message, "content", str), field(choices[0], "finish_reason", str)
    reason = "stop" if reason in _ENDED else reason
    if parts := field(message, "content", list):
        text = "".join(field(part, "text", str) or "" for part in parts)
    if field(message, "refusal", str):
        text, reason = message["refusal"], "refusal"
    reasoning = field(message, "reasoning", str) or field(message, "reasoning_content", str) or ""
    if text is None and not reasoning and reason in ("stop", None):
        raise ValueError("a choice with no content")
    usage = field(data, "usage", dict)
    counts = field(usage, "prompt_tokens", int), field(usage, "completion_tokens", int)
    return Completion(text or "", reason or "unknown", *counts, reasoning=reasoning)


def read_listing(body: bytes, model: str) -> dict[str, Any]:
    """Return what `/v1/models` says of a model's weights, which may be nothing."""
    try:
        entries = [x for x in field(read_json(body), "data", list) or () if field(x, "id", str)]
    except ValueError:
        return {}
    named = [entry for entry in entries if entry["id"] in (model, f"{model}:latest")]
    # llama.cpp answers to any name.
    entry = named[0] if named else entries[0] if len(entries) == 1 else {}
    changing = ["permission", "status", *(["created"] if entry.get("owned_by") in _UNDATED else [])]
    return {name: value for name, value in entry.items() if name not in changing}


def read_json(body: bytes) -> Any:
    """Return a body's JSON. The error is as in `read_completion`."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise ValueError("something that is not JSON") from None


def read_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a server asks for, given as a number or as a date.

    Examples:
        >>> read_retry_after({"retry-after": "2"}), read_retry_after({"retry-after": "soon"})
        (2.0, None)
    """
    value = headers.get("retry-after", "")
    try:
        seconds = float(value)
    except ValueError:
        date = email.utils.parsedate_tz(value)
        seconds = email.utils.mktime_tz(date) - time.time() if date else math.nan
    return None if math.isnan(seconds) else max(seconds, 0.0)


def says_prompt_is_too_long(error: str) -> bool:
    """Return whether an error is about the context length, in any server's words."""
    return bool(_TOO_LONG.search(error))


def says_limit_is_too_high(error: str) -> bool:
    """Return whether an error may be about the tokens that were asked for, and not the prompt's."""
    is_about_size = _TOO_LONG.search(error) or _OUT_OF_RANGE.search(error)
    return bool(is_about_size and _ABOUT_THE_REPLY.search(error))


def refused_field(error: str, sent: Collection[str]) -> str | None:
    """Return the optional field that an error names, unless only its value is out of range."""
    for name, words in _OPTIONAL.items():
        is_mistake = name != "response_format" and _OUT_OF_RANGE.search(error)
        if name in sent and re.search(words, error, re.I) and not is_mistake:
            return name
    return None


def looks_truncated(request: Request, reply: Completion) -> bool:
    """Return whether the server counted fewer tokens than the prompt has. Some always count 0."""
    # Chat templates leave out the reasoning of earlier turns.
    words = [w for x in request.messages for w in _WORD.findall(split_reasoning(x["content"])[1])]
    fewest = max(_FEWEST_TOKENS_A_WORD * len(words), sum(map(len, words)) / _MOST_LETTERS_A_TOKEN)
    return fewest >= _FEWEST_TO_JUDGE and 0 < (reply.prompt_tokens or 0) < fewest


def field(data: Any, name: str, kind: type) -> Any:
    """Return an object's field, or `None` if anything is missing or of another type."""
    value = data.get(name) if isinstance(data, dict) else None
    return value if isinstance(value, kind) else None
