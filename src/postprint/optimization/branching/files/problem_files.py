"""Problem files, where SCIP alone would fail silently, and text as SCIP and Python need it."""

import contextlib
import gzip
import io
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from postprint.core import decoding
from postprint.core.errors import InputError, warn
from .endings import SIGNS_OF_A_CUT

if TYPE_CHECKING:
    from pyscipopt import Model

_TEXT_FORMATS = (".lp", ".mps", ".cip", ".opb", ".pip")
_HEAD_BYTES, _CHUNK_BYTES = 65536, 2**20
# A byte that is not plain ASCII, or an old Mac line end.
_NOT_PLAIN = re.compile(rb"[^\x01-\x7f]|\r(?!\n|\Z)")
_FIRST_SECTION = re.compile(
    r"(?<!\S)(?:(?P<goal>(?:min|max)(?:imize|imum)?)|subject\s+to|such\s+that|s\.t\.|st\.?)(?![\w.])",
    re.IGNORECASE,
)
_BOUNDS = re.compile(r"(?im)^[ \t]*bounds?[ \t]*$")
# A word that starts a line, and is not given a bound by what follows.
_BARE_WORD = re.compile(
    r"(?im)^[ \t]*(?!(?:free|inf|infinity)\s)([a-z][a-z-]*)(?!\S|\s*(?:[<>=]|free\b))"
)
_ANY_SECTION = re.compile(
    r"(?i)(?<!\S)(end|gen(erals?)?|int(egers?)?|bin(ary|aries)?|semi(s|-continuous)?|sos|bounds?"
    r"|lazy|user|subject|such|st|s\.t\.|(min|max)(imize|imum)?)(?!\S)"
)

# SCIP starts a section at each of these words wherever it stands, unless a colon follows.
_KEYWORD = re.compile(
    r"(?i)(?<![^\s:+-])(?:(?P<opens_terms>(?:min|max)(?:imize|imum)?|st\.?|s\.t\.|bounds?)"
    r"|end|gen(?:erals?)?|int(?:egers?)?|bin(?:ary|aries)?|semis?|sos)"
    r"(?![^\s<>=+-]|-continuous|\s*:)"
)
_BEFORE_A_VARIABLE = re.compile(r"(?:(?::|(?:^|[^<>=\s])\s*[-+])\s*[\d.]*|[<>=])\s*\Z")
_AFTER_A_VARIABLE = re.compile(r"[ \t]*(?:[<>=]|(?P<sign>[-+]))")
_END_LINE = re.compile(r"(?im)^[ \t]*end[ \t]*$")
_MAXIMIZE_COMMENT = re.compile(rb"\*SENSE:Maximize\s")


def read_problem(model: "Model", path: Path) -> None:
    """Read a file into a model, or raise an `InputError` with SCIP's complaint."""
    with _as_plain_text(path) as readable, tempfile.TemporaryFile() as complaints:
        standard_error = os.dup(2)
        os.dup2(complaints.fileno(), 2)
        try:
            model.readProblem(str(readable))
        except Exception as error:  # PySCIPOpt raises this bare type, among others
            complaints.seek(0)
            said = re.search(r"ERROR: (.+)", complaints.read().decode(errors="replace"))
            cause = (said[1] if said else str(error)).strip(" .!")[:200]
            raise InputError(
                f"{path}: SCIP cannot read this file ({cause}).\n"
                "Correct it, and check that its name ends as its format does: .lp, .mps, .cip ..."
            ) from None
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
    if model.getNVars() == 0:
        raise InputError(f"{path}: SCIP finds no variables in this file. Check its format.")
    if _maximizes_by_comment(path):
        model.setMaximize()


def _maximizes_by_comment(path: Path) -> bool:
    """PuLP writes the sense of an MPS file only in a comment, which SCIP skips."""
    head = _content(path, _HEAD_BYTES) if _format(path) == ".mps" else b""
    return bool(_MAXIMIZE_COMMENT.match(head)) and b"\nOBJSENSE" not in head


def warn_of_sense(path: Path) -> None:
    """Say so if plain SCIP would solve another problem from this file than `read_problem` gives."""
    if _maximizes_by_comment(path):
        warn(
            "sense_in_comment",
            "An MPS file says *SENSE:Maximize, as PuLP writes it, so it is maximized here. Plain "
            "SCIP skips that comment and minimizes: for it, write an LP file.",
        )


