"""The JSON that `stream` and `serve` read and write."""

import json
from typing import Any

from postprint.core.serialization import plain
from ..algorithm.records import Decisions

MAX_BYTES = 2**20
MAX_NESTING = 100
DECISION_FIELDS = ("accept", "risk", "reason", "t")

_encode = json.JSONEncoder(allow_nan=False).encode


def _whole_number(digits: str) -> int | float:
    # Python refuses very long integers. As a float it is infinite, and so an invalid score.
    return int(digits) if len(digits) < 1000 else float(digits)


class _RepeatedKeyError(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Otherwise the last one wins, and badly escaped user text could bring a score of its own.
    members = dict(pairs)
    if len(members) < len(pairs):
        raise _RepeatedKeyError
    return members


_decode = json.JSONDecoder(parse_int=_whole_number, object_pairs_hook=_without_repeats).decode


def parse(text: bytes) -> Any:
    """Return the value in some JSON, or raise a `ValueError` that says what is wrong with it."""
    too_deep = f"nested more than {MAX_NESTING} levels deep"
    try:
        value = _decode(text.decode())
    except RecursionError:
        raise ValueError(too_deep) from None
    except _RepeatedKeyError:
        raise ValueError("ambiguous, since an object repeats a key") from None
    except UnicodeDecodeError:
        raise ValueError("not UTF-8") from None
    except ValueError:
        raise ValueError("not JSON") from None
    if text.count(b"[") + text.count(b"{") > MAX_NESTING and _is_too_deep(value):
        raise ValueError(too_deep)
    return value


def encode(value: Any) -> str:
    """Return strict JSON on one line, with null for any number that is not finite."""
    try:
        return _encode(value)
    except ValueError:
        return _encode(plain(value))


def as_objects(decisions: Decisions) -> list[dict[str, Any]]:
    """Return each decision as a JSON object."""
    return [vars(decision) for decision in decisions]


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        containers = (each for each in level if isinstance(each, list | dict))
        level = [
            inner
            for each in containers
            for inner in (each.values() if isinstance(each, dict) else each)
        ]
    return any(isinstance(each, list | dict) for each in level)
