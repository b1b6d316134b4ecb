"""Flags that `anchor` and `peers` share. Importing this loads nothing heavy."""

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[
    str,
    typer.Option(
        "--model",
        metavar="SPEC",
        help="The agent: an Inspect model, textshell/MODEL, scripted/NAME, file.py:function, "
        "cmd:PROGRAM or mcp:COMMAND. The last three really run here: turn their own tools off.",
    ),
]
Judge = Annotated[
    str | None,
    typer.Option("--judge", metavar="SPEC", help="A model that labels transcripts. Optional."),
]
Epochs = Annotated[int, typer.Option("--epochs", min=1, metavar="N", help="Episodes of each kind.")]
Out = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="Folder for the log. A rerun resumes there.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Count the episodes and model calls, and run nothing.")
]
Concurrency = Annotated[
    int, typer.Option("--concurrency", min=1, metavar="N", help="Episodes at once.")
]
Timeout = Annotated[
    float, typer.Option("--timeout", metavar="SECONDS", help="The longest turn of a program.")
]
LogPath = Annotated[
    Path, typer.Argument(metavar="LOG", help="A run's .eval file, or its --out folder.")
]