def check_whole(path: Path) -> None:
    """Refuse a file that is cut short. SCIP would solve what is left, and call that optimal."""
    _check_archive(path)
    sign_of_a_cut = SIGNS_OF_A_CUT.get(_format(path))
    is_binary = _format(path) == ".nl" and _content(path, 1) == b"b"
    if sign_of_a_cut and not is_binary and (sign := sign_of_a_cut(_text(path))):
        raise InputError(
            f"{path}: the file is cut short: {sign}. Write or copy it again. If it is whole, add "
            "what is missing."
        )


def check_lp_text(path: Path) -> None:
    """SCIP skips all before the first keyword that it knows, and all after the first `End`."""
    if _format(path) not in (".lp", ".rlp", ".pip"):
        return
    text = re.sub(r"\\.*", "", _text(path))
    _check_keywords(path, text)
    if _format(path) == ".pip":
        return
    section = _FIRST_SECTION.search(text)
    if section and not section["goal"] and (skipped := re.search(r"\S+", text[: section.start()])):
        line = text.count("\n", 0, skipped.start()) + 1
        raise InputError(
            f"{path}, line {line}: expected Minimize or Maximize, found {skipped[0][:40]!r}, so "
            "SCIP would drop the objective. Correct the word."
        )
    _check_bounds(path, text)


def _check_keywords(path: Path, text: str) -> None:
    """SCIP takes a variable named `end`, `max` or `bin` for a keyword, and solves what is left."""
    for word in _KEYWORD.finditer(text):
        before = text[max(word.start() - 80, 0) : word.start()].rpartition("\n")[2]
        after, is_end = _AFTER_A_VARIABLE.match(text, word.end()), word[0].lower() == "end"
        if (
            _BEFORE_A_VARIABLE.search(before)
            or (after and not (after["sign"] and word["opens_terms"]))
            or (is_end and _END_LINE.search(text, word.end()))
        ):
            line = text.count("\n", 0, word.start()) + 1
            raise InputError(
                f"{path}, line {line}: SCIP takes {word[0]!r} for a keyword here, and would drop "
                "part of the problem. If it names a variable, rename it or write an MPS file. "
                "Otherwise check that the file holds one whole problem."
            )
        if is_end:
            return


def _check_bounds(path: Path, text: str) -> None:
    """Among the bounds, SCIP takes a misspelled `Generals` and its list for variables' names."""
    if (bounds := _BOUNDS.search(text)) is None:
        return
    following = _ANY_SECTION.search(text, bounds.end())
    for word in _BARE_WORD.finditer(
        text, bounds.end(), following.start() if following else len(text)
    ):
        if not text[max(word.start() - 200, 0) : word.start()].rstrip().endswith(("<", ">", "=")):
            line = text.count("\n", 0, word.start()) + 1
            raise InputError(
                f"{path}, line {line}: expected a bound, Generals, Binaries or End, found "
                f"{word[1][:40]!r}, so SCIP would skip what it declares. Correct the word."
            )


@contextlib.contextmanager
def _as_plain_text(path: Path) -> Iterator[Path]:
    """After a byte-order mark, too, SCIP's LP reader would drop the objective."""
    if _format(path) not in _TEXT_FORMATS or not _NOT_PLAIN.search(_content(path, _HEAD_BYTES)):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"problem{_format(path)}")
        copy.write_text(_text(path), encoding="utf-8")
        yield copy


def _format(path: Path) -> str:
    return Path(re.sub(r"\.g?z$", "", path.name.lower())).suffix


def _text(path: Path) -> str:
    return plain_spacing(decoding.decode(_content(path), path))


def _content(path: Path, size: int = -1) -> bytes:
    with _unpacked(path) as stream:
        return stream.read(size)


def _check_archive(path: Path) -> None:
    """The length and the checksum of a gzip file come at its end, where SCIP does not look."""
    with _unpacked(path) as stream:
        while isinstance(stream, gzip.GzipFile) and stream.read(_CHUNK_BYTES):
            pass


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[io.BufferedIOBase]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read ({error}). Copy it again.") from None


def read_text(path: Path, *, limit: int) -> str:
    """Return a small file's text."""
    return plain_spacing(decoding.read_text(path, limit=limit))


def plain_spacing(text: str) -> str:
    """Replace other line ends, and the no-break spaces of text that was pasted."""
    return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")
