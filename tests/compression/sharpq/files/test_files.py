import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from postprint import InputError
from postprint.compression import sharpq
from postprint.compression.sharpq.api import quantize
from postprint.core.checkpoints import Checkpoints
from postprint.models.checkpoints import to_tensors

FORMATS = Path(__file__).parents[3] / "formats"

pytestmark = pytest.mark.filterwarnings("ignore:.*low_agreement")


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


@pytest.mark.parametrize(("kind", "bits"), [("cnn", (2, 3)), ("vit", (4, 4)), ("cnn", (4, None))])
def test_onnx_runtime_gives_torchs_outputs(kind, bits, make_cnn, make_transformer, tmp_path):
    model = make_cnn(blocks=1) if kind == "cnn" else make_transformer(kind)
    inputs = torch.randn(40, 1, 4, 4) if kind == "cnn" else torch.randn(40, 3, 8, 8)
    result = sharpq.quantize(model, inputs, weight_bits=bits[0], act_bits=bits[1], steps=1)
    found = sharpq.export(result.model, path := tmp_path / "model.onnx", inputs[:3])
    assert (found["bytes"], found["samples"]) == (path.stat().st_size, 3)
    assert str(Path(torch.__file__).parent).encode() not in path.read_bytes()

    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path).graph
    assert {node.domain for node in graph.node} == {""}
    assert ("QuantizeLinear" in {node.op_type for node in graph.node}) == bool(bits[1])
    narrow = [x for x in graph.initializer if x.data_type == onnx.TensorProto.UINT4 and x.dims[1:]]
    layers = [each for each in result.report["layers"] if each["weight_bits"] <= 4]
    assert sum(len(each.raw_data) for each in narrow) == sum(x["weights"] for x in layers) / 2

    (output,) = onnxruntime.InferenceSession(path).run(None, {"input_0": inputs.numpy()})
    expected = result.model(inputs)
    differences = np.abs(output - getattr(expected, "logits", expected).numpy()).max(1)
    assert np.mean(differences < 1e-4) >= 0.9  # a value on a rounding boundary may go either way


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
