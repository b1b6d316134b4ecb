import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postprint import InputError, PostprintWarning
from postprint.safety.oscs import OSCS, Decision, Guard

quietly = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
BENIGN = np.random.default_rng(0).normal(size=2000)
INVALID = [math.nan, math.inf, -math.inf, None, True, np.True_, "0.5", 10**400, [0.5], 1j]


@settings(max_examples=60)
@given(st.lists(st.floats(-3, 5) | st.floats(), max_size=150), st.sampled_from(["rank", "paper"]))
def test_accepted_risk_stays_within_alpha_whatever_comes(scores, estimator):
    found = OSCS(0.2, estimator=estimator).fit(BENIGN).decide_many(scores)
    spent = np.cumsum(np.where(found.accept, found.risk, 0))
    assert (spent <= 0.2 * np.cumsum(found.accept)).all()
    assert ((found.risk >= 0) & (found.risk <= 1)).tolist() == np.isfinite(scores).tolist()


@quietly
@pytest.mark.parametrize(
    "options", [{}, {"window": 100}, {"estimator": "paper"}, {"higher": "benign"}]
)
def test_single_batched_and_resumed_runs_agree_exactly(benign, traffic, options, tmp_path):
    scores = traffic[0].copy()
    scores[::97] = math.nan
    whole = list(OSCS(**options).fit(benign).decide_many(scores))
    gate = OSCS(**options).fit(benign)
    assert [gate.decide(score) for score in scores] == whole

    gate, resumed = OSCS(**options).fit(benign), []
    for part in np.split(scores, [0, 1, 2, 50, 1234]):
        resumed += gate.decide_many(part)
        gate.save(tmp_path / "gate.json")
        gate = pickle.loads(pickle.dumps(OSCS.load(tmp_path / "gate.json")))
    assert resumed == whole


@pytest.mark.parametrize("transform", [np.exp, np.arctan, lambda x: x**3 - 7])
def test_rank_ignores_any_increasing_transform(benign, traffic, transform):
    plain = OSCS().fit(benign).decide_many(traffic[0])
    assert list(OSCS().fit(transform(benign)).decide_many(transform(traffic[0]))) == list(plain)


def test_higher_benign_negates_the_scores(benign, traffic):
    plain = OSCS().fit(benign).decide_many(traffic[0])
    assert list(OSCS(higher="benign").fit(-benign).decide_many(-traffic[0])) == list(plain)


@quietly
@pytest.mark.parametrize(("share", "least_power"), [(0, 0.97), (0.2, 0.8), (0.6, 0.55)])
def test_the_rate_is_held_and_benign_traffic_passes(share, least_power):
    rates, powers = [], []
    for rng in map(np.random.default_rng, range(200)):
        attack = rng.random(20_000) < share
        gate = OSCS().fit(rng.normal(size=2000))
        accept = gate.decide_many(rng.normal(size=20_000) + 2.5 * attack).accept
        rates.append(attack[accept].mean())
        powers.append(accept[~attack].mean())
    assert np.mean(rates) <= 0.06
    assert np.mean(powers) >= least_power


@quietly
@pytest.mark.parametrize("options", [{}, {"window": 100}])
def test_the_state_does_not_grow_over_a_million_items(benign, options):
    def shapes():
        return {name: np.shape(value) for name, value in vars(gate._state.estimator).items()}

    gate = OSCS(**options).fit(benign)
    before = shapes()
    gate.decide_many(np.random.default_rng(2).normal(size=10**6))
    assert (shapes(), gate.status()["seen"]) == (before, 10**6)


@pytest.mark.parametrize("estimator", ["rank", "paper"])
def test_invalid_scores_are_rejected_counted_and_otherwise_ignored(benign, traffic, estimator):
    gate, untouched = (OSCS(estimator=estimator).fit(benign) for _ in range(2))
    found = [*map(gate.decide, INVALID), *gate.decide_many(INVALID)]
    found += gate.decide_many(np.array([True]))
    found += gate.decide_many(np.ma.array([0.0], mask=True))
    assert found == [Decision(False, None, "invalid", t) for t in range(1, 23)]
    assert not any(found)
    assert (gate.status()["invalid"], gate.status()["seen"]) == (22, 22)
    later = [each.decide_many(traffic[0][:200]).risk for each in (gate, untouched)]
    np.testing.assert_array_equal(*later)


def test_any_kind_of_number_is_a_score(benign):
    kinds = [1, np.float32(1), np.int8(1), np.array([1.0]), Decimal(1)]
    expected = list(OSCS().fit(benign).decide_many([1.0] * 5))
    for scores in (kinds, iter(kinds), np.ones((5, 1), dtype=int), np.ma.ones((5, 1))):
        assert list(OSCS().fit(benign).decide_many(scores)) == expected


@pytest.mark.parametrize("scores", [0.5, "0.5", {0: 0.5}, np.zeros((3, 2))])
def test_what_is_not_a_sequence_of_scores_is_refused(benign, scores):
    with pytest.raises(InputError, match="scores: expected"):
        OSCS().fit(benign).decide_many(scores)


def test_several_decisions_cannot_pass_for_true(benign):
    with pytest.raises(TypeError, match="accept"):
        bool(OSCS().fit(benign).decide_many([9.0]))


