"""The jobs that put pretrained models through the defaults, and serve them in ONNX Runtime."""

import functools
import gzip
import json
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from postprint import datasets
from postprint.claims import Row, Stopwatch
from postprint.core.errors import PostprintWarning
from postprint.core.images import read_images
from postprint.core.tables import read_table
from postprint.models import hub
from postprint.models.encoders import MINILM
from ..algorithm.evaluation import Predictor, score
from ..algorithm.tracing.batches import Batch
from ..api.onnx_export import export
from ..api.quantize import Result, quantize
from ..files.onnx_file.runtime import Session, count_kernels, latencies
from . import baselines

RESNET_50, SMOLLM = "microsoft/resnet-50", "HuggingFaceTB/SmolLM2-135M-Instruct"
RANGES = ("MinMax", "Percentile")
_TIMINGS, _TOKENS = 6, 128


def serve_resnet(seed: int, calibration: int, tests: int, views: int) -> Row:
    """Quantize ResNet-50 to W8A8, by us and by ONNX Runtime, and run each file on photographs."""
    model, photographs = _load(RESNET_50), _photographs(seed, calibration + tests, views)
    learned, tested = photographs[:calibration, 0], photographs[calibration:]
    result, row = _quantize(model, learned, learned[:1], seed, {"weight_bits": 8, "act_bits": 8})
    sample = Batch((learned[:1],), {})
    files = {"float": baselines.float_graph(model, sample), "ours": _export(result, sample)}
    files |= {name: baselines.quantize_static(files["float"], learned, name) for name in RANGES}
    served = _serve(files, [Batch((each,), {}) for each in tested], sample)
    for name, content in files.items():
        served[name]["integer_convolutions"] = count_kernels(content)["QLinearConv"]
    return row | {"files": served}


