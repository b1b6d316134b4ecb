"""The root command and `list`. A method's verbs are loaded only when that method is named."""

import atexit
import dataclasses
import gc
import importlib
import io
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from postprint import __version__
from postprint.catalog import METHODS
from postprint.cli import check
from postprint.core import extras
from postprint.core.cache import lending_cache
from postprint.core.console import Result, make_app, verb
from postprint.core.errors import PostprintError, UnavailableError
from postprint.core.text import format_table


class _RootGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # These placeholders are all that the root's help and its "did you mean" need.
        for name, method in METHODS.items():
            self.add_command(TyperGroup(name=name, short_help=f"{method.job}."))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in METHODS:
            cli = importlib.import_module(f"{METHODS[args[0]].package}.cli")
            self.add_command(typer.main.get_command(cli.app), args[0])
        return super().resolve_command(ctx, args)


app = make_app(
    "ICML 2026 papers as tools: run them on your own data, and check their claims.",
    example=["postprint flownet run", "postprint check flownet"],
    cls=_RootGroup,
)


@verb(app, name="list", example="postprint list")
def list_methods() -> Result:
    """Show each method, its job, and whether it is installed."""
    methods, rows = [], []
    for method in METHODS.values():
        missing = method.extra if method.extra and not extras.is_installed(method.extra) else None
        methods.append({**dataclasses.asdict(method), "installed": not missing})
        state = f"no: {extras.install_command(missing)}" if missing else "yes"
        rows.append([method.name, method.job, state])
    return Result({"methods": methods}, format_table(["method", "job", "installed"], rows))


check.register(app)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"postprint {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if arguments is None:  # the process is the command's own
        # Imports make millions of objects and little garbage, and the last collection visits all.
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name from the user's table must not crash a terminal that cannot show it.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with lending_cache("MPLCONFIGDIR", ".config/matplotlib"):
            typer.main.get_command(app).main(arguments, prog_name="postprint")
    except SystemExit as stop:
        return int(stop.code or 0)
    except PostprintError as error:
        return _report(error)
    except MemoryError:
        return _report(UnavailableError("out of memory. Use less data, or a larger machine."))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _report(UnavailableError(f"{place}{error.strerror or error}."))
    return 0


def _report(error: PostprintError) -> int:
    typer.echo(f"error: {error}", err=True)
    return error.exit_status
