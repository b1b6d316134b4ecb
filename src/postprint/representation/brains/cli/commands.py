"""`postprint brains`. Heavy imports are inside the verbs, so that `--help` stays quick."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError, check_choice
from postprint.core.files import check_output, check_output_folder, check_plot, together
from postprint.core.serialization import plain
from postprint.core.tables import TableOptions
from postprint.representation.brains.cli import flags as own
from postprint.representation.brains.options import MAP_VALUES, NSD_IMAGES, TRENDS

_SCORE = "postprint brains score microsoft/resnet-50 --brain brain.npz --stimuli stimuli.csv"

app = method_app(
    "brains",
    details="Then ask whether alignment follows performance, comes first, and where it lies.",
    example=[_SCORE, "postprint brains demo"],
)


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
    labels: Annotated[Path | None, own.Labels] = None,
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
    from postprint.representation.brains.api import inference
    from postprint.representation.brains.api.data import BrainData
    from postprint.representation.brains.display import plots, text

    if nsd and not (paths or trials or labels):
        chosen = subjects or ["1", "2", "5", "7"]
        brain = BrainData.from_nsd(nsd, chosen, atlas or "HCP_MMP1", images=images)
    elif paths and trials and atlas and labels and not nsd and len(subjects) < 2:
        tables = _read(trials, table), _read(labels, table)
        name = subjects[0] if subjects else out.stem
        brain = BrainData.from_images(paths, tables[0], atlas, tables[1], name)
    else:
        raise InputError("give --betas, --trials, --atlas and --labels for one subject, or --nsd.")
    ceilings = brain.ceilings()
    inference.warn_of_ceilings(ceilings)
    data = {
        "subjects": brain.subjects,
        "regions": brain.regions,
        "stimuli": len(brain.stimulus_ids),
    }
    data |= {"dropped_voxels": brain.dropped_voxels, "ceilings": _records(ceilings)}
    summary = text.describe_data(brain, ceilings)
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
    given: own.Scoring,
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
    from postprint.representation.brains.api import alignment, extraction, inference
    from postprint.representation.brains.display import plots, text

    inference.check_resamples(resamples)
    brain = _load_brain(given.brain)
    alignment.check_brain(brain, given.metrics)
    options = {"revision": revision, "modality": modality, **given.extraction}
    stimuli = _read(given.stimuli, table)
    features = extraction.extract(model, stimuli, ids=brain.stimulus_ids, **options)
    found = inference.score(
        features, brain, given.metrics, sigma=given.sigma, resamples=resamples, seed=given.seed
    )
    data = {"regions": _records(found.regions), "layers": _records(found.layers)}
    summary = text.describe_table(found.regions, omit=["depth"])
    return finish(data, summary, [], plot, lambda x: plots.plot_layers(x, found))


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
    given: own.Scoring,
    jobs: flags.Jobs = 1,
    cluster: flags.Cluster = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Score many models. The exit status is 1 if any failed."""
    check_plot(plot)
    from postprint.representation.brains.api import sweeping
    from postprint.representation.brains.display import plots, text

    found = sweeping.sweep(
        _read(models, table),
        _read(given.stimuli, table),
        _load_brain(given.brain),
        out,
        jobs=jobs,
        cluster=cluster,
        metrics=given.metrics,
        sigma=given.sigma,
        **given.extraction,
    )
    result = finish(
        {"done": found.done, "skipped": found.skipped, "failed": found.failed},
        text.describe_sweep(found),
        found.files,
        None if found.results.empty else plot,
        lambda x: plots.plot_models(x, found.results),
    )
    return Result(result.data, result.summary, int(bool(found.failed)))


@verb(app, example="postprint brains correlate sweep --plot performance.png")
def correlate(
    *,
    folder: own.Folder,
    models: own.Models = None,
    metric: own.Metric = None,
    region: own.Regions = None,
    seed: flags.Seed = 0,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Correlate the models' scores with their performance, within each modality."""
    check_plot(plot)
    from postprint.representation.brains.api import performance
    from postprint.representation.brains.display import plots, text

    regions = flags.split_names(region)
    scored, name = performance.describe_models(folder, _read(models, table), metric, regions)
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
    lags: Annotated[int, typer.Option(min=1, metavar="N", help="Earlier checkpoints used.")] = 1,
    trend: Annotated[
        str, typer.Option(metavar="NAME", help=f"The trend to remove: {', '.join(TRENDS)}.")
    ] = TRENDS[0],
    models: own.Models = None,
    metric: own.Metric = None,
    region: own.Regions = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Test whether alignment or performance comes first in training."""
    check_plot(plot)
    from postprint.representation.brains.api import performance, trajectories
    from postprint.representation.brains.display import plots, text

    if source.is_dir():
        regions = flags.split_names(region)
        scored, _ = performance.describe_models(source, _read(models, table), metric, regions)
        runs = trajectories.curves_of(scored)
    elif models or metric or region:
        raise InputError("--models, --metric and --region choose from a sweep. Leave them out.")
    else:
        runs = trajectories.read_curves(_read(source, table))
    scores, results, steps = ([x[key] for x in runs.values()] for key in trajectories.CURVES)
    found = trajectories.granger(scores, results, lags, trend, steps=steps)
    data = plain(found)
    data["runs"] = [{"run": name, **each} for name, each in zip(runs, found.runs, strict=True)]
    summary = text.describe_precedence(found)
    return finish(data, summary, [], plot, lambda x: plots.plot_curves(x, runs, found))


@verb(
    app,
    name="map",
    example="postprint brains map sweep --atlas atlas.nii.gz --labels labels.csv --out map.nii.gz",
)
def map_regions(
    *,
    folder: own.Folder,
    atlas: Annotated[Path, typer.Option(metavar="FILE", help="Region numbers to paint over.")],
    labels: Annotated[Path, own.Labels],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The NIfTI or GIfTI file to write.")],
    value: Annotated[
        str, typer.Option(metavar="NAME", help=f"What to paint: {', '.join(MAP_VALUES)}.")
    ] = "score",
    metric: own.Metric = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Average the scores by region and network, and write them onto the atlas."""
    check_choice("--value", value, MAP_VALUES)
    check_output(out, inputs=[atlas, labels])
    check_plot(plot)
    from postprint.representation.brains.api import maps
    from postprint.representation.brains.display import plots, text

    found = maps.region_map(folder, atlas, _read(labels, table), metric=metric)
    tables = {"regions": found.regions, "networks": found.networks}
    data = {"metric": found.metric} | {name: _records(each) for name, each in tables.items()}
    summary = "\n\n".join(text.describe_table(x) for x in tables.values() if len(x))
    with together():
        found.save(out, value)
        return finish(data, summary, [out], plot, lambda x: plots.plot_map(x, found, value))


@verb(app, example="postprint brains demo --out brains-demo")
def demo(*, out: flags.DemoFolder = Path("brains-demo"), seed: flags.Seed = 0) -> Result:
    """Generate a small study with one layer planted in one region, and find it again."""
    from postprint.representation.brains.files import examples

    files = examples.write_example(check_output_folder(out), seed)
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
    from postprint.representation.brains.api.data import BrainData

    return BrainData.concat(map(BrainData.load, paths))


def _records(table: Any) -> list[dict[str, Any]]:
    return list(table.to_dict("records"))
