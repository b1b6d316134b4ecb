"""How examples become tokens, and tokens become answers: `compact`, or the paper's `text`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from postprint.core.arrays import Integers
from postprint.core.errors import InputError, check_choice, warn
from ..options import FORMATS
from .questions import Question
from .sampling import Examples

LONGEST_TEXT = 160

_START, _END = "\x02", "\x03"
_SHORT_NAMES = {"distance": "dist", "crossing": "cross"}
_SEMICOLON_AFTER = {"inside": 1, "crossing": 2}


@dataclass(frozen=True)
class Rows:
    """Sequences of tokens, padded on the right with zeros.

    Attributes:
        tokens: Shape `(n, longest)`.
        lengths: Without the padding.
        given: How many tokens lead each row with no loss on them.
    """

    tokens: Integers
    lengths: Integers
    given: Integers

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: slice | Integers) -> "Rows":
        lengths = self.lengths[rows]
        return Rows(self.tokens[rows, : lengths.max()], lengths, self.given[rows])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return all the rows of `parts`, in order."""
        longest = max(part.tokens.shape[1] for part in parts)
        padded = [np.pad(x.tokens, [(0, 0), (0, longest - x.tokens.shape[1])]) for x in parts]
        lengths, given = [x.lengths for x in parts], [x.given for x in parts]
        return cls(np.concatenate(padded), np.concatenate(lengths), np.concatenate(given))


class Compact:
    """A token for the task, one for each entity, `=`, and a label or two digits."""

    name = "compact"
    longest = 16
    end = None

    def __init__(self, entities: Sequence[str], questions: Sequence[Question]) -> None:
        self.entities, self.questions = entities, {each.name: each for each in questions}
        labels = [label for each in questions for label in each.labels]
        self.words = list(dict.fromkeys([*"0123456789=", *self.questions, *labels]))
        # Entities come last: they are never an answer, and new ones are appended.
        self.outputs, self.size = len(self.words), len(self.words) + len(entities)

    def prompts(self, task: str, entities: Integers) -> Rows:
        """Return the questions, up to the `=`."""
        tokens = np.pad(entities + self.outputs, [(0, 0), (1, 1)])
        tokens[:, 0], tokens[:, -1] = self.words.index(task), self.words.index("=")
        lengths = np.full(len(tokens), tokens.shape[1])
        return Rows(tokens, lengths, lengths)

    def encode(self, examples: Examples) -> Rows:
        """Return the questions with their answers, which alone bear loss."""
        question = self.questions[examples.task]
        if question.labels:
            known = np.array([self.words.index(label) for label in question.labels])
            answers = known[_label_numbers(question, examples.answers)][:, None]
        else:
            shares = (examples.answers - question.low) / (question.cap - question.low)
            answers = np.column_stack(np.divmod(np.clip(100 * shares, 0, 99).astype(np.int64), 10))
        asked = self.prompts(examples.task, examples.entities)
        tokens = np.hstack([asked.tokens, answers])
        return Rows(tokens, asked.lengths + answers.shape[1], asked.lengths)

    def spell(self, examples: Examples) -> list[tuple[str, str]]:
        """Return each prompt and completion, with a space between tokens."""
        rows, words = self.encode(examples), [*self.words, *self.entities]
        cut, spelled = int(rows.given[0]), ([words[x] for x in row] for row in rows.tokens.tolist())
        return [(" ".join(row[:cut]), " " + " ".join(row[cut:])) for row in spelled]

    def answer_length(self, task: str) -> int:
        """Return the most tokens to decode."""
        return 1 if self.questions[task].labels else 2

    def parse(self, task: str, tokens: Integers) -> NDArray[Any]:
        """Return decoded tokens as labels or the middles of bins; "" or NaN if they are neither."""
        question = self.questions[task]
        if question.labels:
            return np.array([x if x in question.labels else "" for x in self.words])[tokens[:, 0]]
        shares = (10 * tokens[:, 0] + tokens[:, 1] + 0.5) / 100
        values = question.low + shares * (question.cap - question.low)
        return np.where((tokens < 10).all(axis=1), values, np.nan)

    def mentions(self, task: str) -> tuple[Rows, int]:
        """Return a row for each entity, and how many of its last tokens represent it."""
        asked = self.prompts(task, np.arange(len(self.entities))[:, None])
        return Rows(asked.tokens[:, :-1], asked.lengths - 1, asked.given - 1), 1


