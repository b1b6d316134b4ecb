import filecmp
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn

from postprint import InputError
from postprint.compression import sharpq
from postprint.compression.sharpq.api import quantize
from postprint.core.checkpoints import Checkpoints
from postprint.models.checkpoints import to_tensors

FORMATS = Path(__file__).parents[3] / "formats"

pytestmark = pytest.mark.filterwarnings("ignore:.*low_(agreement|quality)")


def build_mlp(width=256):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, width), nn.Linear(width, width), nn.Linear(width, 3))


def test_the_file_is_packed_and_a_new_process_reloads_it(tmp_path):
    result = sharpq.quantize(build_mlp(), torch.randn(40, 4), weight_bits=3, steps=2)
    size = (result.save(tmp_path) / "model.safetensors").stat().st_size
    codes = 256 * 5 + 256 * 257 * 3 // 8 + 3 * 257
    most_floats = 4 * (2 * 515 + 516 + 3)  # steps and biases, r, and the inputs' steps
    assert codes < size == result.report["bytes_packed"] < 1.05 * (codes + most_floats)
    script = (
        "import sys, torch; from torch.nn import *; from postprint.compression import sharpq\n"
        "fresh = Sequential(Linear(4, 256), Linear(256, 256), Linear(256, 3))\n"
        "print(sharpq.load(sys.argv[1], fresh)(torch.eye(4)).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path])
    assert json.loads(printed) == result.model(torch.eye(4)).tolist()


def test_the_first_format_still_opens():
    loaded = sharpq.load(FORMATS / "sharpq.model.v1", build_mlp(5))
    expected = [[-0.476023, 0.04181, 0.270811], [-0.450772, 0.144437, 0.271562]]
    torch.testing.assert_close(loaded(torch.eye(4)[:2]), torch.tensor(expected), atol=1e-5, rtol=0)


def test_a_released_language_model_gives_the_logits_that_it_gave():
    logits = sharpq.load(FORMATS / "sharpq.model-llama.v1")(torch.tensor([[1, 5, 7]])).logits
    expected = torch.tensor([-0.335712, 0.126818, -0.042009, -1.458992])
    torch.testing.assert_close(logits[0, -1, :4], expected, atol=1e-5, rtol=0)


def test_the_second_format_still_opens():
    logits = sharpq.load(FORMATS / "sharpq.model.v2")(torch.tensor([[1, 5, 7]])).logits
    expected = torch.tensor([1.070995, -1.933738, -1.038289, 0.980908])
    torch.testing.assert_close(logits[0, -1, :4], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("dtype", "steps"), [(torch.float16, None), (torch.bfloat16, 2)])
def test_a_half_precision_folder_shrinks_and_keeps_its_other_files(
    dtype, steps, make_transformer, tokens, tmp_path
):
    source = tmp_path / "source"
    model = make_transformer("llama", hidden_size=64, vocab_size=2100, num_hidden_layers=1)
    model.generation_config.update(do_sample=True, temperature=0.3)
    model.to(dtype).save_pretrained(source)
    kept = {"README.md": "card", "modules.json": '[{"path": "1_Pooling"}]', "1_Pooling/a.json": "1"}
    for name, text in {**kept, "optimizer.pt": "state", "data/private.txt": "secret"}.items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(text)
    model = transformers.LlamaForCausalLM.from_pretrained(source, dtype=torch.float32)

    result = sharpq.quantize(model, tokens, steps=steps, out=(out := tmp_path / "out"))
    before, after = ((each / "model.safetensors").stat().st_size for each in (source, out))
    assert result.report["ratio"] == before / after > 2.3
    assert {name: (out / name).read_text() for name in kept} == kept
    assert not (out / "optimizer.pt").exists()
    assert not (out / "data").exists()
    assert filecmp.cmp(*(each / "generation_config.json" for each in (source, out)), shallow=False)
    loaded = sharpq.load(out)
    assert loaded.generation_config.temperature == 0.3
    assert torch.equal(loaded(**tokens).logits, result.model(**tokens).logits)

    model.generation_config.temperature = 0.6
    changed = sharpq.quantize(model, tokens, method="rtn").save(tmp_path / "changed")
    assert sharpq.load(changed).generation_config.temperature == 0.6


def test_a_model_that_would_grow_is_not_saved(tmp_path):
    narrow = nn.Sequential(nn.Linear(1, 4000, bias=False)).half()
    with pytest.raises(InputError, match="the original takes 8,000"):
        sharpq.quantize(narrow, torch.randn(40, 1), method="rtn", out=tmp_path)
    assert not (tmp_path / "model.safetensors").exists()


def test_another_architecture_is_refused_by_its_first_mismatch(make_cnn, pictures, tmp_path):
    sharpq.quantize(make_cnn(), pictures, method="rtn").save(tmp_path)
    for model, message in [
        (make_cnn(width=4), r'"0" has shape \[4, 1, 3, 3\] in the model and \[6, 1, 3, 3\]'),
        (make_cnn(blocks=1), 'has no layer "4.first"'),
        (make_cnn().append(nn.LayerNorm(5)), 'only the model has "7.weight"'),
        (None, "Give a fresh instance"),
    ]:
        with pytest.raises(InputError, match=message):
            sharpq.load(tmp_path, model)


@pytest.mark.parametrize("name", ["model.safetensors", "quantization.json"])
def test_damage_is_named(name, cnn, pictures, tmp_path):
    sharpq.quantize(cnn, pictures, method="rtn").save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9] + bytes(9))
    with pytest.raises(InputError, match=f"{name}: .*damaged"):
        sharpq.load(tmp_path, cnn)


