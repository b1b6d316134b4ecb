"""`postprint sharpq`. Heavy imports are inside the verbs, so that `--help` stays quick."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError, check_choice
from postprint.core.files import check_output, check_output_folder, find_files
from .options import METHODS, STEPS

_QUANTIZE = "postprint sharpq quantize microsoft/resnet-50 --calibration photos --out int8"
_READ_SAMPLES = 512
_DATA = "A folder of pictures, an .npz file with x and perhaps y, or a text file."

app = method_app(
    "sharpq",
    details="It needs a few hundred unlabeled inputs, and reports what was lost.",
    example=[_QUANTIZE, "postprint sharpq demo"],
)

_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `quantize` wrote.")]
_Method = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"{', '.join(METHODS)}. By default, what suits the model."),
]
_Steps = Annotated[
    int | None, typer.Option(min=1, metavar="N", help=f"Steps for each block; by default {STEPS}.")
]
_Architecture = Annotated[
    str | None,
    typer.Option("--model", metavar="FILE.py:NAME", help="What builds a plain torch model."),
]


@verb(
    app,
    example=[
        _QUANTIZE,
        "postprint sharpq quantize net.py:build --calibration inputs.npz --bits w2a4 --out net",
    ],
)
def quantize(
    *,
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A hub name, a folder or file.py:factory.")
    ],
    calibration: Annotated[Path, typer.Option(metavar="DATA", help=_DATA)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write. A rerun resumes.")],
    bits: Annotated[
        str | None,
        typer.Option(
            metavar="wNaN",
            help="Weight and activation bits; w4 for weights only. By default w4 for a language "
            "model, w8a8 for another large one, and w4a4 for a small one.",
        ),
    ] = None,
    group_size: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Weights that share a step; 0 for a row. By default 32 for a language model.",
        ),
    ] = None,
    method: _Method = None,
    steps: _Steps = None,
    samples: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help=f"The most calibration inputs to read and use. By default {_READ_SAMPLES} are "
            "read, and a large model learns from fewer.",
        ),
    ] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Modules to leave in float.")
    ] = None,
    evaluation: Annotated[
        Path | None,
        typer.Option("--eval", metavar="DATA", help="Measure here, not on a held-out tenth."),
    ] = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
) -> Result:
    """Quantize a model, save it packed, and measure what was lost."""
    widths = {} if bits is None else _parse_bits(bits)
    if method is not None:
        check_choice("method", method, METHODS)
    check_output_folder(out)
    from . import display
    from .api.quantize import quantize
    from .files import inputs

    source = inputs.open_model(model)
    if out.resolve() == Path(model).resolve():
        raise InputError(f"{out}: this is also MODEL, and would be lost. Name a new folder.")
    data = inputs.read_data(calibration, source, limit=samples or _READ_SAMPLES, seed=seed)
    report = quantize(
        source.model,
        data,
        **widths,
        group_size=group_size,
        method=method,
        steps=steps,
        samples=samples,
        skip=flags.split_names(skip),
        evaluation=inputs.read_data(evaluation, source) if evaluation else None,
        out=out,
        seed=seed,
        device=device,
    ).report
    files = [out / path for path in find_files(out, [""])]
    return finish(report, display.describe_report(report), files)


@verb(app, example="postprint sharpq evaluate int8 photos --reference microsoft/resnet-50")
def evaluate(
    *,
    folder: _Folder,
    data: Annotated[Path, typer.Argument(metavar="DATA", help=_DATA)],
    reference: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The float model, to compare with.")
    ] = None,
    model: _Architecture = None,
    device: flags.Device = "auto",
) -> Result:
    """Measure a saved model's accuracy, and how far it is from the float model."""
    from postprint.models.devices import choose_device
    from . import display
    from .api.quantize import evaluate
    from .files import inputs, model_folder

    report, chosen = model_folder.read_record(folder).report, choose_device(device)
    original = inputs.open_model(reference) if reference else None
    source = inputs.open_quantized(folder, inputs.open_model(model) if model else original)
    batches = inputs.read_data(data, source)
    if original is None and batches[0].labels is None:
        raise InputError(f"{data}: has no labels to score. Give --reference, the float model.")
    compared = original.model.to(chosen) if original else None
    scores = evaluate(source.model.to(chosen), batches, compared)
    widths = {key: value for key, value in report.items() if key == "method" or "_bits" in key}
    return Result({**widths, **scores}, display.describe_scores(scores))


@verb(app, example="postprint sharpq show int8 --plot blocks.png")
def show(*, folder: _Folder, plot: flags.Plot = None) -> Result:
    """Show a saved model's report, with the error of each block."""
    from . import display
    from .files import model_folder

    report = model_folder.read_record(folder).report
    summary = f"{display.describe_report(report)}\n\n{display.describe_blocks(report)}"
    return finish(report, summary, [], plot, lambda path: display.plot_blocks(path, report))


@verb(app, example="postprint sharpq export int8 --out resnet.onnx --eval photos")
def export(
    *,
    folder: _Folder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .onnx file to write.")],
    evaluation: Annotated[
        Path | None,
        typer.Option("--eval", metavar="DATA", help="Compare on these, not on random inputs."),
    ] = None,
    model: _Architecture = None,
    seed: flags.Seed = 0,
) -> Result:
    """Write a saved model as ONNX, and measure its outputs and latency in ONNX Runtime."""
    check_output(out, suffixes=(".onnx",))
    from . import display
    from .api import onnx_export
    from .files import inputs, model_folder

    shapes = model_folder.read_record(folder).inputs
    source = inputs.open_quantized(folder, inputs.open_model(model) if model else None)
    if evaluation:
        data = inputs.read_data(evaluation, source, limit=256, seed=seed)
    else:
        data = [inputs.random_inputs(shapes, source.model, seed)]
    found = onnx_export.export(source.model, out, data)
    summary = display.describe_export(found, "samples" if evaluation else "random inputs")
    return finish(found, summary, [out])


@verb(app, example="postprint sharpq demo --out sharpq-demo")
def demo(*, out: flags.DemoFolder = Path("sharpq-demo"), seed: flags.Seed = 0) -> Result:
    """Train a small ResNet on handwritten digits, and run the ordinary commands on it."""
    from .files import examples

    files = examples.write_example(check_output_folder(out), seed)
    code, _, calibration, test = files
    model, options = f"{code}:trained", ["--bits", "w2a2", "--eval", test, "--seed", seed]
    start = ["quantize", model, "--calibration", calibration, *options]
    rounded, learned = out / f"rtn-{seed}", out / f"sharpq-{seed}"
    return run_demo(
        app,
        intro="A small ResNet, just trained on scikit-learn's digits, is cut to 2 bits: first by "
        "rounding to nearest, then by sharpq.",
        inputs=files,
        commands=[
            [*start, "--method", "rtn", "--out", rounded],
            [*start, "--steps", 64, "--out", learned],
            ["show", learned, "--plot", out / "blocks.png"],
            ["evaluate", learned, test, "--reference", model],
        ],
    )


def _parse_bits(text: str) -> dict[str, Any]:
    match = re.fullmatch(r"w([2-8])(?:a([2-8]))?", text.strip().lower())
    if not match:
        raise InputError(
            f'--bits: found "{text}". Give widths from 2 to 8, as in w4a4, or w4 for weights only.'
        )
    return {"weight_bits": int(match[1]), "act_bits": int(match[2]) if match[2] else None}
