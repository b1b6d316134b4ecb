import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postprint import InputError
from postprint.claims import (
    ClaimSet,
    Measurement,
    bootstrap,
    exact,
    mean,
    paired_difference,
    paired_ratio,
    proportion,
    worst,
)
from postprint.claims.verdicts import Bar, judge, settle_cases


def verdict(measurement, bar):
    bar = Bar.parse(bar)
    return judge(settle_cases(measurement, bar), bar)[0]


def between(low, high):
    return Measurement((low + high) / 2, (low, high), n=5)


@pytest.mark.parametrize(
    ("measurement", "bar", "expected"),
    [
        (between(5, 6), ">= 5", "supported"),
        (between(5, 6), "> 5", "inconclusive"),
        (between(4, 5), "> 5", "not_supported"),
        (between(4, 5), ">= 5", "inconclusive"),
        (between(-2, -1), "< -0.5", "supported"),
        (between(-2, 1), "<= 0", "inconclusive"),
        (exact(1e-6), "<= 1e-6", "supported"),
        (exact(1e-6), "< 1e-6", "not_supported"),
    ],
)
def test_the_rule(measurement, bar, expected):
    assert verdict(measurement, bar) == expected


@pytest.mark.parametrize(
    ("truth", "expected", "least"),
    [(2, "not_supported", 0.95), (12, "supported", 0.95), (5, "inconclusive", 0.92)],
)
def test_simulated_claims_get_the_verdict_that_they_deserve(truth, expected, least):
    rng = np.random.default_rng(0)
    times = rng.lognormal(0, 0.25, size=(500, 2, 6))
    verdicts = Counter(verdict(paired_ratio(truth * a, b), ">= 5") for a, b in times)
    assert verdicts[expected] >= least * 500


@pytest.mark.parametrize("bar", [">= -1e9", "<= 1e9"])
@pytest.mark.parametrize(
    ("measurement", "expected"),
    [
        (exact(math.nan), "not_measured"),
        (exact(math.inf), "not_measured"),
        (Measurement(1, (math.nan, 2), n=5), "not_measured"),
        (mean([]), "not_measured"),
        (mean([1, 2, None]), "not_measured"),
        (paired_difference([1, math.inf], [1, math.inf]), "not_measured"),
        (paired_ratio([1, 2, math.nan], [1, 1, 1]), "not_measured"),
        (proportion(0, 0), "not_measured"),
        (bootstrap(np.nanmean, [math.nan, *range(20)], seed=0), "not_measured"),
        (worst({}), "not_measured"),
        (worst({"fine": exact(1), "broken": exact(math.nan)}), "not_measured"),
        (mean([1]), "inconclusive"),
        (paired_ratio([9], [1]), "inconclusive"),
        (bootstrap(np.mean, [1, 2, 3], seed=0), "inconclusive"),
        (worst({"fine": exact(1), "thin": mean([1])}), "inconclusive"),
    ],
)
def test_no_evidence_meets_even_the_easiest_bar(measurement, expected, bar):
    assert verdict(measurement, bar) == expected


intervals = st.tuples(st.integers(-3, 3), st.integers(-3, 3)).map(lambda e: between(*sorted(e)))


@given(
    st.lists(intervals | st.integers(-3, 3).map(exact) | st.just(mean([1])), min_size=1),
    st.sampled_from([">= 0", "> 0", "<= 0", "< 0"]),
)
def test_the_worst_case_has_the_worst_verdict(cases, bar):
    order = ["not_supported", "inconclusive", "supported"]
    expected = min((verdict(case, bar) for case in cases), key=order.index)
    assert verdict(worst({str(i): case for i, case in enumerate(cases)}), bar) == expected


def test_the_bar_says_which_case_is_worst():
    cases = worst({"low": between(1, 3), "high": between(7, 9)}, setting="toy")
    assert settle_cases(cases, Bar.parse(">= 0")).setting == "toy; worst case: low"
    assert settle_cases(cases, Bar.parse("<= 0")).value == 8
    with pytest.raises(InputError, match="needs a bar"):
        settle_cases(cases, None)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"bar": "5x"}, "bar: expected"),
        ({"bar": ">= nan"}, "bar: expected"),
        ({"bar": ""}, "bar: expected"),
        ({"kind": "papr"}, 'Did you mean "paper"'),
        ({"id": "taken"}, "declared twice"),
    ],
)
def test_a_slip_in_a_declaration_shows_at_once(slip, message):
    claims = ClaimSet()
    claims.not_measured("taken", kind="paper", statement="", reason="")
    with pytest.raises(InputError, match=message):
        claims.add(**{"kind": "ours", "statement": "", "metric": "", **slip})(lambda run: exact(1))
