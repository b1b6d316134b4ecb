"""Single-file HTML reports that work offline. All text is escaped."""

import base64
import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from postprint import __version__
from postprint.core.errors import Notice
from postprint.core.files import PathLike, write_output
from postprint.core.plots import render
from postprint.core.text import format_cell, is_number
from postprint.core.voice import voiced


class Report:
    """A page built from top to bottom.

    Examples:
        >>> report = Report("Best plan", "12 depots")
        >>> report.paragraph("a < b")
        >>> "a &lt; b" in report.html()
        True
    """

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title = title
        self._subtitle = subtitle
        self._blocks: list[dict[str, Any]] = []

    def heading(self, text: str) -> None:
        """Start a section."""
        self._add("heading", text=text)

    def paragraph(self, text: str) -> None:
        """Add running text."""
        self._add("paragraph", text=text)

    def facts(self, facts: Mapping[str, object]) -> None:
        """Add a row of headline figures, each under its label."""
        self._add("facts", facts={label: format_cell(value) for label, value in facts.items()})

    def warnings(self, notices: Iterable[Notice]) -> None:
        """Add each warning, set apart from the text."""
        for notice in notices:
            self._add("warning", code=notice["code"], message=voiced(notice["message"]))

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Add a table, with numbers rounded and set to the right."""
        rows = list(rows)
        numeric = [any(is_number(row[index]) for row in rows) for index in range(len(columns))]
        cells = [[format_cell(cell) for cell in row] for row in rows]
        self._add("table", columns=columns, rows=cells, numeric=numeric)

    def edit(self, before: str, after: str, caption: str) -> None:
        """Add a text before and after an edit, side by side, with the changes highlighted."""
        old, new = (re.findall(r"\w+|\W", text) for text in (before, after))
        # Matching common tokens, such as spaces, takes quadratic time in a long text.
        matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(new) > 2000)
        parts = [
            {"same": kind == "equal", "old": "".join(old[a:b]), "new": "".join(new[c:d])}
            for kind, a, b, c, d in matcher.get_opcodes()
        ]
        self._add("edit", parts=parts, caption=caption)

    def figure(self, figure: Figure, caption: str) -> None:
        """Add a picture. The caption says how to read it."""
        png = base64.b64encode(render(figure)).decode()
        self._add("figure", png=png, caption=caption, width=round(figure.get_figwidth() * 100))

    def transcript(self, summary: str, entries: Iterable[tuple[str, str]]) -> None:
        """Add a conversation, folded under its summary. An entry is a speaker and their text."""
        self._add("transcript", summary=summary, entries=list(entries))

    def details(self, summary: str, facts: Mapping[str, object]) -> None:
        """Add figures that few readers need, folded under a summary. `None` is left out."""
        entries = [(label, format_cell(v)) for label, v in facts.items() if v is not None]
        self._add("details", summary=summary, entries=entries)

    def html(self) -> str:
        """Return the whole page."""
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("postprint.core", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        return environment.get_template("report.html").render(
            title=self._title, subtitle=self._subtitle, blocks=self._blocks, version=__version__
        )

    def save(self, path: PathLike) -> Path:
        """Write the page atomically."""
        return write_output(path, self.html())

    def _add(self, kind: str, **content: Any) -> None:
        self._blocks.append({"kind": kind, **content})
