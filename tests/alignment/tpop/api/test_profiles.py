import copy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from postprint import InputError, UnavailableError
from postprint.alignment.tpop import TPOP, Profile, TPOPLogitsProcessor
from postprint.alignment.tpop.files.prompts import EVERYDAY
from postprint.core.artifacts import open_artifact

FORMATS = Path(__file__).parents[3] / "formats"
SETTINGS = [{}, {"explore": "sample", "seed": 5}, {"reward": "neural", "seed": 5}]


@pytest.fixture
def saved(models, teach, tmp_path):
    teach(TPOP(models("llama"), profile=tmp_path / "ada", max_new_tokens=6))
    return tmp_path / "ada"


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_resumed_session_equals_an_unbroken_one(models, teach, tmp_path, settings):
    frozen, settings = models("llama"), settings | {"max_new_tokens": 6}
    duels = teach(TPOP(frozen, profile=tmp_path / "whole", **settings), EVERYDAY[:4])
    first = teach(TPOP(frozen, profile=tmp_path / "parts", **settings), EVERYDAY[:2])
    assert first + teach(TPOP(frozen, profile=tmp_path / "parts"), EVERYDAY[2:4]) == duels
    whole, parts = (Profile.load(tmp_path / name) for name in ("whole", "parts"))
    for name, array in whole._state.items():
        np.testing.assert_allclose(parts._state[name], array, atol=1e-6)


@pytest.mark.parametrize("settings", SETTINGS)
def test_undo_restores_the_earlier_state(models, teach, tmp_path, settings):
    teach(session := TPOP(models("llama"), profile=tmp_path / "p", max_new_tokens=6, **settings))
    before = copy.copy(session.profile)
    [duel] = teach(session, ["Why?"])
    session.undo()
    after = Profile.load(tmp_path / "p")
    assert after.summary() == before.summary()
    for name, array in before._state.items():
        np.testing.assert_allclose(after._state[name], array, atol=1e-6)
    assert session.ask("Why?") == duel
    for _ in range(3):
        session.profile.undo()
    assert session.generate("Why?") == session.generate("Why?", strength=0)
    with pytest.raises(InputError, match="no answer"):
        session.profile.undo()


@pytest.mark.parametrize("reward", ["token", "neural"])
def test_two_users_never_share_state(models, teach, reward):
    ada, bob, alone = (TPOP(models("llama"), reward=reward, max_new_tokens=6) for _ in range(3))
    expected = teach(alone)
    for prompt, duel in zip(EVERYDAY, expected, strict=False):
        teach(bob, [prompt], flip=True)
        assert teach(ada, [prompt]) == [duel]
    assert ada.generate("Why?") == alone.generate("Why?") != bob.generate("Why?")


def test_two_sessions_of_one_user_lose_no_answer(models, teach, saved):
    first, second = (TPOP(models("llama"), profile=saved) for _ in range(2))
    teach(first, ["Why?"])
    teach(second, ["How?"])
    assert Profile.load(saved).summary()["rounds"] == 5


def test_a_failed_save_changes_nothing_and_can_be_retried(models, saved, monkeypatch):
    session = TPOP(models("llama"), profile=saved)
    duel = session.ask("Why?")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda file: (_ for _ in ()).throw(OSError(28, "disk full")))
        with pytest.raises(UnavailableError, match="disk full"):
            session.tell(duel.id, "a")
    assert session.profile.summary() == Profile.load(saved).summary()
    session.tell(duel.id, "tie")
    assert [Profile.load(saved).summary()[key] for key in ("rounds", "ties")] == [4, 1]


def test_bad_feedback_is_refused(models, teach):
    [duel] = teach(session := TPOP(models("llama"), max_new_tokens=6), ["Why?"])
    for name, winner, cause in [(duel.id, "b", "already"), ("x", "a", "ask"), ("x", "1", "winner")]:
        with pytest.raises(InputError, match=cause):
            session.tell(name, winner)
    assert session.profile.summary()["rounds"] == 1


