import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from postprint.core.images import write_image

KEYS = {"method", "weight_bits", "act_bits", "layers", "left_in_float", "bytes_original", "ratio"}
KEYS |= {"bytes_packed", "agreement", "kl", "accuracy", "accuracy_float", "seconds", "files"}
FACTORY = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 2), nn.Conv2d(4, 4, 2), nn.Flatten(), nn.Linear(16, 3))

def with_preparation():
    return build(), lambda pixels: torch.tensor(pixels[None, :4, :4, 0]) / 255
"""
QUANTIZE = ["quantize", "net.py:build", "--calibration", "data.npz", "--out", "q", "--steps", 2]


@pytest.fixture
def sharpq(postprint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(FACTORY)
    pixels = np.random.default_rng(0).integers(256, size=(40, 4, 4), dtype=np.uint8)
    np.savez("data.npz", x=pixels[:, None] / 255, y=np.arange(40) % 3)
    np.savez("pixels.npz", x=pixels, y=np.arange(40) % 3)
    return lambda *arguments: postprint("sharpq", *arguments)


def write_photographs(classes):
    generator = np.random.default_rng(0)
    for name in classes:
        for number in range(18):
            pixels = generator.integers(256, size=(9 + number, 12, 3), dtype=np.uint8)
            write_image(Path("photos", name, f"{number}.png"), pixels)


def test_a_plain_model_goes_through_every_verb(sharpq):
    made = sharpq(*QUANTIZE, "--bits", "W3A4", "--eval", "data.npz", "--json").json
    assert set(made) >= KEYS
    assert (made["weight_bits"], made["act_bits"], made["calibration_samples"]) == (3, 4, 40)
    for data in ("data.npz", "pixels.npz"):
        scores = sharpq("evaluate", "q", data, "--reference", "net.py:build", "--json").json
        assert [scores.pop(key) for key in ("method", "files", "warnings")] == ["sharpq", [], []]
        for key in ("agreement_interval", "cosine", "spread_error", "group_size"):
            assert scores.pop(key, None) == made[key]
        assert (scores.pop("verdict"), made["verdict"]) == ("good", "unsure")  # it learned these
        assert scores == pytest.approx({key: made[key] for key in scores}, rel=1e-2)
    shown = sharpq("show", "q", "--plot", "blocks.svg", "--json").json
    assert shown == {**made, "files": ["blocks.svg"]}
    assert "W3A4 by sharpq: 3 layers" in sharpq("show", "q").out
    exported = sharpq("export", "q", "--model", "net.py:build", "--out", "q.onnx", "--json").json
    assert (exported["agreement"], exported["files"]) == (1, ["q.onnx"])
    assert exported["latency_ms"] > 0 < exported["latency_float_ms"]
    assert "--model file.py:factory" in sharpq("evaluate", "q", "data.npz").err
    assert "weight_bits was 3 and is now 4" in sharpq(*QUANTIZE).err


def test_a_tenth_is_held_out_and_the_time_is_estimated(sharpq):
    outcome = sharpq(*QUANTIZE, "--bits", "w4", "--skip", "1")
    assert re.search(r"takes roughly \d+ s, until", outcome.err)
    assert "W4 by sharpq: 2 layers, from 36 samples" in outcome.out
    assert "On 4 held-out samples" in outcome.out
    assert "agreement 100.0% (95% interval 51% to 100%)" in outcome.out
    assert "Verdict: unsure" in outcome.out


def test_sub_folders_are_matched_to_the_models_labels(sharpq, make_transformer):
    model = make_transformer("vit")
    model.config.id2label = {0: "zebra", 1: "cat", 2: "tench, Tinca tinca"}
    model.classifier.bias.data = torch.tensor([0.0, 0.0, 50.0])
    model.save_pretrained("vit")
    Path("vit/preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}'
    )
    write_photographs(["Tinca_tinca", "zebra"])
    assert (
        sharpq("quantize", "vit", "--calibration", "photos", "--out", "q", "--steps", 1).status == 0
    )
    assert sharpq("evaluate", "q", "photos", "--json").json["accuracy"] == 0.5
    assert "holds a quantized model" in sharpq("quantize", "q", *QUANTIZE[2:]).err


def test_the_model_and_its_processor_change_together(sharpq, make_transformer, monkeypatch):
    make_transformer("vit").save_pretrained("vit")
    Path("vit/preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}'
    )
    write_photographs(["a", "b"])
    replace = Path.replace

    def fail_for_the_processor(path, target):
        if Path(target).name == "preprocessor_config.json":
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", fail_for_the_processor)
    outcome = sharpq("quantize", "vit", "--calibration", "photos", "--out", "q", "--method", "rtn")
    assert (outcome.status, "No space" in outcome.err) == (3, True)
    assert not Path("q/model.safetensors").exists()


def test_a_factory_may_prepare_its_pictures(sharpq):
    write_photographs(["a", "b"])
    arguments = ["--calibration", "photos", "--out", "q", "--method", "rtn", "--json"]
    made = sharpq("quantize", "net.py:with_preparation", *arguments).json
    assert made["accuracy"] is None
    assert "labels_ignored" in [notice["code"] for notice in made["warnings"]]


def test_text_is_a_sample_a_line_in_any_encoding(sharpq, make_transformer):
    make_transformer("bert").save_pretrained("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad"]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained("bert")
    text = "\n".join("good " * (line % 3) + "bad" * (line % 2) + " bad" for line in range(40))
    Path("plain.txt").write_text(text)
    Path("windows.txt").write_text(text.replace("\n", "\r\n\r\n"), encoding="utf-16")
    made = sharpq("quantize", "bert", "--calibration", "plain.txt", "--out", "q")
    assert "by gptq" in made.out
    assert "For the paper's method, give --method sharpq." in made.err
    plain, windows = (
        sharpq("evaluate", "q", name, "--reference", "bert", "--json").json
        for name in ("plain.txt", "windows.txt")
    )
    assert plain == windows
    assert plain["samples"] == 40
    assert "has no labels" in sharpq("evaluate", "q", "plain.txt").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*QUANTIZE, "--bits", "w1a4"], "widths from 2 to 8"),
        ([*QUANTIZE, "--method", "gtpq"], 'Did you mean "gptq"'),
        ([*QUANTIZE, "--skip", "head"], "matches no module"),
        ([*QUANTIZE, "--eval", "missing.npz"], "no such file"),
        ([*QUANTIZE, "--eval", "net.py"], "read as text"),
        (["show", "."], "expected the folder of a quantized model"),
        (["export", ".", "--out", "model.pt"], "End the name with one of .onnx"),
    ],
)
def test_bad_input_is_one_message(arguments, message, sharpq):
    outcome = sharpq(*arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert not Path("q").exists()
