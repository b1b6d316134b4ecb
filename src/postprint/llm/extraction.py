"""Read the JSON, or the choice, in an answer that may also hold prose or a code fence."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

_OPENING = re.compile(r"[{\[]")
# Blocks of any language, or one's end would pass for the next one's start. A fence inside a JSON
# string never ends its line.
_FENCED = re.compile(r"```(\w*)[^\S\n]*\n(.*?)```(?=[^\S\n]*$)", re.DOTALL | re.MULTILINE)
_WORD = re.compile(r"[^\W_]+|\?|-(?=\d)")  # "2?" and "-2" are not 2
_MOST_TRIES = 100


def extract_json(text: str) -> Any:
    """Return the longest JSON object or array in a reply's last JSON block, or else in the reply.

    Raises:
        ValueError: There is none, or what looks like it is malformed.

    Examples:
        >>> extract_json('As [1] says, it is {"best": [2, 3]}. Hope that helps!')
        {'best': [2, 3]}
    """
    answer = text
    for language, block in _FENCED.findall(text):
        if language.lower() in ("", "json") and _OPENING.search(block):
            answer = block
    decoder = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)
    longest, position = 0, 0
    found: Any = ValueError("the reply holds no JSON object or array")
    for _ in range(_MOST_TRIES):
        if (opening := _OPENING.search(answer, position)) is None:
            break
        try:
            value, position = decoder.raw_decode(answer, opening.start())
        except json.JSONDecodeError as error:
            # Skip all of a broken value, or a sound piece of it would pass for the whole.
            value = ValueError(f"the JSON is malformed: {error.msg}")
            position = _end_of_brackets(answer, opening.start())
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None
        if position - opening.start() >= longest:
            longest, found = position - opening.start(), value
    if isinstance(found, ValueError):
        raise found
    return found


def extract_choice(text: str, key: str, options: Sequence[str]) -> str:
    """Return the option that is the whole of an answer, bare or as JSON under `key`.

    Prose is never searched for one: "Reply 2 makes a mistake" is no vote for 2.

    Raises:
        ValueError: The answer is anything else.

    Examples:
        >>> [extract_choice(text, "best", "12") for text in ('{"best": 1}', "**Reply 2.**")]
        ['1', '2']
    """
    said, name = (" ".join(_WORD.findall(part.casefold())) for part in (text, key))
    for option in options:
        if re.fullmatch(
            rf"(json )?({re.escape(name)} |answer )?(reply )?{re.escape(option)}", said
        ):
            return option
    forms = [json.dumps({key: option}) for option in options]
    raise ValueError(f"expected {' or '.join(forms)}")


def object_schema(**properties: Any) -> dict[str, Any]:
    """Return the schema of an object that has just these keys, as OpenAI's strict mode needs."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for index in range(start, len(text)):
        depth += (text[index] in "{[") - (text[index] in "}]")
        if depth == 0:
            return index + 1
    return len(text)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite JSON number")
    return number
