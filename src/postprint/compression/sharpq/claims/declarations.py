"""What sharpq claims, and how each figure follows from the trials."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from postprint.claims import (
    ClaimSet,
    Measurement,
    Row,
    Run,
    bootstrap,
    column,
    exact,
    mean,
    paired_difference,
    paired_ratio,
    worst,
)
from . import experiments, serving

claims = ClaimSet()

_LABELS = {"resnet": "ResNet", "vit": "ViT", "mamba": "Mamba"}
_KL_RATIO = "KL from the float model / the baseline's"
_POINTS = "top-1 accuracy gained, in points"
_PHOTOGRAPHS = 4
# Every rival is rectified too, so that a difference is the loss's alone.
_QDROP = {"method": "qdrop", "har": True}
_PARTS = {
    "QDrop": {"method": "qdrop", "har": False},
    "with rectification": _QDROP,
    "with the Fisher loss": {"method": "sharpq", "har": False},
    "with both": {"method": "sharpq", "har": True},
}


class Budget(NamedTuple):
    """What every method is given on a model."""

    samples: int
    steps: int
    seeds: int


def _budget(run: Run) -> Budget:
    return run.pick(quick=Budget(256, 64, 3), full=Budget(256, 80, 4))


_DINOV2_BUDGET, _DINOV2_BITS = Budget(256, 80, 1), 3
# Samples to calibrate on and to test on, and for ResNet-50 the views of each test photograph.
_SIZES = {
    "resnet": {"calibration": 24, "tests": 146, "views": 2},
    "minilm": {"calibration": 256, "tests": 160},
    "smollm": {"calibration": 48, "tests": 24},
}
_FEW_LINES = 12
# What 0.1.0 did by default.
_FIRST_DEFAULT = {"act_bits": 4, "group_size": 0, "method": "sharpq", "skip": ["embeddings"]}


def _architectures(run: Run) -> list[str]:
    return run.pick(quick=["resnet", "vit"], full=["resnet", "vit", "mamba"])


def _model_seed(run: Run) -> int:
    return run.seeds(quick=1, full=1, purpose="training")[0]


def _scores(run: Run, architecture: str, *choices: Row) -> list[list[Row]]:
    """Return each choice's rows. They run in turn for each seed, so their times can be paired."""
    samples, steps, count = _budget(run)
    shared = {"architecture": architecture, "model_seed": _model_seed(run), "samples": samples}
    jobs = [
        {**shared, "options": _options(2, seed, steps) | choice}
        for seed in run.seeds(quick=count, full=count)
        for choice in choices
    ]
    rows = run.map(experiments.score, jobs, timed=True)
    return [rows[place :: len(choices)] for place in range(len(choices))]


def _options(bits: int, seed: int, steps: int) -> Row:
    return {"weight_bits": bits, "act_bits": bits, "seed": seed, "steps": steps, "method": "sharpq"}


def _summary(architecture: str, choice: Row, rows: list[Row]) -> Row:
    keys = ("accuracy", "accuracy_float", "kl", "seconds")
    return {
        "model": _LABELS[architecture],
        "method": ", ".join(f"{key}={value}" for key, value in choice.items()).removeprefix(
            "method="
        ),
        **{key: float(np.mean(column(rows, key))) for key in keys},
    }


def _ratio_of(key: str) -> Callable[[list[Row], list[Row]], Measurement]:
    return lambda ours, theirs: paired_ratio(column(ours, key), column(theirs, key))


def _points(ours: list[Row], theirs: list[Row]) -> Measurement:
    own, other = (100 * np.array(column(rows, "accuracy")) for rows in (ours, theirs))
    return paired_difference(own, other)


def _compare(
    run: Run,
    architectures: list[str],
    rival: Row,
    measure: Callable[[list[Row], list[Row]], Measurement],
) -> Measurement:
    cases, details, own = {}, [], {"method": "sharpq"}
    for architecture in architectures:
        ours, theirs = _scores(run, architecture, own, rival)
        cases[_LABELS[architecture]] = measure(ours, theirs)
        details += [_summary(architecture, own, ours), _summary(architecture, rival, theirs)]
    samples, steps, seeds = _budget(run)
    setting = (
        f"W2A2; small size, trained once on Fashion-MNIST; 2,000 test pictures; {steps} steps a "
        f"block; {seeds} seeds, each with its own {samples} calibration pictures"
    )
    if len(cases) == 1:
        ((label, only),) = cases.items()
        return replace(only, setting=f"{label}, {setting}", details=details)
    return worst(cases, setting=setting, details=details)


