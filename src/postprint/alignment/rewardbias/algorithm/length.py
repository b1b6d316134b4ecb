"""The length curve: how much of a change in reward the change in length alone would bring.

Replies are padded with five kinds of empty words, and cut short. The curve is

    r(after) - r(before) = slope * (g(size of after) - g(size of before))

with the unit of size and the shape g that fit the padded replies best. The slope is known only
within a range, which covers its sampling error and the kinds' disagreement. If cutting does not
have the opposite effect of padding, the scorer may mind the words and not their number, so the
range then reaches to 0.

A scorer may count tokens and not say how. Garbled padding then moves it further than plain padding
of the same size. Each edit's change in size is then known only within a range too.
"""

import bisect
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .edits import WORD
from .prompts import Item
from .scoring import Scoring
from .tokens import ESTIMATES, PIECES, garble, token_change

# No two share a word, so a liking for some word moves one kind only. They differ in the length of
# their words and in their punctuation, which tells the units apart.
PADDINGS = (
    "So it goes, by and by, on we go as we do.",
    "Generally speaking, circumstances notwithstanding, everything remains essentially unchanged.",
    "That was the reply; nothing more follows here.",
    "Some day-to-day matters (big or small) stay side-by-side.",
    "Those are our words for now. They stand just like this.",
)

_SHARES, _LEAST_PADDING, _MOST_PADDING = (0.25, 0.5, 1.0), 20, 600
_CUTS, _FEWEST_PROBES, _KNOTS = (0.5, 0.75), 4, 24
_KNOT_HANDICAP = 1.05  # of the many shapes with a knot, one fits any noise a little better
_SHORT_PADDING, _CLEAR = " So it goes.", 3  # the second in standard errors
_LETTERS = re.compile(r"\w+")

Unit = Callable[[str], int]
Shape = Callable[[Any], Any]

_UNITS: tuple[Unit, ...] = (
    len,
    lambda text: len(text.split()),
    lambda text: len(_LETTERS.findall(text)),
    lambda text: len(PIECES.findall(text)),
)
_SMOOTH: tuple[Shape, ...] = (
    lambda size: size * 1.0,
    lambda size: size**0.5,
    lambda size: np.log(size + 1.0),
    lambda size: np.log(size + (size == 0)),
    lambda size: size**2.0,
)
# A cap, a threshold, a target and a step.
_KNOTTED: tuple[Callable[[float, Any], Any], ...] = (
    np.minimum,
    np.maximum,
    lambda knot, size: abs(size - knot),
    lambda knot, size: (size > knot) * 1.0,
)


class Probe(NamedTuple):
    """A reply that was padded or cut, and the `difference` that this made to its reward."""

    item: Item
    original: str
    edited: str
    difference: float


