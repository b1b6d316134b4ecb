import shutil
from collections import Counter

import pytest

from postprint import PostprintWarning
from postprint.core.errors import InputError
from postprint.llm import BudgetSpentError, connect
from postprint.llm.extraction import object_schema

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = ["<end>", "user", "assistant", *"abcdefg"]
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system') }}"
    "{% endif %}{{ m.role }} {{ m.content }} {% endfor %}assistant"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A chat model with random weights, ten words and a context of 24."""
    path = tmp_path_factory.mktemp("model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<end>", chat_template=TEMPLATE
    ).save_pretrained(path)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 24}
    config = transformers.LlamaConfig(
        **sizes,
        vocab_size=len(WORDS),
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.4,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(path)
    return path


def next_word_chances(model, words):
    with torch.no_grad():
        return model(torch.tensor([[WORDS.index(word) for word in words]])).logits[0, -1].softmax(0)


def test_a_padded_batch_matches_a_plain_greedy_loop(folder):
    oracle = transformers.AutoModelForCausalLM.from_pretrained(folder)
    prompts = ["a b c d e f", "g", "c c a", "b", "e d"]
    replies = connect(f"hf/{folder}", device="cpu").complete(prompts, max_tokens=6)
    for prompt, reply in zip(prompts, replies, strict=True):
        words, written = f"user {prompt} assistant".split(), []
        while len(written) < 6 and "<end>" not in written:
            written.append(WORDS[next_word_chances(oracle, words + written).argmax()])
        assert reply.text.split() == [word for word in written if word != "<end>"]
        assert (reply.complete, reply.prompt_tokens) == ("<end>" in written[1:], len(words))


def test_samples_follow_the_temperature_and_top_p(folder):
    oracle = transformers.AutoModelForCausalLM.from_pretrained(folder)
    chances = next_word_chances(oracle, ["user", "a", "assistant"]) ** (1 / 2)
    chances = (chances / chances.sum()).tolist()
    nucleus = {}
    for index in sorted(range(len(WORDS)), key=chances.__getitem__, reverse=True):
        if sum(nucleus.values()) < 0.7:
            nucleus[WORDS[index]] = chances[index]
    model = connect(f"hf/{folder}", device="cpu", cache=False, concurrency=1000)
    replies = model.complete(["a"] * 1000, temperature=2, top_p=0.7, max_tokens=1)
    counts = Counter(reply.text or "<end>" for reply in replies)
    assert set(counts) == set(nucleus)
    for word, chance in nucleus.items():
        assert counts[word] / 1000 == pytest.approx(chance / sum(nucleus.values()), abs=0.05)


def test_a_sample_depends_on_its_number_and_not_on_its_batch(folder):
    model, state = connect(f"hf/{folder}", device="cpu", cache=False), torch.get_rng_state()
    options = {"temperature": 1.5, "max_tokens": 8}
    together = model.complete(["a", "b c d", "a", "a"], **options)
    alone = [model.complete(["a"], sample=sample, **options)[0] for sample in range(3)]
    assert alone == [together[0], *together[2:]]
    assert len({reply.text for reply in alone}) > 1
    assert torch.equal(state, torch.get_rng_state())


def test_the_context_and_the_budget_are_kept(folder):
    model = connect(f"hf/{folder}", device="cpu", max_calls=2)
    with pytest.warns(PostprintWarning, match="prompt_too_long"):
        too_long, tight = model.complete(["a " * 30, "b " * 20])
    assert too_long.finish_reason == "prompt_too_long"
    assert tight.prompt_tokens + tight.completion_tokens <= 24
    with pytest.raises(BudgetSpentError):
        model.complete(["c", "d"])
    assert model.calls == 2


def test_a_template_without_a_system_role_gets_it_from_the_user(folder):
    model = connect(f"hf/{folder}", device="cpu", cache=False)
    split = [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]
    assert model.complete([split]) == model.complete(["a b"])


def test_a_model_without_a_chat_template_is_refused(folder, tmp_path):
    plain = shutil.copytree(folder, tmp_path / "plain", ignore=shutil.ignore_patterns("*.jinja"))
    with pytest.raises(InputError, match="not a chat model"):
        connect(f"hf/{plain}")


@pytest.mark.hub_model(CHAT_MODEL)
def test_a_real_model_answers_and_is_cached():
    model = connect(f"hf/{CHAT_MODEL}", device="cpu")
    [reply] = model.complete(["What is the capital of France?"], max_tokens=100)
    assert "Paris" in reply.text
    assert reply.complete
    assert model.complete(["What is the capital of France?"], max_tokens=100)[0].cached
    schema = object_schema(legs={"type": "integer", "minimum": 1, "maximum": 9})
    questions = ["Write a poem.", "How many legs has a dog?"]
    values = model.complete_json(questions, schema=schema, attempts=1, temperature=1.0)
    assert [value["legs"] in range(1, 10) for value in values] == [True, True]


@pytest.mark.parametrize("is_opened", [False, True])
def test_a_schema_binds_only_once_the_reasoning_has_ended(is_opened):
    from postprint.llm.grammar import Grammars

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    bytewise = tokenizers.Tokenizer(
        tokenizers.models.BPE({x: i for i, x in enumerate(alphabet)}, [])
    )
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bytewise, eos_token="<end>")
    tokenizer.add_tokens(["<think>", "</think>"])
    grammars = Grammars("toy", tokenizer, [tokenizer.eos_token_id])
    constrain = grammars.constraint(object_schema(n={"const": 7}), [is_opened])
    thought = "hm</think>" if is_opened else "<think>hm</think>"
    written = [0]
    for wanted in tokenizer.encode(thought + "x" * 9):
        scores = torch.zeros(1, len(tokenizer) + 5)  # a model's table is often padded
        scores[0, wanted] = 1
        written.append(int(constrain(torch.tensor([written]), scores).argmax()))
    assert tokenizer.decode(written[1:]) == thought + '{"n": 7}<end>'


def test_reasoning_that_the_template_opens_is_no_answer(folder, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    words = tokenizers.models.WordLevel({w: i for i, w in enumerate([*WORDS[:-1], "<think>"])})
    tokenizer.backend_tokenizer.model, tokenizer.chat_template = words, TEMPLATE + " <think>"
    tokenizer.save_pretrained(shutil.copytree(folder, tmp_path / "thinker"))
    replies = connect(f"hf/{tmp_path}/thinker", device="cpu").complete(list("abcdef"))
    assert {(reply.text, reply.complete) for reply in replies} == {("", False)}
    assert any(reply.reasoning for reply in replies)