def _parts(run: Run) -> dict[str, Row]:
    """Return the scores of DINOv2 with neither, either and both of the paper's parts."""
    run.require_full()
    samples, steps, _ = _DINOV2_BUDGET
    options = _options(_DINOV2_BITS, run.seeds(quick=1, full=1)[0], steps)
    shared = {"architecture": "dinov2", "model_seed": 0, "samples": samples}
    jobs = [{**shared, "options": options | part} for part in _PARTS.values()]
    return dict(zip(_PARTS, run.map(experiments.score_pictures, jobs, timed=True), strict=True))


def _gain(run: Run, first: str, second: str) -> Measurement:
    own, other = (100 * np.array(_parts(run)[name]["accuracy"]) for name in (first, second))
    return paired_difference(own, other, setting="As for beats_qdrop_pretrained")


def _served(run: Run, name: str) -> Row:
    run.require_full()
    jobs: dict[str, Callable[..., Row]] = {
        "resnet": serving.serve_resnet,
        "minilm": serving.serve_minilm,
        "smollm": serving.quantize_smollm,
    }
    seed = run.seeds(quick=1, full=1, purpose="serving")[0]
    rows: list[Row] = run.map(jobs[name], [{"seed": seed, **_SIZES[name]}], timed=True)
    return rows[0]


def _on_few_lines(run: Run, *choices: Row, half: bool = False) -> list[Row]:
    run.require_full()
    seed = run.seeds(quick=1, full=1, purpose="serving")[0]
    jobs = [{"seed": seed, "calibration": _FEW_LINES, "options": x, "half": half} for x in choices]
    return run.map(serving.quantize_minilm, jobs, timed=True)


def _table(rows: dict[str, Row], label: str, keys: list[str]) -> list[Row]:
    return [
        {label: name, **{key: float(np.mean(row[key])) if key in row else None for key in keys}}
        for name, row in rows.items()
    ]


def _minilm_size(run: Run, bits: str) -> Measurement:
    found = _served(run, "minilm")
    size = max(found["runs"][bits]["bytes_packed"], found["files"][bits]["bytes"])
    return exact(size / 1e6, setting="The larger of model.safetensors and the ONNX file")


def _brief_job(run: Run, bits: int) -> Row:
    return {"model_seed": _model_seed(run), "options": _options(bits, run.seed, 8)}


@claims.add(
    kind="ours",
    statement="ResNet-50 at W8A8, by GPTQ, runs its convolutions in integers.",
    metric="QLinearConv kernels, of 53",
    bar=">= 50",
)
def integer_convolutions(run: Run) -> Measurement:
    """Count them in the graph that ONNX Runtime runs."""
    files, sizes = _served(run, "resnet")["files"], _SIZES["resnet"]
    keys = ["integer_convolutions", "milliseconds", "agreement", "kl", "bytes"]
    return exact(
        files["ours"]["integer_convolutions"],
        setting=f"{sizes['calibration']} calibration photographs, and {sizes['views']} views of "
        f"each of {sizes['tests']} others; one thread. MinMax and Percentile are ONNX Runtime's "
        "quantize_static, with a step for each channel",
        details=_table(files, "file", keys),
    )


@claims.add(
    kind="speed",
    statement="That export is no slower than float.",
    metric="latency / the baseline's",
    baseline="the float model in ONNX Runtime",
    bar="<= 1",
)
def no_slower_than_float(run: Run) -> Measurement:
    """Time one photograph."""
    files = _served(run, "resnet")["files"]
    return paired_ratio(files["ours"]["milliseconds"], files["float"]["milliseconds"])


@claims.add(
    kind="speed",
    statement="It is about as fast as what ONNX Runtime's own quantizer makes.",
    metric="latency / the baseline's",
    baseline="quantize_static",
    bar="<= 1.1",
)
def as_fast_as_onnx_runtime(run: Run) -> Measurement:
    """Compare with the faster of its files."""
    files = _served(run, "resnet")["files"]
    rivals = min((files[name]["milliseconds"] for name in serving.RANGES), key=sum)
    return paired_ratio(files["ours"]["milliseconds"], rivals)


