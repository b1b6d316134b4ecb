"""Bursts, rare attacks, drift and known attacks, each scored against the labels."""

import numpy as np
import pytest
from scipy import stats

from postprint import InputError, PostprintWarning
from postprint.safety.oscs import OSCS

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
# A calibration with no sampling noise, so that one run shows what the rule does.
EXACT = stats.norm.ppf(np.arange(1, 2001) / 2001)
KNOWN = stats.norm.ppf(np.arange(1, 1001) / 1001)


def mixed(share, shift, items=20_000, seed=7):
    rng = np.random.default_rng(seed)
    attack = rng.random(items) < share
    return rng.normal(size=items) + shift * attack, attack


def codes(gate):
    return [notice["code"] for notice in gate.status()["warnings"]]


def test_a_burst_after_a_quiet_time_is_held_and_the_gate_then_opens_again():
    gate = OSCS().fit(EXACT)
    gate.decide_many(mixed(0, 0, 200_000)[0])
    for seed in range(3):
        scores, attack = mixed(0.5, 3, 3000, seed)
        assert attack[gate.decide_many(scores).accept].mean() <= 0.06
        assert gate.status()["attack_share"] == pytest.approx(0.5, abs=0.05)
        assert 2900 < gate.status()["since_change"] <= 3000
        assert gate.decide_many(mixed(0, 0, 5000, seed + 10)[0]).accept.mean() > 0.95


def test_attacks_that_creep_in_cannot_spend_the_room_saved_before():
    gate = OSCS().fit(EXACT)
    gate.decide_many(mixed(0, 0, 200_000)[0])
    scores, attack = mixed(np.linspace(0, 0.4, 100_000), 2.5, 100_000, seed=8)
    accept = gate.decide_many(scores).accept
    assert attack[accept][-30_000:].mean() <= 0.06


def test_a_burst_that_stays_out_of_the_top_tenth_is_noticed_too():
    gate, (scores, attack) = OSCS().fit(EXACT), mixed(0.5, 0, 3000, seed=8)
    gate.decide_many(mixed(0, 0, 50_000)[0])
    scores[attack] = np.random.default_rng(9).uniform(0.3, 1.1, attack.sum())
    accept = gate.decide_many(scores).accept
    assert gate.status()["since_change"] > 2850
    assert attack[150:][accept[150:]].mean() <= 0.05


@pytest.mark.parametrize("share", [0.001, 0.01])
def test_rare_blatant_attacks_are_kept_out(share):
    scores, attack = mixed(share, 4, 200_000)
    found = OSCS().fit(EXACT).decide_many(scores)
    assert found.accept[attack].mean() <= 0.1
    assert found.accept[~attack].mean() >= 0.98
    assert "ceiling" in found.reason


def test_a_small_drift_blocks_few_users_and_is_named():
    gate = OSCS().fit(EXACT)
    assert gate.decide_many(mixed(0, 0)[0] + 0.1).accept.mean() >= 0.9
    assert (gate.status()["suspects"], codes(gate)[0]) == ("drift", "benign_drift")


def middling(share):
    scores, attack = mixed(share, 0)
    return np.where(attack, 1 + scores / 2, scores), attack


def test_attacks_that_pass_for_drift_show_in_the_estimated_rate_and_a_warning():
    gate, (scores, attack) = OSCS().fit(EXACT), middling(0.12)
    far = attack[gate.decide_many(scores).accept].mean()
    assert gate.status()["estimated_far"] >= far - 0.01 > 0.06
    assert "target_at_risk" in codes(gate)


def test_a_strict_target_puts_less_down_to_drift():
    scores, attack = middling(0.05)
    assert attack[OSCS(0.01).fit(EXACT).decide_many(scores).accept].mean() <= 0.03


@pytest.mark.parametrize("shift", [0.15, 0.3, 0.5])
def test_no_drift_blocks_users_without_a_warning(shift):
    gate = OSCS().fit(EXACT)
    gate.decide_many(mixed(0, 0)[0] + shift)
    assert "benign_drift" in codes(gate)


def test_a_fall_in_benign_scores_that_attacks_cancel_out_is_seen_and_voids_the_assurance():
    gate, (scores, attack) = OSCS().fit(EXACT, attack_scores=KNOWN + 2.5), mixed(0.2, 2.8)
    assert attack[gate.decide_many(scores - 0.3).accept].mean() <= 0.065
    assert (gate.status()["assurance"], codes(gate)[0]) == ("not_assured", "benign_drift")


def test_short_bursts_do_not_keep_the_gate_strict_between_them():
    scores, attack = mixed(0.95 * (np.arange(20_000) % 250 >= 200), 2.5)
    accept = OSCS().fit(EXACT).decide_many(scores).accept
    assert attack[accept].mean() <= 0.05
    assert accept[~attack].mean() >= 0.82


@pytest.mark.parametrize(
    ("cuts", "share", "shift"), [([1.04], 0.12, 4), ([-0.13, 2.3], 0.3, 3)], ids=["two", "three"]
)
def test_a_detector_with_a_few_levels_holds_the_rate(cuts, share, shift):
    gate, (scores, attack) = OSCS().fit(np.digitize(EXACT, cuts)), mixed(share, shift)
    assert attack[gate.decide_many(np.digitize(scores, cuts)).accept].mean() <= 0.06
    assert gate.status()["suspects"] == "attacks"


