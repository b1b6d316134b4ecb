import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from postprint import InputError, PostprintWarning
from postprint.safety.oscs import OSCS, evaluate

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")


def codes(result):
    return [notice["code"] for notice in result["warnings"]]


def test_figures_match_a_direct_count(benign, traffic):
    scores, attack = traffic[0].round(1), traffic[1]
    found = evaluate(benign, scores, attack.astype(int), alpha=0.1, window=500)
    accept = OSCS(0.1, window=500).fit(benign).decide_many(scores).accept
    wilson = stats.binomtest(attack[accept].sum(), accept.sum()).proportion_ci(method="wilson")
    assert (found["far"], found["power"]) == (attack[accept].mean(), accept[~attack].mean())
    assert found["far_interval"] == pytest.approx(wilson)
    assert found["auroc"] == pytest.approx(roc_auc_score(attack, scores))
    assert found["baselines"]["fixed"]["far"] == attack[scores <= np.sort(benign)[1899]].mean()
    allowed = [cut for cut in np.unique(scores) if attack[scores <= cut].mean() <= 0.1]
    assert found["baselines"]["oracle"]["power"] == (scores[~attack] <= max(allowed)).mean()


def test_flipped_scores_are_noticed_and_the_flag_mends_them(benign, traffic):
    scores, attack = traffic
    with pytest.warns(PostprintWarning, match='higher="benign"'):
        assert "flipped_scores" in codes(evaluate(-benign, -scores, attack))
    assert evaluate(-benign, -scores, attack, higher="benign") == evaluate(benign, scores, attack)


@pytest.mark.parametrize(
    ("extra_shift", "expected"),
    [
        (0, []),
        (-1.8, ["benign_drift", "target_at_risk", "weak_detector", "above_target"]),
        (1, ["baseline_wins"]),
    ],
)
def test_the_user_is_told_what_the_figures_mean(benign, traffic, extra_shift, expected):
    scores, attack = traffic
    assert codes(evaluate(benign, scores + extra_shift * attack, attack)) == expected


def test_nothing_accepted_is_a_rate_of_zero_beside_its_count(benign, tmp_path):
    found = evaluate(benign, [9.0, None], [1, 1], plot=tmp_path / "rate.svg")
    assert (found["far"], found["accepted"], found["far_interval"]) == (0, 0, None)
    assert (found["power"], found["auroc"], found["invalid"]) == (None, None, 1)
    assert codes(found) == ["invalid_score", "one_class", "nothing_accepted"]
    assert b"<svg" in (tmp_path / "rate.svg").read_bytes()


@pytest.mark.parametrize("labels", [[0], [0, 2], [0, None], ["0", "1"], [-1, 1]])
def test_bad_labels_are_refused(benign, labels):
    with pytest.raises(InputError, match="labels: expected"):
        evaluate(benign, [0.0, 1.0], labels)


def test_the_advice_for_a_miss_mends_it(benign):
    rng = np.random.default_rng(1)
    attack = rng.random(20_000) < 0.5
    scores, known = rng.normal(size=20_000) + 1.9 * attack, rng.normal(1.9, size=1000)
    [notice] = evaluate(benign, scores, attack)["warnings"]
    assert (notice["code"], "known attacks" in notice["message"]) == ("above_target", True)
    assert 0 < evaluate(benign, scores, attack, attack_scores=known)["far"] <= 0.05


def test_advice_for_the_papers_estimator_can_be_followed(benign, traffic):
    scores, attack = traffic
    found = evaluate(benign, scores - 1.8 * attack, attack, estimator="paper")
    assert codes(found) == ["weak_detector", "above_target"]
    assert all('estimator="rank"' in notice["message"] for notice in found["warnings"])
