"""`postprint brains`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError, check_choice
from postprint.core.files import check_output, check_output_folder, check_plot, together
from postprint.core.tables import TableOptions
from .options import (
    MAP_VALUES,
    NSD_ATLAS,
    NSD_IMAGES,
    NSD_SUBJECTS,
    GrangerOptions,
    ScoringOptions,
    check_resamples,
)

_SCORE = "postprint brains score microsoft/resnet-50 --brain brain.npz --stimuli stimuli.csv"

app = method_app(
    "brains",
    details="Then ask whether alignment follows performance, comes first, and where it lies.",
    example=[_SCORE, "postprint brains demo"],
    renamed={"metrics": "--metric", "regions": "--region", "subjects": "--subject"},
)

_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `sweep` wrote.")]
_Labels = typer.Option("--labels", metavar="FILE", help="A table: value, region, perhaps network.")
_Brain = Annotated[
    list[Path], typer.Option(metavar="FILE", help="From `prepare`, or RDMs. Repeat for subjects.")
]
_Stimuli = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table: id, and image or caption.")
]
_Metric = Annotated[
    str | None, typer.Option(metavar="NAME", help="The metric. By default the sweep's first.")
]
_Regions = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Average over these only. Repeatable.")
]
_Models = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table of the models, if not the sweep's.")
]


@verb(
    app,
    example=[
        "postprint brains prepare --betas run*.nii.gz --trials trials.csv --atlas atlas.nii.gz "
        "--labels labels.csv --out brain.npz",
        "postprint brains prepare --nsd nsd --subject 1,2 --out brain.npz",
    ],
)
def prepare(
    *,
    more: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Further files of --betas.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .npz file to write.")],
    betas: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE...", help="NIfTI, MGH or GIfTI files, a volume for each trial."),
    ] = None,
    trials: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table: stimulus, session.")
    ] = None,
    atlas: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Region numbers. With --nsd a name: HCP_MMP1."),
    ] = None,
    labels: Annotated[Path | None, _Labels] = None,
    subject: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="The subject: by default the name of --out, or with --nsd 1,2,5,7."
        ),
    ] = None,
    nsd: Annotated[
        Path | None, typer.Option(metavar="ROOT", help="Read the Natural Scenes Dataset instead.")
    ] = None,
    images: Annotated[
        str, typer.Option(metavar="NAME", help=f"With --nsd: {', '.join(NSD_IMAGES)}.")
    ] = "shared",
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Read betas into one file of responses by region, and show their noise ceilings."""
    if more and len(betas or ()) != 1:
        raise InputError(f"{more[0]}: unexpected. Give --betas once, with all its files in order.")
    paths, subjects = [*(betas or ()), *(more or ())], flags.split_names(subject)
    check_output(out, inputs=[*paths, trials, labels], suffixes=(".npz",), kind="brains.data")
    check_plot(plot)
    from .api.data import BrainData
    from .display import plots, text

    if nsd and not (paths or trials or labels):
        brain = BrainData.from_nsd(nsd, subjects or NSD_SUBJECTS, atlas or NSD_ATLAS, images=images)
    elif paths and trials and atlas and labels and not nsd and len(subjects) < 2:
        trial_rows, label_rows = _read(trials, table), _read(labels, table)
        name = subjects[0] if subjects else out.stem
        brain = BrainData.from_images(paths, trial_rows, atlas, label_rows, name)
    else:
        raise InputError("give --betas, --trials, --atlas and --labels for one subject, or --nsd.")
    ceilings = brain.ceilings()
    names = {"subjects": brain.subjects, "regions": brain.regions}
    sizes = {"stimuli": len(brain.stimulus_ids), "dropped_voxels": brain.dropped_voxels}
    data = {**names, **sizes, "ceilings": _records(ceilings)}
    summary = text.describe_data(data, ceilings)
    with together():
        brain.save(out)
        return finish(data, summary, [out], plot, lambda x: plots.plot_ceilings(x, ceilings))


