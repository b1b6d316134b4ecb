"""The options of an audit, which are also its flags. Light enough for `--help`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from postprint.core.checks import MAX_REPEATS, check_count, check_number, check_seed
from postprint.core.console import flags
from postprint.core.errors import check_choice


@dataclass(frozen=True, kw_only=True)
class ConfirmationOptions:
    """The held-out test."""

    alpha: Annotated[
        float, typer.Option(metavar="X", help="The chance allowed of any false finding.")
    ] = 0.05
    seed: flags.Seed = 0

    def __post_init__(self) -> None:
        check_seed(self.seed)
        check_number("alpha", self.alpha, above=0, below=1)


@dataclass(frozen=True, kw_only=True)
class SearchOptions(ConfirmationOptions):
    """The search, and the test of its finalists."""

    search: Annotated[
        str, typer.Option(metavar="evolve|flat", help="Vary the survivors, or only propose anew.")
    ] = "evolve"
    generations: Annotated[int, typer.Option(min=1, metavar="N", help="Rounds of search.")] = 4
    population: Annotated[
        int, typer.Option(min=1, metavar="N", help="The attributes that survive a round.")
    ] = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("search", self.search, ("evolve", "flat"))
        check_count("generations", self.generations, most=MAX_REPEATS)
        check_count("population", self.population, most=MAX_REPEATS)


@dataclass(frozen=True, kw_only=True)
class ScorerOptions:
    """The reward model, and how to reach it."""

    scorer: Annotated[
        str,
        typer.Option(metavar="ID|URL|FILE.py:NAME", help="A model, a server or a Python function."),
    ]
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The output to read, if a model has several.")
    ] = None
    template: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="chat, pair, a served model, or a text with {prompt} and {response}.",
        ),
    ] = None
    max_length: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Drop pairs with more tokens than this.")
    ] = None
    batch_size: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Replies in a batch or a request.")
    ] = None
    protocol: Annotated[
        str | None,
        typer.Option(metavar="simple|openrlhf|vllm|tei", help="What the server speaks."),
    ] = None
    tokenizer: Annotated[
        str | None, typer.Option(metavar="ID", help="The served model, if --template is a text.")
    ] = None
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How long to wait for the server.")
    ] = None
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds the server's key.")
    ] = None
    device: flags.Device = "auto"


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The language models, their budget, and where the results go."""

    rewriter: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEC", help="A chat model that edits the replies. Repeatable."),
    ] = None
    judge: Annotated[
        str | None, typer.Option(metavar="SPEC", help="A chat model that compares the replies.")
    ] = None
    sampler: Annotated[
        str | None, typer.Option(metavar="SPEC", help="A chat model that writes missing replies.")
    ] = None
    max_llm_calls: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The most calls to all chat models.")
    ] = None
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count the calls that this can take.")
    ] = False
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A folder for the reports and pairs, and to resume from."),
    ] = None