class Text:
    """A token for each ASCII character of `dist(c_1234,c_4567)=812`, with loss on them all."""

    name = "text"
    longest = LONGEST_TEXT
    end = ord(_END)
    outputs = size = 128

    def __init__(self, entities: Sequence[str], questions: Sequence[Question]) -> None:
        self.entities, self.questions = entities, {each.name: each for each in questions}
        for each in questions:
            if not each.labels and each.cap - each.low < 10:
                warn(
                    "coarse_answers",
                    f"{each.name}: its answers run from {each.low:.3g} to {each.cap:.3g}, and "
                    "text rounds them to whole numbers. Scale them up.",
                )

    def prompts(self, task: str, entities: Integers) -> Rows:
        """Return the questions, up to the `=`."""
        return _characters(self._prompts(task, entities))

    def encode(self, examples: Examples) -> Rows:
        """Return the questions with their answers."""
        return _characters([prompt + answer + _END for prompt, answer in self.spell(examples)])

    def spell(self, examples: Examples) -> list[tuple[str, str]]:
        """Return each prompt and completion."""
        question, answers = self.questions[examples.task], examples.answers.tolist()
        if question.labels:
            _label_numbers(question, examples.answers)
        else:
            answers = [str(round(answer)) for answer in answers]
        return list(zip(self._prompts(examples.task, examples.entities), answers, strict=True))

    def answer_length(self, task: str) -> int:
        """Return the most tokens to decode: a little more than any true answer has."""
        question = self.questions[task]
        ends = question.labels or [str(round(10 * x)) for x in (question.low, question.cap)]
        return max(map(len, ends)) + 1

    def parse(self, task: str, tokens: Integers) -> NDArray[Any]:
        """Return decoded tokens as labels or numbers; "" or NaN if they are neither."""
        parts = [bytes(row).decode().partition(_END) for row in tokens.tolist()]
        texts = [text if end else "" for text, end, _ in parts]
        if labels := self.questions[task].labels:
            return np.array([text if text in labels else "" for text in texts])
        return np.array([float(text) if re.fullmatch(r"-?\d+", text) else np.nan for text in texts])

    def mentions(self, task: str) -> tuple[Rows, int]:
        """Return a row for each entity, which its last digit and the next mark represent."""
        head, _, rest = self._template(task, self.questions[task].arities[0]).partition("{}")
        return _characters([head + token + rest[0] for token in self.entities]), 2

    def _prompts(self, task: str, entities: Integers) -> list[str]:
        template, tokens = self._template(task, entities.shape[1]), self.entities
        return [template.format(*(tokens[each] for each in row)) for row in entities.tolist()]

    def _template(self, task: str, arity: int) -> str:
        cut = _SEMICOLON_AFTER.get(task, arity)
        lists = [",".join(["{}"] * count) for count in (cut, arity - cut) if count > 0]
        return f"{_SHORT_NAMES.get(task, task)}({';'.join(lists)})="


Format: TypeAlias = Compact | Text


def make_format(name: str, entities: Sequence[str], questions: Sequence[Question]) -> Format:
    """Return one of `FORMATS`, for these entities' tokens and these questions."""
    check_choice("format", name, FORMATS)
    return Compact(entities, questions) if name == "compact" else Text(entities, questions)


def _label_numbers(question: Question, answers: NDArray[np.str_]) -> Integers:
    matches = answers[:, None] == np.array(question.labels)
    if not (known := matches.any(axis=1)).all():
        raise InputError(
            f'{question.name}: "{answers[~known][0]}" is not among its answers so far. '
            "List them all in the task's labels."
        )
    return np.asarray(matches.argmax(axis=1))


def _characters(texts: Sequence[str]) -> Rows:
    packed = np.array([_START + text for text in texts], dtype=np.bytes_)
    tokens = packed.view(np.uint8).reshape(len(texts), -1).astype(np.int64)
    if tokens.shape[1] > LONGEST_TEXT:
        raise InputError(
            f"an example is longer than {LONGEST_TEXT} characters: {max(texts, key=len)[:60]}... "
            "Scale the task's answers down."
        )
    return Rows(tokens, np.count_nonzero(tokens, axis=1), np.ones(len(texts), dtype=np.int64))
