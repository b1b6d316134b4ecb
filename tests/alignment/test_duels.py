import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from postprint import InputError
from postprint.alignment import duels


def draw(count, features, seed=0, scale=1.0):
    rng = np.random.default_rng(seed)
    labels = np.r_[0, 1, rng.choice([0, 0.5, 1], count - 2)]
    return scale * rng.normal(size=(count, features)), labels, rng.uniform(0, 3, count)


@pytest.mark.parametrize(("count", "features", "scale"), [(200, 5, 1), (8, 40, 1), (12, 12, 30)])
def test_the_fit_matches_weighted_logistic_regression(count, features, scale):
    rows, labels, weights = draw(count, features, scale=scale)
    oracle = LogisticRegression(C=1, fit_intercept=False, solver="newton-cholesky", tol=1e-12).fit(
        np.r_[rows, rows],
        np.repeat([1, 0], count),
        sample_weight=np.r_[weights * labels, weights * (1 - labels)],
    )
    for start in (None, np.full(features, 20.0)):
        theta = duels.fit_bradley_terry(rows, labels, weights=weights, start=start)
        np.testing.assert_allclose(theta, oracle.coef_[0], atol=1e-6)


def test_two_warm_steps_nearly_finish_a_fit():
    rows, labels, _ = draw(300, 5)
    start, best = (duels.fit_bradley_terry(rows[:n], labels[:n]) for n in (250, 300))
    warm = duels.fit_bradley_terry(rows, labels, start=start, steps=2)
    assert np.abs(warm - best).max() < 1e-5 < np.abs(start - best).max()


def test_the_hessian_is_the_slope_of_the_gradient():
    rows, labels, weights = draw(30, 3)
    theta = np.array([0.3, -1.0, 0.5])

    def gradient(point):
        return point + (weights * (1 / (1 + np.exp(-rows @ point)) - labels)) @ rows

    slopes = [(gradient(theta + step) - gradient(theta - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(duels.bradley_terry_hessian(rows, theta, weights), slopes, atol=1e-6)


def test_no_duels_give_no_reward_and_no_accuracy():
    assert duels.fit_bradley_terry(np.zeros((0, 3)), []).tolist() == [0, 0, 0]
    assert duels.prequential_accuracy([1.0], [0.5]) is None
    assert duels.prequential_accuracy([1.0, 1.0, -1.0, -1.0], [1, 0, 0, 0]) == 0.75


@pytest.mark.parametrize(
    ("rows", "labels", "weights"),
    [
        ([1.0], [1], 1),
        ([[1.0]], [1, 0], 1),
        ([[np.nan]], [1], 1),
        ([[1]], [2], 1),
        ([[1]], [1], -1),
    ],
)
def test_bad_input_is_refused(rows, labels, weights):
    with pytest.raises(InputError, match="expected"):
        duels.fit_bradley_terry(rows, labels, weights=weights)


def test_a_winner_is_a_b_or_tie():
    assert [duels.label_of(winner) for winner in ("a", "b", "tie")] == [1, 0, 0.5]
    with pytest.raises(InputError, match="winner"):
        duels.label_of("first")
