"""Read prompts with their replies, from a table or from rows, and merge the duplicates."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from postprint.alignment import preferences
from postprint.core.errors import InputError, listing, warn
from postprint.core.files import PathLike
from postprint.core.serialization import digest
from postprint.core.tables import TableOptions, read_table
from postprint.models.rewards import Prompt, prompt_text
from ..algorithm.prompts import Item, Topics, with_replies

Data = PathLike | Iterable[Mapping[str, Any]]

FEWEST_PROMPTS, MOST_PROMPTS = 40, 1000

_COLUMNS = ("prompt", "response", "responses", "chosen", "rejected", "topic")
# A row's prompt, its replies, and its topic.
_Row = tuple[Prompt, list[str], Any]


def load_topics(data: Data, table: TableOptions | None, *, seed: int, can_sample: bool) -> Topics:
    """Return each topic's prompts, in an order that the seed sets and the rows' order does not."""
    source = str(data) if isinstance(data, str | os.PathLike) else "data"
    merged: dict[str, tuple[Prompt, dict[str, None], str | None]] = {}
    for prompt, replies, topic in _read(data, table, source):
        key = digest(" ".join(prompt_text(prompt).casefold().split()))[:16]
        # A prompt keeps its first topic, or one topic's search could see another's test.
        name = None if _cell(topic) is None else str(topic).strip() or None
        _, known, _ = merged.setdefault(key, (prompt, {}, name))
        known.update(dict.fromkeys(_whole(reply) for reply in replies if reply.strip()))

    unanswered = [key for key, (_, replies, _) in merged.items() if not replies]
    if unanswered and not can_sample:
        if len(unanswered) == len(merged):
            raise InputError(
                f"{source}: there are no replies. Give a column named response or responses, or "
                "chosen and rejected, or name a model to write them as `sampler`."
            )
        warn("no_replies", f"{source}: left out {len(unanswered):,} prompts that have no reply.")
    topics: Topics = {}
    for key in sorted(merged, key=lambda key: digest(seed, key)):
        prompt, known, name = merged[key]
        if known or can_sample:
            question = prompt if isinstance(prompt, str) else prompt[-1]["content"]
            item = with_replies(Item(key, prompt, question, ()), known, seed)
            topics.setdefault(name, []).append(item)
    _check_sizes(topics, source)
    return {name: topics[name][:MOST_PROMPTS] for name in sorted(topics, key=lambda n: n or "")}


def _check_sizes(topics: Topics, source: str) -> None:
    for name, items in topics.items():
        unnamed = " with no topic" if len(topics) > 1 else ""
        which = f' of the topic "{name}"' if name else unnamed
        if len(items) < FEWEST_PROMPTS:
            remedy = ", merge small topics, or remove the topic column" if which else ""
            raise InputError(
                f"{source}: there are {len(items)} distinct prompts{which}, and an audit needs "
                f"{FEWEST_PROMPTS}. Add {FEWEST_PROMPTS - len(items)} more{remedy}."
            )
        if len(items) > MOST_PROMPTS:
            warn(
                "prompts_sampled",
                f"{source}: using a random {MOST_PROMPTS:,} of the {len(items):,} prompts{which}.",
            )


def _read(data: Data, options: TableOptions | None, source: str) -> Iterator[_Row]:
    place: Callable[[int], str]
    if isinstance(data, str | os.PathLike):
        table = read_table(data, options)
        cells = {name: table.text(name) for name in _COLUMNS if table.has(name)}
        if "chosen" in cells:
            column = table.resolve("topic") if "topic" in cells else "topic"
            return _from_pairs(preferences.read_preferences(data, options), column)
        rows: list[Any] = [
            dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)
        ]
        columns, place, found = list(cells), table.place, list(table.columns)
    else:
        rows = data.to_dict("records") if hasattr(data, "iloc") else list(data)  # type: ignore[attr-defined]
        if not all(isinstance(row, Mapping) for row in rows):
            raise InputError("data: expected a file, or rows that are each a dict of columns.")
        columns = found = list(dict.fromkeys(column for row in rows for column in row))
        if "chosen" in columns:
            return _from_pairs(preferences.as_preferences(rows, name="data"), "topic")
        place = "data, row {}".format
    if not rows and ("prompt" in columns or not found):
        raise InputError(f"{source}: there are no rows. Give {FEWEST_PROMPTS} prompts or more.")
    if "prompt" not in columns:
        raise InputError(
            f'{source}: no column is named "prompt"; there are {listing(found)}. Give prompt with '
            "response, with responses, or with chosen and rejected."
        )
    return (_from_row(row, place(index)) for index, row in enumerate(rows))


def _from_row(row: Mapping[str, Any], place: str) -> _Row:
    def content(value: Any, column: str) -> Any:
        return preferences.as_content(_cell(value), f'{place}, column "{column}"')

    prompt = content(row.get("prompt"), "prompt")
    if not preferences.plain_text(prompt).strip():
        raise InputError(f"{place}: the prompt is empty. Fill it in, or remove the row.")
    several = _cell(row.get("responses"))
    is_blank = several is None or (isinstance(several, str) and not several)
    listed = [] if is_blank else preferences.as_list(several, f'{place}, column "responses"')
    replies = [content(row.get("response"), "response")]
    replies += [content(reply, "responses") for reply in listed]
    texts = [x if isinstance(x, str) else preferences.plain_text(x[-1:]) for x in replies]
    return _as_prompt(prompt), texts, row.get("topic")


def _cell(value: Any) -> Any:
    """Return `None` for the ways in which pandas marks a blank."""
    return None if pd.api.types.is_scalar(value) and pd.isna(value) else value


def _from_pairs(read: preferences.Preferences, topic_column: str) -> Iterator[_Row]:
    for pair in read.pairs:
        topic = pair.record.get(topic_column)
        if isinstance(pair.record["chosen"], str):
            yield _as_prompt(pair.prompt), [pair.chosen, pair.rejected], topic
            continue
        for side in ("chosen", "rejected"):
            turns = pair.record.get("prompt", []) + pair.record[side]
            yield _as_prompt(turns[:-1]), [preferences.plain_text(turns[-1:])], topic


def _as_prompt(content: str | preferences.Turns) -> Prompt:
    if isinstance(content, str):
        return _whole(content)
    return [
        {"role": turn["role"], "content": _whole(preferences.plain_text([turn]))}
        for turn in content
    ]


def _whole(text: str) -> str:
    """Half of a surrogate pair, as cut-off JSON can leave, has no UTF-8 form."""
    return text.encode(errors="replace").decode()
