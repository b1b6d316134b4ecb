"""Text as SCIP and Python's parser need it: with plain spaces and line feeds."""

import re
from pathlib import Path

from postprint.core import decoding


def read_text(path: Path, *, limit: int) -> str:
    """Return a small file's text."""
    return plain_spacing(decoding.read_text(path, limit=limit))


def plain_spacing(text: str) -> str:
    """Replace other line ends, and the no-break spaces of text that was pasted."""
    return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
