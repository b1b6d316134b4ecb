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
    column,
    exact,
    paired_difference,
    paired_ratio,
    worst,
)
from . import experiments

claims = ClaimSet()

_LABELS = {"resnet": "ResNet", "vit": "ViT", "mamba": "Mamba", "resnet18": "ResNet-18"}
_KL_RATIO = "KL from the float model / the baseline's"
_PHOTOGRAPHS = 8  # as many as these models pass at once


class Budget(NamedTuple):
    """What every method is given on a model."""

    samples: int
    steps: int
    seeds: int


def _budget(run: Run, architecture: str) -> Budget:
    if architecture == "resnet18":
        return Budget(256, 48, 4)
    return run.pick(quick=Budget(256, 100, 3), full=Budget(384, 128, 4))


def _architectures(run: Run) -> list[str]:
    return run.pick(quick=["resnet", "vit"], full=["resnet", "vit", "mamba"])


def _model_seed(run: Run) -> int:
    return run.seeds(quick=1, full=1, purpose="training")[0]


def _seeds(run: Run, architecture: str, bits: int, rival: Row) -> list[int]:
    """The two cheaper models get more seeds where they tell the most."""
    is_headline = bits == 2 and rival in ({"method": "qdrop"}, {"method": "rtn"})
    gets_more = architecture == "resnet" or (architecture == "vit" and is_headline)
    count = _budget(run, architecture).seeds
    return run.seeds(quick=count, full=count + 2 * gets_more)


def _setting(run: Run, bits: int, architecture: str, seeds: str) -> str:
    samples, steps, _ = _budget(run, architecture)
    models = "small size, trained once on Fashion-MNIST; 2,000 test pictures"
    if architecture == "resnet18":
        models = (
            "pretrained, with a logistic head on CIFAR-10 at 64 pixels; 500 test "
            "pictures that no tuning saw"
        )
    return (
        f"W{bits}A{bits}; {models}; {steps} steps a block; {seeds} seeds, each with its "
        f"own {samples} calibration pictures"
    )


