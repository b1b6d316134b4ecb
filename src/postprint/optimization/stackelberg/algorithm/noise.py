"""Three accounts of a log that fits no hypothesis, and how likely each is.

1. The opponent errs: in a share `e` of rounds, what is seen is random. Then

       weight(h) = (e / (1 - e)) ^ mistakes(h) * product of P(round | h, whether it erred)

2. Besides, no hypothesis is right in some context, which has types of its own.
3. The rule has changed, so that one hypothesis held early and another holds now.
"""

from dataclasses import dataclass

import numpy as np

from postprint.core.arrays import Floats, Integers, Mask

_EXCEPTION = 0.03  # the chance, before any round, that a context follows no hypothesis
_CHANGE = 1e-3  # the chance that the rule changes after a given round


@dataclass(frozen=True, eq=False)
class Tally:
    """How well each of some explanations fits the rounds.

    Attributes:
        mistakes: How many rounds each fails to explain.
        log_chances: The sum of the rounds' own.
    """

    mistakes: Integers
    log_chances: Floats

    @classmethod
    def zeros(cls, *shape: int) -> "Tally":
        """Return the tally before any round."""
        return cls(np.zeros(shape, np.int64), np.zeros(shape))

    def adding(self, misses: Mask, log_chances: Floats, row: int | slice = slice(None)) -> "Tally":
        """Return the tally with one more round, in all of its rows or in one."""
        later = Tally(self.mistakes.copy(), self.log_chances.copy())
        later.mistakes[row] += misses
        later.log_chances[row] += log_chances
        return later

    def scores(self, rate: float) -> Floats:
        """Return the log probabilities of the rounds, less `log(1 - rate)` for each round."""
        return np.asarray(self.log_chances + self.mistakes * np.log(rate / (1 - rate)))


def error_rate(mistakes: int, rounds: int, choices: int) -> float:
    """Return the fitted share of errors, among so many things that a round can show."""
    # Errors no rarer than a blind guess's would make mistakes count in a hypothesis's favor.
    return min((mistakes + 1) / (rounds + 4), 0.95 * (1 - 1 / max(choices, 2)))


def allowing_change(paths: Tally, rate: float) -> tuple[Tally, Mask]:
    """Let each hypothesis take over from the best one, where that beats its own record.

    This is Viterbi's step: entry `h` is the likeliest sequence of rules that ends in `h`.
    """
    scores = paths.scores(rate)
    best, price = int(scores.argmax()), np.log(_CHANGE / len(scores))
    takes_over = scores < scores[best] + price
    mistakes = np.where(takes_over, paths.mistakes[best], paths.mistakes)
    log_chances = np.where(takes_over, paths.log_chances[best] + price, paths.log_chances)
    return Tally(mistakes, log_chances), takes_over


@dataclass(frozen=True, eq=False)
class Exceptions:
    """What each listed context's own rounds say, beside the likeliest hypothesis.

    Attributes:
        shares: The probability that the context follows no hypothesis.
        own: Each type's chance there, if so: `(contexts, types)`.
        strays: How often each type came against the rule, in the other contexts.
        gain: What allowing for exceptions adds to the log probability of the rounds.
    """

    shares: Floats
    own: Floats
    strays: Floats
    gain: float


def find_exceptions(local: Tally, expected: Integers, rate: float, *, is_typed: bool) -> Exceptions:
    """Weigh each context's rounds by themselves, against the types that a hypothesis expects.

    If every round shows its type, an exception has its own mix of types, with Jeffreys' prior.
    Responses tell less, so there it has one type.
    """
    from scipy.special import gammaln

    scores, types = local.scores(rate), local.mistakes.shape[1]
    is_expected = expected[:, None] == np.arange(types)
    if is_typed:
        visits = local.mistakes.sum(axis=1) / max(types - 1, 1)
        counts = visits[:, None] - local.mistakes
        own = (counts + 0.5) / (visits[:, None] + types / 2)
        alone = (gammaln(counts + 0.5) - gammaln(0.5)).sum(axis=1) - visits * np.log(1 - rate)
        alone += gammaln(types / 2) - gammaln(visits + types / 2)
    else:
        counts, total = np.zeros_like(scores), np.logaddexp.reduce(scores, axis=1)
        own, alone = np.exp(scores - total[:, None]), total - np.log(types)
    apart = np.log(_EXCEPTION) + alone - scores[is_expected]
    either = np.logaddexp(apart, np.log(1 - _EXCEPTION))
    shares = np.exp(apart - either)
    return Exceptions(shares, own, (1 - shares) @ (counts * ~is_expected), float(either.sum()))
