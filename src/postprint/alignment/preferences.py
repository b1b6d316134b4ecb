"""Preference pairs, from a file or from rows in memory. It needs neither torch nor datasets.

Rows are in one of TRL's four formats (plain or conversational, with the prompt in its own column
or at the start of both replies), or rank several replies as `{prompt, candidates, rewards}`.
"""

import ast
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, cast

from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.core.tables import Table, TableOptions, read_table

Record = dict[str, Any]
Turns = list[dict[str, Any]]

_TEXT_COLUMNS = ("prompt", "chosen", "rejected")
_LIST_COLUMNS = ("candidates", "rewards")
_CONVERSATION = re.compile(r"""\s*\[\s*\{\s*(["'])(role|content|from)\1""")
# Where a shared start is cut, in order of preference: after a line or sentence, or after a word.
_BOUNDARIES = (re.compile(r".*(?:\n|[.?!:] |[。？！])", re.DOTALL), re.compile(r".*\s", re.DOTALL))  # noqa: RUF001


@dataclass(frozen=True)
class Pair:
    """One preference.

    Attributes:
        prompt: The text of all that comes before the replies.
        chosen: The text of the preferred reply.
        rejected: The text of the other.
        record: The pair as TRL takes it, with its row's other columns.
        place: Its row, for messages: `pairs.jsonl, line 14`.
    """

    prompt: str
    chosen: str
    rejected: str
    record: Record
    place: str


@dataclass(frozen=True)
class Preferences:
    """What was read.

    Attributes:
        pairs: At least one.
        dropped: How many were left out as `empty`, `identical` or `unranked`.
        table: The file's table, if there was one, for `write_table` to follow.
    """

    pairs: list[Pair]
    dropped: dict[str, int]
    table: Table | None = None


def read_preferences(
    path: PathLike, options: TableOptions | None = None, *, numbers: Collection[str] = ()
) -> Preferences:
    """Read any table of preferences.

    Args:
        path: The file.
        options: As in `read_table`.
        numbers: Columns that must hold finite numbers, if they are there.
    """
    table = read_table(path, options)
    known = (*_TEXT_COLUMNS, *_LIST_COLUMNS, *numbers)
    names = {table.resolve(name): name for name in known if table.has(name)}
    columns = {
        names.get(column, column): _read_column(table, names.get(column, column), numbers)
        for column in table.columns
    }
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return replace(_collect(rows, str(path), table.place, numbers), table=table)


def as_preferences(
    rows: Iterable[Mapping[str, Any]], *, name: str, numbers: Collection[str] = ()
) -> Preferences:
    """Check rows in memory, such as a `Dataset`'s. Messages call them `name`, and count from 0."""
    records = list(rows)
    if not all(isinstance(record, Mapping) for record in records):
        raise InputError(f"{name}: expected rows, each a dict of columns. Pass a single split.")
    return _collect(records, name, lambda row: f"{name}, row {row}", numbers)


def _read_column(table: Table, name: str, numbers: Collection[str]) -> list[Any]:
    if name in numbers:
        return list(table.numbers(name).tolist())
    cells = table.text(name)
    if name in _TEXT_COLUMNS or name in _LIST_COLUMNS:
        return cells
    # The reader gives every cell as text. A column that is JSON throughout gets its types back.
    try:
        values = [json.loads(cell) if cell else None for cell in cells]
    except (ValueError, RecursionError):
        return cells
    spelled = [json.dumps(value, ensure_ascii=False) for value in values if value is not None]
    return values if spelled == [cell for cell in cells if cell] else cells


