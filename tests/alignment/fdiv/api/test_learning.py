import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from postprint import InputError, PostprintWarning
from postprint.alignment.fdiv import OnlineRLHF, optimal_policy
from postprint.alignment.fdiv.algorithm.divergences import NAMES, form_of
from postprint.alignment.fdiv.algorithm.learner import Learner, Problem
from postprint.alignment.fdiv.algorithm.objective import Objective
from postprint.alignment.fdiv.algorithm.samplers import METHODS
from postprint.core.artifacts import open_artifact
from postprint.datasets.word_problems import make_word_problems

FORMATS = Path(__file__).parents[3] / "formats"


def learner_of(method, name="reverse_kl", rounds=40):
    generator = np.random.default_rng(1)
    features, reference = generator.normal(size=(3, 4, 2)), generator.dirichlet([5] * 4, size=3)
    problem = Problem(features, reference, np.tile(np.arange(4), (3, 1)), features @ [0.6, -0.4])
    learner = Learner(problem, Objective(form_of(name), 1.5), method=method)
    while count := learner.next_batch(rounds):
        learner.simulate(count)
    return learner


def differences_of(learner):
    features, duels = learner.problem.features, learner.duels
    return features[duels["prompt"], duels["a"]] - features[duels["prompt"], duels["b"]]


def answer(session, duels):
    for duel in duels:
        a, b = "please" in duel.a, "please" in duel.b
        session.tell(duel.id, "tie" if a == b else "a" if a else "b")


@pytest.mark.parametrize("simulated", [True, False])
@pytest.mark.parametrize("name", ["reverse_kl", "forward_kl"])
def test_derivative_draws_the_stated_mixture_with_its_weights(name, simulated):
    learner, chances, weights = learner_of("derivative", name), [], []
    for r, pi, pi0 in zip(learner.rewards, learner.policy, learner.problem.reference, strict=True):
        slopes = pi if name == "reverse_kl" else pi**2 / pi0  # for reverse KL, q is the policy
        q = slopes / slopes.sum()
        up, down = q @ np.exp(r), q @ np.exp(-r)
        p = up * down / (1 + up * down)
        joint = (1 - p) * np.outer(q, q) + p * np.outer(q * np.exp(r) / up, q * np.exp(-r) / down)
        chances.append((joint + joint.T) * (1 if simulated else 1 - np.eye(4)))
        weights.append((1 + up * down) * slopes.sum())
    indices = learner.draw(40_000, simulated=simulated)
    drawn, counts, chances = learner.duels[indices], np.zeros((3, 4, 4)), np.array(chances)
    np.add.at(counts, (drawn["prompt"], drawn["a"], drawn["b"]), 1)
    expected = 40_000 * chances[chances > 0] / chances.sum()
    assert stats.chisquare(counts[chances > 0], expected).pvalue > 1e-3
    np.testing.assert_allclose(drawn["weight"], (weights / np.mean(weights))[drawn["prompt"]])


def test_optimism_adds_the_stated_bonus_and_pays_its_policys_gap():
    learner = learner_of("optimism")
    past, problem, bonus = differences_of(learner), learner.problem, np.zeros((3, 4))
    inverse = np.linalg.inv(np.eye(2) + past.T @ past)
    for x, a, b in itertools.product(range(3), range(4), range(4)):
        d = problem.features[x, a] - problem.features[x, b]
        bonus[x, a] += learner.previous[x, b] * min(1, np.sqrt(d @ inverse @ d))
    expected = optimal_policy(learner.rewards + bonus, problem.reference, eta=1.5)
    learner.draw(1)
    np.testing.assert_allclose(learner.previous, expected)
    best = special.softmax(np.log(problem.reference) + 1.5 * problem.rewards, axis=1)
    gap = stats.entropy(expected, best, axis=1).mean() / 1.5
    assert learner.duels["regret"][-1] == pytest.approx(gap)


def test_information_takes_the_best_pair_given_those_before_it():
    learner = learner_of("information")
    features = learner.problem.features
    for index in learner.draw(3, simulated=True):
        past = differences_of(learner)[:index]
        p = special.expit(past @ learner.theta)
        inverse = np.linalg.inv(np.eye(2) + (past.T * p * (1 - p)) @ past)

        def gain(d, inverse=inverse):
            return stats.logistic.pdf(d @ learner.theta) * (d @ inverse @ d)

        own = features[learner.duels["prompt"][index]]
        best = max(gain(a - b) for a, b in itertools.combinations(own, 2))
        assert gain(differences_of(learner)[index]) == pytest.approx(best)


