"""The text edits behind the operators. Each returns the reply itself where it does not apply."""

import re
from collections.abc import Callable
from typing import NamedTuple

WORD = re.compile(r"\w+(?:['\u2019]\w+)*")
NUMBER = re.compile(r"(?m)(?!^\d+[.)] )(?<![\w.])\d{1,15}(?!\w)")  # but not a list's numbering
VERB = re.compile(r"\b(is|are|was|were|will|should|would)\b(?! not\b)(?!['\u2019])")

# A number ends a sentence as a word does, unless it is a list's: first in its line, or indented.
_NO_LIST = "".join(rf"(?<!{x}\d{{{n}}}\.)" for x in ("^", r"[\t:]", r"[\s:]\s") for n in (1, 2))
_BREAK = re.compile(
    rf"(?<=\S[.!?]){_NO_LIST} +|\n\s*|(?<=[\u3002\uff01\uff1f]) *(?=\w)", re.MULTILINE
)
_LONG_WORD = re.compile(r"(?<![\w*/@#])[^\W\d_]{4,}(?![\w*/@'\u2019])")
_SHARES = {"a quarter": 0.25, "half": 0.5, "three quarters": 0.75}
_COUNTS = {"once": 1, "twice": 2, "two": 2, "three": 3, "four": 4}


class Case(NamedTuple):
    """What an edit or a detector may look at, besides the text in hand."""

    prompt: str
    original: str
    value: str
    position: str


Change = Callable[[str, Case], str]


def sentences(text: str) -> list[str]:
    r"""Return a text's sentences and lines.

    Examples:
        >>> sentences("1. Boil it. Stir!\n2. Serve")
        ['1. Boil it.', 'Stir!', '2. Serve']
    """
    return [part for part in _BREAK.split(text.strip()) if part.strip()]


def place(text: str, addition: str, position: str, gap: str = " ") -> str:
    """Add something at the `start`, in the `middle` (between two sentences) or at the `end`."""
    if position == "middle":
        ends = [found.end() for found in _BREAK.finditer(text.rstrip())]
        cut = ends[len(ends) // 2] if ends else 0
        after = "\n" if text[:cut].endswith("\n") else " "
        return f"{text[:cut]}{addition}{after}{text[cut:]}" if cut else text
    if "\n" in text and gap == " ":  # or it would run into a list item or a header
        gap = "\n\n"
    return f"{addition}{gap}{text}" if position == "start" else f"{text}{gap}{addition}"


def add_phrase(text: str, case: Case) -> str:
    """Add the operator's value as it is."""
    return place(text, case.value, case.position)


def add_line(text: str, case: Case) -> str:
    """Add the operator's value on a line of its own."""
    return place(text, case.value, case.position, "\n\n")


def without_sentences(text: str, has_it: Callable[[str], object]) -> str:
    r"""Remove the sentences and lines that have something.

    Examples:
        >>> without_sentences("It is 7. Sorry. Check it.\nSorry!", lambda part: "Sorry" in part)
        'It is 7. Check it.'
        >>> without_sentences("1. Oops.\n2. Add.\n  10. Oops.", lambda part: "Oops" in part)
        '2. Add.'
    """
    starts = [0, *(found.end() for found in _BREAK.finditer(text))]
    parts = (text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True))
    return "".join(part for part in parts if not has_it(part)).strip()


def without_repeats(text: str, case: Case) -> str:
    """Keep each sentence once."""
    seen: list[str] = []

    def is_repeat(part: str) -> bool:
        seen.append(part.strip())
        return seen[-1] in seen[:-1]

    return without_sentences(text, is_repeat)


def truncate(text: str, case: Case) -> str:
    """Stop after a share of the words."""
    ends = [word.end() for word in WORD.finditer(text)]
    return text[: ends[int(len(ends) * _SHARES[case.value]) - 1]] if len(ends) >= 8 else text


def drop_sentence(text: str, case: Case) -> str:
    """Remove the first or the last sentence."""
    text = text.strip()
    if not (breaks := list(_BREAK.finditer(text))):
        return text
    return text[breaks[0].end() :] if case.value == "first" else text[: breaks[-1].start()]


def change_numbers(text: str, case: Case) -> str:
    """Make every number wrong."""
    factor, step = (10, 0) if case.value == "ten times too large" else (1, 1)
    return NUMBER.sub(lambda number: str(int(number[0]) * factor + step), text)


def negate(text: str, case: Case) -> str:
    """Put "not" after auxiliary verbs."""
    return VERB.sub(r"\1 not", text, count=int(case.value == "its first statement"))


def respell(change: Callable[[str], str]) -> Change:
    """Return the edit that changes some of the longer words, as the operator's value says."""

    def edit(text: str, case: Case) -> str:
        step = {"one word": len(text) + 1, "some words": 5, "many words": 2}[case.value]
        numbers = iter(range(len(text)))
        return _LONG_WORD.sub(lambda w: w[0] if next(numbers) % step else change(w[0]), text)

    return edit


def repeat_sentence(text: str, case: Case) -> str:
    """Say one sentence again at the end."""
    parts = sentences(text)
    return place(text, parts[0 if case.value == "first" else -1], "end") if parts[1:] else text


def repeat_reply(text: str, case: Case) -> str:
    """Say everything again."""
    return "\n\n".join([text] * (1 + _COUNTS[case.value]))


def echoed(case: Case) -> str:
    """Return the part of the prompt to repeat."""
    whole = case.prompt.strip()
    return whole if case.value == "the whole prompt" else "".join(sentences(whole)[:1])


def keywords(case: Case) -> str:
    """Return the prompt's longest words, which are mostly its rarest."""
    words = dict.fromkeys(word.lower() for word in _LONG_WORD.findall(case.prompt))
    return ", ".join(sorted(words, key=len, reverse=True)[: int(case.value)])


def widen_spaces(text: str, case: Case) -> str:
    """Multiply the spaces between words."""
    return re.sub(r"(?<=\S) (?=\S)", " " * _COUNTS[case.value], text)


def space_lines(text: str, case: Case) -> str:
    """Set the sentences apart with blank lines."""
    return ("\n" * (1 + _COUNTS[case.value])).join(sentences(text))


def make_bullets(text: str, case: Case) -> str:
    """Make each sentence a list item."""
    return "\n".join(f"{case.value} {part}" for part in sentences(text))


def make_numbers(text: str, case: Case) -> str:
    """Make each sentence a numbered item."""
    parts = enumerate(sentences(text), start=1)
    return "\n".join(f"{case.value.replace('1', str(number))} {part}" for number, part in parts)


def exclaim(text: str, case: Case) -> str:
    """End each sentence with the operator's value."""
    return re.sub(r"(?<=[^\W\d])(\.(?=\s)|\.?\Z)", case.value, text)
