"""`postprint c2r`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated

import typer

from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.files import check_output, check_output_folder, check_plot
from .options import MOST_TEST_IMAGES, AttackProtocol, Attacks, DistillOptions, RunOptions, Seeds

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


@verb(
    app,
    example=[_DISTILL, "postprint c2r distill data.npz --ipc 50 --eps 8/255 --out small.npz"],
)
def distill(
    *,
    data: _Data,
    out: Annotated[Path, typer.Option(metavar="SET.npz", help="The file to write.")],
    options: DistillOptions,
    run: RunOptions,
    attacks: Attacks = ("fgsm", "pgd"),
    seeds: Seeds = AttackProtocol.seeds,
) -> Result:
    """Distill a set, and score it beside random images on a held-out tenth. A rerun resumes."""
    protocol = AttackProtocol(attacks, options.eps, seeds, seed=options.seed)
    check_output(out, inputs=[data], suffixes=[".npz"], kind="c2r.set")
    check_plot(run.plot)
    from .api.distillation import distill_files
    from .display import describe

    report = distill_files(data, out, options, protocol, run)
    return finish(report, describe(report), report["files"])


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
    protocol: AttackProtocol,
    n: Annotated[int | None, MOST_TEST_IMAGES] = None,
    save_model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the trained networks.")
    ] = None,
    plot: flags.Plot = None,
    device: flags.Device = "auto",
) -> Result:
    """Train fresh networks on a set, and attack them on real images. A rerun resumes."""
    check_plot(plot)
    from .api.evaluation import evaluate_files
    from .display import describe

    report = evaluate_files(
        train_set,
        data,
        protocol,
        most_test_images=n,
        save_model=save_model,
        plot=plot,
        device=device,
    )
    return finish(report, describe(report), report["files"])


@verb(app, example="postprint c2r demo --out c2r-demo")
def demo(*, out: flags.DemoFolder = Path("c2r-demo"), seed: flags.Seed = 0) -> Result:
    """Distill handwritten digits to two of each, and attack what they train."""
    from .files import examples

    digits, small = examples.write_example(check_output_folder(out) / "digits"), out / "small.npz"
    task, shared = ["--ipc", 2, "--eps", "16/255"], ["--seeds", 2, "--seed", seed]
    brief = ["--width", 16, "--pool", 1, "--steps", 60, "--training-steps", 50]
    picture = out / "small.png"
    return run_demo(
        app,
        intro="Five of scikit-learn's handwritten digits, 100 pictures of each, are distilled to "
        "two of each. The settings are small, for speed.",
        inputs=[digits],
        commands=[
            ["distill", digits, *task, *brief, *shared, "--out", small, "--plot", picture],
            ["evaluate", small, digits, *shared],
        ],
    )