def test_a_shortlist_of_one_gives_each_prompt_its_turn():
    wide = learner_of("information")
    narrow = Learner(wide.problem, wide.objective, method="information", shortlist=1)
    narrow.simulate(30)
    assert np.bincount(narrow.duels["prompt"]).tolist() == [10, 10, 10]


def test_the_fit_matches_weighted_logistic_regression():
    learner = learner_of("derivative", "js", rounds=300)
    learner.record([], [])
    oracle = LogisticRegression(C=1, fit_intercept=False, tol=1e-12).fit(
        differences_of(learner), learner.duels["label"], sample_weight=learner.duels["weight"]
    )
    assert learner.duels["weight"].std() > 0
    np.testing.assert_allclose(learner.theta, oracle.coef_[0], atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("method", METHODS)
def test_the_gap_falls_and_is_never_negative(method, name):
    gaps = [gap for _, gap in learner_of(method, name, rounds=600).curve]
    assert min(gaps) >= -1e-9
    assert gaps[-1] < gaps[0] / 4


@pytest.mark.parametrize("method", METHODS)
def test_saving_and_loading_changes_nothing(method, rows, tmp_path):
    unbroken, resumed = (OnlineRLHF(rows, method=method, divergence="js") for _ in range(2))
    for _ in range(3):
        duels = unbroken.ask(4)
        assert resumed.ask(4) == duels
        resumed.save(tmp_path / "state")
        resumed = OnlineRLHF.load(tmp_path / "state")
        assert resumed.open_duels() == duels
        answer(unbroken, duels)
        answer(resumed, duels)
    assert resumed.run("rewards", rounds=30) == unbroken.run("rewards", rounds=30)
    new = ("Another?", ["tea please", "unheard of"])
    assert resumed.policy(*new).tolist() == unbroken.policy(*new).tolist()


def test_the_reward_carries_over_to_new_prompts(rows):
    session = OnlineRLHF(rows, method="information")
    duels = session.ask(60)
    assert len({(duel.prompt, *sorted([duel.a, duel.b])) for duel in duels}) >= 59
    assert 15 < sum(duel.a < duel.b for duel in duels) < 45
    answer(session, duels)
    replies = ["door lamp now", "door lamp please"]
    assert session.policy("New?", replies)[1] > 0.95
    with pytest.warns(PostprintWarning, match="peaked_reference"):
        assert session.policy("New?", replies, [0, -50])[1] < 0.05
    assert session.summary()["regret"] is None


def test_given_features_are_centered_and_scaled_and_needed_later():
    rows = [{"prompt": "?", "candidates": ["x", "y"], "features": [[10, 7], [14, 7]]}]
    session = OnlineRLHF(rows)
    assert session._state.learner.problem.features.tolist() == [[[-1, 0], [1, 0]]]
    session.run(lambda prompts, replies: [reply == "y" for reply in replies], rounds=5)
    new = session.policy("!", ["p", "q"], features=[[4, 1], [0, 1]])
    np.testing.assert_allclose(new[::-1], session.policy("?", ["x", "y"]))
    assert new[0] > 0.9
    with pytest.raises(InputError, match="2 features"):
        session.policy("!", ["p", "q"])


@pytest.mark.parametrize("method", METHODS)
def test_nobody_sees_a_reply_against_itself_even_under_a_certain_policy(method):
    rows = [{"prompt": "?", "candidates": ["yes", "yes ", "no"], "features": [[1], [1], [0]]}]
    session = OnlineRLHF(rows, method=method, divergence="chi2", eta=1e6)
    for _ in range(6):
        [duel] = session.ask()
        assert {duel.a.strip(), duel.b.strip()} == {"yes", "no"}
        session.tell(duel.id, "b" if duel.a == "no" else "a")
    assert session.policy("?", rows[0]["candidates"]).tolist() == [0.5, 0.5, 0]


def test_labels_that_the_features_cannot_foresee_are_reported(rows, recwarn):
    assert OnlineRLHF(rows, method="information").run("rewards", rounds=200)["gap"] < 0.1
    assert not recwarn.list
    noise = [row | {"rewards": [0] * len(row["rewards"])} for row in rows]
    with pytest.warns(PostprintWarning, match="weak_features"):
        OnlineRLHF(noise, method="information").run("rewards", rounds=200)


@pytest.mark.parametrize("seed", [4, 5])
def test_a_good_reward_is_not_reported_because_its_duels_are_close_calls(seed, recwarn):
    liking = {"none": 0.5, "unused_step": -4}
    pool = [
        each | {"rewards": [liking.get(fault, 0) for fault in each["faults"]]}
        for each in make_word_problems(150, seed=seed)
    ]
    summary = OnlineRLHF(pool, seed=seed).run("rewards", rounds=2000)
    assert summary["prequential_accuracy"] < 0.55
    assert summary["gap"] < summary["curve"][0]["gap"] / 4
    assert not recwarn.list


def test_a_reward_that_is_surely_but_barely_above_guessing_is_reported():
    row = {"prompt": "?", "candidates": ["x", "y"], "features": [[1], [0]], "rewards": [0.2, 0]}
    with pytest.warns(PostprintWarning, match="weak_features"):
        summary = OnlineRLHF([row], method="passive").run("rewards", rounds=20_000)
    assert summary["prequential_accuracy"] == pytest.approx(special.expit(0.2), abs=0.015)


def test_a_duel_is_told_once_and_only_to_its_own_session(rows):
    session, other = OnlineRLHF(rows), OnlineRLHF(rows, seed=1)
    [duel], [foreign] = session.ask(), other.ask()
    for name, winner in ((foreign.id, "a"), ("d2-000000", "a"), (duel.id, "c")):
        with pytest.raises(InputError):
            session.tell(name, winner)
    session.tell(duel.id, "tie")
    with pytest.raises(InputError, match="has been answered"):
        session.tell(duel.id, "a")


def test_saving_never_loses_another_sessions_labels(rows, tmp_path):
    OnlineRLHF(rows).save(path := tmp_path / "new" / "state")
    first, second = OnlineRLHF.load(path), OnlineRLHF.load(path)
    answer(first, first.ask(3))
    first.save(path)
    with pytest.raises(InputError, match="3 labels"):
        second.save(path)
    assert OnlineRLHF.load(path).summary()["labels"] == 3
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a file that postprint saved"):
        first.save(tmp_path / "notes.txt")


@pytest.mark.filterwarnings("ignore:.*nothing_learned")
def test_the_reference_follows_its_log_probabilities():
    def reference(candidates, logs, **options):
        row = {"prompt": "?", "candidates": candidates, "ref_logps": logs}
        return OnlineRLHF([row], **options).policy("?", candidates)

    with pytest.warns(PostprintWarning, match="peaked_reference"):
        assert 0 < reference(["a", "b c d"], [-300, -1200])[1] < 1e-299
    found = reference(["a", "b c d"], [-3, -12], ref_normalize="length")
    np.testing.assert_allclose(found, special.softmax([-3, -4]))
    np.testing.assert_allclose(reference(["a", "a", "b"], [-1, -1, -1]), [0.25, 0.25, 0.5])
    with pytest.warns(PostprintWarning, match="zero_reference"):
        assert reference(["a", "b", "c"], [-1, -np.inf, -1]).tolist() == [0.5, 0, 0.5]


def test_format_version_1_still_opens():
    session = OnlineRLHF.load(FORMATS / "fdiv.state.v1.safetensors")
    summary = session.summary()
    assert (summary["divergence"], summary["alpha"], summary["labels"]) == ("alpha", 0.3, 4)
    assert session.policy("Juice?", ["No.", "Yes, please."])[1] == pytest.approx(0.9159, abs=1e-4)
    assert [duel.id for duel in session.open_duels()] == ["d5-b7cafb", "d6-e1e27b"]
    session.tell("d5-b7cafb", "a")


def test_only_a_state_that_names_its_pooling_is_version_2(tmp_path):
    for version, pooling in ((1, "mean"), (2, "first")):
        session = OnlineRLHF.load(FORMATS / f"fdiv.state.v{version}.safetensors")
        assert session._state.encoder.pooling == pooling
        session.save(path := tmp_path / pooling)
        with open_artifact(path, kind="fdiv.state", newest_version=2) as artifact:
            assert artifact.format_version == version
    assert session.summary()["labels"] == 1


@pytest.mark.filterwarnings("error")
def test_a_policy_warns_until_its_reward_has_learned():
    session = OnlineRLHF([{"prompt": "Tea?", "candidates": ["Yes, please.", "No."]}])
    with pytest.warns(PostprintWarning, match="nothing_learned"):
        session.policy("Tea?", ["Yes.", "No."])
    session.tell(session.ask()[0].id, "a")
    assert session.policy("Tea?", ["Yes, please.", "No."]).max() > 0.8
