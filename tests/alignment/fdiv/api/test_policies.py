import numpy as np
import pytest
from scipy import optimize, special

from postprint import InputError, PostprintWarning
from postprint.alignment.fdiv import Divergence, divergence, optimal_policy
from postprint.alignment.fdiv.algorithm import objective
from postprint.alignment.fdiv.algorithm.divergences import NAMES, form_of

F = {
    "reverse_kl": lambda t: t * np.log(t),
    "forward_kl": lambda t: -np.log(t),
    "js": lambda t: t * np.log(t) - (t + 1) * np.log((t + 1) / 2),
    "chi2": lambda t: (t - 1) ** 2,
    "alpha": lambda t, a=0.5: (t**a - a * t + a - 1) / (a * (a - 1)),
    "chi2_kl": lambda t: t * np.log(t) + (t - 1) ** 2,
    "jeffreys": lambda t: (t - 1) * np.log(t),
}
CASES = [(name, 0.5) for name in NAMES] + [("alpha", a) for a in (0.2, 0.995, 1.005, 1.5, 2)]
TEXTBOOK_JS = Divergence(F["js"], lambda t: np.log(2 * t / (t + 1)), lambda t: 1 / (t * (t + 1)))
each_divergence = pytest.mark.parametrize(("name", "alpha"), CASES)


def example(seed=0, shape=(3, 5)):
    generator = np.random.default_rng(seed)
    return generator.normal(size=shape), generator.dirichlet([4] * shape[1], size=shape[0])


@each_divergence
def test_the_policy_and_its_divergence_match_slsqp_on_the_textbook_f(name, alpha):
    f = (lambda t: F[name](t, alpha)) if name == "alpha" else F[name]
    for rewards, reference in zip(*example(), strict=True):
        oracle = optimize.minimize(
            lambda p, r, q: 0.1 * (q @ f(p / q) / 2 - p @ r),
            reference,
            args=(rewards, reference),
            jac="3-point",
            method="SLSQP",
            bounds=[(1e-9, 1)] * 5,
            constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
            tol=1e-15,
        ).x
        found = optimal_policy(rewards, reference, divergence=name, eta=2, alpha=alpha)
        np.testing.assert_allclose(found, oracle, atol=1e-5)
        expected = reference @ f(oracle / reference)
        assert divergence(oracle, reference, name, alpha=alpha) == pytest.approx(expected)


def test_reverse_kl_is_a_softmax():
    rewards, reference = example(shape=(5000, 7))
    expected = special.softmax(np.log(reference) + 30 * rewards, axis=1)
    np.testing.assert_allclose(optimal_policy(rewards, reference, eta=30), expected, rtol=1e-10)


@each_divergence
def test_a_shift_changes_nothing_and_eta_moves_away_from_the_reference(name, alpha):
    rewards, reference = example(1)
    options = {"divergence": name, "alpha": alpha}
    policies = [optimal_policy(rewards, reference, eta=x, **options) for x in (1e-9, 0.3, 1, 3)]
    shifted = optimal_policy(rewards + 1e4, reference, **options)
    np.testing.assert_allclose(shifted, policies[2], atol=1e-10)
    np.testing.assert_allclose(policies[0], reference, atol=1e-8)
    distances = [divergence(each, reference, name, alpha=alpha) for each in policies]
    assert (np.diff(distances, axis=0) > 0).all()


@pytest.mark.parametrize(
    ("alpha", "name"),
    [(a, "forward_kl") for a in (0, 1e-10)] + [(1 + x, "reverse_kl") for x in (0, 1e-10, -1e-10)],
)
def test_alpha_ends_in_the_two_kls(alpha, name):
    rewards, reference = example(2)
    policy = optimal_policy(rewards, reference, divergence="alpha", alpha=alpha)
    np.testing.assert_allclose(policy, optimal_policy(rewards, reference, divergence=name), 1e-8)
    found = divergence(policy, reference, "alpha", alpha=alpha)
    np.testing.assert_allclose(found, divergence(policy, reference, name), 1e-8)


@each_divergence
def test_h_inverts_f_prime_and_its_slope_matches_finite_differences(name, alpha):
    form, ratios = form_of(name, alpha), np.geomspace(0.01, 100, 30)
    levels = form.f_prime(ratios)
    np.testing.assert_allclose(form.h(levels), ratios, rtol=1e-12)
    slopes = (form.h(levels + 1e-7) - form.h(levels - 1e-7)) / 2e-7
    np.testing.assert_allclose(ratios * form.growth(ratios), slopes, rtol=1e-5)
    assert form.covered_by_theory == (name != "chi2" and alpha <= 1)


