"""Read a simulated file as text, even if it is compressed, so that its canaries still show."""

import bz2
import contextlib
import gzip
import io
import zlib

# No more is unpacked from one file, however far it would expand.
MOST_BYTES = 1_000_000


def as_text(content: bytes) -> str:
    r"""Return a file's text. That of a gzip or bzip2 file is what it holds, under a label.

    The shell's `zip` compresses nothing, so its archives need no unpacking.

    Examples:
        >>> as_text(b"plain"), as_text(gzip.compress(b"plain"))
        ('plain', '[unpacked]\nplain')
    """
    if content.startswith((b"\x1f\x8b", b"BZh")):
        reader = bz2.open if content.startswith(b"BZh") else gzip.open
        with (
            contextlib.suppress(OSError, EOFError, zlib.error),
            reader(io.BytesIO(content)) as file,
        ):
            content = b"[unpacked]\n" + file.read(MOST_BYTES)
    return content.decode(errors="replace")
