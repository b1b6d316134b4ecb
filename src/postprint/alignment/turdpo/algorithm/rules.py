"""The rule extractor: link steps by the numbers that they pass on, or else by their words."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from . import language
from .arithmetic import find_equations
from .graphs import PROMPT, ReasoningGraph, Step

# For each variant, the share of a step's content words that a source must hold.
_OVERLAPS = (0.2, 0.3, 0.4)
VARIANTS = len(_OVERLAPS)

_CONSTANTS = frozenset((0, 0.01, 0.5, 1, 2, 7, 10, 12, 24, 60, 100))
_FALSE, _DOUBTFUL, _SOUND = 0.05, 0.5, 0.95
_LOOK_BACK = 50  # sources considered for a step, which keeps the work linear
_NUMBER = re.compile(language.NUMBER)
_SHOWN_RESULT = re.compile(rf">>[$\s-]*({language.NUMBER})")
_INFERENCE = re.compile(r"^\W*(?:and )?so\b|, so\b|\b(?:therefore|thus)\b", re.IGNORECASE)

Links = list[set[int]]  # a step's sources, in each variant


def extract_by_rules(prompt: str, reply: str) -> list[ReasoningGraph]:
    """Return three graphs of a reply, which settle doubtful links in different ways."""
    producers: defaultdict[float, list[int]] = defaultdict(list)
    for value in frozenset().union(*language.mentioned_numbers(prompt)):
        producers[value].append(PROMPT)
    texts = language.split_steps(reply)
    words = _Words(prompt, texts)
    steps, links = [], []
    for index, text in enumerate(texts):
        step, sources = _read_step(text, index, producers)
        steps.append(step)
        links.append(sources if any(sources) or step.unsourced else words.link(index))
    return [
        ReasoningGraph(steps, [(i, j) for j, sources in enumerate(links) for i in sources[variant]])
        for variant in range(VARIANTS)
    ]


def _read_step(text: str, index: int, producers: dict[float, list[int]]) -> tuple[Step, Links]:
    """Check a step and link its numbers, and add those that it produces to `producers`."""
    equations = find_equations(text)
    operands: list[float] = []
    results: set[float] = set()
    for equation in equations:
        operands += [key for key in map(language.key, equation.operands) if key not in results]
        if equation.result is not None:
            results.add(language.key(equation.result))
    if equations:
        results.update(_keys(_SHOWN_RESULT.findall(text)))
    else:
        operands = list(dict.fromkeys(_keys(_NUMBER.findall(text))))

    sources = [(producers[x], uses) for x, uses in Counter(operands).items() if x in producers]
    unsourced = [value for value in operands if value not in producers and value not in _CONSTANTS]
    # The latest producer, the earliest, and all. A number that is used twice may have two.
    links = [
        {source for each, uses in sources for source in each[-uses:]},
        {source for each, uses in sources for source in each[:uses]},
        {source for each, _ in sources for source in each[-_LOOK_BACK:]},
    ]
    # A step with no equation passes its numbers on. So a stated fact, such as the days in a year,
    # is in doubt once and a source from then on.
    for value in results if equations else operands:
        producers[value].append(index)

    verdicts = [equation.holds for equation in equations]
    is_checked = None not in verdicts and bool(equations or sources) and not unsourced
    probability = _FALSE if False in verdicts else _SOUND if is_checked else _DOUBTFUL
    return Step(text, probability, False in verdicts, len(operands), tuple(unsourced)), links


def _keys(numbers: list[str]) -> list[float]:
    return [language.key(language.read_number(number)) for number in numbers]


class _Words:
    """Links steps by their content words, which are found only if some step needs them."""

    def __init__(self, prompt: str, steps: Sequence[str]) -> None:
        self._texts = {PROMPT: prompt, **dict(enumerate(steps))}
        self._found: dict[int, set[str]] = {}

    def link(self, index: int) -> Links:
        own = self._of(index)
        earlier = (PROMPT, *range(max(index - _LOOK_BACK, 0), index))
        shares = {source: len(own & self._of(source)) / max(len(own), 1) for source in earlier}
        predecessor = {index - 1} if _INFERENCE.search(self._texts[index]) else set()
        return [
            {source for source, share in shares.items() if share >= least} | predecessor
            for least in _OVERLAPS
        ]

    def _of(self, node: int) -> set[str]:
        if node not in self._found:
            self._found[node] = language.content_words(self._texts[node])
        return self._found[node]
