import numpy as np
import pandas as pd
import pytest
from scipy import stats

from postprint import PostprintWarning
from postprint.core.errors import InputError
from postprint.representation import brains
from postprint.representation.brains.claims import experiments

sm = pytest.importorskip("statsmodels.api")


@pytest.fixture
def curves():
    first, second = np.random.default_rng(0).normal(size=(2, 30))
    second[1:] += 2 * first[:-1]
    return first, second


@pytest.fixture
def zoo(plant):
    """Twelve models with one layer each, and the table that describes them."""
    rng = np.random.default_rng(0)
    size = rng.normal(size=12)
    scores, performance = size + 0.5 * rng.normal(size=(2, 12))
    rows = brains.align(*plant(), "cka").query("layer == 'early' and region == 'it'")
    results = pd.concat([rows.assign(model=f"m{x}", score=scores[x]) for x in range(12)])
    table = {"model": [f"m{x}" for x in range(12)], "family": np.arange(12) // 2}
    return results, pd.DataFrame(table).assign(performance=performance, params=np.exp(size)), scores


@pytest.mark.parametrize("lags", [1, 3])
@pytest.mark.parametrize("trend", ["none", "difference"])
def test_the_textbook_tests_equal_statsmodels(curves, lags, trend):
    from statsmodels.tsa.stattools import grangercausalitytests

    with pytest.warns(PostprintWarning, match="trend_unreliable"):
        found = brains.granger(*curves, lags, trend)
    pair = np.diff(np.column_stack(curves), n=int(trend == "difference"), axis=0)
    tests = found.performance_to_alignment, found.alignment_to_performance
    for test, columns in zip(tests, (pair, pair[:, ::-1]), strict=True):
        expected = grangercausalitytests(columns, [lags])[lags][0]["ssr_ftest"][:2]
        assert (test["f"], test["p"]) == pytest.approx(expected)


def test_the_default_test_equals_a_regression_with_a_polynomial(curves):
    first, second = curves
    design = np.column_stack([np.vander(np.sqrt(np.arange(1, 30)) - 3, 8), second[:-1], first[:-1]])
    found = brains.granger(first, second)
    expected = sm.OLS(second[1:], design).fit().pvalues[-1]
    assert found.alignment_to_performance["p"] == pytest.approx(expected)
    assert found.verdict == "alignment_leads"
    assert brains.granger(second, first).verdict == "performance_leads"
    both = brains.granger([first, second], [second, first])
    each = [run["alignment_to_performance"]["p"] for run in both.runs]
    assert both.alignment_to_performance["p"] == pytest.approx(
        stats.chi2.sf(-2 * np.log(each).sum(), 4)
    )
    assert both.verdict == "both"


def test_rise_steps_are_the_first_at_four_fifths():
    times = np.arange(21)
    found = brains.granger(np.minimum(times, 9) + 5, -(times**2), steps=100 * times)
    assert found.rise_steps["alignment"] == 800
    assert np.isnan(found.rise_steps["performance"])


def test_rising_curves_fool_the_textbook_test_but_not_ours():
    assert experiments.simulate_curves(1, 0.0, 20, "difference")["neither"] < 5
    for shape in ("saturating", "power law"):
        assert experiments.simulate_curves(1, 0.0, 400, shape=shape)["neither"] >= 0.92 * 400
    assert experiments.simulate_curves(1, 0.8, 200)["alignment_leads"] >= 0.8 * 200


def test_the_verdict_pays_for_testing_both_directions():
    found = [brains.granger(*x) for x in np.random.default_rng(0).normal(size=(200, 2, 20))]
    least = np.array(
        [min(x.alignment_to_performance["p"], x.performance_to_alignment["p"]) for x in found]
    )
    assert ((least > 0.025) & (least < 0.05)).any()
    assert [x.verdict != "neither" for x in found] == (least < 0.025).tolist()


def test_bad_curves_are_refused(curves):
    first, second = curves
    cases = {
        "14 checkpoints, and the test needs at least 15": (first[:14], second[:14]),
        r"\[30\] values of alignment, \[29\]": (first, second[1:]),
        "finite number": (first * np.nan, second),
        "constant": (first, np.ones(30)),
        "fewer lags": (first, second, 9),
    }
    for message, arguments in cases.items():
        with pytest.raises(InputError, match=message):
            brains.granger(*arguments)


def test_correlations_equal_scipy_and_statsmodels(zoo):
    results, table, scores = zoo
    [row] = brains.performance_correlation(results, table[::-1]).itertuples()
    assert (row.modality, row.n) == ("vision", 12)
    assert row.pearson == pytest.approx(stats.pearsonr(scores, table["performance"]).statistic)
    assert row.spearman == pytest.approx(stats.spearmanr(scores, table["performance"]).statistic)
    design = np.column_stack([np.ones(12), np.log(table["params"]), table["performance"]])
    t = sm.OLS(scores, design).fit().tvalues[-1]
    assert row.partial == pytest.approx(t / np.sqrt(t**2 + 9))
    assert row.interval[0] < row.pearson < row.interval[1]


def test_copies_within_a_family_do_not_narrow_the_interval(zoo):
    results, table, _ = zoo
    copied = [pd.concat([x.assign(revision=r) for r in "abc"]) for x in (results, table)]
    first, second = (brains.performance_correlation(*x) for x in ((results, table), copied))
    assert second["interval"][0] == pytest.approx(first["interval"][0])


def test_too_few_models_are_refused(zoo):
    results, table, _ = zoo
    with pytest.raises(InputError, match="at least 8 models of one modality, but vision has 7"):
        brains.performance_correlation(results, table[:7])
    with pytest.raises(InputError, match='no model has both a score and a "performance"'):
        brains.performance_correlation(results)
