"""Text files as editors save them: with a byte-order mark, in UTF-16, or with old line ends."""

import codecs
import re
from pathlib import Path

from postprint.core.files import read_input

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def read_text(path: Path, *, limit: int) -> str:
    """Return a small file's text."""
    return decode(read_input(path, limit=limit))


def decode(content: bytes) -> str:
    """Return text with plain spaces and line feeds.

    The formats read here are ASCII outside comments, so a wrong guess of the encoding is harmless.
    """
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    if encoding is None and b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        text = content.decode(encoding or "utf-8")
    except UnicodeError:
        text = content.decode("cp1252", errors="replace")
    return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
