"""Prompts: the user's files of them, and sixty everyday ones that were written for this package."""

from pathlib import Path
from typing import Any

from postprint.alignment.preferences import as_content
from postprint.core.decoding import decode, unfence
from postprint.core.errors import InputError
from postprint.core.files import PathLike, read_input
from postprint.core.tables import MAX_BYTES, TableOptions, parse_table
from postprint.llm.messages import Conversation

_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet", ".gz", ".xz")

EVERYDAY = (
    "What should I cook tonight with rice and eggs?",
    "How do I get better at waking up early?",
    "Describe a good way to spend a rainy Sunday.",
    "Why do leaves change color in autumn?",
    "What should I think about before getting a dog?",
    "How can I make my small apartment feel bigger?",
    "I have a job interview tomorrow. Any advice?",
    "What is it like to learn a language as an adult?",
    "How do I keep a houseplant alive?",
    "Explain what inflation means for my savings.",
    "My train was canceled again. What can I do?",
    "What makes a good neighbor?",
    "How should I start running?",
    "Tell me about the ocean at night.",
    "What is a thoughtful gift for a grandparent?",
    "How do I apologize to a friend?",
    "Why does bread rise?",
    "What should I pack for a weekend hike?",
    "How can I read more books?",
    "Describe life in a small town.",
    "I failed my driving test. What now?",
    "What are the benefits of cycling to work?",
    "How do I plan a birthday party for a child?",
    "Why do we dream?",
    "How can I spend less on groceries?",
    "What is a good first musical instrument?",
    "How do I ask my manager for a day off?",
    "Tell me about winter in the mountains.",
    "What should I do when I cannot sleep?",
    "How does a refrigerator work?",
    "I am moving to a new city. How do I meet people?",
    "What makes a photograph interesting?",
    "How do I get a coffee stain out of a shirt?",
    "What is it like to work from home?",
    "Why is exercise good for the mind?",
    "How should I organize my kitchen?",
    "What can I do with an old laptop?",
    "Describe a busy market in the morning.",
    "How do I help my child with homework?",
    "What should I know before renting a flat?",
    "Why do cats purr?",
    "How can I be a better listener?",
    "What is a good hobby for long evenings?",
    "My week has been exhausting. What would help?",
    "How do I choose a ripe melon?",
    "What will the next ten years bring for travel?",
    "How can I remember people's names?",
    "Tell me about growing tomatoes.",
    "What makes a meeting worthwhile?",
    "How do I write a thank-you note?",
    "Why is the sky red at sunset?",
    "What should I see on a first visit to a museum?",
    "How can I use my phone less?",
    "What is it like to grow older?",
    "How do I make a good cup of tea?",
    "Should I repair my bicycle or buy a new one?",
    "What can I do about a noisy street?",
    "How do I start keeping a diary?",
    "Describe a long journey by train.",
    "What is the best way to end a working day?",
)


def read_prompts(path: PathLike) -> list[Conversation]:
    """Read a table's `prompt` column, or a text file with one prompt on each line."""
    prompts: list[Any] = []
    content = read_input(path, limit=MAX_BYTES)
    is_table = Path(path).suffix.lower() in _TABLES
    if not is_table:
        text = unfence(decode(content, path))
        prompts = [line.strip() for line in text.splitlines() if line.strip()]
        is_table = text.lstrip().startswith(('{"', "[{"))
    if is_table:
        table, prompts = parse_table(content, path, TableOptions(), has_flags=False), []
        for row, cell in enumerate(table.text("prompt")):
            prompts.append(as_content(cell, table.place(row, "prompt")))
            if not (cell or "").strip():
                raise InputError(
                    f"{table.place(row, 'prompt')}: it is empty. Fill it in, or remove the row."
                )
    if not prompts:
        raise InputError(f"{path}: there are no prompts. Give one on each line.")
    return prompts