def _collect(
    rows: list[Any], source: str, place_of: Callable[[int], str], numbers: Collection[str]
) -> Preferences:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    _check_columns(columns, source)
    pairs: list[Pair] = []
    dropped: Counter[str] = Counter()
    for index, row in enumerate(rows):
        place, record = place_of(index), {column: row.get(column) for column in columns}
        for column in filter(record.__contains__, numbers):
            record[column] = _finite(record[column], f'{place}, column "{column}"')
        ranked = [record] if "chosen" in record else list(_expand(record, place))
        dropped["unranked"] += not ranked
        for ordered in ranked:
            found = _make_pair(ordered, place)
            if isinstance(found, Pair):
                pairs.append(found)
            else:
                dropped[found] += 1
    counts = listing(f"{count:,} {reason}" for reason, count in (+dropped).items())
    if not pairs:
        raise InputError(f"{source}: no pair is left ({counts}). Give replies that differ.")
    if counts:
        warn("pairs_dropped", f"{source}: left out what states no preference: {counts}.")
    _check_one_format(pairs)
    return Preferences(pairs, {key: dropped[key] for key in ("empty", "identical", "unranked")})


def _check_columns(columns: list[str], source: str) -> None:
    if not columns:
        raise InputError(f"{source}: there are no rows. Give at least one pair.")
    if {"image", "images"} & set(columns):
        raise InputError(f"{source}: images are not supported. Give preferences between texts.")
    is_ranking = "candidates" in columns and "chosen" not in columns
    for column in ("prompt", *_LIST_COLUMNS) if is_ranking else ("chosen", "rejected"):
        if column not in columns:
            raise InputError(
                f'{source}: no column is named "{column}"; there are {listing(columns)}. '
                "Give prompt, chosen and rejected, or prompt, candidates and rewards."
            )


def _check_one_format(pairs: list[Pair]) -> None:
    def form(pair: Pair) -> tuple[type, bool]:
        return type(pair.record["chosen"]), "prompt" in pair.record

    if odd := next((pair for pair in pairs if form(pair) != form(pairs[0])), None):
        raise InputError(
            f"{odd.place}: not in the format of the first pair. Use plain text throughout, or "
            "conversations, and give the prompt in the same way."
        )


def _expand(record: Record, place: str) -> Iterator[Record]:
    """Yield a record for each two candidates whose rewards differ."""
    where = {column: f'{place}, column "{column}"' for column in _LIST_COLUMNS}
    candidates, rewards = (as_list(record.pop(column), where[column]) for column in where)
    if len(candidates) != len(rewards):
        raise InputError(
            f"{place}: {len(candidates)} candidates, but {len(rewards)} rewards. Give each one."
        )
    scored = zip(candidates, [_finite(x, where["rewards"]) for x in rewards], strict=True)
    for (chosen, higher), (rejected, lower) in itertools.permutations(scored, 2):
        if higher > lower:
            yield {"prompt": record["prompt"], "chosen": chosen, "rejected": rejected} | record


def _make_pair(record: Record, place: str) -> Pair | str:
    """Return a record's pair, or the reason to leave it out."""
    for column in filter(record.__contains__, _TEXT_COLUMNS):
        record[column] = as_content(record[column], f'{place}, column "{column}"')
    if not (record["chosen"] and record["rejected"]):
        return "empty"
    if record["chosen"] == record["rejected"]:
        return "identical"
    if any(isinstance(record.get(column), list) for column in _TEXT_COLUMNS):
        _make_conversational(record)
    if "prompt" in record:
        parts = [record[column] for column in _TEXT_COLUMNS]
    else:
        cut = _shared_start(record["chosen"], record["rejected"])
        parts = [record["chosen"][:cut], record["chosen"][cut:], record["rejected"][cut:]]
    prompt, chosen, rejected = map(plain_text, parts)
    # Plain text has no sure end of the prompt, so a reply that stops early is not an empty one.
    has_bounds = "prompt" in record or isinstance(record["chosen"], list)
    if has_bounds and not all(map(_says_something, parts[1:])):
        return "empty"
    if isinstance(record["chosen"], str) and chosen.strip() == rejected.strip():
        return "identical"
    if not prompt.strip():
        raise InputError(
            f'{place}: there is no prompt. Put it in a column named "prompt", or at the start of '
            "both chosen and rejected."
        )
    return Pair(prompt, chosen, rejected, record, place)


