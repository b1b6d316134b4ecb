import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from postprint import UnavailableError
from postprint.alignment.tpop import TPOP, Profile, simulate
from postprint.alignment.tpop.algorithm import linear, network
from postprint.alignment.tpop.files.prompts import EVERYDAY
from postprint.llm import ScriptedModel


@pytest.fixture
def session(models, teach):
    teach(session := TPOP(models("llama"), max_new_tokens=8), EVERYDAY[:6])
    return session


def test_token_features_are_as_documented(session):
    frozen, features = session._frozen, session._reward.vocabulary.features
    table = frozen.model.get_input_embeddings().weight.detach().numpy()[: len(frozen.tokenizer)]
    shapes = {
        " the": [1, -1 / 3, 1, 0, 0, 0, 0],
        "How": [1, -1 / 3, 0, 0, 0, 0, 1],
        "7": [1, -1, 0, 0, 1, 0, 0],
        "\n": [1, -4 / 3, 0, 1, 0, 1, 0],
    }
    for text, shape in shapes.items():
        [token] = frozen.tokenize(text)
        centered = table[token] - table.mean(axis=0)
        expected = np.r_[centered / np.linalg.norm(centered), 0.3 * np.array(shape)]
        np.testing.assert_allclose(features([token])[0], expected, atol=1e-6)
    assert not features([2, 3, 407]).any()


def test_theta_v_and_the_bias_match_direct_computation(session):
    answers, state = session.profile._answers, session.profile._state
    features = session._reward.vocabulary.features
    rows = np.array([features(x.tokens[0]).sum(0) - features(x.tokens[1]).sum(0) for x in answers])
    rows /= np.sqrt(8)
    oracle = LogisticRegression(C=1, fit_intercept=False, tol=1e-10)
    theta = oracle.fit(rows, [answer.label for answer in answers]).coef_[0]
    np.testing.assert_allclose(state["theta"], theta, atol=1e-6)

    inverse = np.linalg.inv(np.eye(23) + rows.T @ rows)
    points = np.random.default_rng(0).normal(size=(30, 23))
    expected = np.sqrt(np.diag(points @ inverse @ points.T))
    np.testing.assert_allclose(linear.uncertainty(state, points), expected)

    shown = [token for answer in answers for reply in answer.tokens for token in reply]
    bias = np.clip(features(range(408)) @ theta / (features(shown) @ theta).std(), -3, 3)
    np.testing.assert_allclose(session._reward.bias, bias, atol=1e-4)
    exported = session.logit_bias(5, strength=2)
    weights = {token: abs(bias[token]) * shown.count(token) for token in shown}
    assert set(exported) == set(sorted(weights, key=weights.get)[-5:])
    np.testing.assert_allclose(list(exported.values()), 2 * bias[list(exported)], atol=1e-3)


def test_reversing_every_label_reverses_theta(session):
    contrary = Profile(session.profile._identity, session.profile._settings)
    for answer in session.profile._answers:
        contrary._add(replace(answer, label=1 - answer.label))
    np.testing.assert_allclose(
        contrary._state["theta"], -session.profile._state["theta"], atol=1e-9
    )


def torch_reward(weights, x):
    hidden, output = weights
    return torch.relu(torch.as_tensor(x) @ hidden[:, :-1].T + hidden[:, -1]) @ output


def test_closed_form_gradients_match_autograd():
    rng = np.random.default_rng(0)
    state = {k: rng.uniform(0.5, 2, v.shape) * v for k, v in network.start(6, seed=0).items()}
    weights = [torch.tensor(state[name], requires_grad=True) for name in ("hidden", "output")]
    design, path = np.r_[state["v_hidden"].ravel(), state["v_output"]], rng.normal(size=(5, 2, 6))

    def gradient(x):
        parts = torch.autograd.grad(torch_reward(weights, x), weights)
        return np.concatenate([part.ravel() for part in parts])

    gaps = np.array([gradient(x) - gradient(path[0, 1]) for x in path[:, 0]])
    found = network.uncertainty(state, path[:, 0], path[0, 1])
    np.testing.assert_allclose(found, np.sqrt(gaps**2 @ (1 / design)))
    grown = network.grown(state, path)
    expected = design + sum((gradient(x) - gradient(y)) ** 2 for x, y in path)
    np.testing.assert_allclose(np.r_[grown["v_hidden"].ravel(), grown["v_output"]], expected)
    assert (network.uncertainty(state | grown, path[:, 0], path[0, 1]) < found).all()


