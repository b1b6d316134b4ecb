"""`postprint difa`. Heavy imports are inside the verbs, so that `--help` stays quick."""

import time
from pathlib import Path
from typing import Annotated

import typer

from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError
from postprint.core.files import check_output, check_output_folder
from postprint.core.serialization import plain
from .options import REFERENCE, Count, EncoderOptions, GuidanceOptions, SamplingOptions, Strength

_CIFAR = "google/ddpm-cifar10-32 --scheduler dpm++"
_GRID_FOLDER = Path("difa-compare")

app = method_app(
    "difa",
    details="It can also hurt: compare and tune measure it on your model.",
    example=[f"postprint difa compare {_CIFAR} --reference cifar10", "postprint difa demo"],
)


@verb(app, example=f"postprint difa sample {_CIFAR} --out samples")
def sample(
    *,
    sampling: SamplingOptions,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the numbered PNG files.")],
    n: Count = 16,
    strength: Strength = GuidanceOptions.strength,
) -> Result:
    """Draw pictures with difa."""
    from .api.resuming import write_samples

    found = {"model": sampling.model} | write_samples(sampling, out, n, strength)
    calls = f"{found['network_calls']} network calls each"
    return Result(found, f"Wrote {n:,} pictures to {out}, with {calls}.")


@verb(
    app,
    example=[
        f"postprint difa compare {_CIFAR} --reference cifar10",
        "postprint difa compare ./my-model --prompts prompts.txt --reference photos --steps 8",
    ],
)
def compare(
    *,
    sampling: SamplingOptions,
    reference: Annotated[Path | None, REFERENCE] = None,
    n: Count = 64,
    strength: Strength = GuidanceOptions.strength,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for grid.png.")] = _GRID_FOLDER,
    features: EncoderOptions,
) -> Result:
    """Draw the same seeds with and without difa, and say which is nearer to real pictures."""
    from . import display
    from .api import comparison, resuming
    from .files.features import Encoder

    grid = check_output(out / "grid.png")
    encoder = Encoder(features.encoder, features.image_size, sampling.device)
    with resuming.resumable_sampler(sampling, n, strength, reference) as sampler:
        found = comparison.run_comparison(
            sampler, reference, encoder, n=n, strength=strength, seed=sampling.seed
        )
        found.save_grid(grid)
    figures = plain({name: value for name, value in vars(found).items() if name != "pictures"})
    summary = display.describe_comparison(figures)
    return finish({"model": sampling.model, **figures}, f"{summary}\n", [grid])


@verb(app, example=f"postprint difa tune {_CIFAR} --reference cifar10")
def tune(
    *,
    sampling: SamplingOptions,
    reference: Annotated[Path, REFERENCE],
    n: Count = 64,
    strengths: Annotated[
        str, typer.Option(metavar="A,B", help="The strengths to try. 0 always is.")
    ] = "0,0.25,0.5,0.75,1.25",
    features: EncoderOptions,
) -> Result:
    """Pick the strength on one set of seeds, and keep it only if fresh seeds confirm the gain."""
    from . import display
    from .api import comparison, resuming
    from .files.features import Encoder

    try:
        tried = [float(text) for text in flags.split_names([strengths])]
    except ValueError:
        raise InputError(
            f'--strengths: expected numbers, found "{strengths}". Write them as 0.25,0.5,1.'
        ) from None
    encoder = Encoder(features.encoder, features.image_size, sampling.device)
    with resuming.resumable_sampler(sampling, n, tried) as sampler:
        found = comparison.run_tuning(
            sampler, reference, encoder, n=n, strengths=tried, seed=sampling.seed
        )
    return Result({"model": sampling.model, **vars(found)}, display.describe_tuning(plain(found)))


@verb(app, example="postprint difa score samples --reference photos")
def score(
    *,
    images: Annotated[
        Path, typer.Argument(metavar="IMAGES", help="A folder, or an .npz file with x or features.")
    ],
    reference: Annotated[Path, REFERENCE],
    features: EncoderOptions,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
) -> Result:
    """Measure how far any pictures are from real ones."""
    from . import display
    from .api import scoring

    started = time.monotonic()
    found = scoring.score(images, reference, **vars(features), seed=seed, device=device)
    figures = {**vars(found), "seconds": time.monotonic() - started}
    return Result(figures, display.describe_score(figures))


@verb(app, example="postprint difa demo --out difa-demo")
def demo(*, out: flags.DemoFolder = Path("difa-demo"), seed: flags.Seed = 0) -> Result:
    """Run the ordinary commands on a small model of handwritten digits, with no download."""
    from .files import digits

    real = digits.write_digits(check_output_folder(out) / "digits.npz")
    pictures, scoring = out / f"samples-{seed}", ["--reference", real, "--encoder", "pixels"]
    ddpm = ["digits", "--steps", 10, "--seed", seed]
    heun = ["digits", "--scheduler", "heun", "--steps", 6, "--seed", seed]
    many = ["-n", 512, "--batch-size", 512]
    return run_demo(
        app,
        intro="The model, digits, is a toy that trains on scikit-learn's 8 by 8 digits at first "
        "use. The solvers are picked as a good case, DDPM, and a bad one, Heun's. On these pixels "
        "difa's gain shows in the Fréchet distance far more than in the kernel distance, which "
        "the verdict follows.",
        inputs=[real],
        commands=[
            ["compare", *ddpm, *scoring, *many, "--out", out],
            ["tune", *heun, *scoring, *many, "--strengths", "0.25,0.75"],
            ["sample", *ddpm, "--out", pictures],
            ["score", pictures, *scoring],
        ],
    )
