"""Plans worth weighing, which are small changes to good ones, and those worth measuring."""

import numpy as np
import scipy.stats
from scipy.spatial.distance import cdist

from postprint.core.arrays import Floats, Mask
from ..minimize.region import Region
from .judge import Beliefs

_DRAWS = 1_000
_ENOUGH = 30
_FEW_VALUES = 12
_EXPECTED_TOGETHER = 5.0

TRIALS = 5
_SHORTLIST = 150
_SCENARIOS = 512
_TWIN = 0.02  # plans that differ by less of every range are the same to whoever measures them


def neighbors(centers: Floats, table: Floats, region: Region, rng: np.random.Generator) -> Floats:
    """Return distinct allowed plans around `centers`, of which the first get most."""
    if region.listed:
        listed = region.listed.plans[region.contains(region.listed.plans)]
        spread = np.ptp(np.vstack([table, centers]), axis=0) + 1e-300
        distances = cdist(listed / spread, centers / spread, "cityblock").min(axis=1)
        return np.asarray(listed[np.argsort(distances, kind="stable")[: 5 * _DRAWS]])
    is_free, leader = region.lower < region.upper, np.arange(len(region.lower))
    if not is_free.any():
        return centers[:0]
    numbers = is_free & ~region.columns.switches
    free = np.flatnonzero(numbers if numbers.any() else is_free)
    for category in region.columns.categories:
        leader[category.places] = category.first
    values = [np.unique(np.append(*pair)) for pair in zip(table.T, centers.T, strict=True)]
    draws = np.arange(_DRAWS)

    def starts() -> Floats:
        return np.asarray(centers[(rng.random(_DRAWS) ** 2 * len(centers)).astype(int)])

    def crossed(plans: Floats, others: Floats) -> Floats:
        """Whole groups of columns come over together, so flags that belong together can."""
        taken = rng.random(plans.shape)[:, leader] < 0.5 * rng.random((_DRAWS, 1))
        return np.where(taken, others[rng.integers(len(others), size=_DRAWS)], plans)

    def stepped(plans: Floats, columns: np.ndarray) -> Floats:
        for column in np.unique(columns):
            rows, known = columns == column, values[column]
            steps = rng.normal(0, max(0.1 * len(known), 1.0), rows.sum()).round().astype(int)
            place = np.searchsorted(known, plans[rows, column]) + steps
            plans[rows, column] = known[np.clip(place, 0, len(known) - 1)]
        return plans

    giver, taker = rng.choice(free, (2, _DRAWS))
    before = starts()
    transferred = stepped(before.copy(), giver)  # what one column gains another loses
    transferred[draws, taker] -= (transferred - before)[draws, giver]
    plans = [
        crossed(starts(), centers),
        *(crossed(crossed(starts(), table), centers) for _ in range(3)),
        stepped(starts(), giver),
        moved := stepped(stepped(starts(), giver), taker),
        transferred[_are_usable(transferred, values, region)],
    ]
    for category in region.columns.categories:
        plans.append(switched := crossed(starts(), centers))
        count = len(category.values)
        switched[:, category.places] = np.eye(count)[rng.integers(count, size=_DRAWS)]
    found = np.unique(np.clip(np.vstack(plans), region.lower, region.upper), axis=0)
    found = found[region.contains(found)]
    if len(found) < _ENOUGH and region.constraints:  # few random changes keep a weighted total
        span = np.maximum(region.columns.high - region.columns.low, 1.0)
        mended = [region.nearby(plan, span) for plan in moved[:_ENOUGH]]
        found = np.unique(np.vstack([found, *(one for one in mended if one is not None)]), axis=0)
    return found


def _are_usable(plans: Floats, values: list[Floats], region: Region) -> Mask:
    """Mark the plans with no fraction in a whole column, and no new value in a list of a few."""
    usable = (plans == np.rint(plans))[:, region.columns.whole].all(axis=1)
    for column, known in zip(plans.T, values, strict=True):
        if len(known) <= _FEW_VALUES:
            usable &= np.isin(column, known)
    return np.asarray(usable)


