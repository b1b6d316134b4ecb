"""Ollama's own chat protocol.

Its OpenAI endpoint cuts a long prompt without a word, and has no field to forbid that. This has.
"""

import re
from typing import Any

from postprint.llm.messages import Completion, Request
from postprint.llm.protocol import field, read_json

OLDEST = (0, 12, 6)  # older ones ignore `truncate`


def may_have_listed(entry: dict[str, Any]) -> bool:
    """Return whether an entry of `/v1/models` has Ollama's form, or there is none to tell by."""
    return entry.keys() <= {"id", "object", "created", "owned_by"}


def read_version(body: bytes) -> tuple[int, ...] | None:
    """Return the version in an answer from `/api/version`, or `None` if it is not Ollama's."""
    try:
        found = re.match(r"(\d+)\.(\d+)\.(\d+)", field(read_json(body), "version", str) or "")
    except ValueError:
        return None
    return tuple(map(int, found.groups())) if found else None


def write_request(model: str, request: Request) -> dict[str, Any]:
    """Return the body for `/api/chat`."""
    options = {"temperature": request.temperature, "top_p": request.top_p}
    return {
        "model": model,
        "messages": request.messages,
        "options": options | {"num_predict": request.room},
        "stream": False,
        "truncate": False,
        "shift": False,  # or a long reply pushes the prompt's start out of the context
        **({"format": request.schema} if request.schema else {}),
    }


def read_completion(body: bytes) -> Completion:
    """Return the reply in the body of a 200. The error is as in `protocol.read_completion`."""
    data = read_json(body)
    message = field(data, "message", dict)
    if (text := field(message, "content", str)) is None:
        raise ValueError(f"no message, and the error: {field(data, 'error', str)}")
    return Completion(
        text,
        field(data, "done_reason", str) or "unknown",
        field(data, "prompt_eval_count", int),
        field(data, "eval_count", int),
        reasoning=field(message, "thinking", str) or "",
    )
