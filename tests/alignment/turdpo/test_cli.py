import json
import signal
import subprocess
import sys

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from postprint.alignment.turdpo import Calibrator, TURDPOTrainer
from postprint.alignment.turdpo.algorithm import extractors
from postprint.llm import ScriptedModel


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def pairs(tmp_path, rows):
    return write(tmp_path / "pairs.jsonl", rows)


@pytest.fixture
def train(postprint, pairs, tiny_model, tmp_path):
    def run(*options, out="tuned", data=pairs, model=tiny_model):
        usual = ["--model", model, "--out", tmp_path / out, "--learning-rate", 0.01, "--json"]
        return postprint("turdpo", "train", data, *usual, "--device", "cpu", *options)

    return run


def test_annotate_lists_the_flipped_pair_and_draws_it(postprint, tmp_path):
    good = {"prompt": "3 pens at $4?", "chosen": "3 x 4 = 12", "rejected": "3 x 4 = 13\x1b[2J"}
    flipped = {**good, "chosen": good["rejected"], "rejected": good["chosen"]}
    data = write(tmp_path / "in.jsonl", [good, {**good, "chosen": ""}, good, flipped, good])
    command = ["turdpo", "annotate", data, "--out", tmp_path / "out.jsonl"]
    found = postprint(*command, "--json").json
    assert (found["pairs"], found["fallbacks"], found["signal_agreement"]) == (4, 0, 0.75)
    margin = pytest.approx(-0.6 * 0.36 - 0.4 * 0.4)
    assert found["suspect_pairs"] == [{"pair": 3, "place": f"{data}, line 4", "margin": margin}]
    assert found["weight_quantiles"]["median"] == 1

    shown = postprint(*command, "--plot", tmp_path / "graph.svg").out
    assert "Pair 3" in shown
    assert "contradicted" in shown
    assert "\x1b" not in shown
    assert "3 x 4 = 12" in (tmp_path / "graph.svg").read_text()
    assert "Pair 2" in postprint(*command, "--pair", 2).out
    assert postprint(*command, "--pair", 5).status == 2


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_annotated_conversations_read_back(postprint, tmp_path, rows, suffix):
    chats = [{**row, "prompt": [{"role": "user", "content": row["prompt"]}]} for row in rows]
    data, middle = write(tmp_path / "in.jsonl", chats), tmp_path / f"middle.{suffix}"
    for source, out in ((data, "direct.jsonl"), (data, middle), (middle, "again.jsonl")):
        assert postprint("turdpo", "annotate", source, "--out", tmp_path / out).status == 0
    assert (tmp_path / "again.jsonl").read_text() == (tmp_path / "direct.jsonl").read_text()


def test_fallbacks_are_counted(postprint, tmp_path, rows, monkeypatch):
    monkeypatch.setattr(extractors, "connect", lambda spec: ScriptedModel(lambda messages: "No."))
    data = write(tmp_path / "in.jsonl", rows[:1])
    options = ["--out", tmp_path / "out.csv", "--extractor", "llm", "--llm", "hf/x", "--pair", 1]
    found = postprint("turdpo", "annotate", data, *options, "--json").json
    assert found["fallbacks"] == 6
    assert [each["code"] for each in found["warnings"]].count("llm_fallback") == 1


def test_annotate_does_not_import_torch(pairs, tmp_path):
    script = (
        "import sys; from postprint.cli import main; "
        "sys.exit(main(sys.argv[1:]) or len({'torch', 'trl', 'datasets'} & set(sys.modules)))"
    )
    command = ["turdpo", "annotate", pairs, "--out", tmp_path / "out.jsonl"]
    assert subprocess.run([sys.executable, "-c", script, *command]).returncode == 0


def test_an_adapter_loads_with_plain_peft(train, pairs, tiny_model, tmp_path):
    found = train("--eval", pairs, "--epochs", 3).json
    assert found["steps"] == 9
    assert found["eval_accuracy"] > 0.7
    assert 0 < found["eval_ece"] < 0.5
    assert Calibrator.load(tmp_path / "tuned" / "turdpo.json") == Calibrator(**found["calibrator"])
    base, tokens = AutoModelForCausalLM.from_pretrained(tiny_model), torch.tensor([[5, 6, 7]])
    before = base(tokens).logits
    assert not torch.allclose(
        PeftModel.from_pretrained(base, tmp_path / "tuned")(tokens).logits, before
    )


