"""`postprint c2r`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated

import typer

from postprint.compression.c2r import options
from postprint.compression.c2r.display import text
from postprint.core.console import Result, flags, method_app, run_demo, verb
from postprint.core.files import check_output, check_output_folder, check_plot

_DISTILL = "postprint c2r distill photos --out small.npz --plot small.png"

app = method_app(
    "c2r",
    details="Its attacks are run only on networks that it has trained itself.",
    example=[_DISTILL, "postprint c2r demo"],
)

_Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A sub-folder of pictures for each class, or an .npz file."
    ),
]
_Attacks = Annotated[
    str, typer.Option(metavar="NAMES", help=f"Any of {','.join(options.ATTACKS)}; or all.")
]
_Seeds = Annotated[int, typer.Option(min=1, metavar="N", help="Networks to train and attack.")]
_USUAL_ATTACKS = ",".join(options.DEFAULT_ATTACKS)
_EPS_HELP = "The most that an attack moves a pixel, from 0 to 1"


@verb(
    app,
    example=[_DISTILL, "postprint c2r distill data.npz --ipc 50 --eps 8/255 --out small.npz"],
)
def distill(
    *,
    data: _Data,
    out: Annotated[Path, typer.Option(metavar="SET.npz", help="The file to write.")],
    ipc: Annotated[int, typer.Option(min=1, metavar="N", help="Images per class.")] = 10,
    method: Annotated[
        str, typer.Option(metavar="NAME", help=f"{', '.join(options.METHODS)}.")
    ] = "c2r",
    eps: Annotated[str, typer.Option(metavar="X", help=f"{_EPS_HELP}.")] = "2/255",
    image_size: Annotated[
        int | None,
        typer.Option(
            min=options.MIN_SIDE,
            max=options.MAX_SIDE,
            metavar="N",
            help="Pixels a side. By default 32, or the images' own size if that is smaller.",
        ),
    ] = None,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="Updates of the images.")] = 500,
    width: Annotated[int, typer.Option(min=1, metavar="N", help="The networks' channels.")] = 32,
    pool: Annotated[int, typer.Option(min=1, metavar="N", help="Networks to distill with.")] = 4,
    eta: Annotated[
        float | None,
        typer.Option(metavar="X", help="The robust term's weight, if not the paper's."),
    ] = None,
    reading: Annotated[
        str,
        typer.Option(
            metavar="NAME", help=f"How the loss reaches the pixels: {', '.join(options.READINGS)}."
        ),
    ] = options.DEFAULT_READING,
    training_steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Batches that the recipe trains for.")
    ] = None,
    attacks: _Attacks = "fgsm,pgd",
    seeds: _Seeds = 3,
    n: Annotated[
        int, typer.Option("-n", min=1, metavar="N", help="The most test images to score on.")
    ] = 1000,
    export_images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the set as class folders.")
    ] = None,
    plot: flags.Plot = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
) -> Result:
    """Distill a set, and score it beside random images on a held-out tenth. A rerun resumes."""
    chosen = options.Settings(
        method=method,
        ipc=ipc,
        eps=options.parse_eps(eps),
        eta=options.default_eta(ipc) if eta is None else eta,
        steps=steps,
        width=width,
        pool=pool,
        reading=reading,
        seed=seed,
    )
    names = options.choose_attacks(flags.split_names([attacks]))
    check_output(out, inputs=[data], suffixes=[".npz"], kind="c2r.set")
    check_plot(plot)
    from postprint.compression.c2r.api import evaluation, reporting
    from postprint.compression.c2r.files import sources
    from postprint.models.devices import choose_device

    sources.check_apart(data, [export_images, plot])
    hardware = choose_device(device)
    report = reporting.distill_and_report(
        sources.read_source(data, (image_size, image_size) if image_size else None),
        chosen,
        evaluation.Protocol(attacks=names, eps=chosen.eps, seeds=seeds, seed=seed),
        hardware,
        place=str(data),
        out=out,
        training_steps=training_steps,
        most_test_images=n,
        export_images=export_images,
        plot=plot,
    )
    return Result(report, text.describe(report))


@verb(
    app,
    example=[
        "postprint c2r evaluate small.npz other-photos",
        "postprint c2r evaluate small.npz data.npz --attacks all -n 100 --save-model networks",
    ],
)
def evaluate(
    *,
    train_set: Annotated[
        Path, typer.Argument(metavar="SET", help="What distill wrote, or any images to train on.")
    ],
    data: _Data,
    attacks: _Attacks = _USUAL_ATTACKS,
    eps: Annotated[
        str | None, typer.Option(metavar="X", help=f"{_EPS_HELP}. By default the set's, or 2/255.")
    ] = None,
    seeds: _Seeds = 3,
    n: Annotated[
        int | None, typer.Option("-n", min=1, metavar="N", help="The most test images to score on.")
    ] = None,
    adversarial_training: Annotated[
        bool, typer.Option("--adversarial-training", help="Train on PGD's attacks of the set.")
    ] = False,
    save_model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the trained networks.")
    ] = None,
    plot: flags.Plot = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
) -> Result:
    """Train fresh networks on a set, and attack them on real images. A rerun resumes."""
    names = options.choose_attacks(flags.split_names([attacks]))
    radius = None if eps is None else options.parse_eps(eps)
    check_plot(plot)
    from postprint.compression.c2r.api import evaluation
    from postprint.compression.c2r.files import sources
    from postprint.models.devices import choose_device

    for source in (train_set, data):
        sources.check_apart(source, [plot])
    hardware = choose_device(device)
    images, recipe = evaluation.with_recipe(sources.read_set(train_set), str(train_set))
    test = sources.read_test_images(data, images, recipe.get("held_out")).sample(n, seed)
    protocol = evaluation.Protocol(
        attacks=names,
        eps=evaluation.choose_eps(radius, recipe),
        seeds=seeds,
        adversarial_training=adversarial_training,
        seed=seed,
    )
    report = evaluation.score_set(images, recipe, test, protocol, hardware, save_model=save_model)
    if plot:
        from postprint.compression.c2r.display.plots import draw_set

        report["files"].append(draw_set(images, plot))
    return Result(report, text.describe(report))


@verb(app, example="postprint c2r demo --out c2r-demo")
def demo(*, out: flags.DemoFolder = Path("c2r-demo"), seed: flags.Seed = 0) -> Result:
    """Distill handwritten digits to two of each, and attack what they train."""
    from postprint.compression.c2r.files import examples

    digits, small = examples.write_example(check_output_folder(out) / "digits"), out / "small.npz"
    task, shared = ["--ipc", 2, "--eps", "16/255"], ["--seeds", 2, "--seed", seed]
    brief = ["--width", 16, "--pool", 1, "--steps", 60, "--training-steps", 50]
    return run_demo(
        app,
        intro="Five of scikit-learn's handwritten digits, 100 pictures of each, are distilled to "
        "two of each. The settings are small, for speed.",
        inputs=[digits],
        commands=[
            [
                "distill",
                digits,
                *task,
                *brief,
                *shared,
                "--out",
                small,
                "--plot",
                out / "small.png",
            ],
            ["evaluate", small, digits, *shared],
        ],
    )
