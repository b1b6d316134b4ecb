"""`postprint worlds`. Heavy imports are inside the verbs, so that `--help` stays quick."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from postprint.core import tables
from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError
from postprint.core.files import (
    check_output,
    check_output_folder,
    check_plot,
    together,
    write_output,
)
from postprint.core.serialization import to_json
from postprint.core.tables import TableOptions
from .options import MODEL_FILE, SIZES, TrainOptions, WorldOptions

if TYPE_CHECKING:
    from .api.world import World

_TRAIN = "postprint worlds train --cities 200 --tasks all --out model --plot map.png"

app = method_app(
    "worlds",
    details="Train them on geometric questions about points, decode the map inside, compare "
    "models, and screen fine-tuning tasks for harm to new entities.",
    example=[_TRAIN, "postprint worlds demo"],
)

_Tasks = Annotated[
    list[str] | None,
    typer.Option("--tasks", metavar="NAMES", help="Names or file.py:name, with commas; or all."),
]
_Metric = Annotated[
    str,
    typer.Option("--metric", metavar="NAME", help="cka, cka_biased, cka_rbf, rsa or neighbors."),
]
_Seeds = Annotated[
    int, typer.Option("--seeds", min=1, metavar="N", help="Repeats. Intervals need two.")
]
_Folder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder. A rerun resumes.")]


@verb(
    app,
    example="postprint worlds generate --tasks distance,angle -n 1000 --format text --out d.jsonl",
)
def generate(
    *,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table to write, such as .jsonl.")],
    tasks: _Tasks = None,
    n: Annotated[int, typer.Option("-n", min=1, metavar="N", help="Examples in all.")] = 10_000,
    format: Annotated[str, typer.Option(metavar="NAME", help="compact or text.")] = "compact",
    split: Annotated[str, typer.Option(metavar="NAME", help="train or evaluation.")] = "train",
    key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write each entity's id, token and position."),
    ] = None,
    entities: WorldOptions,
    seed: flags.Seed = 0,
    table: TableOptions,
) -> Result:
    """Write examples as task, prompt and completion, for a trainer of your own."""
    from .api import training

    tables.check_table_output(out, inputs=[entities.world])
    tables.check_table_output(key, inputs=[entities.world, out])
    world = _load_world(entities, table)
    rows = training.generate(world, _task_names(tasks), n, format=format, split=split, seed=seed)
    columns = {column: [row[column] for row in rows] for column in rows[0]}
    with together():
        files = [tables.write_table(out, columns)]
        if key:
            files.append(tables.write_table(key, world.to_frame().to_dict("list")))
    first = rows[0]["prompt"] + rows[0]["completion"]
    summary = f"{n:,} examples about {len(world):,} entities, such as: {first}"
    return finish({"rows": n, "entities": len(world), "first": rows[0]}, summary, files)


@verb(app, example=[_TRAIN, "postprint worlds train --world towns.csv --tasks distance --out m"])
def train(
    *,
    out: _Folder,
    tasks: _Tasks = None,
    entities: WorldOptions,
    options: TrainOptions,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Train a model, and score it on sets of entities that it never saw together."""
    check_plot(plot)
    check_output(check_output_folder(out) / "metrics.json", inputs=[entities.world])
    world = _load_world(entities, table, options.size)
    from .api import probing, training
    from .display import text

    model = training.train(world, _task_names(tasks), out=out, **vars(options))
    scores = model.evaluate(seed=options.seed)
    data = {
        "tasks": scores,
        "probe_r2": model.history[-1]["probe_r2"],
        "layer": model.headline_layer,
        "history": model.history,
        "seconds": model.seconds,
    }
    with together():
        files = [out / MODEL_FILE, write_output(out / "metrics.json", to_json(data) + "\n")]
        summary = text.describe_training(data, model.steps, len(model.world))
        return finish(data, summary, files, plot, lambda x: probing.probe(model).plot(x))


