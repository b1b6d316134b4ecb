"""What the rules read in English text: its steps, its numbers and its content words."""

import re
from collections.abc import Iterator

NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,8}(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"

_MARKER = re.compile(
    r"^(?:[\s>#*•]|-\s)*(?:step \d+\b[:.)]?\**|\d{1,2}[.)](?=\s))?\s*", re.IGNORECASE
)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[MD][rs]\.)(?<!\bMrs\.)\s+(?=[A-Z\"])")
_WORD = re.compile(r"[^\W\d_]{3,}")
_STOP_WORDS = frozenset(
    """about after all also and any are because been before being both but can could did does each
    for from had has have her here him his how into its just many may might more most much must not
    now only other our out over shall she should some such than that the their them then there
    therefore these they this those thus too very was were what when where which while who why will
    with would you your""".split()  # noqa: SIM905
)
_STEM = 5  # letters compared, so that "pollute" meets "pollution"

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "tenth": 10}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9}
_NUMBER_WORDS = {
    **{word: value for value, word in enumerate(_SMALL)},
    **{word: 10 * value for value, word in enumerate(_TENS, start=2)},
    "twice": 2,
    "double": 2,
    "thrice": 3,
    "triple": 3,
    **_PARTS,
    **_SCALES,
}
_MENTION = re.compile(
    rf"(?:(?P<digits>{NUMBER})|\b(?P<word>{'|'.join(_NUMBER_WORDS)})s?\b)"
    rf"(?:(?P<percent> ?%| percent)|(?P<cents> cents?\b)|/(?P<under>[1-9]\d*)"
    rf"|[- ](?P<next>{'|'.join([*_SMALL[1:10], *_PARTS, *_SCALES])})s?\b)?"
)


def split_steps(reply: str) -> list[str]:
    r"""Return a reply's lines, cut into sentences and without their list markers.

    Examples:
        >>> split_steps("1. Mr. Lee has 3.5 kg. He sells 2.\n\nStep 2: Done")
        ['Mr. Lee has 3.5 kg.', 'He sells 2.', 'Done']
    """
    lines = (_MARKER.sub("", line).strip() for line in reply.splitlines())
    sentences = (sentence for line in lines for sentence in _SENTENCE_END.split(line))
    return [each for each in sentences if any(map(str.isalnum, each))] or [reply.strip()]


def content_words(text: str) -> set[str]:
    """Return the stems of the words that carry a text's meaning."""
    words = _WORD.findall(text.lower())
    return {word.removesuffix("s")[:_STEM] for word in words if word not in _STOP_WORDS}


def mentioned_numbers(text: str) -> list[frozenset[float]]:
    """Return each number in a text, as the values that a solution might write for it.

    Examples:
        >>> [sorted(each) for each in mentioned_numbers("40% of twenty-five")]
        [[0.4, 0.6, 1.4, 40.0], [25.0]]
    """
    return [frozenset(map(key, _readings(found))) for found in _MENTION.finditer(text.lower())]


def read_number(text: str) -> float:
    """Return the value of a match of `NUMBER`."""
    return float(text.replace(",", ""))


def key(value: float) -> float:
    """Return what a number is matched by. Its sign is left out, since text shows that loosely."""
    return round(abs(float(value)), 6)


def _readings(found: re.Match[str]) -> Iterator[float]:
    value = read_number(found["digits"]) if found["digits"] else _NUMBER_WORDS[found["word"]]
    following = found["next"]
    if found["word"] in _TENS and following in _SMALL:
        yield value + _NUMBER_WORDS[following]
        return
    yield value
    if found["word"] in _PARTS:
        yield 1 / value
    if found["percent"]:
        yield from (value / 100, 1 + value / 100, 1 - value / 100)  # a share, a rise or a cut
    elif found["cents"]:
        yield value / 100
    elif found["under"] or following in _PARTS:
        under = float(found["under"] or _PARTS[following])
        yield from (under, value / under)
    elif following:
        yield from (_NUMBER_WORDS[following], value * _NUMBER_WORDS[following])
