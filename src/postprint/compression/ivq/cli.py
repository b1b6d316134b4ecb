"""`postprint ivq`. Heavy imports are inside the verbs, so that `--help` stays quick."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import check_choice
from postprint.core.files import check_output, check_output_folder, check_writable
from .display import text
from .options import MODALITIES, TrainOptions

_TRAIN = "postprint ivq train recordings --modality audio --out speech.codec"

app = method_app(
    "ivq",
    details="Train an audio or image codec on your own files, and write real bitstreams with it.",
    example=[_TRAIN, "postprint ivq demo"],
)

_Codec = Annotated[Path, typer.Argument(metavar="CODEC", help="A file that `train` wrote.")]
_Folder = Annotated[
    Path, typer.Argument(metavar="DIR", help="Recordings or pictures, at any depth; or one file.")
]


@verb(
    app,
    example=[
        _TRAIN,
        "postprint ivq train photos --modality image --baseline vq_ema --out photos.codec",
    ],
)
def train(
    *,
    folder: _Folder,
    modality: Annotated[str, typer.Option(metavar="NAME", help="What to code: audio or image.")],
    out: Annotated[Path, typer.Option(metavar="CODEC", help="The file to write.")],
    options: TrainOptions,
) -> Result:
    """Train a codec, and score it on a held-out tenth. A rerun resumes."""
    check_choice("modality", modality, MODALITIES)
    check_writable(out, inputs=[folder])
    from .api import fitting
    from .files import sources

    files = sources.list_files(folder, modality)
    check_output(out, inputs=files, kind="ivq.codec")
    codec = fitting.train_codec(files, modality, **dataclasses.asdict(options))
    codec.save(out)
    report = codec.report or {}
    return finish(report, text.describe_scores(report), [out])


@verb(app, example="postprint ivq encode speech.codec talk.wav --out talk.ivq")
def encode(
    *,
    codec: _Codec,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A recording or a picture.")],
    out: Annotated[Path, typer.Option(metavar="FILE.ivq", help="The bitstream to write.")],
) -> Result:
    """Write a file's bitstream."""
    check_output(out, inputs=[codec, file])
    from .api.codec import Codec

    facts = Codec.load(codec).encode_file(file, out)
    return finish(facts, text.describe_file(facts), [out])


@verb(app, example="postprint ivq decode speech.codec talk.ivq --out decoded.wav")
def decode(
    *,
    codec: _Codec,
    file: Annotated[Path, typer.Argument(metavar="FILE.ivq", help="What `encode` wrote with it.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .wav, .flac or .png to write.")],
) -> Result:
    """Turn a bitstream back into a recording or a picture."""
    check_output(out, inputs=[codec, file])
    from .api.codec import Codec

    facts = Codec.load(codec).decode_file(file, out)
    return finish(facts, text.describe_file(facts), [out])


@verb(app, example="postprint ivq evaluate speech.codec other-recordings --html report.html")
def evaluate(
    *, codec: _Codec, folder: _Folder, plot: flags.Plot = None, html: flags.Html = None
) -> Result:
    """Measure a codec's bit rate, error and use of codes, through real bitstreams."""
    for path in filter(None, (plot, html)):
        check_writable(path, inputs=[codec])
    from .api import evaluation
    from .api.codec import Codec

    scores = evaluation.evaluate(Codec.load(codec), folder, plot=plot, html=html)
    return finish(scores, text.describe_scores(scores), scores["files"])


@verb(app, example="postprint ivq demo --out ivq-demo")
def demo(*, out: flags.DemoFolder = Path("ivq-demo"), seed: flags.Seed = 0) -> Result:
    """Train an image codec on two photographs, and send one through it."""
    from .files import sources

    photos, codec = check_output_folder(out) / "photos", out / "photos.codec"
    files, stream = sources.write_example(photos), out / "china.ivq"
    brief = ["--steps", 200, "--seed", seed]
    return run_demo(
        app,
        intro="An image codec trains briefly on scikit-learn's two photographs, and then codes one "
        "of them. Score your own codec on files that it has not seen.",
        inputs=files,
        commands=[
            ["train", photos, "--modality", "image", *brief, "--out", codec],
            ["encode", codec, files[0], "--out", stream],
            ["decode", codec, stream, "--out", out / "china.png"],
            ["evaluate", codec, photos, "--plot", out / "reconstructions.png"],
        ],
    )
