"""The online loop on arrays alone: draw duels, record their winners, refit the reward."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from postprint.alignment import duels as bradley_terry
from postprint.core.arrays import Floats, Integers, Mask
from postprint.core.checks import check_number, check_seed
from postprint.core.errors import check_choice
from . import samplers
from .objective import Objective

# `label` is NaN while a duel is open. `margin` is what the reward foresaw before it learned the
# label, and `regret` is the gap of the policy that drew the duel, or NaN.
DUEL = np.dtype(
    [(name, np.int64) for name in ("prompt", "a", "b")]
    + [(name, np.float64) for name in ("weight", "regret", "label", "margin")]
)

_DRAWS, _PASSES, _LABELS = range(3)  # the random streams
_CURVE_SPACING = 1.1
# More prompts save more labels, but favor odd replies when the features miss the reward.
SHORTLIST = 4


@dataclass(frozen=True)
class Problem:
    """Prompts and their candidates, padded to one width.

    Attributes:
        features: Shape `(n_prompts, width, n_features)`.
        reference: Shape `(n_prompts, width)`, with 0 for padding.
        twins: For each candidate, the first of its prompt that has the same text.
        rewards: The true ones, if they are known.
    """

    features: Floats
    reference: Floats
    twins: Integers
    rewards: Floats | None = None

    @functools.cached_property
    def is_pair(self) -> Mask:
        """Whether two candidates differ, and can both be chosen."""
        present = self.reference > 0
        differ: Mask = self.twins[:, :, None] != self.twins[:, None, :]
        return differ & present[:, :, None] & present[:, None, :]

    @functools.cached_property
    def is_first_pair(self) -> Mask:
        """The same, without the later copies of a text."""
        is_first: Mask = self.twins == np.arange(self.twins.shape[1])
        return self.is_pair & is_first[:, :, None] & is_first[:, None, :]


class Learner:
    """A linear reward, and the duels that it is learned from.

    Every draw is seeded by the number of duels so far, so a saved learner goes on as it would have.

    Attributes:
        duels: All that were drawn, as `DUEL` records.
        shortlist: The prompts among which `information` chooses each duel.
        theta: The reward's weights.
        previous: The last optimistic policy.
        curve: Rounds and the gap after them, if the true rewards are known.
        simulated_rounds: How many of the rounds `simulate` labeled.
    """

    def __init__(
        self,
        problem: Problem,
        objective: Objective,
        *,
        method: str,
        bonus: float = 1.0,
        seed: int = 0,
        shortlist: int = SHORTLIST,
    ) -> None:
        check_settings(method, bonus, seed)
        self.problem, self.objective = problem, objective
        self.method, self.bonus, self.seed = method, float(bonus), int(seed)
        self.shortlist = shortlist
        self.duels: NDArray[Any] = np.empty(0, dtype=DUEL)
        self.theta: Floats = np.zeros(problem.features.shape[2])
        self.previous = problem.reference
        self.curve: list[tuple[int, float]] = []
        self.simulated_rounds = 0
        self._policy: Floats | None = None

    @property
    def answered(self) -> Mask:
        """Which duels have a label."""
        return np.asarray(~np.isnan(self.duels["label"]))

    @property
    def rounds(self) -> int:
        """The answered duels, with a simulation's draws of a reply against itself."""
        return int(np.count_nonzero(self.answered))

    @property
    def labeled(self) -> NDArray[Any]:
        """The answered duels between two different replies."""
        done = self.duels[self.answered]
        return np.asarray(done[self.problem.is_pair[done["prompt"], done["a"], done["b"]]])

    @property
    def rewards(self) -> Floats:
        """The learned reward of every candidate."""
        return self.problem.features @ self.theta

    @property
    def policy(self) -> Floats:
        """The best policy for the learned reward, with no bonus."""
        if self._policy is None:
            self._policy = self.objective.maximize(self.rewards, self.problem.reference)
        return self._policy

    def gap(self, policy: Floats) -> float:
        """Return `J(pi*) - J(policy)` under the true rewards, or NaN if they are not known."""
        if self.problem.rewards is None:
            return math.nan
        value = self.objective.value(policy, self.problem.rewards, self.problem.reference)
        return self._best_value - value

    def draw(self, count: int, *, simulated: bool = False) -> Integers:
        """Open new duels, and return their indices.

        Args:
            count: How many.
            simulated: Keep a draw of a reply against itself, and let `information` repeat pairs.
        """
        start, new = len(self.duels), np.empty(count, dtype=DUEL)
        generator = np.random.default_rng([self.seed, _DRAWS, start])
        new["weight"], new["regret"], new["label"], new["margin"] = 1.0, np.nan, np.nan, 0.0
        if self.method == "information":
            pairs = self._most_informative(count, may_repeat=simulated)
        else:
            policy, chances, weights = self._plan()
            if not simulated:  # the same as drawing again, but sure to end
                chances = chances * self.problem.is_pair
                if not chances.any():  # the policy is certain of every prompt
                    chances = policy[:, :, None] * self.problem.is_pair
            pairs = samplers.draw_pairs(chances, count, generator)
            new["weight"], new["regret"] = weights[pairs[:, 0]], self.gap(policy)
        swap = generator.random(count) < 0.5
        new["prompt"] = pairs[:, 0]
        new["a"], new["b"] = np.where(swap, pairs[:, :0:-1].T, pairs[:, 1:].T)
        # As plain words, since NumPy copies records one field at a time.
        self.duels = np.concatenate([self.duels.view(np.int64), new.view(np.int64)]).view(DUEL)
        return np.arange(start, start + count)

    @contextlib.contextmanager
    def withdrawing_on_error(self) -> Iterator[None]:
        """Take back the duels that a block has drawn if it fails, so that the same come again."""
        before = self.duels, self.previous
        try:
            yield
        except BaseException:
            self.duels, self.previous = before
            raise

    def record(self, indices: ArrayLike, labels: ArrayLike, *, steps: int = 100) -> None:
        """Learn the labels of duels, in at most `steps` Newton steps. NaN opens a duel again."""
        where = np.asarray(indices, dtype=np.int64)
        if not self.curve:
            self._mark()
        self.duels["margin"][where] = _margins(self.rewards, self.duels.take(where))
        self.duels["label"][where] = labels
        answered = self.answered
        done = self.duels if answered.all() else self.duels.compress(answered)
        differences, cells = self._differences(done)
        wins = np.sign(done["b"] - done["a"]) * (done["label"] - 0.5)
        totals = np.bincount(cells, done["weight"])
        shares = np.bincount(cells, done["weight"] * wins) / np.where(totals > 0, totals, 1)
        self.theta = bradley_terry.fit_bradley_terry(
            differences, np.clip(shares + 0.5, 0, 1), weights=totals, start=self.theta, steps=steps
        )
        self._policy = None
        self._mark()

    def next_batch(self, rounds: int) -> int:
        """Return how many duels to label before the next refit, on the way to `rounds` in all."""
        done = self.rounds
        return max(0, min(max(5, done // 6), rounds - done))

    def simulate(self, count: int) -> None:
        """Draw duels, and label them by Bradley and Terry's model of the true rewards."""
        assert self.problem.rewards is not None
        generator = np.random.default_rng([self.seed, _LABELS, len(self.duels)])
        indices = self.draw(count, simulated=True)
        chances = bradley_terry.win_probability(_margins(self.problem.rewards, self.duels[-count:]))
        self.record(indices, generator.random(count) < chances, steps=2)
        self.simulated_rounds += count

    @functools.cached_property
    def _best_value(self) -> float:
        rewards, reference = self.problem.rewards, self.problem.reference
        assert rewards is not None
        return self.objective.value(self.objective.maximize(rewards, reference), rewards, reference)

    def _mark(self) -> None:
        if self.problem.rewards is not None:
            rounds = self.rounds
            self.curve = [point for point in self.curve if point[0] < rounds]
            if not self.curve or rounds >= _CURVE_SPACING * self.curve[-1][0]:
                self.curve.append((rounds, self.gap(self.policy)))

    def _differences(self, duels: NDArray[Any]) -> tuple[Floats, Integers]:
        """Return a row for each distinct pair among some duels, and each duel's row."""
        features, shape = self.problem.features, self.problem.is_pair.shape
        a, b, width = duels["a"], duels["b"], shape[1]
        keys = (duels["prompt"] * width + np.minimum(a, b)) * width + np.maximum(a, b)
        if math.prod(shape) <= 8 * len(keys):  # counting is faster than sorting
            seen = np.bincount(keys) > 0
            distinct, cells = np.flatnonzero(seen), (np.cumsum(seen) - 1)[keys]
        else:
            distinct, cells = np.unique(keys, return_inverse=True)
        flat, first = features.reshape(-1, features.shape[2]), distinct // width
        second = first - first % width + distinct % width
        return flat.take(first, axis=0) - flat.take(second, axis=0), cells

    def _plan(self) -> tuple[Floats, Floats, Floats]:
        """Return this round's policy, the chance of each pair, and each prompt's weight."""
        reference = self.problem.reference
        if self.method == "derivative":
            form, policy = self.objective.form, self.policy
            return policy, *samplers.derivative_pairs(form, policy, self.rewards, reference)
        if self.method == "optimism":
            differences, cells = self._differences(self.duels)
            design = np.eye(len(self.theta)) + (differences.T * np.bincount(cells)) @ differences
            bonus = samplers.optimism_bonus(
                self.problem.features, design, self.previous, self.bonus
            )
            policy = self.previous = self.objective.maximize(self.rewards + bonus, reference)
        else:
            policy = self.policy if self.method == "greedy" else reference
        return policy, samplers.independent_pairs(policy, policy), np.ones(len(policy))

    def _most_informative(self, count: int, *, may_repeat: bool) -> Integers:
        problem, size = self.problem, len(self.problem.reference)
        start, end = self.shortlist * len(self.duels), self.shortlist * (len(self.duels) + count)
        passes = [  # every prompt has its turn before any has a second
            np.random.default_rng([self.seed, _PASSES, number]).permutation(size)
            for number in range(start // size, (end - 1) // size + 1)
        ]
        shortlists = np.concatenate(passes)[start % size :][: end - start].reshape(count, -1)
        differences, cells = self._differences(self.duels)  # open too
        weights = np.bincount(cells, self.duels["weight"])
        hessian = bradley_terry.bradley_terry_hessian(differences, self.theta, weights)
        asked = None if may_repeat else self._times_asked()
        return samplers.informative_pairs(
            problem.features, self.theta, hessian, shortlists, problem.is_first_pair, asked
        )

    def _times_asked(self) -> Integers:
        prompts, asked = self.duels["prompt"], np.zeros(self.problem.is_pair.shape, dtype=np.int64)
        a, b = (self.problem.twins[prompts, self.duels[side]] for side in "ab")
        np.add.at(asked, (prompts, [a, b], [b, a]), 1)
        return asked


def check_settings(method: str, bonus: float, seed: int) -> None:
    """Refuse settings that no learner could have."""
    check_choice("method", method, samplers.METHODS)
    check_number("bonus", bonus)
    check_seed(seed)


def _margins(rewards: Floats, duels: NDArray[Any]) -> Floats:
    return np.asarray(rewards[duels["prompt"], duels["a"]] - rewards[duels["prompt"], duels["b"]])
