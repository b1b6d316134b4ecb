import pytest

from postprint import InputError
from postprint.models.rewards import HFScorer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["<s>", "</s>", "<pad>", "<unk>", "user", "assistant", *"abcdefgh"]
PROMPTS = ["a b", "c", "d e f g h a b", "a", "b b"]
REPLIES = ["c d e f g h a b c", "a </s>", "h", "b c d e f g h a b", "a <s>"]
TEMPLATE = "<s> {% for m in messages %}{{ m.role }} {{ m.content }} </s> {% endfor %}"
SHAPE = {"vocab_size": len(WORDS), "num_hidden_layers": 1, "num_attention_heads": 2}
SHAPE |= {"hidden_size": 16, "initializer_range": 0.5}


def make_tokenizer(pad="<pad>", side="right", template=None):
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A </s> $B:1", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token=pad,
        padding_side=side,
        chat_template=template,
    )


def save(folder, kind="gpt2", labels=1, **settings):
    tokenizer = make_tokenizer(**settings)
    own = {"d_head": 8, "d_inner": 16} if kind == "xlnet" else {"max_position_embeddings": 32}
    own |= {"intermediate_size": 16} if kind == "bert" else {}
    config = transformers.AutoConfig.for_model(
        kind, **SHAPE, **own, num_labels=labels, pad_token_id=tokenizer.pad_token_id
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].tolist()


@pytest.mark.parametrize(
    ("kind", "pad", "side"),
    [
        ("gpt2", "<pad>", "left"),
        ("gpt2", "</s>", "right"),
        ("gpt2", None, "right"),
        ("bert", "<pad>", "left"),
        ("xlnet", "<pad>", "left"),  # reads the last position, so it cannot be padded on the right
    ],
)
def test_batched_scores_equal_single_ones(tmp_path, kind, pad, side):
    model, tokenizer = save(tmp_path, kind, pad=pad, side=side)
    pairs = zip(PROMPTS, REPLIES, strict=True)
    expected = [logits(model, tokenizer(*pair)["input_ids"])[0] for pair in pairs]
    assert len({round(score, 3) for score in expected}) == len(expected)
    for size in (1, 8):
        scorer = HFScorer(tmp_path, batch_size=size)
        assert scorer(PROMPTS, REPLIES) == pytest.approx(expected, abs=1e-4)
    assert scorer._can_pad == (kind != "xlnet")


def test_a_model_from_trls_trainer_gets_its_chat_template_and_one_start_token(tmp_path):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    model, tokenizer = save(tmp_path / "base", template=TEMPLATE)
    turns = [[{"role": r, "content": c}] for r, c in [("user", "a b"), ("assistant", "c")]]
    row = {"prompt": turns[0], "chosen": turns[1], "rejected": [{**turns[1][0], "content": "d"}]}
    trainer = trl.RewardTrainer(
        model,
        args=trl.RewardConfig(str(tmp_path / "run"), use_cpu=True, bf16=False, report_to=[]),
        train_dataset=datasets.Dataset.from_list([row]),
        processing_class=tokenizer,
    )
    trainer.save_model(str(tmp_path / "saved"))
    ids = [
        WORDS.index(word) for word in ["<s>", "user", "a", "b", "</s>", "assistant", "c", "</s>"]
    ]
    assert ids in trainer.train_dataset[0].values()  # what TRL would train on
    scores = HFScorer(tmp_path / "saved")(["a b", turns[0]], ["c", "c"])
    assert scores == pytest.approx(logits(model.eval(), ids) * 2, abs=1e-4)


def test_the_same_tokens_are_scored_once(tmp_path):
    save(tmp_path)
    scorer, rows = HFScorer(tmp_path), []
    scorer._model.register_forward_hook(lambda _, __, output: rows.append(len(output.logits)))
    assert len({*scorer(["a"] * 2, ["b c", "b   c"]), *scorer(["a"], ["b c "])}) == 1
    assert rows == [1]


def test_several_labels_need_a_choice(tmp_path):
    model, tokenizer = save(tmp_path, labels=3)
    with pytest.raises(InputError, match="`label`: LABEL_0, LABEL_1, LABEL_2"):
        HFScorer(tmp_path)
    expected = logits(model, tokenizer("Q a A b")["input_ids"])[2:]
    for label in ("label_2", 2):
        scorer = HFScorer(tmp_path, label=label, template="Q {prompt} A {response}")
        assert scorer(["a"], ["b"]) == pytest.approx(expected, abs=1e-4)


def test_an_untrained_head_is_refused(tmp_path):
    model, _ = save(tmp_path)
    model.transformer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"no weights for score\.weight"):
        HFScorer(tmp_path)


def test_an_untrained_pooler_is_refused(tmp_path):
    model, _ = save(tmp_path, "bert")
    model.bert.pooler = None
    model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"no weights for bert\.pooler"):
        HFScorer(tmp_path)


def test_a_text_template_gets_one_start_token(tmp_path):
    model, _ = save(tmp_path)
    expected = logits(model, [WORDS.index(word) for word in ("<s>", "a", "b")])
    for template in ("{prompt} {response}", "<s> {prompt} {response}"):
        scores = HFScorer(tmp_path, template=template)(["a"], ["b"])
        assert scores == pytest.approx(expected, abs=1e-4)


def test_the_version_changes_with_the_weights(tmp_path):
    save(tmp_path)
    first, again = HFScorer(tmp_path).version, HFScorer(tmp_path).version
    save(tmp_path, "bert")
    assert first == again != HFScorer(tmp_path).version


def test_nothing_is_cut_silently(tmp_path):
    save(tmp_path)
    assert HFScorer(tmp_path).fits(["a"] * 2, ["b " * 29, "b " * 30]) == [True, False]
    with pytest.raises(InputError, match="13 tokens"):
        HFScorer(tmp_path, max_length=12)(["a"], ["b " * 10])


@pytest.mark.parametrize("template", ["chat", "{prompt}"])
def test_a_template_that_cannot_work_is_refused(tmp_path, template):
    save(tmp_path)
    with pytest.raises(InputError, match="template"):
        HFScorer(tmp_path, template=template)


def test_a_model_that_trl_trained_on_plain_texts_reads_them_as_it_did_then(tmp_path):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    model, tokenizer = save(tmp_path)
    pairs = datasets.Dataset.from_list([{"prompt": "a b", "chosen": " c ", "rejected": " d "}])
    settings = trl.RewardConfig(str(tmp_path), bf16=False, use_cpu=True, report_to=[])
    trainer = trl.RewardTrainer(model, settings, train_dataset=pairs, processing_class=tokenizer)
    trainer.save_model()
    expected = logits(model, trainer.train_dataset[0]["chosen_ids"])
    assert HFScorer(tmp_path)(["a b"], [" c "]) == pytest.approx(expected, abs=1e-5)