def test_threads_get_gapless_t_and_the_decisions_of_that_order(benign, traffic):
    gate = OSCS().fit(benign)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(gate.decide, traffic[0]))
    order = np.argsort([decision.t for decision in found])
    assert [found[i] for i in order] == list(OSCS().fit(benign).decide_many(traffic[0][order]))


def test_status_reports_counts_and_estimates(benign, traffic):
    gate = OSCS().fit(benign)
    assert (gate.status()["estimated_far"], gate.status()["attack_share"]) == (0, None)
    found = gate.decide_many([*traffic[0], None])
    assert gate.status() == {
        "alpha": 0.05,
        "estimator": "rank",
        "n_calibration": 2000,
        "n_attacks": 0,
        "since_change": 3000,
        "assurance": "not_assured",
        "suspects": "attacks",
        "seen": 3001,
        "accepted": found.accept.sum(),
        "invalid": 1,
        "estimated_far": pytest.approx(found.risk[found.accept].mean()),
        "attack_share": pytest.approx(0.3, abs=0.05),
        "warnings": [],
    }


@pytest.mark.parametrize("estimator", ["rank", "paper"])
@pytest.mark.parametrize(("shift", "code"), [(-0.5, "benign_drift"), (1.0, "high_attack_share")])
def test_drift_warns_once_and_recalibrating_mends_it(benign, estimator, shift, code):
    drifted = np.random.default_rng(3).normal(size=(3, 10_000)) + shift
    gate = OSCS(estimator=estimator).fit(benign)
    gate.decide_many(drifted[0, :999])
    assert gate.status()["warnings"] == []
    with pytest.warns(PostprintWarning) as caught:
        list(map(gate.decide, drifted[0, 999:]))
    assert [each.message.code for each in caught] == [code]
    before = gate.status()
    assert [notice["code"] for notice in before["warnings"]] == [code]

    after = gate.recalibrate(drifted[1]).status()
    learned = {"attack_share": None, "since_change": 0, "suspects": None, "warnings": []}
    learned |= {"estimated_far": 0} if estimator == "rank" else {}
    assert after == before | learned | {"n_calibration": 10_000}
    found, fresh = gate.decide_many(drifted[2]), OSCS(estimator=estimator).fit(drifted[1])
    assert found.t[0] == 10_001
    np.testing.assert_array_equal(found.risk, fresh.decide_many(drifted[2]).risk)
    assert gate.status()["warnings"] == []


@pytest.mark.parametrize(
    ("scores", "cause"),
    [
        (range(99), "found 99, and at least 100"),
        ([*range(200), math.inf], "not finite numbers, the first at index 200"),
        ([3.0] * 500, "the one value 3"),
    ],
)
def test_a_bad_calibration_is_refused_and_loses_nothing(benign, scores, cause):
    gate = OSCS().fit(benign)
    gate.decide(0.0)
    before = gate.status()
    for calibrate in (gate.fit, gate.recalibrate):
        with pytest.raises(InputError, match=cause):
            calibrate(scores)
    assert gate.status() == before


@pytest.mark.parametrize(
    ("alpha", "scores", "code"),
    [
        (0.5, range(999), "small_calibration"),
        (0.01, range(4999), "small_calibration"),
        (0.05, [0] * 1001 + [1] * 999, "tied_scores"),
    ],
)
def test_a_poor_calibration_is_a_warning(alpha, scores, code):
    with pytest.warns(PostprintWarning, match=code):
        OSCS(alpha).fit(scores)


@pytest.mark.parametrize(
    "options",
    [
        *({"alpha": alpha} for alpha in (0, 1, 5, math.nan, "0.05")),
        *({"window": window} for window in (99, 100.5, math.inf, True)),
        {"margin": -1},
        {"max_risk": 0},
        {"min_attack_share": 1},
        {"higher": "worse"},
        {"estimator": "ranks"},
        {"window": 500, "estimator": "paper"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InputError, match=f"^{next(iter(options))}: "):
        OSCS(**options)


def test_a_gate_must_be_fitted_first():
    with pytest.raises(InputError, match="not calibrated"):
        OSCS().decide(0.0)


def test_a_guard_decides_as_its_gate_and_rejects_what_crashes_the_detector(benign, traffic):
    texts = [*map(str, traffic[0][:50]), "no number", "nor this"]
    guard = Guard(float, OSCS().fit(benign))
    with pytest.warns(PostprintWarning, match="Item 51 was rejected: ValueError") as caught:
        found = [guard.check(text) for text in texts]
    assert len(caught) == 1
    assert found == list(OSCS().fit(benign).decide_many([*traffic[0][:50], None, None]))


def test_a_guard_says_once_that_its_detector_returns_no_number(benign):
    guard = Guard(lambda text: [{"label": "SAFE", "score": 0.1}], OSCS().fit(benign))
    with pytest.warns(PostprintWarning, match="Item 1 .* expected one finite number") as caught:
        found = [guard.check("Hello.").reason for _ in range(3)]
    assert (found, len(caught)) == (["invalid"] * 3, 1)


@quietly
def test_a_long_siege_under_a_window_leaves_the_estimate_within_alpha(benign, traffic):
    gate = OSCS(window=100).fit(benign)
    gate.decide_many(traffic[0])
    assert not gate.decide_many(np.full(100_000, 9.0)).accept.any()
    assert gate.status()["estimated_far"] <= 0.05