@verb(app, example=_SCORE)
def score(
    *,
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A hub name, folder, file.py:name or features.npz."),
    ],
    brain: _Brain,
    stimuli: _Stimuli = None,
    options: ScoringOptions,
    revision: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's checkpoint.")
    ] = None,
    modality: Annotated[
        str | None, typer.Option(metavar="NAME", help="vision or language, if it has both.")
    ] = None,
    resamples: Annotated[
        int, typer.Option(metavar="N", help="For intervals and p-values; 0 for none.")
    ] = 1000,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Score one model in each region, with intervals, p-values and noise ceilings."""
    check_plot(plot)
    from .api import alignment, extraction
    from .display import plots, text

    # What `score` would refuse is refused before the model is run.
    check_resamples(resamples)
    metrics, recorded = options.metrics, _load_brain(brain)
    alignment.check_brain(recorded, metrics)
    reading = {"revision": revision, "modality": modality, **options.extraction}
    features = extraction.extract(
        model, _read(stimuli, table), ids=recorded.stimulus_ids, **reading
    )
    found = alignment.score(
        features, recorded, metrics, sigma=options.sigma, resamples=resamples, seed=options.seed
    )
    data = {"regions": _records(found.regions), "layers": _records(found.layers)}
    summary = text.describe_table(found.regions, omit=["depth"])
    return finish(
        data, summary, [], plot, lambda x: plots.plot_layers(x, found.regions, found.layers)
    )


@verb(
    app,
    example="postprint brains sweep models.csv --brain brain.npz --stimuli stimuli.csv --out sweep",
)
def sweep(
    *,
    models: Annotated[
        Path, typer.Argument(metavar="MODELS", help="A table: model, revision, performance ...")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write. A rerun resumes.")],
    brain: _Brain,
    stimuli: _Stimuli = None,
    options: ScoringOptions,
    jobs: flags.Jobs = 1,
    cluster: flags.Cluster = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Score many models. The exit status is 1 if any failed."""
    check_plot(plot)
    from .api import sweeping
    from .display import plots, text

    found = sweeping.sweep(
        _read(models, table),
        _read(stimuli, table),
        _load_brain(brain),
        out,
        jobs=jobs,
        cluster=cluster,
        metrics=options.metrics,
        sigma=options.sigma,
        **options.extraction,
    )
    return finish(
        {"done": found.done, "skipped": found.skipped, "failed": found.failed},
        text.describe_sweep(found.done, found.skipped, found.failed),
        found.files,
        None if found.results.empty else plot,
        lambda x: plots.plot_models(x, found.results),
        status=int(bool(found.failed)),
    )


