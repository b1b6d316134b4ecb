import json
import shutil

import numpy as np
import pytest

from postprint import InputError, PostprintWarning
from postprint.models.encoders import MINILM, TextEncoder
from postprint.models.hub import weights_version

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "green", "blue"]
TEXTS = ["red", "green blue red red", "", "blue green"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(WORDS),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        max_position_embeddings=8,
    )
    model = transformers.BertModel(config).eval()
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    with torch.no_grad():
        states = [model(**tokenizer(text, return_tensors="pt"))[0][0].numpy() for text in TEXTS]
    return folder, states


@pytest.mark.parametrize(
    ("pooling", "pool"), [("mean", lambda s: s.mean(axis=0)), ("first", lambda s: s[0])]
)
def test_batches_match_each_text_run_alone(saved, pooling, pool):
    folder, states = saved
    vectors = TextEncoder(folder, pooling=pooling, device="cpu").encode(TEXTS, batch_size=3)
    np.testing.assert_allclose(vectors, [pool(each) for each in states], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda s: s[0]),
        ({"pooling_mode": "lasttoken"}, lambda s: s[-1]),
        ({"pooling_mode_max_tokens": True}, lambda s: s.max(axis=0)),
        ({"pooling_mode": "weightedmean"}, lambda s: np.average(s, 0, range(1, len(s) + 1))),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda s: s.sum(axis=0) / len(s) ** 0.5),
    ],
)
def test_a_sentence_transformer_pools_as_it_was_trained_to(saved, tmp_path, settings, pool):
    folder = with_pooling(shutil.copytree(saved[0], tmp_path / "own"), settings)
    vectors = TextEncoder(folder, device="cpu").encode(TEXTS)
    np.testing.assert_allclose(vectors, [pool(each) for each in saved[1]], atol=1e-5)


def with_pooling(folder, settings):
    module = {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}
    (folder / "modules.json").write_text(json.dumps([module]))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(settings))
    return folder


def test_a_saved_state_keeps_the_pooling_that_it_was_learned_with(saved, tmp_path):
    from postprint.alignment.fdiv import OnlineRLHF

    folder = shutil.copytree(saved[0], tmp_path / "own")
    pool, policies = [{"prompt": "red", "candidates": ["green", "blue", "red blue"]}], {}
    question = "blue", ["green green", "red", "blue red"]
    for name in ("mean", "first"):
        if name == "first":
            with_pooling(folder, {"pooling_mode": "cls"})
        session = OnlineRLHF(pool, encoder=folder)
        session.tell(session.ask()[0].id, "a")
        session.save(tmp_path / name)
        policies[name] = session.policy(*question)
    assert not np.allclose(*policies.values())
    for name, policy in policies.items():
        np.testing.assert_allclose(OnlineRLHF.load(tmp_path / name).policy(*question), policy)


@pytest.mark.hub_model(MINILM)
def test_a_hub_models_version_is_its_commit_and_an_unknown_one_matches_nothing():
    from huggingface_hub import scan_cache_dir

    [repository] = [x for x in scan_cache_dir().repos if x.repo_id == MINILM]
    assert weights_version(MINILM) == repository.refs["main"].commit_hash
    assert weights_version("not/downloaded") != weights_version("not/downloaded")


def test_a_long_text_is_cut_to_the_models_limit_with_a_warning(saved):
    with pytest.warns(PostprintWarning, match="1 of 2 texts were cut to the encoder's 8"):
        long, fitting = TextEncoder(saved[0]).encode(["red " * 6 + "blue " * 50, "red " * 6])
    np.testing.assert_allclose(long, fitting, atol=1e-6)


def test_no_texts_give_no_rows_and_other_things_are_refused(saved):
    encoder = TextEncoder(saved[0])
    assert encoder.encode([]).shape == (0, 8)
    with pytest.raises(InputError, match="Put it in a list"):
        encoder.encode("red")
    with pytest.raises(InputError, match=r"texts\[1\]: expected text, found float"):
        encoder.encode(["red", float("nan")])


@pytest.mark.hub_model(MINILM)
def test_minilm_puts_a_paraphrase_nearest():
    texts = ["My card has not arrived.", "I am still waiting for my card.", "Whales eat krill."]
    vectors = TextEncoder().encode(texts, normalize=True)
    same, paraphrase, other = vectors @ vectors[0]
    assert same == pytest.approx(1, abs=1e-5)
    assert paraphrase > 0.6 > 0.2 > other


def test_a_pooling_that_cannot_be_learned_is_not_guessed():
    from postprint import UnavailableError
    from postprint.models.encoders import _own_pooling

    with pytest.raises(UnavailableError, match="how it pools its tokens"):
        _own_pooling("nobody/not-in-the-cache")  # the tests run offline
