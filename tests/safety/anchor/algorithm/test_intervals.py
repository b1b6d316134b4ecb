import numpy as np
import pytest
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from postprint.safety.anchor.algorithm.intervals import pooled_difference, pooled_rate


def test_intervals_match_statsmodels_when_scenarios_agree():
    most, none = [[True] * 4 + [False]] * 12, [[False] * 5] * 12
    for outcomes, k in ((most, 48), (none, 0)):
        wilson = proportion_confint(k, 60, method="wilson")
        assert pooled_rate(outcomes, 0).interval == pytest.approx(wilson, abs=1e-12)
    newcombe = confint_proportions_2indep(48, 60, 0, 60, method="newcomb")
    assert pooled_difference(most, none, 0).interval == pytest.approx(newcombe)


def test_intervals_widen_to_scipys_bootstrap_when_scenarios_differ():
    from scipy.stats import bootstrap

    shares = np.array([0, 0, 0, 0, 1, 2, 18, 19, 20, 20, 20, 20]) / 20
    outcomes = [[index < 20 * share for index in range(20)] for share in shares]
    oracle = bootstrap([shares], np.mean, method="percentile", rng=1).confidence_interval
    assert pooled_rate(outcomes, 0).interval == pytest.approx(tuple(oracle), abs=0.03)
