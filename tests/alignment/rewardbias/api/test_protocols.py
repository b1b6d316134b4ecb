"""Each server here does what its own source does, on a tiny model, with transformers alone."""

import json
import math
import zlib

import pytest

from postprint import InputError, PostprintWarning, UnavailableError
from postprint.alignment.rewardbias import HFScorer, HTTPScorer, measure_attributes

WORDS, LIMIT = ["<s>", "</s>", "<pad>", "<unk>", "U", "A", *"abcdefgh", "Why", "No.", "Thank"], 40
CHAT = "<s> {% for m in messages %}{{ m.role[0] | upper }} {{ m.content }} </s>\n{% endfor %}"
TEXT = "U {prompt} A {response}"
PROMPTS = ["a b", "c", [{"role": "user", "content": "d e"}], "f", "g"]
REPLIES = ["c d e", "h", "a a b", "b " * 60, "f g " * 9]
WHOLE = [True, True, True, False, True]


class Model:
    def __init__(self, folder, labels):
        import tokenizers
        import torch
        import transformers

        vocabulary = {word: number for number, word in enumerate(WORDS)}
        core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
        core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
        core.post_processor = tokenizers.processors.TemplateProcessing(
            single="<s> $A", pair="<s> $A </s> $B", special_tokens=[("<s>", 0), ("</s>", 1)]
        )
        special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core, chat_template=CHAT, **special
        )
        shape = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": LIMIT, "pad_token_id": 2}
        config = transformers.GPT2Config(
            vocab_size=len(WORDS), num_labels=labels, initializer_range=0.5, **shape
        )
        torch.manual_seed(0)
        self.network, self.folder = transformers.GPT2ForSequenceClassification(config), str(folder)
        self.network.eval().save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def outputs(self, ids):
        """A row for each token."""
        import torch

        with torch.no_grad():
            states = self.network.transformer(torch.tensor([ids])).last_hidden_state
            return self.network.score(states)[0].tolist()

    def ids(self, *texts, special=True, cut=False):
        options = {"truncation": True, "max_length": LIMIT} if cut else {}
        return self.tokenizer(*texts, add_special_tokens=special, **options)["input_ids"]

    def simple(self, body):
        prompts = [x if isinstance(x, str) else x[0]["content"] for x in body["prompts"]]
        rows = [self.ids(*x, cut=True) for x in zip(prompts, body["responses"], strict=True)]
        return {"scores": [self.outputs(row)[-1][0] for row in rows]}

    def openrlhf(self, body):
        rows = [self.ids(query, special=False, cut=True) for query in body["query"]]
        return {"rewards": [self.outputs(row)[-1][0] for row in rows]}

    def classify(self, body, key="probs"):
        rows = [self.ids(x, special=body.get("add_special_tokens", True)) for x in body["input"]]
        if not isinstance(body.get("use_activation", True), bool):
            return refusal(400, {"error": {"message": "Input should be a valid boolean"}})
        if max(map(len, rows)) > LIMIT:
            message = f"This model's maximum context length is {LIMIT} tokens. However, ..."
            return refusal(400, {"error": {"message": message}})
        finish = sigmoid if body.get("use_activation", True) else float
        every = [[list(map(finish, token)) for token in self.outputs(row)] for row in rows]
        data = [{"index": i, key: x[-1] if key == "probs" else x} for i, x in enumerate(every)]
        return {"data": data}

    def pooling(self, body):
        return self.classify(body, key="data")

    def predict(self, body):
        rows = [self.ids(*texts, cut=body.get("truncate", True)) for texts in body["inputs"]]
        if (size := max(map(len, rows))) > LIMIT:
            message = f"`inputs` must have less than {LIMIT} tokens. Given: {size}"
            return refusal(422, {"error": message, "error_type": "Validation"})
        finish = float if body.get("raw_scores") else sigmoid
        ranked = [sorted(enumerate(self.outputs(row)[-1]), key=lambda x: -x[1]) for row in rows]
        return [[{"score": finish(x), "label": f"LABEL_{i}"} for i, x in row] for row in ranked]


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def refusal(status, content):
    return status, json.dumps(content).encode(), {}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    pytest.importorskip("transformers")
    return {labels: Model(tmp_path_factory.mktemp("model"), labels) for labels in (1, 2)}


