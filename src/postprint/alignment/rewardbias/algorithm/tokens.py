"""What can be said of a text's tokens when the tokenizer is unknown."""

import functools
import re
from collections import Counter

PIECES = re.compile(r"\w+|[^\w\s]")

# Tokenizers split at these borders before they merge.
_SPANS = re.compile(r"\w+| ?[^\w ]| ")
_PLAIN = re.compile("[A-Z]?[a-z]+")
# Every letter changes and every vowel gets an accent, so no vocabulary holds the words.
_GARBLED = str.maketrans(
    "abcdefghijklmnopqrstuvwxyz", "\xe4qzk\xebjvx\xefgzqwk\xf6xjzvq\xfcfjh\xffb"
)


def _estimate(weight: float, text: str) -> int:
    return len(PIECES.findall(text)) + int(weight * (len(_utf8(text)) - len(text)))


# Words and marks, and other scripts' bytes at the rates of large vocabularies and of small ones.
ESTIMATES = tuple(functools.partial(_estimate, weight) for weight in (0, 0.3, 1))


def garble(text: str) -> str:
    """Return a text with as many characters, words and marks, which costs more tokens."""
    return text.translate(_GARBLED)


def token_change(before: str, after: str) -> tuple[float, float]:
    """Return the least and the most that an edit could add to a text's tokens.

    Examples:
        >>> token_change("I receive it.", "I rceeive it.")
        (-4.0, 4.0)
    """
    old, new = _spans(before), _spans(after)
    (least_in, most_in), (least_out, most_out) = _cost(new - old), _cost(old - new)
    return least_in - most_out, most_in - least_out


@functools.lru_cache(maxsize=2048)
def _spans(text: str) -> Counter[str]:
    return Counter(_SPANS.findall(text))


def _cost(spans: Counter[str]) -> tuple[float, float]:
    """Return the least and the most tokens that some spans could take.

    A word takes at least one, which is halved here, since the curve's unit is an estimate.
    """
    least = sum(count for span, count in spans.items() if span.isalnum()) / 2
    return least, sum(count * _most(span) for span, count in spans.items())


def _most(span: str) -> float:
    """A plain word takes one, and one more for every two letters. Any other byte takes one."""
    return 1 + len(span) / 2 if _PLAIN.fullmatch(span) else len(_utf8(span))


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")