def serve_minilm(seed: int, calibration: int, tests: int) -> Row:
    """Quantize MiniLM's weights to 8 and to 4 bits, and run each file on texts of all lengths."""
    model, queries = _load(MINILM), _queries(seed, calibration + tests)
    learned = _tokens(MINILM, queries[:calibration])
    texts = queries[calibration:] + _instructions(seed, max(1, tests // 4))
    batches = [_tokens(MINILM, [text]) for text in texts]
    sample = _tokens(MINILM, texts[-1:], most=32)
    files, rows = {"float": baselines.float_graph(model, sample)}, {}
    for bits in (8, 4):
        result, rows[f"w{bits}"] = _quantize(
            model, learned, learned[:1], seed, {"weight_bits": bits}
        )
        files[f"w{bits}"] = _export(result, sample)
    files["ONNX Runtime"] = baselines.quantize_dynamic(files["float"])
    served = _serve(files, batches, sample)
    lengths = [batch.tensors[0].shape[1] for batch in batches]
    return {"runs": rows, "files": served, "lengths": [min(lengths), max(lengths)]}


def quantize_minilm(seed: int, calibration: int, options: Row, *, half: bool = False) -> Row:
    """Return the cost of a run on short queries, and its cosine on each of 100 others."""
    model, queries = _load(MINILM), _queries(seed, calibration + 100)
    if half:  # as a model of its own, which no file on the hub stands for
        model.half().name_or_path = ""
    learned = _tokens(MINILM, queries[:calibration])
    result, row = _quantize(model, learned, learned[:1], seed, options)
    batches = [_tokens(MINILM, [text]) for text in queries[calibration:]]
    truths = [batch.run(model.float()) for batch in batches]
    return row | _each_batch(lambda batch: batch.run(result.model), batches, truths)


def quantize_smollm(seed: int, calibration: int, tests: int) -> Row:
    """Quantize SmolLM2 by default and by rounding, and return the KL on each test text."""
    model, learned = _load(SMOLLM), _tokens(SMOLLM, _problems_and_questions(seed, calibration))
    batches = [_tokens(SMOLLM, [text]) for text in _instructions(seed, tests)]
    truths = [{"logits": batch.run(model).logits} for batch in batches]
    rows = {}
    for name, options in {"default": {}, "rtn": {"method": "rtn"}}.items():
        result, row = _quantize(model, learned, learned[:1], seed, options)
        rows[name] = row | _each_batch(lambda x, y=result.model: x.run(y), batches, truths)  # type: ignore[misc]
    return rows


def _load(name: str) -> Any:
    model = hub.load_model(name, architecture=hub.saved_architecture(name), device="cpu")
    return model.requires_grad_(False)


def _quantize(
    model: nn.Module,
    calibration: Batch | Tensor,
    evaluation: Batch | Tensor,
    seed: int,
    options: Row,
) -> tuple[Result, Row]:
    with warnings.catch_warnings(action="ignore", category=PostprintWarning), Stopwatch() as watch:
        result = quantize(
            model, [calibration], evaluation=[evaluation], seed=seed, device="cpu", **options
        )
    keys = ("method", "bytes_original", "bytes_packed", "seconds", "seconds_estimated")
    report: Row = dict(result.report)
    return result, {key: report[key] for key in keys} | {"cpu_seconds": watch.seconds}


def _export(result: Result, sample: Batch) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        export(result.model, Path(folder, "model.onnx"), [sample])
        return Path(folder, "model.onnx").read_bytes()


def _serve(files: dict[str, bytes], batches: list[Batch], sample: Batch) -> dict[str, Row]:
    """Return each file's size, its latencies, and its scores against the `float` one."""
    sessions = {name: Session(content) for name, content in files.items()}
    truths = [sessions["float"].predict(batch) for batch in batches]
    timed = list(sessions.values())
    rounds = [latencies(timed, sample, time.process_time) for _ in range(_TIMINGS)]
    return {
        name: {"bytes": len(files[name]), "milliseconds": list(times)}
        | ({} if name == "float" else _each_batch(sessions[name].predict, batches, truths))
        for name, times in zip(files, zip(*rounds, strict=True), strict=True)
    }


def _each_batch(predict: Predictor, batches: list[Batch], truths: list[Any]) -> Row:
    pairs = zip(batches, truths, strict=True)
    rows: list[Row] = [dict(score([x], predict, lambda _, y=y: y)) for x, y in pairs]  # type: ignore[misc]
    keys = [key for key in ("agreement", "kl", "cosine") if rows[0][key] is not None]
    return {key: [row[key] for row in rows] for key in keys}


def _photographs(seed: int, count: int, views: int) -> Tensor:
    """Return `(photographs, views, 3, 224, 224)`. After the first, a view is a mirrored crop."""
    folders = [datasets.locate(name) / "images" for name in ("algonauts78", "objects92")]
    pictures = [each for folder in folders for each in read_images(folder).items]
    generator, processor = np.random.default_rng(seed), hub.load_image_processor(RESNET_50)

    def seen(picture: Any) -> Tensor:
        margins = generator.integers(0, min(picture.shape[:2]) // 5, (views - 1, 2))
        crops = [picture[top:, left:][:, ::-1].copy() for top, left in margins]
        values: Tensor = processor(images=[picture, *crops], return_tensors="pt")["pixel_values"]
        return values

    return torch.stack([seen(pictures[x]) for x in generator.permutation(len(pictures))[:count]])


def _queries(seed: int, count: int) -> list[str]:
    texts = read_table(datasets.locate("banking77") / "banking77.csv.gz").text("text")
    return [texts[row] for row in np.random.default_rng(seed).permutation(len(texts))[:count]]


def _instructions(seed: int, count: int) -> list[str]:
    """Return instructions with replies. Their authors ask that they serve only for testing."""
    rows = _rows("self_instruct", "instructions.jsonl.gz", seed)[:count]
    return [f"{row['prompt']}\n{row['responses'][0]}" for row in rows]


def _problems_and_questions(seed: int, count: int) -> list[str]:
    """Return solved word problems, and for a third of the texts, a few everyday questions."""
    questions = [row["prompt"] for row in _rows("vicuna_questions", "prompts.jsonl", seed)]
    joined = ["\n".join(questions[start :: count // 3]) for start in range(count // 3)]
    problems = _rows("gsm8k", "gsm8k_solutions.jsonl.gz", seed)[: count - len(joined)]
    return joined + [f"{row['prompt']}\n{row['reference']}" for row in problems]


def _rows(name: str, file: str, seed: int) -> list[Row]:
    content = (datasets.locate(name) / file).read_bytes()
    lines = (gzip.decompress(content) if file.endswith(".gz") else content).splitlines()
    return [json.loads(lines[row]) for row in np.random.default_rng(seed).permutation(len(lines))]


def _tokens(name: str, texts: list[str], most: int = _TOKENS) -> Batch:
    options = {"padding": True, "truncation": True, "max_length": most, "return_tensors": "pt"}
    return Batch((), dict(_tokenizer(name)(texts, **options)))


@functools.cache
def _tokenizer(name: str) -> Any:
    return hub.load_tokenizer(name)