def test_training_matches_torchs_own_loop():
    paths = np.random.default_rng(0).normal(size=(4, 1, 2, 6)).astype(np.float32)
    labels, first = [1.0, 0.0, 0.5, 1.0], network.start(6, seed=3)
    assert np.abs(network.rewards(first, paths)).max() < 1e-6
    weights = [torch.tensor(first[name], requires_grad=True) for name in ("hidden", "output")]
    optimizer = torch.optim.AdamW(weights, lr=5e-4, weight_decay=1 / 54)
    for _ in range(network.EPOCHS):
        optimizer.zero_grad()
        a, b = torch_reward(weights, paths[:, 0]).T
        torch.nn.functional.binary_cross_entropy_with_logits(a - b, torch.tensor(labels)).backward()
        optimizer.step()
    found = network.rewards(network.learn(first, list(paths), labels, seed=3), paths)[:, 0]
    expected = torch_reward(weights, paths[:, 0]).detach().numpy()
    np.testing.assert_allclose(np.diff(found), np.diff(expected), atol=1e-3)


@pytest.mark.parametrize("reward", ["token", "neural"])
def test_the_models_weights_never_change(models, teach, reward):
    model = models("gpt2").model
    before = {name: value.clone() for name, value in model.state_dict().items()}
    teach(session := TPOP(models("gpt2"), reward=reward, max_new_tokens=6))
    session.generate("Why?")
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("sign", [1, -1])
def test_a_simulated_user_is_learned_either_way(models, sign):
    session = TPOP(models("llama"), max_new_tokens=10)
    result = simulate(
        session, lambda _, texts: [sign * len(x) for x in texts], rounds=12, held_out=20
    )
    assert [point["round"] for point in result.curve] == [0, 3, 6, 9, 12]
    assert 0.5 < result.interval[0] < result.win_rate
    asked = {answer.prompt[0]["content"] for answer in session.profile._answers}
    assert not asked & {example["prompt"] for example in result.examples}
    first = result.examples[0]
    assert first["response"] == session.generate(first["prompt"])
    assert first["unsteered"] == session.generate(first["prompt"], strength=0)


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
def test_a_duel_with_no_verdict_teaches_nothing_and_is_no_half_win(models, monkeypatch):
    def run(replies):
        judge, session = ScriptedModel(replies), TPOP(models("llama"), max_new_tokens=6)
        monkeypatch.setattr("postprint.alignment.tpop.api.personas.connect", lambda *_, **__: judge)
        return session, simulate(session, "llm:any", rounds=1, held_out=3)

    # The duel's two orders are each asked twice. Then only the first held-out pair is judged.
    session, result = run(itertools.chain(["Hm."] * 4, "12", itertools.repeat("Hm.")))
    assert (session.profile._answers, result.win_rate) == ((), 1)
    with pytest.raises(UnavailableError, match="no win rate"):
        run(itertools.repeat("Hm."))


def test_a_profile_keeps_the_pooling_that_it_was_learned_with(models, encoder, teach, tmp_path):
    folder = shutil.copytree(encoder, tmp_path / "encoder")
    options = {"reward": "neural", "encoder": folder, "max_new_tokens": 3}
    frozen = models("llama")
    teach(TPOP(frozen, profile=tmp_path / "old", **options), EVERYDAY[:1])
    (folder / "modules.json").write_text(json.dumps([{"path": "pool", "type": "Pooling"}]))
    (folder / "pool").mkdir()
    (folder / "pool" / "config.json").write_text(json.dumps({"pooling_mode": "cls"}))
    del frozen.shared[f"encoder {folder} None"]
    teach(TPOP(frozen, profile=tmp_path / "new", **options), EVERYDAY[:1])
    sessions = [TPOP(frozen, profile=tmp_path / name) for name in ("old", "new")]
    assert [session._reward.embedder.pooling for session in sessions] == ["mean", "first"]


def test_reasoning_that_a_template_opens_is_closed_before_steering(models, monkeypatch):
    frozen = models("llama")
    monkeypatch.setattr(frozen.tokenizer, "chat_template", "{{ messages[0].content }}<think>")
    assert frozen.decode(frozen.encode("Tea?", 1)) == "Tea?<think>\n</think>\n\n"
    assert frozen.answer_in(frozen.tokenize("<think>No.</think>Yes.")) == "Yes."