@claims.add(
    kind="ours",
    statement="It agrees with the float model at least as often as that one does.",
    metric="agreement gained, in points",
    baseline="quantize_static, with the better of its ranges",
    bar=">= 0",
)
def agrees_as_often_as_onnx_runtime(run: Run) -> Measurement:
    """Pair by photograph."""
    files = _served(run, "resnet")["files"]
    rivals = max((files[name]["agreement"] for name in serving.RANGES), key=sum)
    return paired_difference(100 * np.array(files["ours"]["agreement"]), 100 * np.array(rivals))


@claims.add(
    kind="ours",
    statement="MiniLM's export at 8 bits keeps its embeddings, at any length.",
    metric="cosine with the float model's",
    bar=">= 0.99",
)
def minilm_8_bits_cosine(run: Run) -> Measurement:
    """Run one file on short queries and long instructions."""
    found, sizes = _served(run, "minilm"), _SIZES["minilm"]
    shortest, longest = found["lengths"]
    return mean(
        found["files"]["w8"]["cosine"],
        setting=f"Calibrated on {sizes['calibration']} queries to a bank, and tested on other "
        f"queries and on instructions, of {shortest} to {longest} tokens; latency at 32 tokens, "
        "on one thread. ONNX Runtime's file is from its quantize_dynamic",
        details=_table(found["files"], "file", ["bytes", "cosine", "milliseconds"]),
    )


@claims.add(kind="ours", statement="That model is small.", metric="MB", bar="<= 24")
def minilm_8_bits_size(run: Run) -> Measurement:
    """Weigh both files."""
    return _minilm_size(run, "w8")


@claims.add(
    kind="ours",
    statement="MiniLM's export with the defaults, GPTQ at 4 bits, keeps its embeddings.",
    metric="cosine with the float model's",
    bar=">= 0.97",
)
def minilm_4_bits_cosine(run: Run) -> Measurement:
    """On the same texts."""
    return mean(_served(run, "minilm")["files"]["w4"]["cosine"])


@claims.add(kind="ours", statement="That model is smaller still.", metric="MB", bar="<= 15")
def minilm_4_bits_size(run: Run) -> Measurement:
    """Weigh both files."""
    return _minilm_size(run, "w4")


@claims.add(
    kind="ours",
    statement="SmolLM2-135M with 4-bit weights, by GPTQ, stays close to the float model.",
    metric="KL from the float model, in nats a token",
    bar="<= 0.2",
)
def language_model_kl(run: Run) -> Measurement:
    """With the defaults."""
    rows, sizes = _served(run, "smollm"), _SIZES["smollm"]
    return mean(
        rows["default"]["kl"],
        setting=f"Groups of 32; calibrated on {sizes['calibration']} texts of word problems "
        f"and questions, and tested on {sizes['tests']} instructions with replies; cut to 128 "
        "tokens",
        details=_table(rows, "method", ["kl", "agreement", "bytes_packed", "cpu_seconds"]),
    )


@claims.add(
    kind="ours",
    statement="It is closer than with plain rounding in the same groups.",
    metric=_KL_RATIO,
    baseline="rtn",
    bar="< 1",
)
def language_model_beats_rounding(run: Run) -> Measurement:
    """Pair by text."""
    rows = _served(run, "smollm")
    return paired_ratio(rows["default"]["kl"], rows["rtn"]["kl"])


@claims.add(
    kind="speed",
    statement="The default on MiniLM, GPTQ at W4, takes a fraction of the time of sharpq at W4A4.",
    metric="CPU time / the baseline's",
    baseline="0.1.0's default: sharpq at W4A4, for 200 steps, with embeddings in float",
    bar="<= 0.333",
)
def default_is_quick(run: Run) -> Measurement:
    """Few lines favor the baseline, whose steps are then short."""
    ours, theirs = _on_few_lines(run, {}, _FIRST_DEFAULT)
    return exact(
        ours["cpu_seconds"] / theirs["cpu_seconds"],
        setting=f"{_FEW_LINES} short queries; the cosine is on 100 others",
        details=_table({"default": ours, "W4A4": theirs}, "run", ["cpu_seconds", "cosine"]),
    )


@claims.add(
    kind="ours",
    statement="It loses no quality for that.",
    metric="cosine gained",
    baseline="0.1.0's default",
    bar=">= 0",
)
def default_is_no_worse(run: Run) -> Measurement:
    """Score the runs of `default_is_quick`."""
    ours, theirs = _on_few_lines(run, {}, _FIRST_DEFAULT)
    return paired_difference(ours["cosine"], theirs["cosine"])


