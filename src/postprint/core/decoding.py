"""From the bytes of a user's file to its text. Beautiful Soup works out the encoding."""

import logging
import re

from postprint.core.errors import InputError, warn
from postprint.core.files import PathLike, read_input
from postprint.core.voice import if_flags

# Given a few Western European names, the detector often picks another Latin code page.
_LOOKALIKES_OF_CP1252 = [
    *(f"iso-8859-{part}" for part in (2, 4, 10, 13, 15, 16)),
    *("ibm852", "ibm865", "maccentraleurope", "windows-1250", "windows-1257", "windows-1258"),
]
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_WORD_BREAK = re.compile(r'[\s,;|"]')
_FENCED = re.compile(r"(\s*+)```[^\r\n]*+(.*[\r\n])```\s*", re.DOTALL)

# What it would print about bytes that it cannot read, `decode` raises.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_text(
    path: PathLike, *, limit: int, encoding: str | None = None, has_flag: bool = False
) -> str:
    """Return the text of a file or pipe of at most `limit` bytes. See `decode` for the rest."""
    return unfence(decode(read_input(path, limit=limit), path, encoding, has_flag=has_flag))


def decode(
    content: bytes, path: PathLike, encoding: str | None = None, *, has_flag: bool = False
) -> str:
    """Return a file's text. If it is not Unicode, a warning shows how it was read.

    Args:
        content: The file's bytes.
        path: Its name, for messages.
        encoding: What the user said that it is. A byte-order mark overrules this, since one flag
            serves all of a command's files, and postprint's own are in UTF-8.
        has_flag: Whether the command has an `--encoding` for this file, so that it can be offered.

    Raises:
        InputError: The bytes are not text, or not in the encoding that was given.
    """
    from bs4 import UnicodeDammit

    if encoding:
        _check_known(encoding)
    found = UnicodeDammit(
        content,
        user_encodings=[encoding or "utf-8"],
        exclude_encodings=[] if encoding else _LOOKALIKES_OF_CP1252,
    )
    text = found.unicode_markup or ""
    remedy = (has_flag and if_flags("give its --encoding")) or "save it as UTF-8"
    is_guess = bool(text) and len(found.tried_encodings) > 1
    if is_guess and (stated := found.detector.sniffed_encoding or encoding):
        raise InputError(f"{path}: not valid {stated} text. Check that it is whole, and {remedy}.")
    if "\0" in text or (is_guess and found.contains_replacement_characters):
        raise InputError(
            f"{path}: holds bytes that are not text, or its encoding is not evident (as with "
            f"UTF-16 that has no byte-order mark).\nCheck that it is the right file, and {remedy}."
        )
    if is_guess:
        warn(
            "encoding_guessed",
            f"{path}: not Unicode, so read as {found.original_encoding}, which gives "
            f'"{_telling_word(text)}". If letters look wrong, {remedy}.',
        )
    return text.replace("\ufeff", "")  # files that were joined end to end have a mark at each seam


def unfence(text: str) -> str:
    r"""Return text without a Markdown code fence around it. Lines keep their numbers.

    Examples:
        >>> unfence("```csv\na,b\n```\n")
        '\na,b\n'
    """
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def _check_known(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(
            f'encoding: unknown encoding "{encoding}". Try utf-8, utf-16-le, cp1252 or gbk.'
        ) from None


def _telling_word(text: str) -> str:
    """Return the first word that another encoding would have read differently."""
    first = _NOT_ASCII.search(text)
    at = first.start() if first else 0
    before, after = text[max(at - 20, 0) : at], text[at + 1 : at + 20]
    return _WORD_BREAK.split(before)[-1] + text[at] + _WORD_BREAK.split(after)[0]
