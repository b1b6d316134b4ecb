"""The usual ways to solve one round, on SciPy's solvers, and the worst order of contexts.

They share no code with the search or with the dimension's recursion. To the adversary, hypotheses
are plain rows of types, and the learner is known only by the regrets of what it plays.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, sparse

from postprint.core.arrays import Floats, Integers

Rows = tuple[int, ...]  # the hypotheses that are left, by position
Regrets = Callable[[int, Rows], Sequence[float]]  # by type, from a context and those hypotheses


@dataclass(frozen=True)
class LinearGame:
    """Payoffs as `(types, responses, actions + 1)`: a slope for each action, then a constant."""

    leader: Floats
    follower: Floats
    resources: int | None

    @classmethod
    def security(cls, columns: dict[str, Any], types: int, resources: int) -> "LinearGame":
        """Take one context's table, whose rows go by type and then by target."""

        def lines(side: str) -> Floats:
            covered = np.reshape(columns[f"{side}_covered"], (types, -1, 1))
            uncovered = np.reshape(columns[f"{side}_uncovered"], (types, -1, 1))
            return np.concatenate([(covered - uncovered) * np.eye(covered.shape[1]), uncovered], 2)

        return cls(lines("defender"), lines("attacker"), resources)

    @classmethod
    def matrix(cls, leader: Floats, follower: Floats) -> "LinearGame":
        """Take `(types, actions, responses)`."""
        padded = (
            np.pad(x.transpose(0, 2, 1), [(0, 0), (0, 0), (0, 1)]) for x in (leader, follower)
        )
        return cls(next(padded), next(padded), None)

    def optima(self) -> Floats:
        """Return the leader's best payoff against each type."""
        types, responses, _ = self.leader.shape
        least = [
            [self._solve({j: a}, np.zeros(types)) for a in range(responses)] for j in range(types)
        ]
        return -np.array([min(row) for row in least])

    def payoffs(self, strategy: Floats) -> Floats:
        """Return the leader's payoff against each type, whose ties go to the leader."""
        point = np.append(strategy, 1)
        follower = self.follower @ point
        is_best = follower >= follower.max(axis=1, keepdims=True) - 1e-8
        payoffs: Floats = np.where(is_best, self.leader @ point, -np.inf).max(axis=1)
        return payoffs

    def worst_responses(self, strategy: Floats, margin: float = 0.0) -> Integers:
        """Return the response that hurts the leader most, of those within a margin of the best."""
        point = np.append(strategy, 1)
        follower = self.follower @ point
        is_near = follower >= follower.max(axis=1, keepdims=True) - margin - 1e-9
        return np.asarray(np.where(is_near, self.leader @ point, np.inf).argmin(axis=1))

    def worst_payoffs(self, strategy: Floats, margin: float = 0.0) -> Floats:
        """Return the leader's payoff from those responses."""
        responses = self.worst_responses(strategy, margin)
        return np.asarray(self.leader[range(len(responses)), responses] @ np.append(strategy, 1))

    def enumerate_profiles(self, goals: Floats, types: list[int] | None = None) -> float:
        """Return the least largest shortfall from the goals, by one program for each profile."""
        types = list(range(len(goals))) if types is None else types
        profiles = itertools.product(range(self.leader.shape[1]), repeat=len(types))
        return min(self._solve(dict(zip(types, each, strict=True)), goals) for each in profiles)

    def solve_milp(self, goals: Floats) -> float:
        """Return the same by a big-M program, with a binary for each type and response.

        Its columns are the strategy, the shortfall, each type's best payoff, and the binaries.
        Each row's M is the least that its payoffs allow.
        """
        types, responses, width = self.leader.shape
        count, actions = types * responses, width - 1
        leader, follower = self.leader.reshape(count, width), self.follower.reshape(count, width)
        goals = np.repeat(goals, responses)
        top = np.repeat(self._highest(follower).reshape(types, -1).max(axis=1), responses)
        follower_m, leader_m = top + self._highest(-follower), goals + self._highest(-leader)
        leader_m -= (floor := float(np.max(goals - self._highest(leader).max())))
        own = sparse.csr_array(np.repeat(np.eye(types), responses, axis=0))
        blocks = [
            [-follower[:, :-1], None, own, None],
            [follower[:, :-1], None, -own, sparse.diags_array(-follower_m)],
            [leader[:, :-1], np.ones((count, 1)), None, sparse.diags_array(-leader_m)],
            [None, None, None, own.T],
            [np.ones((1, actions)), None, None, None],
        ]
        low, high = (1, 1) if self.resources is None else (0, self.resources)
        lower = [follower[:, -1], -follower_m - follower[:, -1], goals - leader[:, -1] - leader_m]
        rows = optimize.LinearConstraint(
            sparse.block_array(blocks),
            np.concatenate([*lower, np.ones(types), [low]]),
            np.concatenate([np.full(3 * count, np.inf), np.ones(types), [high]]),
        )
        sizes = [actions, 1, types, count]
        found = optimize.milp(
            np.repeat([0, 1, 0, 0], sizes),
            integrality=np.repeat([0, 0, 0, 1], sizes),
            bounds=optimize.Bounds(
                np.repeat([0, floor, -np.inf, 0], sizes), np.repeat([1, np.inf, np.inf, 1], sizes)
            ),
            constraints=rows,
            options={"mip_rel_gap": 1e-9},
        )
        return float(found.fun)

    def _highest(self, lines: Floats) -> Floats:
        slopes = lines[:, :-1].max(axis=1)
        highest: Floats = lines[:, -1] + (slopes if self.resources is None else slopes.clip(0))
        return highest

    def _solve(self, profile: dict[int, int], goals: Floats) -> float:
        actions = self.leader.shape[2] - 1
        rows, limits = [], []
        for type_, response in profile.items():
            rivals = self.follower[type_] - self.follower[type_, response]
            own = self.leader[type_, response]
            rows += [np.pad(rivals[:, :-1], [(0, 0), (0, 1)]), [[*-own[:-1], -1]]]
            limits += [*-rivals[:, -1], own[-1] - goals[type_]]
        total = np.append(np.ones(actions), 0)[None]
        fixed = {"A_eq": total, "b_eq": [1]} if self.resources is None else {}
        found = optimize.linprog(
            1 - total[0],
            A_ub=np.concatenate([*rows, total]),
            b_ub=[*limits, 1 if self.resources is None else self.resources],
            bounds=[(0, 1)] * actions + [(None, None)],
            **fixed,
        )
        return float(found.fun) if found.success else np.inf


def worst_total(
    labels: Sequence[Sequence[int]], regrets: Regrets, left: Rows | None = None
) -> float:
    """Return the most regret that any order of contexts and any true hypothesis can cause."""

    @functools.cache
    def worst(rows: Rows) -> float:
        totals = [0.0]
        for context in range(len(labels[0])):
            by_type = regrets(context, rows)
            for type_ in {labels[row][context] for row in rows}:
                agreeing = tuple(row for row in rows if labels[row][context] == type_)
                if agreeing != rows:
                    totals.append(by_type[type_] + worst(agreeing))
                elif by_type[type_] > 1e-9:  # a loss that teaches nothing can be repeated for ever
                    return math.inf
        return max(totals)

    return worst(tuple(range(len(labels))) if left is None else left)