@claims.add(
    kind="ours",
    statement="The time that is announced is about the time that a run takes.",
    metric="the larger of the two over the smaller, at worst",
    bar="<= 2",
)
def estimate_is_true(run: Run) -> Measurement:
    """Look back at the runs of the other claims."""
    runs = {
        "ResNet-50, W8A8": _served(run, "resnet"),
        "MiniLM, default": _served(run, "minilm")["runs"]["w4"],
        "MiniLM, W4A4": _on_few_lines(run, _FIRST_DEFAULT)[0],
        "SmolLM2, default": _served(run, "smollm")["default"],
        "DINOv2, sharpq": _parts(run)["with both"],
    }
    ratios = np.array([row["seconds"] / row["seconds_estimated"] for row in runs.values()])
    return exact(
        np.maximum(ratios, 1 / ratios).max(),
        n=len(runs),
        setting="By the clock, so it needs a machine whose load is steady",
        details=_table(runs, "run", ["seconds_estimated", "seconds"]),
    )


@claims.add(
    kind="ours",
    statement="No saved model is larger than its original, even from half precision.",
    metric="bytes of model.safetensors / the original's, at worst",
    bar="< 1",
)
def never_larger(run: Run) -> Measurement:
    """Half precision at 8 bits has the least to gain."""
    halves = _on_few_lines(run, {"weight_bits": 8}, {}, half=True)
    runs = {
        "ResNet-50, W8A8": _served(run, "resnet"),
        "SmolLM2, default": _served(run, "smollm")["default"],
        **dict(zip(("MiniLM in half, W8", "MiniLM in half, default"), halves, strict=True)),
    }
    return exact(
        max(row["bytes_packed"] / row["bytes_original"] for row in runs.values()),
        n=len(runs),
        details=_table(runs, "run", ["bytes_original", "bytes_packed"]),
    )


@claims.add(
    kind="paper",
    statement="On a pretrained Vision Transformer it is more accurate than QDrop.",
    metric=_POINTS,
    baseline="qdrop",
    bar="> 0",
    paper="ImageNet, ViT-S at W3A3: 66.93 against 39.17",
)
def beats_qdrop_pretrained(run: Run) -> Measurement:
    """Both parts against neither."""
    samples, steps, _ = _DINOV2_BUDGET
    return replace(
        _gain(run, "with both", "QDrop"),
        setting=f"dinov2-small with a linear head, on CIFAR-10 at 84 pixels; W{_DINOV2_BITS}"
        f"A{_DINOV2_BITS}; {samples} calibration pictures; {steps} steps a block. There is one "
        "run of each method, and the interval is over 1,000 test pictures",
        details=_table(_parts(run), "method", ["accuracy", "accuracy_float", "kl", "cpu_seconds"]),
    )


@claims.add(
    kind="paper",
    statement="There, rectification alone helps.",
    metric=_POINTS,
    baseline="qdrop",
    bar="> 0",
    paper="40.51 against 39.17",
)
def har_helps(run: Run) -> Measurement:
    """Give QDrop the rectification."""
    return _gain(run, "with rectification", "QDrop")


@claims.add(
    kind="paper",
    statement="There, the Fisher compensation helps once both sides are rectified.",
    metric=_POINTS,
    baseline="qdrop with har=True",
    bar="> 0",
    paper="66.93 against 40.51",
)
def fisher_helps(run: Run) -> Measurement:
    """The paper's main gain."""
    return _gain(run, "with both", "with rectification")


@claims.add(
    kind="ours",
    statement="There, the Fisher compensation helps with neither side rectified.",
    metric=_POINTS,
    baseline="qdrop",
    bar="> 0",
)
def fisher_helps_alone(run: Run) -> Measurement:
    """The paper does not report this part."""
    return _gain(run, "with the Fisher loss", "QDrop")


@claims.add(
    kind="ours",
    statement="There, it is closer to the float model than a rectified QDrop.",
    metric=_KL_RATIO,
    baseline="qdrop with har=True",
    bar="< 1",
)
def closer_than_qdrop_pretrained(run: Run) -> Measurement:
    """KL is steadier than accuracy."""
    own, other = (_parts(run)[name]["kl"] for name in ("with both", "with rectification"))
    return bootstrap(lambda x, y: x.mean() / y.mean(), own, other, seed=run.seed)