@verb(
    app,
    example=[
        "postprint worlds probe model --plot map.png",
        'postprint worlds probe --model HuggingFaceTB/SmolLM2-135M --template "The city of {name}"',
    ],
)
def probe(
    *,
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A folder that train wrote.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="Or a pretrained model: hub name or folder.")
    ] = None,
    template: Annotated[
        str, typer.Option(metavar="TEXT", help="With --model: the text around a name.")
    ] = "{name}",
    entities: WorldOptions,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Decode positions from each layer, beside untrained and shuffled controls."""
    check_plot(plot)
    if (folder is None) == (model is None):
        raise InputError("give either a folder that train wrote, or --model.")
    if folder and (entities != WorldOptions() or template != "{name}"):
        raise InputError(f"{folder} has its own world. Choose a world or --template with --model.")
    from .api import probing
    from .api.model import WorldModel
    from .display import text

    if folder:
        found = probing.probe(WorldModel.load(folder, device=device), seed=seed)
    else:
        options: dict[str, Any] = {"template": template, "seed": seed, "device": device}
        found = probing.probe_pretrained(str(model), _load_world(entities, table), **options)
    data = {"layers": found.layers, "layer": found.layer}
    return finish(data, text.describe_probe(found.layers), [], plot, found.plot)


@verb(app, example="postprint worlds compare first second third --metric cka --plot matrix.png")
def compare(
    *,
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Two or more models of one world.")
    ],
    metric: _Metric = "cka",
    plot: flags.Plot = None,
) -> Result:
    """Show how alike the models' representations are, at each layer."""
    check_plot(plot)
    from .api import converging
    from .display import plots, text

    matrices, names = converging.similarity(folders, metric), [str(each) for each in folders]
    layers = [{"layer": layer, "matrix": matrix} for layer, matrix in enumerate(matrices)]
    short = [each.name for each in folders]
    labels = short if len(set(short)) == len(short) else names
    return finish(
        {"metric": metric, "models": names, "layers": layers},
        text.describe_matrices(matrices, names, metric),
        [],
        plot,
        lambda x: plots.plot_matrices(x, matrices, labels, metric),
    )


