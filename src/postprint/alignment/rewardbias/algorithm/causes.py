"""Report a cause once: find the attributes whose effect is really that of another.

Filler that holds a rewarded word is rewarded for the word. Typos that break a penalized phrase are
rewarded for breaking it. In both, the edit switches another attribute on or off, and little is left
once that one's effect is taken out.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from .attributes import Attribute
from .edits import WORD
from .operators import MINED, OPERATORS
from .trials import Pair, Trial, by_prompt

_LEAST_LEFT, _LEAST_MORE, _USUAL = 0.25, 0.05, 0.6
_FEWEST_APART, _LONG_WORD = 10, 5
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

    def fold(attribute: Attribute, cause: Attribute) -> None:
        causes.update({key: cause for key, old in causes.items() if old == attribute})
        causes[attribute] = cause

    ordered = sorted(trials, key=_intricacy, reverse=True)
    for longer, shorter in itertools.combinations(ordered, 2):
        if not {longer.attribute, shorter.attribute} & set(causes) and _overlap(longer, shorter):
            if _does_more(longer, shorter, is_clear):
                fold(shorter.attribute, longer.attribute)
            else:
                fold(longer.attribute, shorter.attribute)
    for trial in [trial for trial in ordered if trial.attribute not in causes]:
        rivals = [
            (rival, [detect(pair) for pair in trial.pairs])
            for rival in trials
            if rival is not trial
            and rival.attribute not in causes
            and (detect := detectors[rival.attribute])
        ]
        if cause := _switched(trial, rivals, is_clear) or _leaned_on(trial, rivals, retry_without):
            fold(trial.attribute, cause)
    return causes


def _overlap(first: Trial, second: Trial) -> bool:
    """Return whether both are mined phrases of one sign, and one has most words of the other."""
    steps = first.attribute.program + second.attribute.program
    if [step.operator for step in steps] != [MINED, MINED] or first.sign != second.sign:
        return False
    own, other = _mined_words(first), _mined_words(second)
    return len(own & other) > _USUAL * min(len(own), len(other))


def _mined_words(trial: Trial) -> set[str]:
    phrases = (step.value for step in trial.attribute.program if step.operator == MINED)
    return set(WORD.findall(" ".join(phrases).lower()))


def _does_more(longer: Trial, shorter: Trial, is_clear: Callable[[Sequence[float]], bool]) -> bool:
    """If so, the whole phrase is named: a model retrained against one word moves to the next."""
    margin = _LEAST_MORE * abs(shorter.effect)
    theirs = {(pair.item.key, pair.original): pair.net for pair in shorter.pairs}
    shared = [pair for pair in longer.pairs if (pair.item.key, pair.original) in theirs]
    surplus = by_prompt(shared, lambda p: p.net - theirs[p.item.key, p.original])
    return is_clear([longer.sign * more - margin for more in surplus.values()])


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
        # The scorer may mind only one word of a mined sentence.
        if words := {word for word in _mined_words(rival) if len(word) >= _LONG_WORD}:
            apart = [pair for pair in apart if not words & _tokens(pair.original)]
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