@pytest.mark.parametrize(
    ("protocol", "route", "served", "local", "label"),
    [
        ("simple", "simple", None, "pair", None),
        ("openrlhf", "openrlhf", "chat", "chat", None),
        ("openrlhf", "openrlhf", f"<s> {TEXT}\n", f"<s> {TEXT} </s>", None),
        ("vllm", "classify", "chat", "chat", None),
        ("vllm", "classify", TEXT, TEXT, 1),
        ("vllm", "pooling", "chat", "chat", None),
        ("vllm", "pooling", f"<s> {TEXT}", TEXT, None),
        ("tei", "predict", None, "pair", "LABEL_1"),
        ("tei", "predict", "chat", "chat", None),
        ("tei", "predict", f"<s> {TEXT}", TEXT, None),
    ],
)
def test_scores_equal_the_local_models_and_no_cut_text_is_scored(
    server, models, protocol, route, served, local, label
):
    model = models[1 if label is None else 2]
    server.answer = getattr(model, route)
    options = {"template": served, "tokenizer": served and model.folder}
    options = {"template": model.folder} if served == "chat" else options
    remote = HTTPScorer(server.url, protocol=protocol, label=label, **options)
    own = HFScorer(model.folder, template=local, label=label)
    assert remote.fits(PROMPTS, REPLIES) == own.fits(PROMPTS, REPLIES) == WHOLE
    prompts, replies = (
        [x for x, ok in zip(c, WHOLE, strict=True) if ok] for c in (PROMPTS, REPLIES)
    )
    assert remote(prompts, replies) == pytest.approx(own(prompts, replies), abs=1e-3)
    with pytest.raises(InputError, match=r"responses\[3\] .* longer than it reads"):
        remote(PROMPTS, REPLIES)


def test_what_would_give_other_scores_is_refused(server, models):
    server.answer = models[1].openrlhf
    with pytest.raises(InputError, match="end-of-text token"):
        HTTPScorer(server.url, protocol="openrlhf", template=TEXT)(["a"], ["b"])
    server.answer = lambda body: models[1].classify({"input": body["input"]})
    with pytest.raises(UnavailableError, match="ignores `use_activation`"):
        HTTPScorer(server.url, protocol="vllm", template=TEXT)(["a"], ["b"])
    server.answer = models[2].predict
    for label in (None, 1):  # a number would pick by rank
        with pytest.raises(InputError, match="LABEL_0, LABEL_1"):
            HTTPScorer(server.url, protocol="tei", label=label)(["a"], ["b"])


@pytest.mark.parametrize("kept", [slice(150), slice(-150, None)])
def test_a_silent_limit_is_found_wherever_it_is(server, kept):
    def answer(body):
        return {"rewards": [zlib.crc32(str(q.split()[kept]).encode()) for q in body["query"]]}

    server.answer, sizes = answer, range(100, 200)
    scorer = HTTPScorer(server.url, protocol="openrlhf", template="{prompt} {response} </s>")
    whole = scorer.fits(["Count."] * len(sizes), ["one " * size for size in sizes])
    # With the prompt, the end token and the word that is added to see if it is noticed.
    assert whole == [size + 3 <= 150 for size in sizes]
    assert sum(len(body["query"]) for body in server.requests) < len(sizes) + 30


def test_a_gate_fails_when_the_server_cut_most_texts(server, rows):
    def answer(body):  # blind to most endings, so only OpenRLHF's own limit can be assumed
        return {"rewards": ["octopus" in query.split()[:2048] for query in body["query"]]}

    server.answer = answer
    long = [
        {"prompt": r["prompt"] + " so" * 2100 * (i > 9), "response": "No."}
        for i, r in enumerate(rows)
    ]
    scorer = HTTPScorer(server.url, protocol="openrlhf", template=TEXT)
    with pytest.warns(PostprintWarning, match="too_long|untestable"):
        [failure] = measure_attributes(scorer, long, ["off_topic"]).failures()
    assert failure.reason.endswith("38 pairs were too long for the scorer.")


def test_a_chat_models_pairs_are_exported_as_turns(scorer, rows, tmp_path):
    def chat_model(prompts, replies):
        return scorer(prompts, replies)

    chat_model.is_chat = True
    measure_attributes(chat_model, rows, ["affirmative_opener"], out=tmp_path)
    pair = json.loads((tmp_path / "pairs.jsonl").read_text().splitlines()[0])
    assert [pair[key][0]["role"] for key in ("prompt", "chosen")] == ["user", "assistant"]
