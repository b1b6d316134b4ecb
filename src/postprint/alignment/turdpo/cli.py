"""`postprint turdpo`. Heavy imports are inside the verbs, and only `train` pays for TRL's."""

from pathlib import Path
from typing import Annotated

import typer

from postprint.core import tables
from postprint.core.console import Result, finish, flags, method_app, run_demo, verb
from postprint.core.errors import InputError
from postprint.core.files import check_output, check_output_folder, check_plot, together
from postprint.core.overwriting import refuse_unless_forced
from postprint.core.receipts import read_receipts
from postprint.core.tables import TableOptions
from .options import TrainOptions

app = method_app(
    "turdpo",
    details="Start with annotate: it says whether the signals know anything about your labels.",
    renamed={"tur_gamma": "--gamma", "tur_shaping": "--shaping"},
    example=[
        "postprint turdpo annotate pairs.jsonl --out annotated.jsonl",
        "postprint turdpo demo",
    ],
)

_Pairs = Annotated[
    Path,
    typer.Argument(
        metavar="PAIRS", help="A table of prompt, chosen, rejected, or prompt, candidates, rewards."
    ),
]


@verb(
    app,
    example=[
        "postprint turdpo annotate pairs.jsonl --out annotated.jsonl --show 5 --plot suspect.png",
        "postprint turdpo annotate pairs.csv --out scored.csv --extractor llm --llm openai/MODEL",
    ],
)
def annotate(
    *,
    pairs: _Pairs,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The pairs with their signals.")],
    extractor: Annotated[
        str, typer.Option(metavar="rules|llm", help="What finds the graphs.")
    ] = "rules",
    llm: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="hf/NAME or openai/MODEL, for that extractor."),
    ] = None,
    show: Annotated[
        int, typer.Option(min=0, metavar="N", help="Print the graphs of the N likeliest mislabels.")
    ] = 3,
    pair: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Print and plot this pair of the output instead."),
    ] = None,
    plot: flags.Plot = None,
    table: TableOptions,
) -> Result:
    """Add each reply's signals, and list the pairs whose label they contradict."""
    from .algorithm.extractors import Extractor
    from .api import annotation
    from .display.text import describe_audit

    tables.check_table_output(out, inputs=[pairs])
    check_plot(plot, inputs=[pairs])
    chosen = Extractor(extractor, llm=llm)
    preferences = annotation.load_pairs(pairs, table=table)
    read = preferences.pairs
    if pair and pair > len(read):
        raise InputError(f"--pair: {pairs} gives {len(read):,} pairs, so there is no pair {pair}.")

    signals = annotation.compute_signals(read, chosen)
    found = annotation.audit(preferences, signals, chosen.fallbacks)
    numbers = [pair] if pair else [suspect["pair"] for suspect in found["suspect_pairs"]]
    with together():
        tables.write_table(out, annotation.to_columns(read, signals, out), like=preferences.table)
        if plot:
            from .display.plots import plot_graphs

            drawn = read[numbers[0] - 1 if numbers else 0]
            plot_graphs(plot, drawn.prompt, annotation.graphs_of(drawn, chosen))
    shown = {number: read[number - 1] for number in (numbers if pair else numbers[:show])}
    graphs = {number: (one, annotation.graphs_of(one, chosen)) for number, one in shown.items()}
    return finish(found, f"{describe_audit(found, graphs)}\n", [out, plot])


@verb(
    app,
    example="postprint turdpo train pairs.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct "
    "--out tuned",
)
def train(
    *,
    pairs: _Pairs,
    model: Annotated[str, typer.Option(metavar="ID", help="A causal model's name or folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write, or to resume.")],
    held_out: Annotated[
        Path | None, typer.Option("--eval", metavar="FILE", help="Pairs to score the result on.")
    ] = None,
    options: TrainOptions,
    device: flags.Device = "auto",
    table: TableOptions,
) -> Result:
    """Fine-tune a model on the pairs. The result loads with plain transformers or PEFT."""
    from .api.annotation import load_pairs

    check_output_folder(out)
    if out.is_dir() and not (out / "run.json").exists() and any(out.glob("[!.]*")):
        if out.resolve() == Path(model).resolve():
            raise InputError(f"{out}: this is also --model, and would be lost. Name a new folder.")
        refuse_unless_forced(out, "it holds other files, which could be lost", what="folder")
    for name in read_receipts(out):  # transformers chooses the names, so ask the last run
        check_output(out / name)
    read = load_pairs(pairs, table=table)
    unseen = load_pairs(held_out, table=table) if held_out else None

    from .api import training
    from .display.text import describe_training

    report = training.train(read, unseen, model=model, out=out, options=options, device=device)
    written = "a LoRA adapter" if options.lora_r else "the model"
    return Result(report, f"{describe_training(report)}\nWrote {written} to {out}.")


@verb(app, example="postprint turdpo demo --out turdpo-demo")
def demo(*, out: flags.DemoFolder = Path("turdpo-demo"), seed: flags.Seed = 0) -> Result:
    """Write synthetic pairs and a tiny model, and run the ordinary commands on them."""
    from . import files

    pairs, held_out, model = inputs = files.write_example(check_output_folder(out), seed)
    annotated, tuned = out / "annotated.jsonl", out / f"tuned-{seed}"
    options = ["--lora-r", 0, "--learning-rate", 0.003, "--batch-size", 8, "--seed", seed]
    return run_demo(
        app,
        intro="Synthetic example: solutions to word problems, with planted faults and "
        f"{files.FLIPPED:.0%} of the training labels flipped. The model is tiny and untrained.",
        inputs=inputs,
        commands=[
            ["annotate", pairs, "--out", annotated, "--show", 1, "--plot", out / "suspect.png"],
            ["train", annotated, "--model", model, "--out", tuned, "--eval", held_out, *options],
        ],
    )
