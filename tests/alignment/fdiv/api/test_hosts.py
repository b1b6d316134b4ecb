import json
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import load_dataset
from transformers import (
    GPT2Tokenizer,
    LlamaConfig,
    LlamaForCausalLM,
    LlamaForSequenceClassification,
)
from trl import DPOConfig, DPOTrainer

from postprint.alignment.fdiv import OnlineRLHF, optimal_policy
from postprint.alignment.fdiv.algorithm.divergences import form_of
from postprint.alignment.fdiv.algorithm.objective import Objective
from postprint.alignment.fdiv.api.exports import dpo_config
from postprint.models.rewards import HFScorer

TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}:\n{{ turn.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")


@pytest.fixture(scope="module")
def models(tmp_path_factory, rows):
    """Folders of a random language model and a random reward model."""
    texts = [text for row in rows for text in row["candidates"]]
    tokenizer = GPT2Tokenizer().train_new_from_iterator(texts, 300, show_progress=False)
    tokenizer.add_tokens([chr(0x10A), *"?:QUuseriantom0123456789"])
    tokenizer.chat_template, tokenizer.pad_token = TEMPLATE, tokenizer.eos_token
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_labels": 1}
    ends = dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
    shape = LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes, **ends)
    folders = [tmp_path_factory.mktemp("model") for _ in range(2)]
    torch.manual_seed(0)
    for kind, folder in zip(
        (LlamaForCausalLM, LlamaForSequenceClassification), folders, strict=True
    ):
        kind(shape).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return [str(folder) for folder in folders]


@pytest.mark.parametrize("is_chat", [False, True])
def test_the_export_trains_in_trl(is_chat, postprint, rows, write_pool, models, tmp_path):
    first = rows[0] | {"prompt": [{"role": "user", "content": "Tea?"}]} if is_chat else rows[0]
    state = ["--state", "team.fdiv", "--divergence", "chi2", "--json"]
    pool = write_pool([first, *rows[1:4]])
    postprint("fdiv", "run", pool, "--labeler", "rewards", "--rounds", 12, *state)
    config = postprint("fdiv", "export", "--out", "pairs.jsonl", *state).json["dpo_config"]
    pairs = load_dataset("json", data_files="pairs.jsonl", split="train", cache_dir="cache")
    assert pairs.to_list() == OnlineRLHF.load("team.fdiv").to_dataset().to_list()
    assert isinstance(pairs[0]["chosen"], list) == is_chat
    quiet = {"use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no"}
    arguments = DPOConfig(str(tmp_path), max_steps=1, learning_rate=0.01, **quiet, **config)
    trainer = DPOTrainer(models[0], args=arguments, train_dataset=pairs)
    before = trainer.model.lm_head.weight.detach().clone()
    assert trainer.train().training_loss == pytest.approx(np.log(2), abs=1e-3)
    assert not torch.equal(before, trainer.model.lm_head.weight)


@pytest.mark.parametrize("name", ["reverse_kl", "forward_kl", "js", "alpha", "chi2"])
def test_trls_implicit_reward_of_our_policy_is_the_reward(name):
    config = dpo_config(Objective(form_of(name, 0.3), 1.5))
    ratios = 2 * optimal_policy([0.7, 0], divergence=name, alpha=0.3, eta=1.5)
    power = config.get("f_alpha_divergence_coef", 0) - 1
    scores = {
        "reverse_kl": np.log(ratios),
        "forward_kl": 1 - 1 / ratios,
        "js_divergence": np.log(2 * ratios / (1 + ratios)),
        "alpha_divergence": (ratios**power - 1) / power,
    }[config["f_divergence_type"]]
    assert config["beta"] * (scores[0] - scores[1]) == pytest.approx(0.7)
    assert dpo_config(Objective(form_of("jeffreys"), 1.0)) is None


def test_a_reward_model_labels_and_an_encoder_embeds(postprint, pool, models):
    state = ["--state", "team.fdiv"]
    options = ["--labeler", f"rm:{models[1]}", "--encoder", models[0], "--rounds", 15]
    assert postprint("fdiv", "run", pool, *state, *options, "--json").json["labels"] == 15
    postprint("fdiv", "export", *state, "--out", "pairs.jsonl")
    scorer = HFScorer(models[1])
    for pair in map(json.loads, Path("pairs.jsonl").read_text().splitlines()):
        better, worse = scorer([pair["prompt"]] * 2, [pair["chosen"], pair["rejected"]])
        assert better > worse
    options = ["--model", f"hf/{models[0]}", "-n", 3, "--max-new-tokens", 400, "--json"]
    result = postprint("fdiv", "sample", "tea", *state, *options).json
    assert result["response"] in result["candidates"]
    assert len(set(result["policy"])) == len(result["candidates"]) > 1


def test_a_reference_model_gives_its_own_log_probabilities(rows, models):
    session = OnlineRLHF(rows[:2], ref_model=models[0], ref_normalize="length")
    model, tokenizer = (x.from_pretrained(models[0]) for x in (LlamaForCausalLM, GPT2Tokenizer))
    start = tokenizer.encode(f"user:\ntea{tokenizer.eos_token}assistant:\n")
    replies, losses = ["rain", "door lamp please"], []
    for reply in replies:
        tokens = tokenizer.encode(reply + tokenizer.eos_token)
        labels = torch.tensor([[-100] * len(start) + tokens])
        losses.append(model(torch.tensor([start + tokens]), labels=labels).loss.item())
    expected = torch.tensor(losses).neg().softmax(0)
    np.testing.assert_allclose(session.policy("tea", replies), expected, atol=1e-5)