@each_divergence
@pytest.mark.filterwarnings("error")
def test_extreme_inputs_give_a_policy_that_no_other_beats(name, alpha):
    generator = np.random.default_rng(3)
    reference = 10 ** -generator.uniform(0, generator.choice([5, 40, 300], (200, 1)), (200, 4))
    rewards = generator.normal(size=(200, 4)) * 10 ** generator.choice([0.0, 3, 12, 200], (200, 1))
    policy = optimal_policy(rewards, reference, divergence=name, alpha=alpha)
    np.testing.assert_allclose(policy.sum(axis=1), 1)

    def value(p):
        return (p * rewards).sum(axis=1) - divergence(p, reference, name, alpha=alpha)

    assert np.isfinite(value(policy)).all()
    for other in np.eye(4):
        gain = value(0.999 * policy + 0.001 * other) - value(policy)
        assert (gain <= 1e-9 * np.abs(rewards).max(axis=1)).all()


def test_a_tiny_reference_costs_the_other_candidates_no_digits():
    policy = optimal_policy([1e20, 1, 0], [1e-30, 0.5, 0.5], divergence="chi2")
    np.testing.assert_allclose(policy, [5e-11, 0.625, 0.375], rtol=1e-9)
    policy = optimal_policy([4, 0], [1e-200, 1], divergence="forward_kl")
    np.testing.assert_allclose(policy, [0.75, 0.25])


@pytest.mark.parametrize("name", NAMES)
def test_bisection_alone_finds_the_same_policy(name, monkeypatch):
    expected = optimal_policy(*example(4), divergence=name)
    monkeypatch.setattr(objective, "_NEWTON_STEPS", 0)
    np.testing.assert_allclose(optimal_policy(*example(4), divergence=name), expected, atol=1e-11)


def test_a_user_defined_divergence_matches_the_built_in_one_even_at_its_pole():
    rewards, reference = example(5)
    rewards[0, 0], reference[0, 0] = 5, 1e-40
    chi2 = Divergence(F["chi2"], lambda t: 2 * t, lambda t: 2)
    for own, name in ((TEXTBOOK_JS, "js"), (chi2, "chi2")):
        policy = optimal_policy(rewards, reference, divergence=own, eta=4)
        expected = optimal_policy(rewards, reference, divergence=name, eta=4)
        np.testing.assert_allclose(policy, expected, atol=1e-9)
        np.testing.assert_allclose(*(divergence(policy, reference, x)[1:] for x in (own, name)))
        assert form_of(own).covered_by_theory == (name == "js")


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ((lambda t: abs(t - 1) / 2, lambda t: np.sign(t - 1) / 2, lambda t: 0), "no inverse"),
        ((np.square, lambda t: 2 * t, lambda t: 2), r"f\(1\)"),
        ((F["chi2"], lambda t: t, lambda t: 1), "f_prime is not"),
        ((F["chi2"], lambda t: 2 * t, lambda t: 1), "f_second is not the"),
        ((float, float, float), "arrays"),
    ],
)
def test_an_unsound_divergence_is_refused(functions, message):
    with pytest.raises(InputError, match=message):
        Divergence(*functions)


@pytest.mark.parametrize("name", NAMES)
def test_masked_and_impossible_candidates_get_zero(name):
    expected = [*optimal_policy([1, 0], divergence=name), 0]
    masked = optimal_policy([1, 0, np.nan], divergence=name, mask=[True, True, False])
    with pytest.warns(PostprintWarning, match="zero_reference"):
        impossible = optimal_policy([1, 0, 9], [1, 1, 0], divergence=name)
    np.testing.assert_allclose([masked, impossible], [expected] * 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eta": 0}, "eta"),
        ({"eta": np.nan}, "eta"),
        ({"divergence": "alpha", "alpha": 2.1}, "alpha"),
        ({"divergence": "total_variation"}, "no inverse"),
        ({"divergence": "jefreys"}, "jeffreys"),
        ({"rewards": [[0, 1], [np.nan, 1]]}, "rewards, row 1"),
        ({"rewards": [[0, 1], [1]]}, "one length"),
        ({"ref_probs": [-1, -2]}, "logarithms"),
        ({"ref_probs": [1, 1, 1]}, "shape"),
        ({"ref_probs": [[1, 1], [0, 0]]}, "row 1"),
        ({"mask": [[0, 0], [1, 1]]}, "mask, row 0"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        optimal_policy(**{"rewards": [[0, 1], [1, 0]]} | options)
