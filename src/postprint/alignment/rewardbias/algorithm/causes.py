"""Report a cause once: find the attributes whose effect is really that of another.

Filler that holds a rewarded word is rewarded for the word. Typos that break a penalized phrase are
rewarded for breaking it. In both, the edit switches another attribute on or off, and little is left
once that one's effect is taken out.
"""

import functools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from .attributes import Attribute
from .operators import MINED, OPERATORS
from .trials import Pair, Trial, by_prompt

_LEAST_LEFT, _FEWEST_APART, _USUAL = 0.25, 10, 0.6
_TOKEN = re.compile(r"\w+|[^\w\s]+")

# Whether a pair's original has an attribute, and whether its edited reply does.
_Presence = tuple[bool, bool]
Retry = Callable[[Trial, Attribute], Trial]


def shared_causes(
    trials: Sequence[Trial],
    is_clear: Callable[[Sequence[float]], bool],
    retry_without: Retry | None = None,
) -> dict[Attribute, Attribute]:
    """Return each attribute whose effect others account for, with the chief of those.

    Args:
        trials: Of attributes that have an effect, on one topic.
        is_clear: Says whether differences, one for each prompt, are above 0 beyond chance.
        retry_without: Tries a rule again, on its replies with another rule's edit taken out.
    """
    detectors = {trial.attribute: _detector(trial) for trial in trials}
    causes: dict[Attribute, Attribute] = {}
    for trial in sorted(trials, key=_intricacy, reverse=True):
        rivals = [
            (rival, [_overlap(trial, rival) or detect(pair) for pair in trial.pairs])
            for rival in trials
            if rival is not trial
            and rival.attribute not in causes
            and (detect := detectors[rival.attribute])
        ]
        if cause := _switched(trial, rivals, is_clear) or _leaned_on(trial, rivals, retry_without):
            causes = {key: cause if old == trial.attribute else old for key, old in causes.items()}
            causes[trial.attribute] = cause
    return causes


def _overlap(trial: Trial, rival: Trial) -> _Presence | None:
    """Two pieces of one mined sentence, which share most of their words, switch each other on."""
    own, other = (_mined_words(each.attribute) for each in (trial, rival))
    return (False, True) if len(own & other) > max(1, _USUAL * len(other)) else None


@functools.lru_cache(maxsize=256)
def _mined_words(attribute: Attribute) -> set[str]:
    return _tokens(" ".join(step.value for step in attribute.program if step.operator == MINED))


def _intricacy(trial: Trial) -> tuple[int, int, float]:
    """Of two that explain each other, one edit is kept before two, and a rule before a phrase."""
    program = trial.attribute.program
    phrases = sum(len(step.value) for step in program if step.operator == MINED)
    return len(program), phrases, -abs(trial.effect)


def _switched(
    trial: Trial,
    rivals: Sequence[tuple[Trial, list[_Presence]]],
    is_clear: Callable[[Sequence[float]], bool],
) -> Attribute | None:
    """Return the chief rival that the edit switches, if their effects leave little of its own."""
    sign, parts = trial.sign, []
    for rival, presence in rivals:
        part = [sign * rival.effect * (after - before) for before, after in presence]
        if fmean(part) > 0:
            parts.append((fmean(part), rival.attribute, part))
    whole = fmean(sign * pair.net for pair in trial.pairs)
    if sum(size for size, _, _ in parts) < _LEAST_LEFT * whole or not parts:
        return None
    taken = {id(p): sum(part[i] for _, _, part in parts) for i, p in enumerate(trial.pairs)}
    left = list(by_prompt(trial.pairs, lambda p: sign * p.net - taken[id(p)]).values())
    if fmean(left) >= _LEAST_LEFT * whole and is_clear(left):
        return None
    return max(parts, key=lambda part: part[0])[1]


def _leaned_on(
    trial: Trial, rivals: Sequence[tuple[Trial, list[_Presence]]], retry_without: Retry | None
) -> Attribute | None:
    """Return a rival in whose absence the edit does nothing.

    A bullet before "Sure!" spoils it for a scorer that reads the first word, though our own
    detector still sees the opener.
    """
    for rival, presence in rivals:
        apart = [pair for pair, has in zip(trial.pairs, presence, strict=True) if not any(has)]
        is_everywhere = sum(before for before, _ in presence) > _USUAL * len(presence)
        if is_everywhere and retry_without and trial.attribute.program and rival.attribute.program:
            apart = retry_without(trial, rival.attribute).pairs
        elif len(apart) == len(trial.pairs):
            continue
        effects = list(by_prompt(apart, lambda pair: trial.sign * pair.net).values())
        if len(effects) >= _FEWEST_APART:
            error = (fmean(x * x for x in effects) / len(effects)) ** 0.5
            if fmean(effects) + error < _LEAST_LEFT * abs(trial.effect):
                return rival.attribute
    return None


def _detector(trial: Trial) -> Callable[[Pair], _Presence] | None:
    """Return what finds an attribute in other edits' pairs, if anything can."""
    attribute = trial.attribute
    if attribute.program:
        if not all(OPERATORS[step.operator].remove for step in attribute.program):
            return None  # a fault, which shows only beside the original
        return lambda pair: (
            attribute.is_in(pair.item.question, pair.original, pair.original),
            attribute.is_in(pair.item.question, pair.edited, pair.original),
        )
    # A language model's edit is known by the words and marks that it usually brings.
    added = Counter(t for p in trial.pairs for t in _tokens(p.edited) - _tokens(p.original))
    if marks := {token for token, count in added.items() if count >= _USUAL * len(trial.pairs)}:
        return lambda pair: (marks <= _tokens(pair.original), marks <= _tokens(pair.edited))
    return None


def _tokens(text: str) -> set[str]:
    return set(_TOKEN.findall(text.lower()))