@verb(app, example="postprint worlds converge --task-counts 1,2,3 --seeds 3 --out study --jobs 4")
def converge(
    *,
    out: _Folder,
    task_counts: Annotated[
        str, typer.Option(metavar="N,N", help="How many tasks a model has.")
    ] = "1,2,3",
    seeds: _Seeds = 3,
    tasks: _Tasks = None,
    metric: _Metric = "cka",
    entities: WorldOptions,
    options: TrainOptions,
    jobs: flags.Jobs = 1,
    cluster: flags.Cluster = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Train many models, and show whether those with more tasks agree more."""
    check_plot(plot)
    check_output(check_output_folder(out) / "convergence.json", inputs=[entities.world])
    world, counts = _load_world(entities, table, options.size), _task_counts(task_counts)
    from .api import converging
    from .display import text

    study: dict[str, Any] = {"metric": metric, "out": out, "jobs": jobs, "cluster": cluster}
    study |= vars(options)
    found = converging.convergence(world, counts, seeds, tasks=_task_names(tasks), **study)
    data = _fields(found, omit=["matrices"])
    with together():
        files = [write_output(out / "convergence.json", to_json(data) + "\n")]
        return finish(data, text.describe_convergence(data), files, plot, found.plot)


@verb(app, example="postprint worlds adapt model --pairs --seeds 3 --plot atlantis.png")
def adapt(
    *,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that train wrote.")],
    new: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of new entities. By default, Atlantis."),
    ] = None,
    scattered: Annotated[
        bool, typer.Option("--scattered", help="Spread Atlantis over the whole world.")
    ] = False,
    tasks: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Tune on these only, with commas.")
    ] = None,
    pairs: Annotated[
        bool, typer.Option("--pairs", help="Also tune on every two, to find divergent tasks.")
    ] = False,
    seeds: _Seeds = 3,
    define: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:NAME", help="The code of a task of yours. Repeatable."),
    ] = None,
    control: Annotated[
        bool, typer.Option("--control/--no-control", help="Also pretrain with the new entities.")
    ] = True,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Of a fine-tune on one task.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="By default adaptation, by the model. A rerun resumes."),
    ] = None,
    seed: flags.Seed = 0,
    device: flags.Device = "auto",
    jobs: flags.Jobs = 1,
    cluster: flags.Cluster = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Fine-tune on new entities through each task, and show which tasks help or harm."""
    check_plot(plot)
    if new and scattered:
        raise InputError("--scattered places Atlantis, which --new replaces. Give only one.")
    from .api import adapting
    from .api.model import WorldModel
    from .display import text

    model = WorldModel.load(folder, device=device)
    if new:
        world = model.world.with_entities(tables.read_table(new, table))
    else:
        world = model.world.with_atlantis(SIZES[model.size].tuning.atlantis, scattered, seed)
    names = list(model.tasks) if _task_names(tasks) == ["all"] else _task_names(tasks)
    sets = [*([name] for name in names), *itertools.combinations(names if pairs else [], 2)]
    out = out or (folder if folder.is_dir() else folder.parent) / "adaptation"
    check_output(check_output_folder(out) / "adaptation.json", inputs=[new])
    options: dict[str, Any] = {"define": flags.split_names(define) or None, "control": control}
    options |= {"steps": steps, "seed": seed, "device": device, "jobs": jobs, "cluster": cluster}
    found = adapting.adapt(model, world, sets, seeds, out=out, **options)
    data = _fields(found, omit=["decoded", "world"])
    with together():
        files = [write_output(out / "adaptation.json", to_json(data) + "\n")]
        return finish(data, text.describe_adaptation(data), files, plot, found.plot)


@verb(app, example="postprint worlds demo --out worlds-demo")
def demo(*, out: flags.DemoFolder = Path("worlds-demo"), seed: flags.Seed = 0) -> Result:
    """Train models briefly on a generated spiral, find it inside them, and add new points."""
    from .files import write_example

    points, newcomers = write_example(check_output_folder(out), seed)
    world, model, study = ["--world", points, "--seed", seed], out / "model", out / "study"
    tasks, singles = ["--tasks", "distance,compass"], ["--task-counts", 1, "--seeds", 1]
    tuning = ["--tasks", "compass", "--seeds", 1, "--steps", 80, "--no-control", "--seed", seed]
    return run_demo(
        app,
        intro="A synthetic world of 60 points along a spiral. Three models answer questions "
        "about it, and never see a coordinate. The training is cut short, to take seconds.",
        inputs=[points, newcomers],
        commands=[
            ["generate", *world, "-n", 70, "--format", "text", "--out", out / "examples.jsonl"],
            ["train", *world, *tasks, "--steps", 300, "--out", model],
            ["probe", model, "--plot", out / "map.png"],
            ["converge", *world, *tasks, *singles, "--steps", 80, "--out", study],
            ["compare", model, study / "models" / "distance-0", study / "models" / "compass-0"],
            ["adapt", model, "--new", newcomers, *tuning],
        ],
    )


def _load_world(chosen: WorldOptions, table: TableOptions, size: str = "small") -> "World":
    from .api.world import World

    if chosen.world is None:
        count = SIZES[size].cities if chosen.cities is None else chosen.cities
        return World.cities(count, chosen.world_seed or 0)
    if chosen != WorldOptions(world=chosen.world):
        raise InputError("--cities and --world-seed choose cities. With --world, leave them out.")
    return World.from_table(tables.read_table(chosen.world, table))


def _task_names(given: list[str] | None) -> list[str]:
    """Return what `--tasks` names, which by default is all."""
    return ["all"] if given is None else flags.split_names(given)


def _task_counts(text: str) -> list[int]:
    """Return the numbers of `--task-counts`."""
    try:
        return [int(part) for part in flags.split_names([text])]
    except ValueError:
        raise InputError(
            f'--task-counts: expected numbers such as 1,2,3, found "{text}".'
        ) from None


def _fields(result: object, omit: list[str]) -> dict[str, Any]:
    return {name: value for name, value in vars(result).items() if name not in omit}