def test_ctrl_c_loses_no_step_and_a_rerun_ends_as_an_unbroken_run(train, tmp_path, monkeypatch):
    options = ["--lora-r", 0, "--ema", 0.8, "--max-steps", 4]
    whole = train(*options, out="whole").json
    steps, step = [], TURDPOTrainer.training_step

    def interrupted(self, *arguments):
        steps.append(self.state.global_step)
        if len(steps) == 2:
            signal.raise_signal(signal.SIGINT)
        return step(self, *arguments)

    monkeypatch.setattr(TURDPOTrainer, "training_step", interrupted)
    assert train(*options).status == 130
    (tmp_path / "tuned" / "checkpoint-3").mkdir()  # as if killed while saving
    (tmp_path / "tuned" / "checkpoint-3" / "trainer_state.json").write_text("{")
    for _ in range(2):  # the second has nothing left to do
        assert train(*options).json["train_loss"] == pytest.approx(whole["train_loss"])
        assert steps == [0, 1, 2, 3]
    models = [AutoModelForCausalLM.from_pretrained(tmp_path / name) for name in ("whole", "tuned")]
    torch.testing.assert_close(*(model.state_dict() for model in models))
    assert "beta was 0.1 and is now 0.5" in train(*options, "--beta", 0.5).err


def test_words_are_kept_apart(train, rows, tmp_path):
    joined = [{**row, "prompt": row["prompt"].strip()} for row in rows]
    spaced = [{**x, "chosen": f" {x['chosen']}", "rejected": f" {x['rejected']}"} for x in joined]
    first, second = (
        train(data=write(tmp_path / f"{name}.jsonl", data), out=name).json
        for name, data in (("joined", joined), ("spaced", spaced))
    )
    assert first["train_loss"] == second["train_loss"]
    assert [[x["code"] for x in each["warnings"]] for each in (first, second)] == [
        ["space_added"],
        [],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ema", 0.995], "--lora-r 0"),
        (["--ema", 1, "--lora-r", 0], "above 0 and below 1"),
        (["--beta", 0], "--beta"),
        (["--gamma", "nan"], "--gamma"),
        (["--shaping", "x"], "target, paper"),
        (["--eval", "missing.jsonl"], "no such file"),
        (["--model", "/no/model"], "no such folder"),
    ],
)
def test_bad_options_leave_nothing_behind(train, tmp_path, options, message):
    outcome = train(*options)
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "tuned" / "run.json").exists()


def test_a_folder_of_other_files_is_not_written_into(train):
    assert "holds other files" in train(out=".").err


def test_a_diverged_run_is_not_saved_as_a_result(train, tmp_path):
    outcome = train("--learning-rate", 1e30, "--lora-r", 0)
    assert (outcome.status, "--learning-rate" in outcome.err) == (2, True)
    assert not (tmp_path / "tuned" / "model.safetensors").exists()


def test_an_adapter_is_refused_as_the_model(train, tmp_path):
    train("--max-steps", 1)
    outcome = train(model=tmp_path / "tuned", out="again")
    assert (outcome.status, "merge_and_unload" in outcome.err) == (2, True)


def test_a_damaged_checkpoint_is_named(train, tmp_path):
    train("--max-steps", 1)
    for name in ("optimizer.pt", "rng_state.pth", "adapter_model.safetensors"):
        path = tmp_path / "tuned" / "checkpoint-1" / name
        whole = path.read_bytes()
        path.write_bytes(whole[:-100])
        assert f"{path}: it is missing or damaged" in train("--max-steps", 1).err
        path.unlink()
        assert train("--max-steps", 1).status == 2
        path.write_bytes(whole)


def test_a_full_disk_is_reported(train, monkeypatch):
    def save(*_, **__):
        raise RuntimeError("[enforce fail at inline_container.cc] unexpected pos")

    monkeypatch.setattr(TURDPOTrainer, "_save_optimizer_and_scheduler", save)
    outcome = train("--max-steps", 1)
    assert (outcome.status, "free space" in outcome.err) == (3, True)
