import inspect

import numpy as np
import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoTokenizer, MixtralConfig, MixtralForCausalLM
from trl import DPOConfig, DPOTrainer
from trl.trainer import utils

from postprint import InputError, PostprintWarning, UnavailableError
from postprint.alignment.turdpo import Calibrator, TURDPOConfig, TURDPOTrainer, annotate
from postprint.alignment.turdpo.api.config import _NEUTRAL

OFF = {"tur_gamma": 0, "tur_weighting": False}
MOVING = {"sync_ref_model": True, "ref_model_sync_steps": 1, "ref_model_mixup_alpha": 0.3}


@pytest.fixture
def build(tiny_model, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(DPOTrainer, "_send_telemetry", lambda self: None)

    def build(kind=TURDPOTrainer, data=rows, *, lora=False, model=tiny_model, **options):
        usual = {"max_steps": 3, "per_device_train_batch_size": 2, "learning_rate": 0.01}
        usual |= {"save_strategy": "no", "logging_steps": 1, "disable_tqdm": True}
        is_plain = not any(name.startswith("tur_") for name in options)
        config = DPOConfig if is_plain else TURDPOConfig
        return kind(
            model,
            args=config(str(tmp_path), use_cpu=True, bf16=False, **usual | options),
            train_dataset=Dataset.from_list(data) if isinstance(data, list) else data,
            peft_config=LoraConfig(r=2, task_type="CAUSAL_LM") if lora else None,
        )

    return build


def trained(trainer, **options):
    trainer.train(**options)
    return torch.nn.utils.parameters_to_vector(trainer.model.parameters()).detach()


def reformat(row, chat, implicit):
    if chat:
        roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
        row = {key: [{"role": roles[key], "content": text}] for key, text in row.items()}
    return {key: row["prompt"] + row[key] for key in ("chosen", "rejected")} if implicit else row


@pytest.mark.parametrize(
    ("chat", "implicit", "options"),
    [
        (False, False, {}),
        (False, True, {"lora": True}),
        (True, False, {"gradient_accumulation_steps": 2}),
        (True, True, {"precompute_ref_log_probs": True}),
        (False, False, {"lora": True, "precompute_ref_log_probs": True}),
        (False, False, {**MOVING, "remove_unused_columns": False}),
    ],
)
def test_with_the_terms_off_it_is_dpo(build, rows, chat, implicit, options):
    data = [reformat(row, chat, implicit) for row in rows]
    theirs = build(DPOTrainer, data, **options)
    expected = trained(theirs)
    ours = build(TURDPOTrainer, data, **options, **OFF)
    torch.testing.assert_close(trained(ours), expected, atol=1e-6, rtol=0)
    assert ours.state.log_history[2] == pytest.approx(theirs.state.log_history[2])
    assert ours.state.log_history[2]["rewards/margins"] != 0


def test_a_mixture_of_experts_keeps_its_balancing_loss(build, tiny_model, tmp_path):
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 1024}
    config = MixtralConfig(**shape, num_attention_heads=2, num_key_value_heads=2)
    MixtralForCausalLM(config).save_pretrained(tmp_path / "experts")
    AutoTokenizer.from_pretrained(tiny_model).save_pretrained(tmp_path / "experts")
    options = {"model": str(tmp_path / "experts"), "max_steps": 1, "router_aux_loss_coef": 0.5}
    loss = build(**options, **OFF).train().training_loss
    assert loss == pytest.approx(build(DPOTrainer, **options).train().training_loss)
    assert loss > 1


@pytest.mark.parametrize(("shaping", "sign"), [("target", -1), ("paper", 1)])
def test_the_first_loss_follows_from_the_given_columns(build, rows, shaping, sign):
    generator = np.random.default_rng(0)
    signals, given = generator.uniform(size=(12, 2, 3)), generator.uniform(0, 2, size=12)
    signals[:, 0, :2] += 1
    names = [f"{side}_{name}" for side in ("chosen", "rejected") for name in ("sem", "topo", "unc")]
    data = [
        row | dict(zip(names, values.flat, strict=True)) | {"weight": weight}
        for row, values, weight in zip(rows, signals, given, strict=True)
    ]
    options = {"tur_shaping": shaping, "tur_calibrate": False, "tur_gamma": 2, "tur_lambda": 0.1}
    trainer = build(data=data, max_steps=1, per_device_train_batch_size=12, **options)
    margins = sign * 2 * (signals[:, 0] - signals[:, 1]) @ [0.6, 0.4, -0.1]
    weights = given * np.minimum(1.2 / (1 + signals[..., 2].mean(axis=1)), 1)
    expected = np.mean(weights * np.log1p(np.exp(-margins)))
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-5)


def test_changing_the_class_name_alone_turns_the_terms_on(build):
    ours = trained(build(remove_unused_columns=True))
    assert (ours - trained(build(DPOTrainer))).abs().max() > 1e-3


def test_the_fast_head_scores_fewer_positions_to_the_same_effect(build, monkeypatch):
    positions, apply = [], utils._ChunkedLogProbFunction.apply

    def counting(hidden, *others):
        positions.append(len(hidden))
        return apply(hidden, *others)

    monkeypatch.setattr(utils._ChunkedLogProbFunction, "apply", counting)
    fast, plain = (trained(build(tur_fast_head=on, optim="sgd")) for on in (True, False))
    torch.testing.assert_close(fast, plain, atol=1e-6, rtol=1e-4)
    assert all(few < 0.8 * every for few, every in zip(positions[:6], positions[6:], strict=True))


