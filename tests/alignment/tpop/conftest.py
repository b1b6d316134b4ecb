"""Tiny random models. They test the plumbing, and support no claim."""

import functools

import pytest

from postprint.alignment.tpop.files.prompts import EVERYDAY

TEMPLATE = (
    "<s>Chat.\n{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def make_tokenizer(size=400, template=TEMPLATE):
    import tokenizers
    import transformers

    inner = tokenizers.ByteLevelBPETokenizer()
    special = ["<pad>", "<s>", "</s>", "<stop>"]
    inner.train_from_iterator(EVERYDAY, size, special_tokens=special, show_progress=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(inner.to_str()),
        pad_token="<pad>",
        eos_token="</s>",
        padding_side="left",
        chat_template=template,
    )


def make_model(kind, seed=0):
    """Its logits are wider than the tokenizer, and it has two end tokens."""
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=408,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        max_position_embeddings=128,
        initializer_range=0.3,
        bos_token_id=1,
        eos_token_id=[2, 3],
        pad_token_id=0,
    )
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    @functools.cache
    def save(kind="llama", seed=0, size=400, template=TEMPLATE):
        folder = tmp_path_factory.mktemp(kind)
        make_model(kind, seed).save_pretrained(folder)
        make_tokenizer(size, template).save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def models(folders):
    from postprint.alignment.tpop.api.loading import as_frozen

    return functools.cache(lambda *shape, **more: as_frozen(folders(*shape, **more), device="cpu"))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """A text encoder that is also a reward model."""
    import transformers

    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    labels = {"id2label": {0: "NEGATIVE", 1: "POSITIVE"}}
    config = transformers.BertConfig(vocab_size=400, intermediate_size=8, **shape, **labels)
    transformers.set_seed(0)
    folder = tmp_path_factory.mktemp("encoder")
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    make_tokenizer(template=None).save_pretrained(folder)
    return str(folder)


@pytest.fixture(autouse=True)
def small_network(monkeypatch):
    monkeypatch.setattr("postprint.alignment.tpop.algorithm.network.HIDDEN_UNITS", 64)
    monkeypatch.setattr("postprint.alignment.tpop.algorithm.network.EPOCHS", 20)


@pytest.fixture
def teach():
    """Answer duels in favor of the shorter reply, or with `flip` the longer."""

    def answer(session, prompts=EVERYDAY[:3], flip=False):
        duels = []
        for prompt in prompts:
            duels.append(duel := session.ask(prompt))
            session.tell(duel.id, "ab"[(len(duel.a) > len(duel.b)) ^ flip])
        return duels

    return answer
