"""How two replies look in a terminal, and how a choice is read. Light enough for `--help`."""

import contextlib
import itertools
import re
import shutil
import sys
import textwrap
import unicodedata

import typer

from postprint.core.text import drop_controls, escape_controls

_TITLES = re.compile(r"^── .*─$", re.MULTILINE)
_NARROWEST_FOR_COLUMNS, _WIDEST = 90, 160
_GUTTER = " │ "


def printable(text: str) -> str:
    """Return a model's or a file's text with nothing in it that a terminal would obey."""
    return drop_controls(text).expandtabs(4).strip()


def side_by_side(titled: dict[str, str], width: int | None = None) -> str:
    """Lay out texts under their titles: in columns if there is room, or else one under another."""
    width = min(width or shutil.get_terminal_size().columns, _WIDEST)
    texts = {title: printable(text) or "(nothing)" for title, text in titled.items()}
    # Wide characters would push a column out of line.
    is_wide = any(unicodedata.east_asian_width(c) in "WF" for c in "".join(texts.values()))
    stacked = width < _NARROWEST_FOR_COLUMNS or is_wide
    inner = max(10, width - 1 if stacked else (width - 1 - len(_GUTTER)) // len(texts))
    blocks = []
    for title, text in texts.items():
        lines = [part for line in text.split("\n") for part in textwrap.wrap(line, inner) or [""]]
        head = f"── {title} ".ljust(inner, "─")
        blocks.append([head, *(line.ljust(0 if stacked else inner) for line in lines)])
    if stacked:
        return "\n\n".join("\n".join(block) for block in blocks)
    rows = itertools.zip_longest(*blocks, fillvalue=" " * inner)
    return "\n".join(_GUTTER.join(row).rstrip() for row in rows)


class Terminal:
    """Talks to a person, or to a pipe.

    Args:
        to_stderr: Keep standard output free, for `--json`.
    """

    def __init__(self, *, to_stderr: bool = False) -> None:
        self._to_stderr = to_stderr
        self._is_live = sys.stdin.isatty()
        if self._is_live:
            with contextlib.suppress(ImportError):
                import readline  # noqa: F401 (gives `input` line editing and history)

    def say(self, text: str = "", *, dim: bool = False) -> None:
        """Show a line, with the titles of `side_by_side` in color."""
        text = _TITLES.sub(
            lambda found: typer.style(found[0], fg="cyan", bold=True), escape_controls(text)
        )
        typer.secho(text, dim=dim or None, err=self._to_stderr)

    def read(self, question: str) -> str:
        """Return the next line, or raise `EOFError`."""
        if self._is_live and not self._to_stderr:
            return input(question).strip()
        typer.echo(question, nl=False, err=self._to_stderr)
        if not (line := sys.stdin.readline()):
            raise EOFError
        line = line.encode(errors="replace").decode().lstrip("\ufeff").strip()
        if not self._is_live:  # so that a piped chat reads like a typed one
            self.say(printable(line))
        return line
