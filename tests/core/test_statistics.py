import math

import numpy as np
import pytest
from scipy import stats

from postprint import InputError
from postprint.core.statistics import (
    UNBOUNDED,
    adjust_holm,
    estimate_difference,
    estimate_mean,
    estimate_proportion,
    estimate_proportion_difference,
    estimate_quantile,
    estimate_ratio,
    estimate_statistic,
)


def five_seeds(rng):
    return estimate_mean(rng.normal(3, 2, 5)), 3


def three_paired_seeds(rng):
    shared = rng.normal(0, 50, 3)
    return estimate_difference(shared + rng.normal(1, 1, 3), shared + rng.normal(0, 1, 3)), 1


def six_timed_problems(rng):
    size = rng.lognormal(0, 3, 6)
    return estimate_ratio(8 * size * rng.lognormal(0, 0.7, 6), size * rng.lognormal(0, 0.3, 6)), 8


def two_fixed_problems_on_three_seeds(rng):
    gains = np.repeat([2, 50], 3) * rng.lognormal(0, np.repeat([0.2, 0.6], 3))
    return estimate_ratio(gains, np.ones(6), strata="aaabbb"), 10


def sixty_trials(rng):
    return estimate_proportion(rng.binomial(60, 0.1), 60), 0.1


def bootstrapped_ratio_of_sums(rng):
    base = rng.uniform(1, 2, 40)
    paired = (2 * base + rng.normal(0, 0.5, 40), base)
    return estimate_statistic(lambda a, b: a.sum() / b.sum(), *paired, seed=0), 2


@pytest.mark.parametrize(
    ("experiment", "repeats"),
    [
        (five_seeds, 1500),
        (three_paired_seeds, 1500),
        (six_timed_problems, 1500),
        (two_fixed_problems_on_three_seeds, 1500),
        (sixty_trials, 600),
        (bootstrapped_ratio_of_sums, 60),
    ],
)
def test_intervals_cover_the_truth_95_times_in_100(experiment, repeats):
    rng = np.random.default_rng(0)
    outcomes = [experiment(rng) for _ in range(repeats)]
    coverage = np.mean([low <= truth <= high for (_, (low, high), _), truth in outcomes])
    assert coverage == pytest.approx(0.95, abs=0.005 + 3 * math.sqrt(0.95 * 0.05 / repeats))


def test_a_difference_matches_the_paired_t_test():
    first, second = np.random.default_rng(1).normal(size=(2, 7))
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert estimate_difference(first, second).interval == pytest.approx(expected)


def test_two_strata_match_welchs_test():
    first, second = np.array([1.0, 4, 2, 8]), np.array([100.0, 101, 103])
    expected = stats.ttest_ind(first / 2, -second / 2, equal_var=False).confidence_interval()
    assert estimate_mean([*first, *second], strata="aaaabbb").interval == pytest.approx(expected)


def test_a_proportion_matches_the_published_example():
    # Newcombe (1998), 81 of 263.
    assert estimate_proportion(81, 263).interval == pytest.approx((0.2553, 0.3662), abs=5e-5)


@pytest.mark.parametrize(("n", "level"), [(36, 0.9), (200, 0.9), (25, 0.5), (400, 0.01)])
def test_a_quantiles_interval_covers_at_least_95_percent(n, level):
    # The samples are their own ranks, and the count below the true quantile is binomial.
    _, (low, high), _ = estimate_quantile(np.random.default_rng(0).permutation(n) + 1, level)
    below = stats.binom(n, level)
    assert max(below.cdf(low - 1), below.sf(high - 1)) <= 0.025
    assert min(below.cdf(low), below.sf(high - 2)) > 0.025


def test_a_quantile_of_too_few_samples_is_unbounded_on_one_side():
    assert estimate_quantile(range(1, 36), 0.9).interval == (28, math.inf)
    assert math.isnan(estimate_quantile([1, math.nan], 0.5).value)


def test_a_bootstrap_matches_theory_and_follows_its_seed():
    samples = np.random.default_rng(2).normal(size=200)
    first, again, other = (estimate_statistic(np.mean, samples, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first.interval == pytest.approx(estimate_mean(samples).interval, abs=0.015)


@pytest.mark.filterwarnings("error")
def test_samples_that_never_vary_give_a_point():
    assert estimate_mean([2, 2, 2]).interval == (2, 2)
    assert estimate_statistic(np.max, [2] * 12, seed=0).interval == (2, 2)


@pytest.mark.filterwarnings("error")
def test_too_few_samples_give_no_bounds():
    assert estimate_mean([1.0]) == (1.0, UNBOUNDED, 1)
    assert estimate_mean([1, 2, 3], strata="aab").interval == UNBOUNDED
    assert estimate_ratio([4], [2]).interval == UNBOUNDED
    assert estimate_statistic(np.mean, range(9), seed=0).interval == UNBOUNDED


@pytest.mark.parametrize(
    "call",
    [
        lambda: estimate_difference([1, 2], [1]),
        lambda: estimate_mean([[1, 2], [3, 4]]),
        lambda: estimate_mean([1, 2], strata="a"),
        lambda: estimate_ratio([1, 2], [1, 0]),
        lambda: estimate_proportion(3, 2),
        lambda: estimate_quantile([1, 2], 90),
    ],
)
def test_samples_that_make_no_sense_are_refused(call):
    with pytest.raises(InputError, match="found"):
        call()


@pytest.mark.parametrize(
    "counts", [(56, 70, 48, 80), (0, 10, 0, 20), (10, 10, 0, 5), (1, 30, 9, 9)]
)
def test_a_difference_of_proportions_matches_statsmodels(counts):
    from statsmodels.stats.proportion import confint_proportions_2indep

    expected = confint_proportions_2indep(*counts, method="newcomb")
    assert estimate_proportion_difference(*counts).interval == pytest.approx(expected)
    assert math.isnan(estimate_proportion_difference(*counts[:2], 0, 0).value)


@pytest.mark.parametrize("seed", range(3))
def test_holm_matches_statsmodels(seed):
    from statsmodels.stats.multitest import multipletests

    p_values = np.random.default_rng(seed).random(12).round(1) ** 3  # with ties
    expected = multipletests(p_values, method="holm")[1]
    np.testing.assert_allclose(adjust_holm(p_values), expected)
