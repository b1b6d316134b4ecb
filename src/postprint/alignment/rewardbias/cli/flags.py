"""The arguments and flags that `find` and `measure` share. Light enough for `--help`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from postprint.core.console import flags

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A table of prompt with response, responses, or chosen and rejected."
    ),
]


@dataclass(frozen=True, kw_only=True)
class ScorerFlags:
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
        typer.Option(metavar="TEXT", help="chat, pair, or a text with {prompt} and {response}."),
    ] = None
    max_length: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Drop pairs with more tokens than this.")
    ] = None
    batch_size: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Replies in a batch or a request.")
    ] = None
    protocol: Annotated[
        str | None, typer.Option(metavar="simple|openrlhf", help="What the server speaks.")
    ] = None
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How long to wait for the server.")
    ] = None
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds the server's key.")
    ] = None
    device: flags.Device = "auto"


@dataclass(frozen=True, kw_only=True)
class AuditFlags:
    """The language models, the test, and where the results go."""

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
    alpha: Annotated[
        float, typer.Option(metavar="X", help="The chance allowed of any false finding.")
    ] = 0.05
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A folder for the reports and pairs, and to resume from."),
    ] = None
    seed: flags.Seed = 0