def _scores(
    run: Run, architecture: str, bits: int, seeds: list[int], *choices: Row
) -> list[list[Row]]:
    """Return each choice's rows. They run in turn for each seed, so their times can be paired."""
    samples, steps, _ = _budget(run, architecture)
    shared = {"architecture": architecture, "model_seed": _model_seed(run), "samples": samples}
    jobs = [
        {**shared, "options": _options(bits, seed, steps) | choice}
        for seed in seeds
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


def _compare(
    run: Run,
    architectures: list[str],
    bits: int,
    rival: Row,
    measure: Callable[[list[Row], list[Row]], Measurement],
) -> Measurement:
    cases, details, own = {}, [], {"method": "sharpq"}
    for architecture in architectures:
        seeds = _seeds(run, architecture, bits, rival)
        ours, theirs = _scores(run, architecture, bits, seeds, own, rival)
        cases[_LABELS[architecture]] = measure(ours, theirs)
        details += [_summary(architecture, own, ours), _summary(architecture, rival, theirs)]
    counts = sorted({len(_seeds(run, each, bits, rival)) for each in architectures})
    setting = _setting(run, bits, architectures[0], " to ".join(map(str, counts)))
    if len(cases) == 1:
        ((label, only),) = cases.items()
        return replace(only, setting=f"{label}, {setting}", details=details)
    return worst(cases, setting=setting, details=details)


def _brief_job(run: Run, bits: int) -> Row:
    return {"model_seed": _model_seed(run), "options": _options(bits, run.seed, 8)}


@claims.add(
    kind="paper",
    statement="At 2 bits it is closer to the float model than QDrop, on every architecture.",
    metric=_KL_RATIO,
    baseline="qdrop",
    bar="< 1",
    paper="ImageNet accuracy: ResNet-18 W2A2 56.74 against 52.85",
)
def beats_qdrop(run: Run) -> Measurement:
    """Compare with block reconstruction under squared error."""
    return _compare(run, _architectures(run), 2, {"method": "qdrop"}, _ratio_of("kl"))


@claims.add(
    kind="ours",
    statement="At 2 bits it is more accurate than rounding to nearest, on every architecture.",
    metric="accuracy gained, in points",
    baseline="rtn",
    bar=">= 5",
)
def beats_rounding(run: Run) -> Measurement:
    """Compare with no optimization at all."""

    def points(ours: list[Row], theirs: list[Row]) -> Measurement:
        own, other = (100 * np.array(column(rows, "accuracy")) for rows in (ours, theirs))
        return paired_difference(own, other)

    return _compare(run, _architectures(run), 2, {"method": "rtn"}, points)


@claims.add(
    kind="paper",
    statement="At 3 bits it is closer to the float model than QDrop, on every architecture.",
    metric=_KL_RATIO,
    baseline="qdrop",
    bar="< 1",
    paper="ImageNet accuracy: ViT-S W3A3 66.93 against 39.17",
)
def beats_qdrop_at_3_bits(run: Run) -> Measurement:
    """Compare where there is less to lose."""
    run.require_full()
    return _compare(run, _architectures(run), 3, {"method": "qdrop"}, _ratio_of("kl"))


@claims.add(
    kind="paper",
    statement="On a pretrained ResNet-18 it is closer to the float model than QDrop.",
    metric=_KL_RATIO,
    baseline="qdrop",
    bar="< 1",
)
def beats_qdrop_pretrained(run: Run) -> Measurement:
    """Compare on a model of real size."""
    run.require_full()
    found = _compare(run, ["resnet18"], 4, {"method": "qdrop"}, _ratio_of("kl"))
    rounding = {"method": "rtn"}
    (rows,) = _scores(run, "resnet18", 4, _seeds(run, "resnet18", 4, rounding), rounding)
    return replace(found, details=[*found.details, _summary("resnet18", rounding, rows)])


@claims.add(
    kind="paper",
    statement="Rectifying the weights first helps, on every architecture.",
    metric=_KL_RATIO,
    baseline="sharpq with har=False",
    bar="< 1",
    paper="ImageNet accuracy: ViT-S 40.51 against 39.17",
)
def har_helps(run: Run) -> Measurement:
    """Take rectification away."""
    run.require_full()
    rival = {"method": "sharpq", "har": False}
    return _compare(run, _architectures(run), 2, rival, _ratio_of("kl"))


@claims.add(
    kind="paper",
    statement="With uniform quantizers it is no worse than QDrop with a log2 one for the softmax.",
    metric=_KL_RATIO,
    baseline="qdrop with softmax_quantizer=log2",
    bar="<= 1",
    paper="Yes",
)
def uniform_suffices(run: Run) -> Measurement:
    """Give the baseline the quantizer that Vision Transformers are said to need."""
    run.require_full()
    rival = {"method": "qdrop", "softmax_quantizer": "log2"}
    return _compare(run, ["vit"], 2, rival, _ratio_of("kl"))


@claims.add(
    kind="paper",
    statement="It is closer to the float model than FIMA-Q.",
    metric=_KL_RATIO,
    baseline="FIMA-Q's loss, with our quantizers and optimizer",
    bar="< 1",
    paper="ImageNet accuracy: ViT-S W3A3 66.93; FIMA-Q reports 64.09",
)
def beats_fimaq(run: Run) -> Measurement:
    """Compare with the nearest Fisher method."""
    run.require_full()
    return _compare(run, ["vit"], 2, {"method": "fimaq"}, _ratio_of("kl"))


@claims.add(
    kind="ours",
    statement="It is closer to the float model than AdaRound, BRECQ and GPTQ.",
    metric=_KL_RATIO,
    baseline="adaround, brecq and gptq",
    bar="< 1",
)
def beats_other_baselines(run: Run) -> Measurement:
    """Compare with the earlier methods."""
    run.require_full()
    names = ("adaround", "brecq", "gptq")
    cases = {name: _compare(run, ["vit"], 2, {"method": name}, _ratio_of("kl")) for name in names}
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
    baseline="qdrop",
    bar="<= 1.4",
)
def little_slower_than_qdrop(run: Run) -> Measurement:
    """Time the runs of `beats_qdrop`."""
    found = _compare(run, _architectures(run), 2, {"method": "qdrop"}, _ratio_of("seconds"))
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