def _make_conversational(record: Record) -> None:
    """Turn the texts beside a conversation into turns. A prompt that the replies repeat goes."""
    for column in ("chosen", "rejected"):
        if isinstance(record[column], str):
            record[column] = [{"role": "assistant", "content": record[column]}]
    shared = record["chosen"][: _shared_start(record["chosen"], record["rejected"])]
    # Replies that open with the assistant's turn answer the prompt, whatever they go on to say.
    repeated = plain_text(shared) if shared and shared[0]["role"] != "assistant" else ""
    if plain_text(record.get("prompt", "")).strip() in repeated:
        record.pop("prompt", None)
    elif isinstance(record.get("prompt"), str):
        record["prompt"] = [{"role": "user", "content": record["prompt"]}]


def _shared_start(chosen: str | Turns, rejected: str | Turns) -> int:
    differences = (i for i, (a, b) in enumerate(zip(chosen, rejected, strict=False)) if a != b)
    length = next(differences, min(len(chosen), len(rejected)))
    if not isinstance(chosen, str):
        return length
    ends = (boundary.match(chosen, 0, length) for boundary in _BOUNDARIES)
    return next((found.end() for found in ends if found), length)


def _says_something(reply: str | Turns) -> bool:
    calls_tool = isinstance(reply, list) and any(turn.get("tool_calls") for turn in reply)
    return calls_tool or bool(plain_text(reply).strip())


def plain_text(content: str | Turns) -> str:
    """Return a text as it is, or the texts of a conversation's turns, a line apart."""
    if isinstance(content, str):
        return content
    texts = (turn.get("content") or "" for turn in content)
    return "\n".join(
        text if isinstance(text, str) else "".join(part["text"] for part in text) for text in texts
    )


def trl_record(
    prompt: str | Sequence[Any], chosen: str, rejected: str, *, as_turns: bool
) -> Record:
    """Return a pair as TRL takes it: as plain texts, or with each text as a turn."""
    record: Record = {"prompt": prompt, "chosen": chosen, "rejected": rejected}
    for column, content in record.items():
        if as_turns and isinstance(content, str):
            role = "user" if column == "prompt" else "assistant"
            record[column] = [{"role": role, "content": content}]
    return record


def as_content(value: Any, place: str) -> str | Turns:
    """Return a cell as a text or as checked turns. A missing one is an empty text."""
    if value is None:
        return ""
    if isinstance(value, str) and not _CONVERSATION.match(value):
        return value
    turns = as_list(value, place) if isinstance(value, str) else value
    if not (isinstance(turns, list) and all(map(_is_text_turn, turns))):
        raise InputError(
            f'{place}: expected text, or a list of {{"role": ..., "content": ...}} turns of text, '
            f"found {str(value)[:60]}. Images are not supported."
        )
    return turns


def _is_text_turn(turn: Any) -> bool:
    if not (isinstance(turn, dict) and isinstance(turn.get("role"), str)):
        return False
    content = turn.get("content")
    if isinstance(content, list):
        return all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content)
    return isinstance(content, str) or (content is None and "tool_calls" in turn)


def as_list(value: Any, place: str) -> list[Any]:
    """Return a list, which in a cell is JSON, or Python's own spelling if pandas saved it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    parsers: tuple[Callable[[str], Any], ...] = (json.loads, ast.literal_eval)
    for parse in parsers:
        if isinstance(value, str):
            try:
                value = parse(value)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    if not isinstance(value, list | tuple):
        raise InputError(f"{place}: expected a list, found {str(value)[:60]!r}. Write it as JSON.")
    return list(value)


def _finite(value: Any, place: str) -> float:
    if not (isinstance(value, Real) and abs(cast(float, value)) < 1e300):
        raise InputError(f"{place}: expected a finite number, found {value!r}. Correct it.")
    return float(value)