@pytest.mark.parametrize(
    ("other", "cause"), [({"seed": 1}, "weights"), ({"size": 300}, "tokenizer")]
)
def test_another_model_is_refused_until_the_profile_is_refitted(models, saved, other, cause):
    frozen, content = models("llama", **other), saved.read_bytes()
    with pytest.raises(InputError, match=f"{cause}.*refit"):
        TPOP(frozen, profile=saved)
    with pytest.raises(InputError, match="refit"):
        TPOPLogitsProcessor.from_profile(saved, frozen.model, frozen.tokenizer)
    with pytest.raises(InputError, match="refit"):
        TPOP(models("llama"), profile=saved, reward="neural")
    assert saved.read_bytes() == content
    session = TPOP(frozen, profile=Profile.load(saved).refit(frozen))
    assert session.profile.summary()["rounds"] == 3
    assert session.generate("Why?", strength=5) != session.generate("Why?", strength=0)


def test_half_precision_is_the_same_model(models, saved):
    half = copy.deepcopy(models("llama").model).to(torch.bfloat16)
    session = TPOP(half, models("llama").tokenizer, profile=saved)
    duel = session.ask("Why?")
    assert session.generate("Why?") in (duel.a, duel.b)


@pytest.mark.parametrize("damage", [lambda x: x[:-9], lambda x: x[:-1] + b"\1", lambda x: b"{}"])
def test_a_damaged_profile_is_refused_and_left_alone(models, saved, damage):
    session = TPOP(models("llama"), profile=saved)
    duel = session.ask("Why?")
    saved.write_bytes(content := damage(saved.read_bytes()))
    for use in (lambda: TPOP(models("llama"), profile=saved), lambda: session.tell(duel.id, "a")):
        with pytest.raises(InputError, match="damaged"):
            use()
    assert saved.read_bytes() == content


def test_arrays_that_do_not_fit_the_duels_are_damage(saved):
    profile = Profile.load(saved)
    profile._answers = profile._answers[:-1]
    profile.save(saved)
    with pytest.raises(InputError, match="do not fit"):
        Profile.load(saved)


@pytest.mark.parametrize("reward", ["token", "neural"])
def test_the_first_format_still_opens(models, reward):
    profile = Profile.load(FORMATS / f"tpop.profile-{reward}.v1.safetensors")
    assert [profile.summary()[key] for key in ("reward", "rounds", "ties")] == [reward, 3, 1]
    assert profile._answers[0].prompt == [{"role": "user", "content": EVERYDAY[0]}]
    assert profile.refit(models("gpt2")).summary()["rounds"] == 3


@pytest.mark.parametrize(("version", "pooling"), [(1, "mean"), (2, "first")])
def test_only_a_profile_that_names_its_pooling_is_version_2(version, pooling, tmp_path):
    profile = Profile.load(FORMATS / f"tpop.profile-neural.v{version}.safetensors")
    assert {answer.pooling for answer in profile._answers} == {pooling}
    profile.save(tmp_path / "ada")
    with open_artifact(tmp_path / "ada", kind="tpop.profile", newest_version=2) as artifact:
        assert artifact.format_version == version


@pytest.mark.parametrize(
    "bad",
    [
        {"reward": "x"},
        {"omega": -1},
        {"nu": np.nan},
        {"top_k": 1},
        {"score": "paper"},
        {"seed": -1},
    ],
)
def test_bad_settings_are_refused_by_name(models, bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        TPOP(models("llama"), **bad)


def test_encoder_decoders_and_servers_are_refused(tmp_path):
    config = transformers.T5Config(vocab_size=8, d_model=4, d_ff=4, num_layers=1, num_heads=1)
    (model := transformers.T5ForConditionalGeneration(config)).save_pretrained(tmp_path)
    for each in (model, tmp_path):
        with pytest.raises(InputError, match="encoder-decoder"):
            TPOP(each)
    for each in ("https://example.invalid/v1", "openai/model", object()):
        with pytest.raises(InputError, match="local logits"):
            TPOP(each)
