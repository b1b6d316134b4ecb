import json

import diffusers
import numpy as np
import pytest
import transformers
from PIL import Image

from postprint import PostprintWarning
from postprint.diffusion.difa.api.sampling import Sampler
from postprint.diffusion.difa.files.pipelines import choose_prompts

SHARED = {"model", "scheduler", "steps", "network_calls", "n", "strength", "encoder", "seconds"}
SHARED |= {"files", "warnings"}


@pytest.fixture(autouse=True)
def folder(unconditional, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unconditional.save_pretrained("model")
    np.savez("real.npz", x=photos)


@pytest.fixture
def difa(postprint):
    return lambda line: postprint("difa", *line.split())


SCORING = "--reference real.npz --encoder pixels"


def test_sample_and_score_agree_with_compare(difa):
    drawn = difa("sample model --scheduler unipc --steps 3 --out pictures --json").json
    assert set(drawn) == SHARED
    assert (drawn["scheduler"], drawn["network_calls"], len(drawn["files"])) == ("unipc", 3, 16)
    scored = difa(f"score pictures {SCORING} --json").json
    both = difa(f"compare model --scheduler unipc --steps 3 -n 16 {SCORING} --out c --json").json
    assert set(both) - SHARED == {"baseline", "difa", "fd_floor", "kd_difference", "verdict"}
    assert both["difa"] == pytest.approx({"kd": scored["kd"], "fd": scored["fd"]})
    assert both["fd_floor"] == scored["fd_floor"]
    assert both["kd_difference"]["value"] == pytest.approx(scored["kd"] - both["baseline"]["kd"])
    assert both["files"] == ["c/grid.png"]


def test_tune_always_tries_zero(difa):
    found = difa(f"tune model --steps 2 -n 16 {SCORING} --strengths 1,0.5 --json").json
    assert set(found) >= SHARED | {"best_strength"}
    assert [row["strength"] for row in found["table"]] == [0, 0.5, 1]


def test_heun_warns_and_no_reference_gives_no_verdict(difa):
    outcome = difa("compare model --scheduler heun --steps 2 -n 2")
    assert "3 network calls" in outcome.out
    assert "No verdict" in outcome.out
    assert "[heun_may_worsen]" in outcome.err


def test_an_interrupted_comparison_resumes(difa, monkeypatch, cache):
    line, starts, real = f"compare model --steps 2 -n 16 {SCORING} --json", [], Sampler._draw_batch
    expected = difa(line).json

    def interrupted(self, schedulers, seeds, start):
        starts.append(start)
        if len(starts) == 2:
            raise KeyboardInterrupt
        return real(self, schedulers, seeds, start)

    monkeypatch.setattr(Sampler, "_draw_batch", interrupted)
    assert difa(line).status == 130
    other = difa("compare model --steps 2 -n 1")  # the same model, and must leave the rest
    assert (other.status, "Resuming" in other.err) == (0, False)
    assert difa(line).json | {"seconds": 0} == expected | {"seconds": 0}
    assert starts == [0, 8, 0, 8]
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_sample_goes_on_and_never_mixes_or_overwrites(difa, tmp_path):
    difa("sample model --steps 2 -n 3 --batch-size 1 --out whole")
    difa("sample model --steps 2 -n 2 --batch-size 1 --out parts")
    stamp = (tmp_path / "parts/00001.png").stat().st_mtime_ns
    difa("sample model --steps 2 -n 3 --batch-size 1 --out parts")
    assert (tmp_path / "parts/00001.png").stat().st_mtime_ns == stamp
    np.testing.assert_array_equal(Image.open("parts/00002.png"), Image.open("whole/00002.png"))
    assert "strength" in difa("sample model --steps 2 --strength 1 --out parts").err
    (tmp_path / "parts/run.json").unlink()
    assert "already holds other pictures" in difa("sample model --steps 2 --out parts").err
    (tmp_path / "parts/00000.png").write_text("mine")
    difa("sample model --steps 2 -n 1 --batch-size 1 --out parts --force")
    np.testing.assert_array_equal(Image.open("parts/00000.png"), Image.open("whole/00000.png"))


def test_a_text_model_reads_a_file_of_prompts(difa, stable, tmp_path):
    words = ["<|startoftext|>", "<|endoftext|>", "a</w>", "b</w>"]
    tokenizer = transformers.CLIPTokenizer(
        vocab={word: index for index, word in enumerate(words)}, merges=[], model_max_length=4
    )
    sizes = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    config = transformers.CLIPTextConfig(vocab_size=4, bos_token_id=0, eos_token_id=1, **sizes)
    stable.register_modules(
        tokenizer=tokenizer,
        text_encoder=transformers.CLIPTextModel(config),
        scheduler=diffusers.PNDMScheduler(steps_offset=1),
    )
    stable.save_pretrained("text")
    (tmp_path / "prompts.txt").write_text(" a\r\n\r\nb\r\n", encoding="utf-16")
    assert "--scheduler dpm++" in difa("sample text --prompt a --out one").err
    common = "sample text --scheduler dpm++ --steps 2 -n 2"
    assert difa(f"{common} --prompt a --out one --quiet").err == ""
    difa(f"{common} --prompts prompts.txt --out two")
    assert json.loads((tmp_path / "two/run.json").read_text())["settings"]["prompts"] == ["a", "b"]
    pairs = [[Image.open(f"{out}/0000{i}.png") for out in ("one", "two")] for i in (0, 1)]
    assert [np.array_equal(*pair) for pair in pairs] == [True, False]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("compare model/unet", 2, "model_index.json"),
        ("compare some/model", 3, "POSTPRINT_OFFLINE"),
        ("compare model --scheduler flow", 2, "not a flow-matching model"),
        ("compare model --reference nowhere", 2, "no such folder or file"),
        ("compare model --reference cifar10 --encoder pixels", 2, "--encoder and --image-size"),
        ("compare model --strength nan", 2, "strength"),
        ("compare model --out real.npz", 2, "cannot be written"),
        ("compare model --prompt a --prompts real.npz", 2, "Leave one out"),
        ("score one.png --reference real.npz --encoder pixels", 2, "Name their folder"),
        ("compare model --prompts real.npz", 2, "not text"),
        (f"tune model {SCORING} --strengths 0", 2, "nothing to try"),
        (f"tune model {SCORING} --strengths half", 2, "expected numbers"),
    ],
)
def test_bad_input_gets_one_message(difa, line, status, message):
    outcome = difa(line)
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err


def test_damaged_weights_are_explained(difa, tmp_path):
    (tmp_path / "model/unet/diffusion_pytorch_model.safetensors").write_bytes(b"cut")
    outcome = difa("compare model")
    assert (outcome.status, "model: cannot be loaded" in outcome.err) == (2, True)


def test_a_guessed_encoding_names_a_remedy_that_exists(tmp_path):
    (tmp_path / "prompts.txt").write_text("a café", encoding="cp1252")
    with pytest.warns(PostprintWarning, match="look wrong, save it as UTF-8"):
        assert choose_prompts(None, tmp_path / "prompts.txt") == ["a café"]