@pytest.mark.parametrize("key", ["layers", "left_in_float", "blocks", "inputs"])
def test_a_damaged_list_in_the_record_is_named(key, tmp_path):
    record = json.loads((FORMATS / "sharpq.model.v1" / "quantization.json").read_text())
    (record if key == "inputs" else record["report"])[key] = [{}]
    (tmp_path / "quantization.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="damaged"):
        sharpq.load(tmp_path)


def test_what_is_not_a_module_is_refused(cnn, pictures, tmp_path):
    result = sharpq.quantize(cnn, pictures, method="rtn")
    with pytest.raises(InputError, match=r"found a Result. Give its \.model"):
        sharpq.evaluate(result, pictures)
    with pytest.raises(InputError, match="found a Result"):
        sharpq.export(result, tmp_path / "model.onnx", pictures)
    with pytest.raises(InputError, match=r"reference: expected a torch\.nn\.Module"):
        sharpq.evaluate(cnn, pictures, "folder")
    with pytest.raises(InputError, match="found a function"):
        sharpq.load(result.save(tmp_path), lambda: cnn)


def test_a_float_models_folder_is_never_overwritten(cnn, pictures, tmp_path):
    (tmp_path / "model.safetensors").write_text("precious")
    with pytest.raises(InputError, match="would be overwritten"):
        sharpq.quantize(cnn, pictures, out=tmp_path)
    with pytest.raises(InputError, match="would be overwritten"):
        sharpq.quantize(cnn, pictures, method="rtn").save(tmp_path)
    assert (tmp_path / "model.safetensors").read_text() == "precious"


def test_export_refuses_what_onnx_cannot_hold(make_transformer, tmp_path):
    model, inputs = make_transformer("vit"), torch.randn(40, 3, 8, 8)
    log2 = sharpq.quantize(model, inputs, steps=1, softmax_quantizer="log2")
    loaded = sharpq.load(log2.save(tmp_path))
    assert torch.equal(loaded(inputs).logits, log2.model(inputs).logits)
    for refused, message in [(model, "not quantized"), (loaded, "no log2")]:
        with pytest.raises(InputError, match=message):
            sharpq.export(refused, tmp_path / "model.onnx", inputs)


def test_a_finished_block_in_the_first_format_is_restored():
    block = nn.Linear(2, 1)
    saved = Checkpoints(FORMATS, quantize._BLOCK_KIND).load("sharpq.block.v1.safetensors")
    block.load_state_dict(to_tensors(saved.arrays))
    report = saved.settings
    assert (block.weight.tolist(), block.bias.tolist()) == ([[1, -2]], [0.5])
    assert (report["error_before"], report["error_after"]) == (0.25, 0.125)
