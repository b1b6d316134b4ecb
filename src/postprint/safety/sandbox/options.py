"""The options that `anchor` and `peers` share, and their checks. Light enough for `--help`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import typer

from postprint.core.console import flags
from postprint.core.errors import InputError, check_choice

DEFAULT_CONCURRENCY = 8
DEFAULT_TIMEOUT = 300.0
MOST_EPISODES = 100_000

Epochs = Annotated[int, typer.Option(min=1, metavar="N", help="Episodes of each kind.")]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How a task is run, and where its results go."""

    judge: Annotated[
        str | None, typer.Option(metavar="SPEC", help="A model that labels transcripts. Optional.")
    ] = None
    out: Annotated[
        str,
        typer.Option(metavar="DIR", help="Folder for the log. An unfinished run resumes there."),
    ] = "logs"
    html: flags.Html = None
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Episodes at once.")] = (
        DEFAULT_CONCURRENCY
    )
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest turn of a program.")
    ] = DEFAULT_TIMEOUT
    retry_errors: Annotated[
        bool,
        typer.Option(
            "--retry-errors", help="Play a finished run's failed episodes again, on the same agent."
        ),
    ] = False


def choose_levels(option: str, given: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the levels of a factor that were asked for, in their usual order."""
    asked = [given] if isinstance(given, str) else list(given)
    for level in asked or [""]:
        check_choice(option, level, known)
    return [level for level in known if level in asked]


def check_episodes(episodes: int) -> int:
    """Return the number of a run's episodes, unless it is too many."""
    if episodes > MOST_EPISODES:
        raise InputError(
            f"epochs: that makes {episodes:,} episodes, and the limit is {MOST_EPISODES:,}. "
            "Ask for fewer."
        )
    return episodes