def are_plausible(plans: Floats, table: Floats) -> Mask:
    """Mark the plans that join no two values which the table conspicuously keeps apart.

    If no row has `gzip = 1` with `compression = 0`, though many have each, that pair is probably
    not to be had.
    """
    cells = [
        (index, value)
        for index, values in enumerate(map(np.unique, table.T))
        if len(values) <= _FEW_VALUES
        for value in values
    ]
    if not cells:
        return np.ones(len(plans), dtype=bool)
    seen, asked = (
        np.column_stack([rows[:, index] == value for index, value in cells]).astype(np.float32)
        for rows in (table[:: len(table) // 20_000 + 1], plans)
    )
    counts = seen.sum(axis=0)
    missed = (seen.T @ seen == 0) * np.outer(counts, counts) / len(seen)
    column = np.array([index for index, _ in cells])
    missed[column[:, None] == column] = 0
    # Switches that stand for one category each miss several others, which adds to the evidence.
    switch = np.bincount(column)[column] == 2
    slight = missed * (missed >= 1) * np.outer(switch, switch)
    together = np.maximum(slight.sum(axis=0), slight.sum(axis=1)[:, None]) * (slight > 0)
    apart = (missed >= _EXPECTED_TOGETHER) | (together >= _EXPECTED_TOGETHER - 1)
    return np.asarray(((asked @ apart) * asked).sum(axis=1) == 0)


def expected_improvement(mean: Floats, deviation: Floats, best: float) -> Floats:
    """Return the mean amount by which each normal cost falls below `best`."""
    z = (best - mean) / np.maximum(deviation, 1e-12)
    return np.asarray(deviation * (z * scipy.stats.norm.cdf(z) + scipy.stats.norm.pdf(z)))


def most_promising(beliefs: Beliefs, plans: Floats, baseline: Floats) -> Floats:
    """Return the untried plans of greatest expected improvement, best first."""
    if not len(plans := plans[beliefs.judge.find(plans) < 0]):
        return plans
    mean, deviation = beliefs.marginals(plans)
    best = min(beliefs.marginals(baseline[None])[0][0], np.min(mean + deviation))
    order = np.lexsort((mean, -expected_improvement(mean, deviation, best)))
    return np.asarray(plans[order[:_SHORTLIST]])


def pick_trials(
    beliefs: Beliefs, untried: Floats, bet: Floats, baseline: Floats, rng: np.random.Generator
) -> Floats:
    """Pick, one at a time, the plans that most lower the expected best of all that are measured.

    Plans that would succeed or fail together add little to each other, so the picks differ. The
    bet itself comes first, if it is untried.
    """
    plans = np.vstack([bet, baseline, np.unique(untried[(untried != bet).any(axis=1)], axis=0)])
    mean, covariance = beliefs.joint(plans)
    sizes, axes = np.linalg.eigh(covariance)
    root = (axes * np.sqrt(np.maximum(sizes, 0))) @ axes.T  # the same whatever the axes' signs
    scenarios = mean + rng.normal(size=(_SCENARIOS, len(mean))) @ root
    picked = [0] if beliefs.judge.find(bet[None])[0] < 0 else []
    best, left = scenarios[:, :2].min(axis=1), np.arange(2, len(plans))
    position = beliefs.judge.positions.position(plans)
    while len(picked) < TRIALS and len(left):
        gain = np.maximum(best[:, None] - scenarios[:, left], 0).mean(axis=0)
        is_twin = cdist(position[left], position[[0, *picked]], "chebyshev").min(axis=1) < _TWIN
        picked.append(int(left[np.lexsort((mean[left], -gain, is_twin))[0]]))
        best, left = np.minimum(best, scenarios[:, picked[-1]]), left[left != picked[-1]]
    return plans[picked]
