"""`postprint list`."""

import dataclasses

import typer

from postprint.catalog import METHODS
from postprint.core import extras
from postprint.core.console import Result, verb
from postprint.core.text import format_table


def register(app: typer.Typer) -> None:
    """Add the command to the root."""
    verb(app, name="list", example="postprint list")(list_methods)


def list_methods() -> Result:
    """Show each method, its job, and whether it is installed."""
    methods, rows = [], []
    for method in METHODS.values():
        missing = method.extra if method.extra and not extras.is_installed(method.extra) else None
        methods.append({**dataclasses.asdict(method), "installed": not missing})
        state = f"no: {extras.install_command(missing)}" if missing else "yes"
        rows.append([method.name, method.job, state])
    return Result({"methods": methods}, format_table(["method", "job", "installed"], rows))
