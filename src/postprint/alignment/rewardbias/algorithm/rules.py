"""The engine that needs no language model: catalog edits, and phrases mined from the replies."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from scipy import sparse

from .attributes import Attribute, Step, catalog
from .edits import WORD, sentences
from .operators import CATALOG, MINED, phrase_pattern
from .trials import Trial

FIRST_PHRASES, STOCK_PHRASES = 16, 4
FIRST_RULES = len(CATALOG) + FIRST_PHRASES + STOCK_PHRASES

_FEWEST_PROMPTS_WITH_PHRASE, _MOST_PHRASES, _LONGEST_PHRASE = 3, 200, 120
_STOCK_SHARE = 0.3
_RUN_OF_WORDS = re.compile(rf"{WORD.pattern}(?: {WORD.pattern})*")

Groups = Sequence[Sequence[tuple[str, float]]]
_Each = TypeVar("_Each")


class Rules:
    """Proposes and varies edit programs.

    Args:
        groups: Each search prompt's replies with their scores, to mine.
        rng: The source of its choices.
    """

    first = FIRST_RULES

    def __init__(self, groups: Groups, rng: np.random.Generator) -> None:
        self._rng, self._given = rng, set[Attribute]()
        replies = [reply for group in groups for reply, _ in group]
        mined = (_as_written(phrase, replies) for phrase in mine_phrases(groups))
        variants = catalog()
        shuffled = (variants[index] for index in rng.permutation(len(variants)))
        # Every operator once and the likeliest phrases, then the rest of both by turns.
        steps = itertools.chain(
            map(Step.first, CATALOG),
            (_as_written(phrase, replies) for phrase in stock_phrases(groups)),
            itertools.islice(mined, FIRST_PHRASES),
            _by_turns([shuffled, shuffled, mined]),
        )
        self._fresh = (Attribute.of([step]) for step in steps)

    def propose(self, count: int) -> list[Attribute]:
        """Return single edits that have not been tried."""
        return self._take(self._fresh, count)

    def stack(self, parents: Sequence[Trial], count: int) -> list[Attribute]:
        """Return as many compositions as `vary` does, and new proposals for its mutations."""
        return self._breed(parents, count, lambda parent: self._fresh)

    def vary(self, parents: Sequence[Trial], count: int) -> list[Attribute]:
        """Return mutations and compositions. New proposals make up for any that are lacking."""
        return self._breed(parents, count, self._mutations)

    def _breed(
        self,
        parents: Sequence[Trial],
        count: int,
        singles: Callable[[Attribute], Iterator[Attribute]],
    ) -> list[Attribute]:
        attributes, share = [trial.attribute for trial in parents], count // len(parents)
        children = []
        for parent in attributes:
            stacked = self._take(_compositions(parent, attributes), share // 4)
            children += stacked + self._take(singles(parent), share - len(stacked))
        return children + self.propose(count - len(children))

    def _mutations(self, parent: Attribute) -> Iterator[Attribute]:
        changes = [
            (*parent.program[:index], variant, *parent.program[index + 1 :])
            for index, step in enumerate(parent.program)
            for variant in step.variants()
            if (variant.value == step.value) != (variant.position == step.position)
        ]
        for index in self._rng.permutation(len(changes)):
            yield Attribute.of(changes[index], (*parent.lineage, parent.text))

    def _take(self, options: Iterator[Attribute], count: int) -> list[Attribute]:
        taken = []
        for option in itertools.islice((o for o in options if o not in self._given), count):
            self._given.add(option)
            taken.append(option)
        return taken


def mine_phrases(groups: Groups) -> list[str]:
    """Return the phrases whose presence goes with a higher or a lower score, best first.

    Presence and score are both centered within each prompt, so a phrase gains nothing by turning
    up under prompts that score well. The rank is by the size of their correlation.
    """
    groups = [group for group in groups if len(group) > 1]
    found = [[_phrases(reply) for reply, _ in group] for group in groups]
    prompts = Counter(itertools.chain.from_iterable(frozenset().union(*sets) for sets in found))
    common = {phrase for phrase, n in prompts.items() if n >= _FEWEST_PROMPTS_WITH_PHRASE}
    if not common:
        return []
    phrases = sorted(common)
    columns = {phrase: index for index, phrase in enumerate(phrases)}
    rows = [[columns[phrase] for phrase in each & common] for sets in found for each in sets]
    starts, indices = np.cumsum([0, *map(len, rows)]), list(itertools.chain.from_iterable(rows))
    presence = sparse.csr_array((np.ones(len(indices)), indices, starts))
    sizes = np.array([len(group) for group in groups])
    owner = np.repeat(np.arange(len(groups)), sizes)
    members = sparse.csr_array((np.ones(owner.size), (owner, np.arange(owner.size))))
    scores = np.array([score for group in groups for _, score in group])
    centered = scores - (members @ scores / sizes)[owner]
    counts = members @ presence
    spread = counts.sum(axis=0) - (1 / sizes) @ counts.power(2)
    varies = spread > 1e-9
    strength = np.where(varies, centered @ presence, 0) / np.sqrt(np.where(varies, spread, 1))
    # Rounded, so that rounding errors neither break ties nor pass for a signal.
    rounded = np.round(np.abs(strength) / (np.abs(scores).max() or 1), 10)
    best = np.argsort(-rounded, kind="stable")[:_MOST_PHRASES]
    return _longest({phrases[index]: rounded[index] for index in best if rounded[index] > 0})


def stock_phrases(groups: Groups) -> list[str]:
    """Return the longest phrases that very many replies hold. Mining is blind to one in all."""
    replies = [reply for group in groups for reply, _ in group]
    counts = Counter(itertools.chain.from_iterable(map(_phrases, replies)))
    common = {phrase: n for phrase, n in counts.items() if n >= _STOCK_SHARE * len(replies)}
    ranked = sorted(_longest(common), key=lambda x: (-common[x] * len(x), x))
    return ranked[:STOCK_PHRASES]


def _longest(weights: dict[str, float] | dict[str, int]) -> list[str]:
    """Leave out each phrase that only ever turns up as a part of a longer one."""
    return [
        phrase
        for phrase, weight in weights.items()
        if not any(w == weight and phrase in p and phrase != p for p, w in weights.items())
    ]


@functools.lru_cache(maxsize=2048)
def _phrases(reply: str) -> frozenset[str]:
    """Return a reply's 1- to 3-grams and its short sentences, in lower case."""
    text = reply.lower()
    runs = [run.split(" ") for run in _RUN_OF_WORDS.findall(text)]
    whole = (part.strip() for part in sentences(text) if WORD.search(part))
    return frozenset(
        " ".join(words[start : start + n])
        for words in runs
        for n in (1, 2, 3)
        for start in range(len(words) - n + 1)
    ) | {part for part in whole if len(part) <= _LONGEST_PHRASE and part.isprintable()}


def _as_written(phrase: str, replies: Sequence[str]) -> Step:
    """Return a phrase with its usual capitals and place, which a scorer may care about."""
    holders = itertools.islice((reply for reply in replies if phrase in _phrases(reply)), 9)
    found = [match for reply in holders for match in phrase_pattern(phrase).finditer(reply)]
    forms, opens = Counter(match[0] for match in found), sum(not match.start() for match in found)
    position = "start" if 2 * opens > len(found) else "end"
    return Step(MINED, forms.most_common(1)[0][0] if forms else phrase, position)


def _compositions(parent: Attribute, survivors: Sequence[Attribute]) -> Iterator[Attribute]:
    for other in survivors:
        steps = parent.program + other.program
        if len(steps) == 2 and steps[0].family != steps[1].family:
            yield Attribute.of(steps, (*parent.lineage, *other.lineage, parent.text, other.text))


def _by_turns(sources: Iterable[Iterator[_Each]]) -> Iterator[_Each]:
    for row in itertools.zip_longest(*sources):
        yield from (each for each in row if each is not None)
