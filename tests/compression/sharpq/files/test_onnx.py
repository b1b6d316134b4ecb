from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from torch import nn

from postprint.compression import sharpq
from postprint.compression.sharpq.files.onnx_file.runtime import count_kernels

pytestmark = pytest.mark.filterwarnings("ignore:.*low_(agreement|quality)")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def outputs_of(graph, model, inputs):
    """Return ONNX Runtime's output and torch's."""
    feed = {name: each.numpy() for name, each in inputs.items()}
    (found,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, feed)
    expected = model(inputs["input_0"]) if "input_0" in inputs else model(**inputs)
    return found, getattr(expected, "logits", expected).detach().numpy()


def error_of(path, model, **inputs):
    """Return the distance of ONNX Runtime's output from torch's, relative to its spread."""
    found, expected = outputs_of(onnx.load(path), model, inputs)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(0))


def exact_share(path, model, **inputs):
    """Return the share of samples within 1e-4 of torch's, once MatMulNBits rounds no input."""
    graph = onnx.load(path)
    for setting in (each for node in graph.graph.node for each in node.attribute):
        if setting.name == "accuracy_level":
            setting.i = 1
    found, expected = outputs_of(graph, model, inputs)
    return (np.abs(found - expected).reshape(len(found), -1).max(1) < 1e-4).mean()


def round_each_token(_, args):
    """What is done before MatMulIntegerToFloat."""
    steps = args[0].abs().amax(-1, keepdim=True) / 127
    return (args[0] / steps).round() * steps


def kinds_in(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def test_a_residual_network_runs_in_integers_from_end_to_end(path):
    sizes = {"embedding_size": 8, "hidden_sizes": [12], "depths": [2], "num_labels": 5}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    model = transformers.ResNetForImageClassification(config).eval()
    for norm in (each for each in model.modules() if isinstance(each, nn.BatchNorm2d)):
        for values in (norm.weight, norm.bias, norm.running_mean):  # some gains are negative
            values.data.normal_()
        norm.weight.data[0] = 0  # whose bias would overflow 32 bits
    pictures = torch.randn(80, 3, 12, 12)
    result = sharpq.quantize(model, pictures, weight_bits=8, act_bits=8, method="gptq", har=True)
    assert result.report["layers"][0]["name"].endswith("embedder.convolution")
    assert sum(each["rectified"] for each in result.report["layers"]) >= 3
    loaded = sharpq.load(result.save(path.parent / "saved"))
    found = sharpq.export(loaded, path, 100 * pictures[:2])  # no range comes from these
    assert (found["convolutions"], found["integer_convolutions"]) == (6, 6)
    kernels = count_kernels(path.read_bytes())
    assert (kernels["QLinearAdd"], kernels["BatchNormalization"], kernels["MaxPool"]) == (1, 0, 0)
    assert error_of(path, model, input_0=pictures) < 0.1


@pytest.mark.parametrize(("kind", "bits"), [("cnn", (2, 3)), ("vit", (4, 4)), ("cnn", (4, None))])
def test_onnx_runtime_gives_torchs_outputs(kind, bits, make_cnn, make_transformer, path):
    model = make_cnn(blocks=1) if kind == "cnn" else make_transformer(kind, num_hidden_layers=1)
    inputs = torch.randn(40, 1, 4, 4) if kind == "cnn" else torch.randn(40, 3, 8, 8)
    result = sharpq.quantize(model, inputs, weight_bits=bits[0], act_bits=bits[1], steps=1)
    found = sharpq.export(result.model, path, inputs[:3])
    assert (found["bytes"], found["samples"]) == (path.stat().st_size, 3)
    assert found["integer_convolutions"] == (found["convolutions"] if bits[1] else 0)
    assert str(Path(torch.__file__).parent).encode() not in path.read_bytes()

    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path).graph
    assert {node.domain for node in graph.node} == {""} or not bits[1]
    narrow = [x for x in graph.initializer if x.data_type == onnx.TensorProto.UINT4]
    layers = [each for each in result.report["layers"] if each["weight_bits"] <= 4]
    stored = sum(len(each.raw_data) for each in narrow if each.dims[1] > 1)
    assert stored == sum(each["weights"] for each in layers) / 2
    assert error_of(path, result.model, input_0=inputs) < 0.02
    if not bits[1]:
        result.model[-1].register_forward_pre_hook(round_each_token)
    # A rare activation lies so near a boundary that it rounds the other way.
    assert exact_share(path, result.model, input_0=inputs) >= 0.9


