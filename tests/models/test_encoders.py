import numpy as np
import pytest

from postprint import InputError, PostprintWarning
from postprint.models.encoders import MINILM, TextEncoder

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