@verb(app, example="postprint brains correlate sweep --plot performance.png")
def correlate(
    *,
    folder: _Folder,
    models: _Models = None,
    metric: _Metric = None,
    region: _Regions = None,
    seed: flags.Seed = 0,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Correlate the models' scores with their performance, within each modality."""
    check_plot(plot)
    from .algorithm import performance
    from .api import studies
    from .display import plots, text

    regions = flags.split_names(region)
    scored, name = studies.describe_models(folder, _read(models, table), metric, regions)
    found = performance.correlate(scored, seed)
    data = {"metric": name, "modalities": _records(found)}
    summary = f"{name} against performance:\n{text.describe_table(found)}"
    return finish(data, summary, [], plot, lambda x: plots.plot_performance(x, scored, found, name))


@verb(app, example=["postprint brains trajectory sweep", "postprint brains trajectory curves.csv"])
def trajectory(
    *,
    source: Annotated[
        Path,
        typer.Argument(
            metavar="DIR|FILE", help="A sweep, or a table: step, alignment, performance, run."
        ),
    ],
    options: GrangerOptions,
    models: _Models = None,
    metric: _Metric = None,
    region: _Regions = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Test whether alignment or performance comes first in training."""
    check_plot(plot)
    from .api import studies
    from .display import plots, text

    if source.is_dir():
        regions = flags.split_names(region)
        scored, _ = studies.describe_models(source, _read(models, table), metric, regions)
        runs = studies.curves_of(scored)
    elif models or metric or region:
        raise InputError("--models, --metric and --region choose from a sweep. Leave them out.")
    else:
        runs = studies.read_curves(_read(source, table))
    found = studies.granger_of_runs(runs, options.lags, options.trend)
    summary = text.describe_precedence(found)
    return finish(found, summary, [], plot, lambda x: plots.plot_curves(x, runs, found))


@verb(
    app,
    name="map",
    example="postprint brains map sweep --atlas atlas.nii.gz --labels labels.csv --out map.nii.gz",
)
def map_regions(
    *,
    folder: _Folder,
    atlas: Annotated[Path, typer.Option(metavar="FILE", help="Region numbers to paint over.")],
    labels: Annotated[Path, _Labels],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The NIfTI or GIfTI file to write.")],
    value: Annotated[
        str, typer.Option(metavar="NAME", help=f"What to paint: {', '.join(MAP_VALUES)}.")
    ] = "score",
    metric: _Metric = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Average the scores by region and network, and write them onto the atlas."""
    check_choice("value", value, MAP_VALUES)
    check_output(out, inputs=[atlas, labels])
    check_plot(plot)
    from .api import maps
    from .display import plots, text

    found = maps.region_map(folder, atlas, _read(labels, table), metric=metric)
    tables = {"regions": found.regions, "networks": found.networks}
    data = {"metric": found.metric} | {name: _records(each) for name, each in tables.items()}
    summary = "\n\n".join(text.describe_table(x) for x in tables.values() if len(x))
    shown = found.regions, found.paint(value), found.metric, value
    with together():
        found.save(out, value)
        return finish(data, summary, [out], plot, lambda x: plots.plot_map(x, *shown))


@verb(app, example="postprint brains demo --out brains-demo")
def demo(*, out: flags.DemoFolder = Path("brains-demo"), seed: flags.Seed = 0) -> Result:
    """Generate a small study with one layer planted in one region, and find it again."""
    from .api.extraction import extract
    from .files import examples

    files = examples.write_example(check_output_folder(out), seed, extract)
    stimuli, code, models, trials, labels, atlas, *betas = files
    space, folder = ["--atlas", atlas, "--labels", labels], out / "sweep"
    prepared = [out / f"{subject}.npz" for subject in examples.SUBJECTS]
    data = [part for path in prepared for part in ("--brain", path)]
    scoring = [*data, "--stimuli", stimuli, "--seed", seed]
    model = [f"{code}:build", "--revision", examples.LAST_REVISION]
    return run_demo(
        app,
        intro="A synthetic study. Three subjects saw 40 shapes twice. The region called planted "
        f"mixes {examples.PLANTED_LAYER} of a small network with noise; the others are noise "
        "alone.",
        inputs=files,
        commands=[
            *(
                ["prepare", "--betas", source, "--trials", trials, *space, "--out", path]
                for source, path in zip(betas, prepared, strict=True)
            ),
            ["score", *model, *scoring, "--plot", out / "layers.png"],
            ["sweep", models, *scoring, "--out", folder],
            ["correlate", folder, "--region", "planted"],
            ["trajectory", folder, "--region", "planted"],
            ["map", folder, *space, "--out", out / "scores.nii.gz"],
        ],
    )


def _read(path: Path | None, options: TableOptions) -> Any:
    """Read a table with the user's flags. NSD's own files have readers of their own."""
    from postprint.core.tables import read_table

    return path if path is None or path.suffix in (".ctab", ".hdf5") else read_table(path, options)


def _load_brain(paths: Sequence[Path]) -> Any:
    from .api.data import BrainData

    return BrainData.concat(map(BrainData.load, paths))


def _records(table: Any) -> list[dict[str, Any]]:
    return list(table.to_dict("records"))
