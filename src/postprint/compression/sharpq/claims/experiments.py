"""The jobs behind the claims. Each depends on its arguments alone."""

import contextlib
import functools
import io
import json
import math
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn
from torch.func import functional_call

from postprint.claims import Row, Stopwatch, run_isolated
from postprint.core.errors import PostprintWarning
from postprint.core.images import write_image
from .. import cli
from ..algorithm.learned_rounding import Learner
from ..algorithm.rectification import start_quantizer
from ..algorithm.tracing.layers import Layer, working_copy
from ..algorithm.tracing.outputs import read_prediction
from ..api.onnx_export import export
from ..api.quantize import Result, evaluate, quantize
from ..files.model_folder import WEIGHTS, load
from .subjects import build, load_subject

_FEW_STEPS = ("--bits", "w4a4", "--method", "sharpq", "--steps", "2")


def score(architecture: str, model_seed: int, samples: int, options: Row) -> Row:
    """Quantize one model, and return its scores on the test pictures and the CPU time."""
    subject = load_subject(architecture, model_seed)
    _warm_up()
    with Stopwatch() as watch:
        result = _quantize(architecture, model_seed, samples, options)
    return {**evaluate(result.model, subject.test, subject.model), "seconds": watch.seconds}


def score_pictures(architecture: str, model_seed: int, samples: int, options: Row) -> Row:
    """Like `score`, with whether each test picture is right and its KL, to pair methods by."""
    subject = load_subject(architecture, model_seed)
    _warm_up()
    with Stopwatch() as watch:
        result = _quantize(architecture, model_seed, samples, options)
    own, truth = _log_probabilities(result.model, subject.test[0]), _truth(architecture, model_seed)
    return {
        "accuracy": (own.argmax(1) == subject.test[1]).tolist(),
        "accuracy_float": (truth.argmax(1) == subject.test[1]).tolist(),
        "kl": (truth.exp() * (truth - own)).sum(1).tolist(),
        "cpu_seconds": watch.seconds,
        "seconds": result.report["seconds"],
        "seconds_estimated": result.report["seconds_estimated"],
    }


def measure_file(architecture: str, model_seed: int, options: Row) -> Row:
    """Return the size of a saved model, beside the least that its content could take."""
    result = _quantize(architecture, model_seed, 64, options)
    with tempfile.TemporaryDirectory() as folder:
        path = result.save(folder) / WEIGHTS
        size, arrays = path.stat().st_size, safetensors.numpy.load_file(path)
    floats = sum(array.nbytes for name, array in arrays.items() if "float" in name)
    bits = 0
    for layer in result.report["layers"]:
        zero_points = len(Layer("", result.model.get_submodule(layer["name"])).quantizer.step)
        bits += layer["weight_bits"] * (layer["weights"] + zero_points)
    original = result.report["bytes_original"]
    return {"bytes": size, "codes": math.ceil(bits / 8), "floats": floats, "float32": original}


def reload_difference(architectures: list[str], model_seed: int, options: Row) -> list[float]:
    """Return the largest change of a logit when a new process loads each saved model."""
    pictures, expected = load_subject(architectures[0], model_seed).test[0][:100], []
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "pictures.npy"), pictures.numpy())
        for architecture in architectures:
            result = _quantize(architecture, model_seed, 64, options)
            result.save(Path(folder, architecture))
            expected.append(_logits(result.model, pictures))
        found = run_isolated(reloaded_logits, {"folder": folder, "architectures": architectures})
    return np.abs(np.subtract(found.value, expected)).max(axis=(1, 2)).tolist()  # type: ignore[no-any-return]


def reloaded_logits(folder: str, architectures: list[str]) -> list[Any]:
    """Load the models that `reload_difference` saved, and run them."""
    torch.set_num_threads(1)
    pictures = torch.from_numpy(np.load(Path(folder, "pictures.npy")))
    fresh = {name: build(name) if name == "mamba" else None for name in architectures}
    return [_logits(load(Path(folder, name), model), pictures) for name, model in fresh.items()]


def compare_onnx(architecture: str, model_seed: int, options: Row) -> Row:
    """Export one model, and compare ONNX Runtime with torch on the test pictures."""
    result = _quantize(architecture, model_seed, 64, options)
    pictures, _ = load_subject(architecture, model_seed).test
    with tempfile.TemporaryDirectory() as folder:
        return export(result.model, Path(folder, "model.onnx"), pictures)