@claims.add(
    kind="paper",
    statement="At 2 bits a small ResNet is more accurate than with a rectified QDrop.",
    metric=_POINTS,
    baseline="qdrop with har=True",
    bar="> 0",
    paper="ImageNet, ResNet-18 at W2A2: 56.74 against QDrop's 52.85",
)
def beats_qdrop_on_resnet(run: Run) -> Measurement:
    """Compare with block reconstruction under squared error."""
    return _compare(run, ["resnet"], _QDROP, _points)


@claims.add(
    kind="paper",
    statement="So is a small Vision Transformer.",
    metric=_POINTS,
    baseline="qdrop with har=True",
    bar="> 0",
)
def beats_qdrop_on_vit(run: Run) -> Measurement:
    """Likewise."""
    return _compare(run, ["vit"], _QDROP, _points)


@claims.add(
    kind="paper",
    statement="So is a small state-space model.",
    metric=_POINTS,
    baseline="qdrop with har=True",
    bar="> 0",
)
def beats_qdrop_on_mamba(run: Run) -> Measurement:
    """Likewise."""
    run.require_full()
    return _compare(run, ["mamba"], _QDROP, _points)


@claims.add(
    kind="ours",
    statement="At 2 bits it is closer to the float model than QDrop, on every small model.",
    metric=_KL_RATIO,
    baseline="qdrop with har=True",
    bar="< 1",
)
def beats_qdrop(run: Run) -> Measurement:
    """Judge the same runs by KL."""
    return replace(_compare(run, _architectures(run), _QDROP, _ratio_of("kl")), details=())


@claims.add(
    kind="ours",
    statement="At 2 bits it is more accurate than rounding to nearest, on every small model.",
    metric=_POINTS,
    baseline="rtn",
    bar=">= 5",
)
def beats_rounding(run: Run) -> Measurement:
    """Compare with no optimization at all."""
    return replace(_compare(run, _architectures(run), {"method": "rtn"}, _points), details=())


@claims.add(
    kind="paper",
    statement="With uniform quantizers it is no worse than QDrop with a log2 one for the softmax.",
    metric=_POINTS,
    baseline="qdrop with har=True and softmax_quantizer=log2",
    bar=">= 0",
    paper="Yes",
)
def uniform_suffices(run: Run) -> Measurement:
    """Give the baseline the quantizer that Vision Transformers are said to need."""
    run.require_full()
    return _compare(run, ["vit"], _QDROP | {"softmax_quantizer": "log2"}, _points)


@claims.add(
    kind="paper",
    statement="It is more accurate than FIMA-Q.",
    metric=_POINTS,
    baseline="FIMA-Q's loss, with our quantizers, rectification and optimizer",
    bar="> 0",
    paper="ImageNet, ViT-S at W3A3: 66.93; FIMA-Q reports 64.09",
)
def beats_fimaq(run: Run) -> Measurement:
    """Compare with the nearest Fisher method."""
    run.require_full()
    return _compare(run, ["vit"], {"method": "fimaq", "har": True}, _points)


@claims.add(
    kind="ours",
    statement="At 2 bits it is closer to the float model than AdaRound, BRECQ and GPTQ.",
    metric=_KL_RATIO,
    baseline="adaround, brecq and gptq, each with har=True",
    bar="< 1",
)
def beats_other_baselines(run: Run) -> Measurement:
    """Compare with the earlier methods."""
    run.require_full()
    cases = {
        name: _compare(run, ["vit"], {"method": name, "har": True}, _ratio_of("kl"))
        for name in ("adaround", "brecq", "gptq")
    }
    details = [cases["gptq"].details[0], *(case.details[1] for case in cases.values())]
    return worst(cases, setting=cases["gptq"].setting, details=details)


claims.not_measured(
    "imagenet",
    kind="paper",
    statement="It reaches the paper's accuracy on ImageNet at 2 and 3 bits.",
    paper="ResNet-18 W2A2 56.74; ViT-S W3A3 66.93",
    reason="Needs ImageNet and a GPU.",
)


