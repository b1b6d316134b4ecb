"""Demos: print ordinary commands and run them, so that users can put their own files in."""

import contextlib
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import typer

from postprint.core.console.verbs import Result, Session, current_session
from postprint.core.errors import Notice
from postprint.core.files import atomic_path
from postprint.core.overwriting import Guard, current_guard
from postprint.core.text import escape_controls


@dataclass(frozen=True)
class Redirected:
    """A command that is a filter, shown and run as `ARGUMENTS < stdin > stdout`."""

    arguments: Sequence[object]
    stdin: Path
    stdout: Path


def run_demo(
    app: typer.Typer,
    *,
    intro: str,
    inputs: Sequence[Path],
    commands: Sequence[Sequence[object] | Redirected],
) -> Result:
    """Run a method's own verbs in turn, each after its command line. Call it from `demo`.

    Args:
        app: The method's group of verbs.
        intro: What the example is, and whether its data is synthetic.
        inputs: The example files that the demo has written.
        commands: Each command's arguments, from the verb on.

    Returns:
        The demo's result. Its JSON has `steps`, each with its `command` and `result`.
    """
    session = current_session.get() or Session(json=False, quiet=False)
    group = typer.main.get_command(app)
    program = f"postprint {app.info.name}"
    guard = current_guard.get() or Guard(f"{app.info.name} demo")
    for path in _own_paths(guard, commands):  # before the first step, and not halfway through
        guard.claim(path)
    if not session.json:
        typer.echo(intro)
    steps, files, status = [], [str(path) for path in inputs], 0
    notices: list[Notice] = []
    for command in commands:
        parts = command.arguments if isinstance(command, Redirected) else command
        arguments = [str(part) for part in parts]
        line = f"{program} {shlex.join(arguments)}"
        streams: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
        if isinstance(command, Redirected):
            line += f" < {shlex.quote(str(command.stdin))} > {shlex.quote(str(command.stdout))}"
            streams = _redirecting(command)
            files.append(str(command.stdout))
        if not session.json:
            typer.echo(escape_controls(f"\n$ {line}"))
        with streams:
            status = group.main(arguments, prog_name=program, standalone_mode=False)
        if status == 130:
            raise KeyboardInterrupt
        result = session.steps.pop()
        steps.append({"command": line, "result": result})
        files += result["files"]
        guard.adopt(map(Path, result["files"]))  # some are written by a host library, or a thread
        notices += result["warnings"]
        if status:
            break
    # The steps have shown their own warnings, so they go straight to the session.
    session.notices += [each for index, each in enumerate(notices) if each not in notices[:index]]
    data = {"description": intro, "steps": steps, "files": list(dict.fromkeys(files))}
    return Result(data, "", status)


def _own_paths(guard: Guard, commands: Sequence[Sequence[object] | Redirected]) -> Iterator[Path]:
    """Yield the paths in the demo's folder that its commands name."""
    for command in commands:
        parts = [*command.arguments, command.stdout] if isinstance(command, Redirected) else command
        for part in parts:
            if isinstance(part, Path) and guard.holds(part):
                yield part


@contextlib.contextmanager
def _redirecting(command: Redirected) -> Iterator[None]:
    with (
        command.stdin.open(encoding="utf-8") as source,
        atomic_path(command.stdout) as temporary,
        temporary.open("w", encoding="utf-8") as sink,
        contextlib.redirect_stdout(sink),
    ):
        before, sys.stdin = sys.stdin, source
        try:
            yield
        finally:
            sys.stdin = before