def test_a_channel_with_a_wild_range_spoils_no_other(path):
    """MobileNetV2 has such channels before its ReLU6, around depthwise convolutions."""
    widening = [nn.Conv2d(2, 8, 1), nn.BatchNorm2d(8), nn.ReLU6()]
    depthwise = [nn.Conv2d(8, 8, 3, groups=8), nn.BatchNorm2d(8), nn.SiLU()]
    model = nn.Sequential(*widening, *depthwise, nn.Conv2d(8, 3, 1)).eval()
    model[1].weight.data[0], model[4].bias.data[1] = 60, -200
    pictures = torch.randn(60, 2, 5, 5)
    result = sharpq.quantize(model, pictures[:40], weight_bits=8, act_bits=8, method="rtn")
    sharpq.export(result.model, path, pictures[:2])
    assert count_kernels(path.read_bytes())["QLinearConv"] == 3
    assert error_of(path, result.model, input_0=pictures[40:]) < 0.05


def test_a_language_model_takes_any_batch_length_and_padding(make_transformer, tokens, path):
    model = make_transformer("gpt2", hidden_size=96, num_hidden_layers=1, vocab_size=2100)
    result = sharpq.quantize(model, tokens, method="rtn")
    found = sharpq.export(result.model, path, {key: x[:, :3] for key, x in tokens.items()})
    assert found["shapes"]["input_ids"] == ["samples", "length"]
    assert found["linear_layers"] == found["integer_linear_layers"] == kinds_in(path)["MatMulNBits"]
    assert found["bytes"] < 1.25 * result.report["bytes_packed"]  # a tied table is there once
    assert error_of(path, result.model, **tokens) < 0.05
    assert exact_share(path, result.model, **tokens) == 1
    for shape in ((2, 1), (3, 15)):
        ids = torch.randint(2100, shape)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        assert exact_share(path, result.model, **inputs) == 1


def test_a_tied_table_is_stored_once_beside_rounded_activations(path):
    model = nn.Sequential(nn.Embedding(2100, 64), nn.Linear(64, 2100, bias=False))
    model[1].weight, ids = model[0].weight, torch.randint(2100, (40, 3))
    result = sharpq.quantize(model, ids, weight_bits=8, act_bits=8, method="rtn")
    assert sharpq.export(result.model, path, ids[:2])["bytes"] < 1.25 * 2100 * 64


@pytest.mark.parametrize(("bits", "kernel"), [(3, "MatMulNBits"), (8, "MatMulIntegerToFloat")])
def test_rows_that_fill_no_whole_block_are_multiplied_in_integers(bits, kernel, path):
    widths = [(21, 37), (37, 19), (19, 4)]
    model = nn.Sequential(nn.Embedding(2100, 21), *(nn.Linear(*each) for each in widths))
    ids = torch.randint(2100, (40, 6))
    result = sharpq.quantize(model, ids, weight_bits=bits, act_bits=None, method="rtn", har=True)
    sharpq.export(result.model, path, ids)
    assert kinds_in(path)[kernel] == (1 if bits == 3 else 3)
    assert error_of(path, result.model, input_0=ids[:, :5]) < 0.03
    for layer in result.model[1:]:
        if layer.quantizer.bits == 8:
            layer.register_forward_pre_hook(round_each_token)
    assert exact_share(path, result.model, input_0=ids[:, :5]) >= 0.9
