"""Reading what a chat-completions server sends, however loosely it keeps to the protocol."""

import email.utils
import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from postprint.llm.messages import Completion, Request

# English has about 4 characters a token, and indented code up to about 8.
_MOST_CHARACTERS_A_TOKEN, _SHORTEST_TO_JUDGE = 10, 500
_TOO_LONG = re.compile(
    r"context.(length|size|window)|maximum (context|model length)|prompt is too long", re.I
)


def read_completion(body: bytes) -> Completion:
    """Return the reply in the body of a 200.

    Raises:
        ValueError: It holds none. The message completes "the server sent ...".
    """
    try:
        data = json.loads(body)
    except (ValueError, RecursionError):
        raise ValueError("something that is not JSON") from None
    choices = _field(data, "choices", list)
    if not choices:
        said = _field(_field(data, "error", dict), "message", str) or _field(data, "error", str)
        raise ValueError(f"no choices, and the error: {said}" if said else "no choices")
    message = _field(choices[0], "message", dict)
    text, reason = _field(message, "content", str), _field(choices[0], "finish_reason", str)
    if parts := _field(message, "content", list):
        text = "".join(_field(part, "text", str) or "" for part in parts)
    if _field(message, "refusal", str):
        text, reason = message["refusal"], "refusal"
    if text is None and reason in ("stop", None):
        raise ValueError("a choice with no content")
    usage = _field(data, "usage", dict)
    counts = _field(usage, "prompt_tokens", int), _field(usage, "completion_tokens", int)
    return Completion(text or "", reason or "unknown", *counts)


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


def looks_truncated(request: Request, reply: Completion) -> bool:
    """Return whether the server counted far too few tokens for the prompt. Some always count 0."""
    characters = sum(len(" ".join(message["content"].split())) for message in request.messages)
    counted = (reply.prompt_tokens or 0) * _MOST_CHARACTERS_A_TOKEN
    return characters >= _SHORTEST_TO_JUDGE and 0 < counted < characters


def _field(data: Any, name: str, kind: type) -> Any:
    value = data.get(name) if isinstance(data, dict) else None
    return value if isinstance(value, kind) else None