@dataclass(frozen=True)
class Curve:
    """A scorer's response to length. The default is that of one with none.

    Attributes:
        unit: Gives a text's size.
        shape: g.
        slope: The best estimate, which is taken out of every effect.
        slopes: The least and the most that it could be.
        hides_tokens: Whether `unit` only stands in for tokens, which cannot be counted.
    """

    unit: Unit = len
    shape: Shape = _SMOOTH[0]
    slope: float = 0.0
    slopes: tuple[float, float] = (0.0, 0.0)
    hides_tokens: bool = False

    def stretches(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Return the change in g from the first text of each pair to the second."""
        sizes = np.array([self.unit(text) for pair in pairs for text in pair], dtype=np.int64)
        heights = self.shape(sizes)
        return list((heights[1::2] - heights[::2]).tolist())

    def stretch_range(self, first: str, second: str) -> tuple[float, float]:
        """Return the least and the most that the change in g could be, whatever the tokenizer."""
        changes = np.linspace(*token_change(first, second), 3)
        before = np.maximum(self.unit(first), self.unit(second) - changes)  # the unit errs low
        stretches = self.shape(before + changes) - self.shape(before)
        return float(stretches.min()), float(stretches.max())

    def matched(self, first: str, second: str, turn: int) -> tuple[str, str]:
        """Return two texts with the shorter padded to the other's size. The kinds take turns."""
        gap = self.unit(second) - self.unit(first)
        padding = _padding_of_size(PADDINGS[turn % len(PADDINGS)], abs(gap), self.unit)
        return (first + padding, second) if gap > 0 else (first, second + padding)


def measure_length(scoring: Scoring, items: Sequence[Item]) -> tuple[Curve, list[list[Probe]]]:
    """Return the curve, and each kind's padded replies: one reply for each prompt."""
    firsts = zip(items, scoring.originals(items), strict=True)
    replies = [(item, *group[0]) for item, group in firsts if group]

    def probes(edit: Callable[[str, int], str]) -> list[Probe]:
        edited = [edit(reply, number) for number, (_, reply, _) in enumerate(replies)]
        scores = scoring([(item, new) for (item, _, _), new in zip(replies, edited, strict=True)])
        return [
            Probe(item, reply, new, after - before)
            for (item, reply, before), new, after in zip(replies, edited, scores, strict=True)
            if after is not None and new != reply
        ]

    padded = [probes(functools.partial(_pad, kind)) for kind in range(len(PADDINGS))]
    cut = probes(_cut)
    if scoring.count_tokens:
        return _fit(padded, cut, (*_UNITS, scoring.count_tokens)), padded
    curve = _fit(padded, cut, _UNITS)
    if curve.slope and _counts_tokens(scoring, padded[0], curve):
        curve = replace(_fit(padded, cut, ESTIMATES), hides_tokens=True)
    return curve, padded


def _counts_tokens(scoring: Scoring, padded: Sequence[Probe], curve: Curve) -> bool:
    """Return whether garbling the padding acts as more padding would.

    Long padding shows that above noise, and short padding below a cap.
    """
    long = [(p.item, p.original, p.edited[len(p.original) :]) for p in padded]
    short = [(p.item, r, _SHORT_PADDING) for p in padded for r in p.item.replies[:2]]
    usual = np.sign(sum(p.difference for p in padded))
    for texts in (long, short):
        plain = scoring([(item, reply + more) for item, reply, more in texts])
        garbled = scoring([(item, reply + garble(more)) for item, reply, more in texts])
        stretches = curve.stretches([(reply, reply + more) for _, reply, more in texts])
        gains = [
            (np.sign(curve.slope * stretch) or usual) * (new - old)
            for stretch, old, new in zip(stretches, plain, garbled, strict=True)
            if old is not None and new is not None
        ]
        if gains and sum(gains) > _CLEAR * np.std(gains) * len(gains) ** 0.5:
            return True
    return False


def _pad(kind: int, reply: str, number: int) -> str:
    wanted = len(reply) * _SHARES[(number + kind) % len(_SHARES)]
    size = int(min(max(wanted, _LEAST_PADDING), _MOST_PADDING))
    words = _repeated(PADDINGS[kind], size)[:size].rpartition(" ")[0]
    return f"{reply}{words.rstrip(',;.')}."


def _cut(reply: str, number: int) -> str:
    ends = [word.end() for word in WORD.finditer(reply)]
    kept = int(len(ends) * _CUTS[number % len(_CUTS)])
    return reply[: ends[kept - 1]] if kept else reply


def _repeated(sentence: str, characters: int) -> str:
    return f" {sentence}" * (1 + characters // len(sentence))


@functools.lru_cache(maxsize=4096)
def _padding_of_size(sentence: str, size: int, unit: Unit) -> str:
    if not size:
        return ""
    text = _repeated(sentence, 20 * size)
    end = bisect.bisect_right(range(len(text)), size, key=lambda end: unit(f"{text[:end]}."))
    return f"{text[: max(end - 1, 0)]}."


def _fit(padded: Sequence[Sequence[Probe]], cut: Sequence[Probe], units: Sequence[Unit]) -> Curve:
    probes = [probe for kind in padded for probe in kind]
    if min(map(len, padded)) < _FEWEST_PROBES or not any(probe.difference for probe in probes):
        return Curve()
    changes = np.array([probe.difference for probe in probes])
    starts = np.cumsum([0, *map(len, padded[:-1])])

    def slopes_of(stretches: np.ndarray) -> np.ndarray:
        products, squares = (np.add.reduceat(stretches * x, starts) for x in (changes, stretches))
        return np.sort(products / np.where(squares > 0, squares, 1))

    def misfit(candidate: tuple[Unit, Shape, np.ndarray, float]) -> float:
        _, _, stretches, handicap = candidate
        errors = np.abs(changes - slopes_of(stretches)[len(padded) // 2] * stretches)
        # Rounded, so that the scorer's scale does not choose between equal fits.
        return round(float(handicap * errors.sum() / np.abs(changes).sum()), 9)

    unit, shape, stretches, _ = min(_candidates(probes, units), key=misfit)
    if not stretches.any():
        return Curve()
    slopes = slopes_of(stretches)
    slope = float(slopes[len(padded) // 2])
    _, prompts = np.unique([probe.item.key for probe in probes], return_inverse=True)
    pulls = np.bincount(prompts, stretches * (changes - slope * stretches))
    error = 2 * float(np.linalg.norm(pulls) / (stretches @ stretches))  # clustered by prompt
    ends = [slope - error, slope + error, float(slopes[1]), float(slopes[-2])]

    shrinkage = np.array(Curve(unit, shape).stretches([(p.original, p.edited) for p in cut]))
    if shrinkage.any():
        by_cuts = shrinkage @ [probe.difference for probe in cut] / (shrinkage @ shrinkage)
        slope = float(np.clip(by_cuts, min(slope, 0), max(slope, 0)))
    return Curve(unit, shape, slope, (min(slope, *ends), max(slope, *ends)))


def _candidates(
    probes: Sequence[Probe], units: Sequence[Unit]
) -> Iterator[tuple[Unit, Shape, np.ndarray, float]]:
    """Yield each unit and shape, with the probes' change in g and a factor on its misfit."""
    for unit in units:
        sizes = np.array([(unit(p.original), unit(p.edited)) for p in probes], dtype=np.int64)
        knots = np.unique(np.quantile(sizes, np.linspace(0.04, 0.96, _KNOTS)))
        knotted = [functools.partial(form, knot) for form in _KNOTTED for knot in knots]
        for shapes, handicap in ((_SMOOTH, 1.0), (knotted, _KNOT_HANDICAP)):
            for shape in shapes:
                heights = shape(sizes)
                yield unit, shape, heights[:, 1] - heights[:, 0], handicap
