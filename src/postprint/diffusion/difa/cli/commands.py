"""`postprint difa`. Heavy imports are inside the verbs, so that `--help` stays quick."""

import time
from pathlib import Path
from typing import Annotated

import typer

from postprint.core.console import Result, flags, method_app, run_demo, verb
from postprint.core.errors import InputError
from postprint.core.files import check_output, check_output_folder
from postprint.diffusion.difa.cli.flags import (
    REFERENCE,
    Count,
    EncoderFlags,
    SamplingFlags,
    Strength,
)

_CIFAR = "google/ddpm-cifar10-32 --scheduler dpm++"

app = method_app(
    "difa",
    details="It can also hurt: compare and tune measure it on your model.",
    example=[f"postprint difa compare {_CIFAR} --reference cifar10", "postprint difa demo"],
)


@verb(app, example=f"postprint difa sample {_CIFAR} --out samples")
def sample(
    *,
    sampling: SamplingFlags,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the numbered PNG files.")],
    n: Count = 16,
    strength: Strength = 0.75,
) -> Result:
    """Draw pictures with difa."""
    from postprint.diffusion.difa.algorithm import schedules
    from postprint.diffusion.difa.cli import resuming

    started = time.monotonic()
    sampler, files = resuming.write_samples(sampling, out, n, strength)
    found = {
        "model": sampling.model,
        "scheduler": schedules.family_of(sampler.pipe.scheduler),
        "steps": sampling.steps,
        "network_calls": sampler.network_calls,
        "n": n,
        "strength": strength,
        "encoder": None,
        "seconds": time.monotonic() - started,
        "files": files,
    }
    calls = f"{sampler.network_calls} network calls each"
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
    sampling: SamplingFlags,
    reference: Annotated[Path | None, REFERENCE] = None,
    n: Count = 64,
    strength: Strength = 0.75,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for grid.png.")] = Path(
        "difa-compare"
    ),
    features: EncoderFlags,
) -> Result:
    """Draw the same seeds with and without difa, and say which is nearer to real pictures."""
    from postprint.diffusion.difa.api import comparison
    from postprint.diffusion.difa.cli import resuming
    from postprint.diffusion.difa.display import text
    from postprint.diffusion.difa.files.features import Encoder

    grid = check_output(out / "grid.png")
    encoder = Encoder(features.encoder, features.image_size, sampling.device)
    with resuming.resumable_sampler(sampling) as sampler:
        found = comparison.run_comparison(
            sampler, reference, encoder, n=n, strength=strength, seed=sampling.seed
        )
        found.save_grid(grid)
    figures = {name: value for name, value in vars(found).items() if name != "pictures"}
    summary = f"{text.describe_comparison(found)}\n\nWrote {grid}."
    return Result({"model": sampling.model, **figures, "files": [grid]}, summary)


@verb(app, example=f"postprint difa tune {_CIFAR} --reference cifar10")
def tune(
    *,
    sampling: SamplingFlags,
    reference: Annotated[Path, REFERENCE],
    n: Count = 64,
    strengths: Annotated[
        str, typer.Option(metavar="A,B", help="The strengths to try. 0 always is.")
    ] = "0,0.25,0.5,0.75,1.25",
    features: EncoderFlags,
) -> Result:
    """Pick the strength on one set of seeds, and keep it only if fresh seeds confirm the gain."""
    from postprint.diffusion.difa.api import comparison
    from postprint.diffusion.difa.cli import resuming
    from postprint.diffusion.difa.display import text
    from postprint.diffusion.difa.files.features import Encoder

    try:
        tried = [float(each) for each in flags.split_names([strengths])]
    except ValueError:
        raise InputError(
            f'--strengths: expected numbers, found "{strengths}". Write them as 0.25,0.5,1.'
        ) from None
    encoder = Encoder(features.encoder, features.image_size, sampling.device)
    with resuming.resumable_sampler(sampling) as sampler:
        found = comparison.run_tuning(
            sampler, reference, encoder, n=n, strengths=tried, seed=sampling.seed
        )
    summary = text.describe_tuning(found)
    return Result({"model": sampling.model, **vars(found), "files": []}, summary)


@verb(app, example="postprint difa score samples --reference photos")
def score(
    *,
    images: Annotated[
        Path, typer.Argument(metavar="IMAGES", help="A folder, or an .npz file with x or features.")
    ],
    reference: Annotated[Path, REFERENCE],
    features: EncoderFlags,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
) -> Result:
    """Measure how far any pictures are from real ones."""
    from postprint.diffusion.difa.api import scoring
    from postprint.diffusion.difa.display import text

    started = time.monotonic()
    found = scoring.score(images, reference, **vars(features), seed=seed, device=device)
    figures = {**vars(found), "seconds": time.monotonic() - started, "files": []}
    return Result(figures, text.describe_score(found))


@verb(app, example="postprint difa demo --out difa-demo")
def demo(*, out: flags.DemoFolder = Path("difa-demo"), seed: flags.Seed = 0) -> Result:
    """Run the ordinary commands on a small model of handwritten digits, with no download."""
    from postprint.diffusion.difa.files import digits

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