def time_layer(seed: int, repeats: int) -> Row:
    """Return the least CPU time of a forward and backward pass, for each kind of W4A4 layer."""
    from brevitas import quant  # type: ignore[import-untyped]
    from brevitas.nn import QuantLinear  # type: ignore[import-untyped]

    torch.manual_seed(seed)
    inputs, gradient = torch.randn(1600, 192, requires_grad=True), torch.randn(1600, 768)
    plain = nn.Linear(192, 768)
    layer = Layer("", working_copy(plain, torch.device("cpu")))
    layer.attach(start_quantizer(layer, inputs.detach()[..., None], None, (4, 4)))
    learner = Learner(layer.module, plain, set())
    learner.center(((inputs.detach(),), {}), None)
    options = {
        "weight_quant": quant.Int8WeightPerChannelFloat,
        "weight_bit_width": 4,
        "input_bit_width": 4,
    }
    tracking = quant.Int8ActPerTensorFloat
    settled = tracking.let(collect_stats_steps=1)
    passes: dict[str, Callable[[Tensor], Tensor]] = {
        "sharpq": lambda values: learner.run(learner.tensors(), ((values,), {})),
        "sharpq_blas": lambda values: functional_call(layer.module, learner.tensors(), values),
        "brevitas": QuantLinear(192, 768, input_quant=settled, **options),
        "brevitas_tracking": QuantLinear(192, 768, input_quant=tracking, **options),
        "float": plain,
    }
    seconds = dict.fromkeys(passes, math.inf)
    for _ in range(repeats):
        for name, forward in passes.items():
            with Stopwatch() as watch:
                torch.autograd.backward(forward(inputs), gradient)
            seconds[name] = min(seconds[name], watch.seconds)
    return seconds


def peak_memory(name: str, photographs: int, seed: int) -> Row:
    """Quantize a hub model from a folder of photographs, in a process of its own."""
    from sklearn.datasets import load_sample_images

    generator, sources = np.random.default_rng(seed), load_sample_images().images
    with tempfile.TemporaryDirectory() as folder:
        for number in range(photographs):
            top, left = generator.integers(0, (170, 320))
            crop = sources[number % len(sources)][top : top + 256, left : left + 320]
            write_image(Path(folder, "photographs", f"{number}.png"), crop)
        arguments = [name, "--calibration", f"{folder}/photographs", "--out", f"{folder}/out"]
        found = run_isolated(run_quantize, {"arguments": [*arguments, *_FEW_STEPS]})
    return {"gigabytes": found.peak_bytes / 1e9, "seconds": found.seconds, **found.value}


def run_quantize(arguments: list[str]) -> Row:
    """Run `postprint sharpq quantize`, and return how much smaller the model became."""
    torch.set_num_threads(1)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        cli.app(["quantize", *arguments, "--json", "--quiet"], standalone_mode=False)
    return {"ratio": json.loads(output.getvalue())["ratio"]}


def _quantize(architecture: str, model_seed: int, samples: int, options: Row) -> Result:
    subject = load_subject(architecture, model_seed)
    rows = np.random.default_rng(options["seed"]).permutation(len(subject.pool))[:samples]
    calibration = subject.pool[torch.from_numpy(rows)]
    with warnings.catch_warnings(action="ignore", category=PostprintWarning):
        return quantize(
            subject.model, calibration, evaluation=calibration[:1], device="cpu", **options
        )


@functools.cache
def _truth(architecture: str, model_seed: int) -> Tensor:
    subject = load_subject(architecture, model_seed)
    return _log_probabilities(subject.model, subject.test[0])


@torch.no_grad()
def _log_probabilities(model: nn.Module, pictures: Tensor) -> Tensor:
    logits = [read_prediction(model(each)).values for each in torch.split(pictures, 50)]
    return torch.cat(logits).log_softmax(1)


def _warm_up() -> None:
    """The first optimizer of a process spends seconds on imports."""
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()


def _logits(model: nn.Module, pictures: Tensor) -> Any:
    return read_prediction(model(pictures)).values.tolist()