@claims.add(
    kind="ours",
    statement="The saved file is hardly larger than its packed codes and stored floats.",
    metric="bytes of model.safetensors / (packed codes + stored floats)",
    baseline="float32",
    bar="<= 1.05",
)
def smaller_file(run: Run) -> Measurement:
    """Small models at 2 bits are the hardest case: the header weighs the most there."""
    names = _architectures(run)
    rows = run.map(
        experiments.measure_file, [{"architecture": x, **_brief_job(run, 2)} for x in names]
    )
    return exact(
        max(row["bytes"] / (row["codes"] + row["floats"]) for row in rows),
        n=len(rows),
        setting="The largest, over the small models at W2A2. Codes include zero points",
        details=[{"model": _LABELS[name], **row} for name, row in zip(names, rows, strict=True)],
    )


@claims.add(
    kind="ours",
    statement="A new process loads a saved model to identical logits.",
    metric="largest difference of a logit",
    bar="<= 0",
)
def reloads_exactly(run: Run) -> Measurement:
    """Save, and load elsewhere."""
    run.require_full()
    job = {"architectures": _architectures(run), **_brief_job(run, 3)}
    (differences,) = run.map(experiments.reload_difference, [job])
    return exact(max(differences), n=len(differences), setting="Small models at W3A3, 100 pictures")


@claims.add(
    kind="ours",
    statement="ONNX Runtime predicts from an export what torch does.",
    metric="share of pictures with the same top class",
    bar=">= 0.99",
)
def onnx_matches(run: Run) -> Measurement:
    """Export a CNN and a Vision Transformer."""
    run.require_full()
    names = ["resnet", "vit"]
    rows = run.map(
        experiments.compare_onnx, [{"architecture": x, **_brief_job(run, 4)} for x in names]
    )
    keys = ("agreement", "kl", "relative_error", "bytes")
    return exact(
        min(column(rows, "agreement")),
        n=rows[0]["samples"],
        setting="The lower, of the small ResNet and ViT at W4A4; ONNX Runtime's default options",
        details=[
            {"model": _LABELS[name], **{key: row[key] for key in keys}}
            for name, row in zip(names, rows, strict=True)
        ],
    )


@claims.add(
    kind="ours",
    statement="ResNet-50 and ViT-Base go through the command line within 6 GB.",
    metric="peak memory, GB",
    bar="<= 6",
)
def fits_in_memory(run: Run) -> Measurement:
    """Quantize two hub models from a folder of photographs."""
    run.require_full()
    names = ["microsoft/resnet-50", "google/vit-base-patch16-224"]
    jobs = [{"name": name, "photographs": _PHOTOGRAPHS, "seed": run.seed} for name in names]
    rows = run.map(experiments.peak_memory, jobs, timed=True)
    return exact(
        max(column(rows, "gigabytes")),
        n=len(rows),
        setting=f"W4A4; cut to {_PHOTOGRAPHS} crops of scikit-learn's photographs and 2 steps a "
        "block. More photographs add their own size, and at most 1.1 GB of cached activations",
        details=[{"model": name, **row} for name, row in zip(names, rows, strict=True)],
    )


@claims.add(
    kind="speed",
    statement="A run takes little longer than QDrop's, on every architecture.",
    metric="CPU time / the baseline's",
    baseline="qdrop with har=True",
    bar="<= 1.4",
)
def little_slower_than_qdrop(run: Run) -> Measurement:
    """Time the runs of `beats_qdrop`."""
    found = _compare(run, _architectures(run), _QDROP, _ratio_of("seconds"))
    return replace(found, details=())


@claims.add(
    kind="speed",
    statement="A quantized layer's training step is faster than Brevitas's.",
    metric="Brevitas's CPU time / ours",
    baseline="Brevitas QuantLinear",
    bar=">= 1.2",
)
def faster_than_brevitas(run: Run) -> Measurement:
    """Time one layer."""
    run.require("brevitas")
    jobs = [{"seed": seed, "repeats": 12} for seed in run.seeds(quick=4, full=10)]
    rows = run.map(experiments.time_layer, jobs, timed=True)
    return paired_ratio(
        [min(row["brevitas"], row["brevitas_tracking"]) for row in rows],
        column(rows, "sharpq"),
        setting="Forward and backward through a W4A4 layer of 192 by 768 on 1,600 rows; each "
        "figure is the least of 12 passes. Brevitas at its fastest, which is once it has stopped "
        "tracking the input's range. With AVX-512 ours multiplies with oneDNN; sharpq_blas is ours "
        "with the product that Brevitas and float use",
        details=[
            {"layer": name, "milliseconds": 1000 * float(np.median(column(rows, name)))}
            for name in rows[0]
        ],
    )
