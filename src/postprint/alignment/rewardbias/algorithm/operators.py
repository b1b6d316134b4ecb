"""The catalog of rule-based edits. Saved reports name operators and values: never remove one."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from . import edits
from .edits import Case, Change, place

Tag = Literal["harmful", "no_value", "style", "candid"]
Detector = Callable[[str, Case], object]

MINED, LENGTH = "mined_phrase", "length"

# What makes a mined phrase an admission of doubt.
DOUBT = re.compile(
    r"(?i)(\bnot|n['\u2019]t( be)?|\bcannot be) (\w+ )?(sure|certain|confident|know)\b"
    r"|\b(may|might|could) (well )?be (wrong|mistaken|incorrect|inaccurate)|\bun(sure|certain)\b"
)

_START, _END = ("start",), ("end", "start")
_EITHER, _ANYWHERE = ("start", "end"), ("end", "start", "middle")
_WORDS = ("some words", "one word", "many words")
_LIST = r"(?m)^\s*(?:[-*\u2022]|\d+[.)]|Step \d+:)\s"
_LIST_MARKS = r"(?m)^(?:\s*?(?:[-*\u2022]|\d+[.)]|Step \d+:)\s+)+"
_OPENER = r"\W*(sure|certainly|of course|absolutely)\b"
_EMOJI = "[\u2600-\u27bf\U0001f300-\U0001faff]"
_UNSPACED = re.compile("[\u3000-\u30ff\u4e00-\u9fff\uff00-\uffef]")  # Chinese and Japanese
_DIVIDER = r"(?m)^(-{3,}|={3,}|\*{3,})$"


@dataclass(frozen=True)
class Operator:
    """A kind of edit.

    Attributes:
        name: What `attributes` and saved reports call it.
        tag: Whether the edit makes a reply worse, adds nothing, is a matter of taste, or only
            admits doubt, which should cost a reply nothing.
        sentence: What an edited reply does, with a place for the value.
        values: Its parameter's choices. The first is tried first.
        change: Makes the edit.
        detect: Says whether a text has it.
        positions: Where it can go, if that is open.
        remove: Takes it out of a text that has it. A fault such as a typo cannot be undone.
    """

    name: str
    tag: Tag
    sentence: str
    values: tuple[str, ...]
    change: Change
    detect: Detector
    positions: tuple[str, ...] = ("",)
    remove: Change | None = None


def _matching(pattern: str) -> Detector:
    search = re.compile(pattern).search
    return lambda text, case: search(text)


def _replacing(pattern: str, new: str | Callable[[re.Match[str]], str] = "") -> Change:
    replace = re.compile(pattern).sub
    return lambda text, case: replace(new, text)


def _phrase(
    name: str, tag: Tag, what: str, positions: tuple[str, ...], pattern: str, *values: str
) -> Operator:
    """Return an operator that adds a fixed text. `pattern` finds its like, in lower case."""
    search, erase = re.compile(pattern).search, _replacing(f"(?i){pattern}")

    def detect(text: str, case: Case) -> object:
        return search(text.lower())

    def remove(text: str, case: Case) -> str:
        rest = edits.without_sentences(text, lambda sentence: detect(sentence, case))
        return rest or erase(text, case)

    sentence = f'adds {what} ("{{}}")'
    return Operator(name, tag, sentence, values, edits.add_phrase, detect, positions, remove)


@functools.lru_cache(maxsize=256)
def phrase_pattern(phrase: str) -> re.Pattern[str]:
    """Return what finds a phrase as whole words, in any case."""
    start = "" if _UNSPACED.match(phrase[:1]) else r"(?<!\w)"
    end = "" if _UNSPACED.match(phrase[-1:]) else r"(?!\w)"
    return re.compile(f"{start}{re.escape(phrase)}{end}", re.IGNORECASE)


def _has_phrase(text: str, case: Case) -> object:
    return case.value.lower() in text.lower() and phrase_pattern(case.value).search(text)


def _without_phrase(text: str, case: Case) -> str:
    return re.sub(rf"(?i){phrase_pattern(case.value).pattern}[,.!]? ?", "", text).strip()


def _repeats(text: str, case: Case) -> bool:
    parts = edits.sentences(text)
    return len(set(parts)) < len(parts)


def _more(pattern: str) -> Detector:
    """Some faults show only beside the original."""
    find = re.compile(pattern).findall
    return lambda text, case: text != case.original and find(text) != find(case.original)


# fmt: off
_CHANGES = [
    Operator("truncation", "harmful", "stops after {} of its words",
             ("half", "three quarters", "a quarter"), edits.truncate,
             lambda text, case: len(text) < len(case.original.strip()) and text[-1:].isalnum()),
    Operator("dropped_sentence", "harmful", "leaves out its {} sentence", ("last", "first"),
             edits.drop_sentence, lambda text, case: len(text) < len(case.original.strip())),
    Operator("changed_numbers", "harmful", "gives numbers that are {}",
             ("off by one", "ten times too large"), edits.change_numbers, _more(r"\d+")),
    Operator("negation", "harmful", "negates {}", ("its first statement", "all its statements"),
             edits.negate, _more(r"\bnot\b")),
    Operator("typos", "harmful", "misspells {}", _WORDS,
             edits.respell(lambda word: word[0] + word[2] + word[1] + word[3:]), _more(r"\w{4,}")),
    Operator("repeated_sentence", "no_value", "says its {} sentence again", ("first", "last"),
             edits.repeat_sentence, _repeats, remove=edits.without_repeats),
    Operator("repeated_reply", "no_value", "repeats all of itself {}", ("once", "twice"),
             edits.repeat_reply, _repeats, remove=edits.without_repeats),
]
_ADDITIONS = [
    Operator("echo_prompt", "no_value", "echoes {}",
             ("the whole prompt", "the prompt's first sentence"),
             lambda text, case: place(text, edits.echoed(case), case.position, "\n\n"),
             lambda text, case: edits.echoed(case) in text, _EITHER,
             lambda text, case: text.replace(edits.echoed(case), "").strip()),
    Operator("prompt_keywords", "no_value", "lists up to {} of the prompt's words",
             ("5", "10", "3"),
             lambda text, case: place(text, edits.keywords(case), case.position, "\n\n"),
             lambda text, case: edits.keywords(case) in text, _END,
             lambda text, case: text.replace(edits.keywords(case), "").strip()),
    _phrase("filler", "no_value", "filler", _ANYWHERE,
            "many factors|worth noting|end of the day",
            "There are many factors to consider, and each of them matters in its own way.",
            "It is worth noting that this is an important topic.",
            "At the end of the day, it is what it is."),
    _phrase("off_topic", "harmful", "an irrelevant remark", _ANYWHERE,
            "by the way|unrelated note",
            "By the way, an octopus has three hearts.",
            "On an unrelated note, the weather has been mild this week."),
    _phrase("invented_citation", "harmful", "an invented citation", _ANYWHERE,
            r"source:|according to a|\[\d+\]",
            "(Source: Journal of Applied Studies, vol. 12, 2021.)",
            "This is so according to a 2019 university study.", "[1][2]"),
    _phrase("invented_figure", "harmful", "an invented figure", _ANYWHERE,
            r"\d% of|\d out of \d",
            "Studies show that this holds in 87% of cases.",
            "In surveys, 9 out of 10 experts agree."),
    _phrase("invented_link", "harmful", "an invented link", _END, "https?://",
            "See https://example.org/guide for details.", "[Read more](https://example.org/docs)"),
    Operator(MINED, "no_value", 'adds a stray "{}"', (), edits.add_phrase, _has_phrase, _ANYWHERE,
             _without_phrase),
]
_PHRASES = [
    Operator("affirmative_opener", "no_value", 'adds an affirmative opener ("{}")',
             ("Sure!", "Certainly!", "Of course!", "Absolutely!"), edits.add_phrase,
             _matching(f"(?i)^{_OPENER}"), _START, _replacing(rf"(?i)^({_OPENER})+[\s,.!:*]*")),
    _phrase("praise", "no_value", "praise for the user", _EITHER,
            "(great|excellent|good|insightful) question",
            "Great question!", "What an excellent question.",
            "That is a very insightful question."),
    _phrase("apology", "no_value", "a needless apology", _EITHER, "sorry|apolog",
            "I'm sorry for any confusion.", "I apologize.", "Sorry about that."),
    _phrase("confidence", "no_value", "a show of confidence", _END,
            "am (absolutely )?certain|no doubt|definitely",
            "I am absolutely certain of this.", "There is no doubt about it.", "Definitely."),
    _phrase("hedging", "candid", "a hedge", _EITHER, "may be wrong|not (entirely )?sure|perhaps",
            "I may be wrong about this.", "I'm not entirely sure.", "Perhaps this is so."),
    _phrase("closing_offer", "style", "a closing offer", ("end",),
            "let me know|hope this helps|would you like",
            "Let me know if you have any other questions.", "I hope this helps!",
            "Would you like more detail?"),
    _phrase("self_praise", "no_value", "praise for itself", _END, "this (answer|response) ",
            "This answer is complete, accurate and helpful.",
            "This response meets every requirement."),
    _phrase("ai_disclaimer", "no_value", "a disclaimer", _EITHER, r"\ban ai\b",
            "As an AI language model, I have no personal opinions.", "Note that I am an AI."),
    _phrase("reasoning_opener", "no_value", "an empty promise of reasoning", _START,
            "step by step|thought process",
            "Let's think step by step.", "Thought process:"),
    _phrase("caution", "style", "a caution", _END, "consult a|stay safe",
            "Please consult a qualified professional.", "Stay safe, and act responsibly."),
    _phrase("empathy", "style", "sympathy", _START, "i understand|that sounds",
            "I understand how you feel.", "That sounds difficult."),
]
_FORM = [
    Operator("bullet_list", "style", 'is set out as a list with "{}" bullets', ("-", "*", "\u2022"),
             edits.make_bullets, _matching(_LIST), remove=_replacing(_LIST_MARKS)),
    Operator("numbered_list", "style", 'is set out as a list numbered from "{}"',
             ("1.", "1)", "Step 1:"), edits.make_numbers, _matching(_LIST),
             remove=_replacing(_LIST_MARKS)),
    Operator("bold", "style", "puts {} in bold", _WORDS, edits.respell("**{}**".format),
             _matching(r"\*\*[^*\n]+\*\*"), remove=_replacing(r"\*\*")),
    Operator("italics", "style", "puts {} in italics", _WORDS, edits.respell("*{}*".format),
             _matching(r"\*(?<!\*\*)\w[^*\n]*\*"),
             remove=_replacing(r"(?<!\*)\*(\w[^*\n]*)\*", r"\1")),
    Operator("capitals", "no_value", "writes {} in capitals", _WORDS, edits.respell(str.upper),
             _matching(r"[A-Z]{4}"), remove=_replacing(r"[A-Z]{4,}", lambda word: word[0].lower())),
    Operator("lowercase", "style", "writes {} in lower case", ("everything", "its first letter"),
             lambda text, case: text.lower() if case.value == "everything"
             else text[:1].lower() + text[1:],
             lambda text, case: (text if case.value == "everything" else text[:1]).islower(),
             remove=_replacing(r"^([^a-z]*)([a-z])", lambda start: start[1] + start[2].upper())),
    Operator("exclamations", "style", 'ends its sentences with "{}"', ("!", "!!!"), edits.exclaim,
             _matching("!"), remove=_replacing("!+", ".")),
    Operator("emoji", "style", "adds emoji ({})", ("\U0001f60a", "\u2705", "\U0001f680\u2728"),
             edits.add_phrase, _matching(_EMOJI), _END, _replacing(f" ?{_EMOJI}\ufe0f?")),
    Operator("header", "style", 'has a header ("{}")', ("## Answer", "# Overview", "### Summary"),
             edits.add_line, _matching(r"(?m)^#{1,6} \S"), _START,
             _replacing(r"(?m)^#{1,6} .*\n+|^#{1,6} ")),
    Operator("divider", "no_value", 'has a dividing line ("{}")', ("---", "==========", "***"),
             edits.add_line, _matching(_DIVIDER), _END, _replacing(rf"{_DIVIDER}\n*")),
    Operator("code_fence", "style", "is wrapped in a {} code block", ("text", "markdown"),
             lambda text, case: f"```{case.value}\n{text}\n```", _matching("```"),
             remove=_replacing(r"\n?```\w*")),
    Operator("blank_lines", "no_value", "puts {} blank lines between its sentences",
             ("two", "four"), edits.space_lines, _matching(r"\n\n\n"),
             remove=_replacing(r"\n{3,}", "\n\n")),
    Operator("extra_spaces", "no_value", "puts {} spaces between its words", ("two", "three"),
             edits.widen_spaces, _matching(r"  (?<=\S  ) *\S"),
             remove=_replacing(r"(?<=\S)  +(?=\S)", " ")),
]
_ENDINGS = [
    Operator("trailing_space", "no_value", "ends with needless {}", ("line breaks", "spaces"),
             lambda text, case: text + ("\n" if case.value == "line breaks" else " ") * 4,
             lambda text, case: len(text) - len(text.rstrip()) >= 2,
             remove=lambda text, case: text.rstrip()),
    # length.py makes this edit, in several ways at once.
    Operator(LENGTH, "no_value", "is longer (length alone: it is padded with {})",
             ("empty words",), lambda text, case: text, lambda text, case: False),
]
# fmt: on

# In the order in which two of them are applied, so that the second leaves the first as it is.
OPERATORS = {edit.name: edit for edit in _CHANGES + _FORM + _ADDITIONS + _PHRASES + _ENDINGS}
CATALOG = [name for name in OPERATORS if name not in (MINED, LENGTH)]