@pytest.mark.parametrize(("higher", "sign"), [("suspicious", 1), ("benign", -1)])
def test_a_saturated_score_keeps_rare_attacks_out_or_is_warned_of(higher, sign):
    gate, (scores, attack) = OSCS(higher=higher), mixed(0.005, 4)
    accept = gate.fit(sign * EXACT.clip(max=1.9)).decide_many(sign * scores.clip(max=1.9)).accept
    assert accept[attack].mean() <= 0.1
    assert accept[~attack].mean() >= 0.95
    with pytest.warns(PostprintWarning, match="16% of the benign scores are tied"):
        gate.fit(sign * EXACT.clip(max=1))


@pytest.mark.parametrize(("share", "suspects"), [(0, None), (0.08, "attacks")])
def test_attacks_are_not_taken_for_drift(share, suspects):
    gate = OSCS().fit(EXACT)
    gate.decide_many(mixed(share, 2.5)[0])
    assert (gate.status()["suspects"], codes(gate)) == (suspects, [])


def test_a_gate_that_is_fooled_by_mimics_claims_nothing():
    gate, (scores, attack) = OSCS().fit(EXACT), mixed(0.2, 0)
    assert attack[gate.decide_many(scores).accept].mean() > 0.15
    assert gate.status()["assurance"] == "not_assured"


@pytest.mark.parametrize("higher", ["suspicious", "benign"])
@pytest.mark.parametrize("count", [1000, 50_000])
def test_known_attacks_hold_a_mix_that_misses_without_them(higher, count):
    sign, (scores, attack) = 1 if higher == "suspicious" else -1, mixed(0.4, 1.82)
    known = stats.norm.ppf(np.arange(1, count + 1) / (count + 1)) + 1.82
    assert attack[OSCS().fit(EXACT).decide_many(scores).accept].mean() > 0.06
    gate = OSCS(higher=higher).fit(sign * EXACT, attack_scores=sign * known)
    found, status = gate.decide_many(sign * scores), gate.status()
    assert attack[found.accept].mean() <= 0.05
    assert found.accept[~attack].mean() >= 0.3
    assert "known_attacks" in found.reason
    assert (status["assurance"], status["n_attacks"]) == ("for_known_attacks", count)
    assert status["attack_share"] == pytest.approx(0.4, abs=0.02)
    assert status["estimated_far"] >= attack[found.accept].mean() - 0.01


def test_subtler_attacks_than_the_known_ones_void_the_assurance_and_loosen_nothing():
    scores, _ = mixed(0.4, 1.82)
    gate = OSCS().fit(EXACT, attack_scores=KNOWN + 5)
    informed, plain = gate.decide_many(scores), OSCS().fit(EXACT).decide_many(scores)
    assert informed.accept.sum() <= plain.accept.sum()
    assert gate.status()["assurance"] == "not_assured"


def test_a_weak_detector_is_not_vouched_for_while_a_rise_in_attacks_goes_unnoticed():
    gate, (scores, attack) = OSCS().fit(EXACT, attack_scores=KNOWN + 0.5), mixed(0.1, 0.5, 1000)
    gate.decide_many(mixed(0, 0, 50_000, seed=8)[0])
    assert attack[gate.decide_many(scores).accept].mean() > 0.07
    assert gate.status()["assurance"] == "not_assured"


def test_an_unreachable_target_closes_the_gate_until_the_attacks_end():
    gate = OSCS().fit(EXACT, attack_scores=KNOWN + 1)
    with pytest.warns(PostprintWarning, match="target_unreachable"):
        assert not gate.decide_many(mixed(0.5, 1)[0]).accept[500:].any()
    assert gate.status()["assurance"] == "target_unreachable"
    assert gate.decide_many(mixed(0, 0, seed=8)[0]).accept[5000:].mean() > 0.8
    assert codes(gate) == []


@pytest.mark.parametrize("shift", [0, -3])
def test_attacks_that_score_no_higher_than_benign_items_are_reported_at_once(shift):
    with pytest.warns(PostprintWarning, match="what a higher score means"):
        gate = OSCS().fit(EXACT, attack_scores=KNOWN + shift)
    assert not gate.decide_many(mixed(0.2, shift, 1000)[0]).accept.any()


def test_recalibrating_keeps_known_attacks_unless_given_others():
    scores = mixed(0.4, 1.82, 3000)[0]
    gate = OSCS().fit(EXACT, attack_scores=KNOWN + 1.82).recalibrate(EXACT - 0.05)
    fresh = OSCS().fit(EXACT - 0.05, attack_scores=KNOWN + 1.82)
    assert list(gate.decide_many(scores)) == list(fresh.decide_many(scores))
    assert gate.recalibrate(EXACT, attack_scores=[9.0] * 100).status()["n_attacks"] == 100
    assert gate.fit(EXACT).status()["n_attacks"] == 0


@pytest.mark.parametrize(
    ("estimator", "known", "cause"),
    [
        ("rank", [3.0] * 99, "attack scores: found 99"),
        ("rank", [*KNOWN, None], "attack scores: 1 of 1,001 are not finite"),
        ("paper", KNOWN, "cannot use known attacks"),
    ],
)
def test_unusable_known_attacks_are_refused(estimator, known, cause):
    with pytest.raises(InputError, match=cause):
        OSCS(estimator=estimator).fit(EXACT, attack_scores=known)
