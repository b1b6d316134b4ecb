"""JSON and JSON Lines: find the records, and turn them into columns."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from postprint.core.errors import InputError, warn
from postprint.core.text import quoted
from .. import limits
from ..cells import Origin, to_cell
from ..layout.names import check_distinct
from ..values.columns import Column, RawTable

_LINES_SUFFIXES = {".jsonl", ".ndjson"}
_OPENING = re.compile(r'\s*(?:\{\s*["}]|\[\s*[\[{\]])')  # "[kg],[m]" is a CSV header
_BRACKET_LINE = re.compile(r"^[ \t]*[\[{]", re.MULTILINE)
_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def is_json(text: str, path: Path) -> bool:
    """Return whether text is meant as JSON, valid or not."""
    named_so = _suffixes(path) & {".json", *_LINES_SUFFIXES}
    return bool(_OPENING.match(text) or (named_so and _BRACKET_LINE.search(text)))


def read_json(text: str, path: Path) -> RawTable:
    """Return the records of JSON or JSON Lines, with a column for every key that any has."""
    records, lines = _parse(text, path)
    origin = Origin(path)
    is_one_line = isinstance(records[0], dict) and _suffixes(path) & _LINES_SUFFIXES
    if len(records) == 1 and not (is_one_line and "\n" not in text.strip()):
        origin, records = Origin(path, "record"), _find_records(records[0], path)
        lines = list(range(1, len(records) + 1))
    for record, line in zip(records, lines, strict=True):
        if not isinstance(record, dict):
            raise InputError(
                f"{origin.place(line)}: expected an object with a key for each column. "
                'Write each row like {"trucks": 3, "cost": 9.5}.'
            )
    keys = list(dict.fromkeys(key for record in records for key in record))
    limits.check_size(path, rows=len(records), columns=len(keys))
    names = [_cell(key, path).strip() for key in keys]
    columns = [Column([_cell(record.get(key), path) for record in records]) for key in keys]
    return RawTable(origin, names, columns, lines)


def _suffixes(path: Path) -> set[str]:
    return {suffix.lower() for suffix in path.suffixes}


def _parse(text: str, path: Path) -> tuple[list[Any], list[int]]:
    """Return each top-level value, and the line on which it starts."""
    if "\n" not in text:
        text = text.replace("\r", "\n")
    limits.check_size(path, rows=text.count("\n"), columns=1)
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
    values, lines, line, start, end = [], [], 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno}, character {error.colno}: not valid JSON "
                f"({error.msg}). Correct it, and check that the file is complete."
            ) from None
        except RecursionError:
            raise _too_deep(path) from None
        except ValueError as error:
            raise InputError(f"{path}, from line {line}: {error}. Correct it.") from None
        values.append(value)
        lines.append(line)
    return values, lines


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {quoted(key)} twice")
    return record


def _find_records(document: Any, path: Path) -> list[Any]:
    """Return the rows of a JSON document, in whichever usual way it lays out a table."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if {"columns", "data"} <= lists.keys() and all(isinstance(row, list) for row in lists["data"]):
        names = [str(name) for name in lists["columns"]]
        check_distinct(names, Origin(path))
        return [_pair(names, row, path) for row in lists["data"]]
    wrapped = [key for key, rows in lists.items() if rows and isinstance(rows[0], dict)]
    if len(wrapped) == 1 and (len(document) == 1 or len(lists) < len(document)):
        if len(document) > 1:
            warn("records_guessed", f"{path}: read the records under {quoted(wrapped[0])} alone.")
        return lists[wrapped[0]]
    if lists and len(lists) == len(document):
        if len({len(values) for values in lists.values()}) > 1:
            raise _uneven(path)
        return [_pair(list(lists), row, path) for row in zip(*lists.values(), strict=True)]
    if document and all(isinstance(value, dict) for value in document.values()):
        return _unnest(document, path)
    return [document]


def _unnest(document: dict[str, dict[str, Any]], path: Path) -> list[Any]:
    """Return the rows of an object of objects, one level of which must be row numbers."""
    inner = dict.fromkeys(key for values in document.values() for key in values)
    limits.check_size(path, rows=len(inner) * len(document), columns=1)
    if all(map(str.isdecimal, inner)):
        return [{name: values.get(row) for name, values in document.items()} for row in inner]
    if all(map(str.isdecimal, document)):
        return list(document.values())
    raise InputError(
        f"{path}: the outer keys could name the rows or the columns. Save a list of records."
    )


def _pair(names: list[str], row: Any, path: Path) -> dict[str, Any]:
    if len(row) != len(names):
        raise _uneven(path)
    return dict(zip(names, row, strict=True))


def _cell(value: Any, path: Path) -> str:
    """Return a value as a cell. A list or an object stays JSON."""
    if isinstance(value, list | dict):
        _check_nesting(value, path)
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        raise InputError(f"{path}: {quoted(value)} holds half a character. Correct its \\u escape.")
    return to_cell(value)


def _check_nesting(value: Any, path: Path) -> None:
    level = [value]
    for _ in range(limits.MAX_NESTING):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inside for item in items if isinstance(item, list | dict)]
        if not level:
            return
    raise _too_deep(path)


def _too_deep(path: Path) -> InputError:
    return InputError(
        f"{path}: nested deeper than the limit of {limits.MAX_NESTING} levels. Flatten the records."
    )


def _uneven(path: Path) -> InputError:
    return InputError(f"{path}: the lists differ in length. Write null for each missing value.")