@pytest.mark.parametrize("options", [{"lora": True}, MOVING], ids=["lora", "moving"])
def test_resuming_equals_an_unbroken_run(build, tmp_path, options):
    options = {**options, "max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    whole = trained(build(**options))
    resumed = trained(build(**options), resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    torch.testing.assert_close(resumed, whole, atol=1e-6, rtol=0)


@pytest.mark.parametrize("precompute", [False, True])
def test_evaluation_annotates_and_keeps_the_training_calibrator(build, rows, tmp_path, precompute):
    trainer = build(lora=True, precompute_ref_log_probs=precompute)
    flipped = [{**row, "chosen": row["rejected"], "rejected": row["chosen"]} for row in rows[:5]]
    with pytest.warns(PostprintWarning, match="weak_signals"):
        columns = annotate(flipped).to_pandas().iloc[:, 3:].to_numpy().reshape(5, 2, 3)
    gaps = trainer.calibrator.reward(columns) @ [1, -1]
    scores = trainer.evaluate(Dataset.from_list(flipped))
    assert scores["eval_loss"] == pytest.approx(np.log1p(np.exp(gaps)).mean(), rel=1e-4)
    assert (scores["eval_accuracy"], scores["eval_ece"]) == (0.5, 0)  # the reward is not added

    trainer.train()
    scores = trainer.evaluate({"clean": rows[:5], "flipped": flipped})
    assert scores["eval_clean_accuracy"] == pytest.approx(1 - scores["eval_flipped_accuracy"])
    trainer.save_model()
    assert Calibrator.load(tmp_path / "turdpo.json") == trainer.calibrator != Calibrator()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss_type": "ipo"}, "loss_type"),
        ({"loss_weights": [2.0]}, "loss_weights"),
        ({"label_smoothing": 0.1}, "label_smoothing"),
        ({"ld_alpha": 0.0}, "ld_alpha"),
        ({"use_weighting": True}, "use_weighting"),
        ({"f_divergence_type": "js_divergence"}, "f_divergence_type"),
        ({"f_alpha_divergence_coef": 0.3}, "f_alpha_divergence_coef"),
        ({"discopop_tau": 0.1}, "discopop_tau"),
        ({"label_smoothing_factor": 0.1}, "label_smoothing_factor"),
        ({"padding_free": True}, "padding_free"),
        ({"data": [{"prompt": "Q", "chosen": "a", "rejected": "b", "weight": 0}]}, "weight is 0"),
        ({"data": ({"chosen": "2 + 2 = 4", "rejected": "2 + 2 = 5", "id": 2**63},)}, "hashed id"),
        ({"sync_ref_model": True, "lora": True}, "LoRA does not keep"),
        ({"sync_ref_model": True, "precompute_ref_log_probs": True}, "stale"),
        ({"tur_mix": 1.5}, "tur_mix"),
        ({"tur_lambda": float("nan")}, "tur_lambda"),
        ({"tur_shaping": "papers"}, 'Did you mean "paper"'),
        ({"data": [{"chosen": "a", "rejected": "b", "image": None}]}, "images"),
        ({"data": Dataset.from_list([{"chosen": "a"}]).to_iterable_dataset()}, "stream"),
    ],
)
def test_what_cannot_work_is_refused_before_the_model_is_loaded(build, options, message):
    with pytest.raises(InputError, match=message):
        build(model="/no/such/model", **options)


def test_pairs_that_max_length_would_empty_are_counted(build, rows):
    with pytest.warns(PostprintWarning, match="prompts_too_long"):
        trainer = build(data=[*rows, {**rows[0], "prompt": "word " * 200}], max_length=150)
    assert trainer.dropped["too_long"] == 1
    with pytest.raises(InputError, match="every pair"):
        build(max_length=3)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (DPOTrainer, "compute_ref_log_probs"),
        (utils, "_use_triton"),
        (utils, "_CHUNKED_LOGPROB_CHUNK_SIZE"),
    ],
)
def test_a_trl_without_a_hook_is_refused(build, monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(UnavailableError, match=f"lacks {name}"):
        build(model="/no/such/model", tur_fast_head=True)


@pytest.mark.parametrize("failing", ["model", "ref_model"])
def test_an_interrupted_pass_leaves_trl_as_it_was(build, failing):
    def state():
        return utils._use_triton, utils._CHUNKED_LOGPROB_CHUNK_SIZE, trainer.precompute_ref_logps

    def interrupt(*_):
        assert state() != before
        raise KeyboardInterrupt

    trainer = build(tur_fast_head=True)
    before = state()
    getattr(trainer, failing).register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert state() == before


def test_each_option_of_trl_is_known_to_work_or_is_refused():
    honored = """learning_rate model_init_kwargs trust_remote_code router_aux_loss_coef beta
        disable_dropout dataset_num_proc max_length truncation_mode pad_to_multiple_of pad_token
        precompute_ref_log_probs precompute_ref_batch_size activation_offloading sync_ref_model
        ref_model_mixup_alpha ref_model_sync_steps"""
    assert set(inspect.get_annotations(DPOConfig)) - set(_NEUTRAL) == set(honored.split())


@pytest.mark.filterwarnings("ignore:`return_outputs=True`:FutureWarning")
def test_the_users_own_metrics_are_not_overwritten(build, rows):
    trainer = build()
    trainer.compute_metrics = lambda predictions: {"accuracy": 0.123}
    scores = trainer.evaluate(rows[:2])
    assert (scores["eval_accuracy"], scores["eval_ece"]) == (0.123, 0)


def test_an_evaluation_of_no_batch_gives_no_scores(build, rows):
    assert "eval_accuracy" not in build(dataloader_drop_last=True).evaluate(rows[:2])
