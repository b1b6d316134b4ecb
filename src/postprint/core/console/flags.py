"""Flags that mean the same in every command. `verb` adds `--json` and `--quiet` by itself."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a summary.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress bars or notes.")]
Seed = Annotated[
    int,
    typer.Option("--seed", min=0, max=2**32 - 1, metavar="N", help="Seed of every random draw."),
]
Target = Annotated[str, typer.Option("--target", metavar="COLUMN", help="The column to learn.")]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Columns to leave out, such as an id.")
]
Weight = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of row weights.")]
Html = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Also write an offline report.")
]
Plot = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", help="Also draw a .png, .svg or .pdf.")
]
DemoFolder = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="Folder for the example's files.")
]
Device = Annotated[
    str,
    typer.Option("--device", metavar="NAME", help="auto (CUDA, MPS, then CPU), cpu, cuda:1 ..."),
]
Jobs = Annotated[
    int,
    typer.Option("--jobs", min=1, metavar="N", help="Local worker processes (extra: cluster)."),
]
Cluster = Annotated[
    str | None,
    typer.Option(
        "--cluster", metavar="ADDRESS", help="Dask scheduler: tls://, or tcp:// if all are trusted."
    ),
]


def split_names(values: list[str] | None, known: Collection[str] = ()) -> list[str]:
    """Return the names given to a flag that can be repeated, or hold several with commas.

    A value that is one of the `known` names is not split.

    Examples:
        >>> split_names(["a, b", "Leeds, UK"], known=["Leeds, UK"])
        ['a', 'b', 'Leeds, UK']
    """
    parts = ([value] if value in known else value.split(",") for value in values or ())
    return [name.strip() for names in parts for name in names if name.strip()]
