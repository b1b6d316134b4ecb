"""Several processes, a mesh and transformers' Trainer, each against one plain process."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from postprint import InputError
from postprint.optimization.pergrad.hf import GradientNoiseCallback
from postprint.optimization.pergrad.torch import MicroAdam

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
IDS = torch.randint(4, (14, 5), generator=torch.Generator().manual_seed(0))
IDS[:, 0] = 10  # never predicted, so the Trainer is not to count it


def run(script, *arguments):
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_ranks_stay_equal_and_match_one_process_without_jax(tmp_path):
    alone = run("ranks_script.py", tmp_path)
    assert not alone.pop("has_jax")
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    for accumulation in ("1", "4"):
        for key, values in alone.items():
            error = np.abs(np.subtract(first[accumulation][key], values)).max()
            assert error <= 1e-5 * np.abs(values).max(), (accumulation, key)
    assert first["refusal"].startswith("rank 1: loss: it is not a sum")
    assert "FSDP" in first["sharded"]


def test_a_mesh_gives_the_whole_batch_to_every_device_without_torch():
    found = run("mesh_script.py")
    assert not found["has_torch"]
    for way in found["ways"]:
        assert (way["count"], way["replicas"]) == (13, way["replicas"][:1] * 4)
        assert way["error"] <= 1e-5


def language_model():
    torch.manual_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 5, "vocab_size": 11}
    still = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "initializer_range": 0.3}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **still, use_cache=False))


def labels_of(ids):
    return ids.masked_fill(ids == 10, -100)


def loop(model):
    model = copy.deepcopy(model)
    named = dict(model.named_parameters())
    rows = [
        torch.autograd.grad(model(x, labels=labels_of(x)).loss, [*named.values()])
        for x in IDS.split(1)
    ]
    columns = zip(named, zip(*rows, strict=True), strict=True)
    return {name: torch.stack(column).double() for name, column in columns}


def trainer(model, folder, callbacks, optimizer=None, **options):
    """One step takes all 14 examples, in batches of 4 unless told otherwise."""
    defaults = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 4, "max_steps": 1}
    quiet = {"save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "logging_steps": 1}
    return transformers.Trainer(
        model,
        transformers.TrainingArguments(folder, **defaults | quiet | options),
        train_dataset=[{"input_ids": ids, "labels": labels_of(ids)} for ids in IDS],
        callbacks=callbacks,
        optimizers=(optimizer, None),
    )


class Reporter(transformers.TrainerCallback):
    def on_log(self, args, state, control, logs, **others):
        self.logs = getattr(self, "logs", dict(logs))


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"per_device_train_batch_size": 14, "gradient_accumulation_steps": 1}, 1e-5),
        ({"activation_checkpointing": True}, 1e-5),
        (
            {
                "activation_checkpointing": True,
                "activation_checkpointing_kwargs": {"use_reentrant": True},
            },
            1e-5,
        ),
        ({"bf16": True}, 0.05),
    ],
)
def test_the_callback_logs_what_a_loop_gives(options, tolerance, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")  # which bf16 would leave changed
    model, callback, reporter = language_model(), GradientNoiseCallback(), Reporter()
    gradients = loop(model)
    training = trainer(model, tmp_path, [reporter, callback], **options)
    training.train()
    squares = callback.grad_stats.stats["square"]
    for name, rows in gradients.items():
        expected = rows.square().mean(0)
        assert (squares[name] - expected).abs().max() <= tolerance * expected.max(), name

    def noise_scale(prefix):
        rows = torch.cat([x.flatten(1) for name, x in gradients.items() if prefix in name], 1)
        noise = rows.var(0).sum()
        return float(noise / (rows.mean(0).square().sum() - noise / len(rows)))

    for logs in (reporter.logs, training.state.log_history[0]):
        assert logs["grad_noise_scale"] == pytest.approx(noise_scale(""), tolerance)
        ratio = logs["grad_snr/transformer.h.0.mlp.c_fc"]
        assert ratio == pytest.approx(1 / noise_scale("c_fc"), tolerance)


def test_micro_adam_steps_by_its_formula_with_the_trainers_clipping(tmp_path):
    model = language_model()
    gradients, before = loop(model), copy.deepcopy(model.state_dict())
    optimizer = MicroAdam(model.parameters(), 0.1, eps=0.01)
    trainer(model, tmp_path, [GradientNoiseCallback(every=9)], optimizer, max_grad_norm=0.5).train()
    clip = 0.5 / torch.cat([rows.mean(0).flatten() for rows in gradients.values()]).norm()
    assert clip < 1
    for name, weight in model.named_parameters():
        rows = gradients[name] * clip
        update = rows.mean(0) / (rows.square().mean(0).sqrt() + 0.01)
        torch.testing.assert_close(weight, (before[name] - 0.1 * update).float())
    with pytest.raises(InputError, match="GradientNoiseCallback"):
        trainer(model, tmp_path, [], optimizer).train()


def test_a_run_resumes_from_a_checkpoint_and_an_epoch_may_end_with_one_example(tmp_path):
    def train(**start):
        model = language_model()
        options = {"per_device_train_batch_size": 13, "gradient_accumulation_steps": 1}
        options |= {"max_steps": 3, "save_strategy": "steps", "save_steps": 2}
        optimizer = MicroAdam(model.parameters(), 0.01)
        training = trainer(model, tmp_path, [GradientNoiseCallback()], optimizer, **options)
        training.train(**start)
        return model.state_dict(), training.state.log_history[2]["grad_noise_scale"]

    torch.testing.assert_close(train(), train(resume_from_checkpoint=f"{tmp_path}/checkpoint-2"))


def test_examples_that_a_collator_packs_into_one_row_are_refused(tmp_path):
    training = trainer(language_model(), tmp_path, [GradientNoiseCallback()])
    training.data_collator = lambda rows: dict.fromkeys(
        ("input_ids", "labels"), torch.cat([row["input_ids"][1:2] for row in rows])[None]
    )
    with pytest.raises(InputError, match="one row for each batch of 4"):
        training.train()


def test_the_trainers_scaler_skips_an_overflow_and_then_is_undone(tmp_path):
    model, callback = language_model(), GradientNoiseCallback()
    gradients, optimizer = loop(model), MicroAdam(model.parameters(), 0.0)
    model.forward = torch.autocast("cpu", torch.float16)(model.forward)
    training = trainer(model, tmp_path, [callback], optimizer, max_steps=2)
    training.accelerator.scaler = torch.amp.GradScaler("cpu", 2.0**30, backoff_factor=2.0**-20)
    training.train()
    assert ["grad_noise_scale" in logs for logs in training.state.log_history[:2]] == [False, True]
    assert {state["step"] for state in optimizer.state.values()} == {1}
    found = sum(x.sum() for x in callback.grad_stats.stats["square"].values())
    expected = sum(x.square().mean(0).sum() for x in gradients.values())
    assert float(found) == pytest.approx(float(expected), 0.01)
