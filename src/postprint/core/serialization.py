"""Results to strict JSON and back, and the hashes that saved work is keyed by."""

import contextlib
import dataclasses
import datetime
import enum
import hashlib
import json
import math
import os
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

_Record = TypeVar("_Record")


def plain(value: Any) -> Any:
    """Return `value` made of dicts, lists, strings, finite numbers and `None` alone.

    Examples:
        >>> plain({"interval": (0.5, float("inf"))})
        {'interval': [0.5, None]}
    """
    if hasattr(value, "tolist"):  # NumPy and torch values, without importing either
        return plain(value.tolist())
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if dataclasses.is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def to_json(value: Any, *, indent: int | None = 2, sort_keys: bool = False) -> str:
    """Return `value` as JSON that any parser accepts."""
    return json.dumps(plain(value), indent=indent, sort_keys=sort_keys, allow_nan=False)


def rebuild(kind: type[_Record], saved: Mapping[str, Any]) -> _Record:
    """Return the dataclass or named tuple that `plain` was given, as its annotations describe it.

    Records inside it are rebuilt too, and lists become tuples where tuples are declared. A field
    that is missing, unknown or of the wrong shape is a `TypeError`, which `open_artifact` reports
    as damage.

    Examples:
        >>> Span = dataclasses.make_dataclass("Span", [("ends", tuple[int, int] | None)])
        >>> rebuild(Span, {"ends": [1, 2]})
        Span(ends=(1, 2))
    """
    hints = typing.get_type_hints(kind)
    return kind(**{name: _restore(hints.get(name), value) for name, value in dict(saved).items()})


def _restore(hint: Any, value: Any) -> Any:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        for part in parts[:-1]:
            with contextlib.suppress(TypeError):
                return _restore(part, value)
        return _restore(parts[-1], value)
    if dataclasses.is_dataclass(hint) or hasattr(hint, "_fields"):
        if isinstance(value, list):  # as `plain` saves a named tuple
            value = dict(zip(getattr(hint, "_fields", ()), value, strict=True))
        return rebuild(typing.cast(Any, hint), _expect(value, Mapping))
    if origin in (tuple, list, Sequence):
        is_fixed = origin is tuple and parts[-1] is not ...
        hints = parts if is_fixed else parts[:1] * len(_expect(value, list, tuple))
        items = [_restore(*pair) for pair in zip(hints, _expect(value, list, tuple), strict=True)]
        return tuple(items) if origin is tuple else items
    if origin in (dict, Mapping):
        return {key: _restore(parts[1], item) for key, item in _expect(value, Mapping).items()}
    return _expect(value, hint) if hint in (str, types.NoneType) else value


def _expect(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"expected a {kinds[0].__name__}, found {value!r:.40}")
    return value


def hash_of(*parts: Any, length: int = 64) -> str:
    """Return the SHA-256 of texts, bytes and arrays, end to end, in `length` hex digits.

    A part may be an iterator of parts, so that large data is never held at once. Saved files hold
    these hashes: the bytes that a caller passes must not change.

    Examples:
        >>> hash_of("ab", b"c", length=8) == hash_of(iter("abc"), length=8) == "ba7816bf"
        True
    """
    found = hashlib.sha256()
    for group in parts:
        for part in group if isinstance(group, Iterator) else [group]:
            if hasattr(part, "flags") and not part.flags.c_contiguous:
                part = part.copy(order="C")
            found.update(part.encode() if isinstance(part, str) else part)
    return found.hexdigest()[:length]


def digest(*parts: Any, length: int = 32) -> str:
    """Return a short hash of anything that has a JSON form."""
    return hash_of(json.dumps(parts, default=plain), length=length)
