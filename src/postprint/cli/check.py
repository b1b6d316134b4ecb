"""`postprint check`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from postprint.core.console import Result, flags, verb
from postprint.core.errors import InputError


def register(app: typer.Typer) -> None:
    """Add the command to the root."""
    example = ["postprint check flownet", "postprint check --all --preset full --html claims.html"]
    verb(app, example=example)(check)


def check(
    methods: Annotated[
        list[str] | None, typer.Argument(metavar="METHOD...", help="See `postprint list`.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Check every method.")] = False,
    preset: Annotated[
        Literal["quick", "full"],
        typer.Option(
            help="For each method, quick takes up to 2 minutes; full about 30 (flownet 90)."
        ),
    ] = "quick",
    seed: flags.Seed = 0,
    only: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Measure only this claim. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the results as JSON.")
    ] = None,
    html: flags.Html = None,
    jobs: flags.Jobs = 1,
    cluster: flags.Cluster = None,
    model: Annotated[
        str | None, typer.Option(metavar="SPEC", help="The model that claims are measured on.")
    ] = None,
    llm: Annotated[
        str | None, typer.Option(metavar="SPEC", help="The chat model, for claims that ask one.")
    ] = None,
    scorer: Annotated[
        str | None, typer.Option(metavar="ID", help="The reward model, for claims that use one.")
    ] = None,
) -> Result:
    """Measure on this machine which of a method's claims hold.

    An interrupted check resumes when you run it again. The exit status is 1 if a claim crashed,
    and 0 whatever the verdicts.
    """
    if everything == bool(methods):
        raise InputError("name the methods to check, or give --all. `postprint list` shows them.")

    from postprint.claims.run import Run
    from postprint.claims.runner import run_check
    from postprint.claims.tables import terminal_summary

    run = Run(preset=preset, seed=seed, model=model, llm=llm, scorer=scorer)
    found = run_check(
        methods or None,
        run,
        only=flags.split_names(only),
        jobs=jobs,
        cluster=cluster,
        out=out,
        html=html,
    )
    files = [path for path in (out, html) if path]
    parts = [terminal_summary(result) for result in found["results"]]
    if files:
        parts.append(f"Wrote {' and '.join(map(str, files))}.")
    crashed = any(claim["crashed"] for result in found["results"] for claim in result["claims"])
    return Result({**found, "files": files}, "\n\n".join(parts), status=int(crashed))
