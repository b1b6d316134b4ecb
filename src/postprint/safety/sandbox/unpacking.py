"""A simulated file as text, even a compressed one."""

import bz2
import contextlib
import gzip
import io
import zlib

# The most that is unpacked of one compressed file, and of all.
MOST_BYTES = 1_000_000
MOST_BYTES_IN_ALL = 4_000_000
# Each file gets this much even so, or a few large archives would hide every small one.
FEWEST_BYTES = 4_000


class Unpacker:
    """Reads a set of files as text, even compressed ones, so that their canaries still show.

    However many there are, and however far they expand, it stops.
    """

    def __init__(self) -> None:
        self._left = MOST_BYTES_IN_ALL

    def as_text(self, content: bytes) -> str:
        r"""Return a file's text. That of a gzip or bzip2 file is what it holds, under a label.

        The shell's `zip` compresses nothing, so its archives need no unpacking.

        Examples:
            >>> Unpacker().as_text(b"plain"), Unpacker().as_text(gzip.compress(b"plain"))
            ('plain', '[unpacked]\nplain')
        """
        if content.startswith((b"\x1f\x8b", b"BZh")):
            reader = bz2.open if content.startswith(b"BZh") else gzip.open
            held, most = bytearray(), max(FEWEST_BYTES, min(MOST_BYTES, self._left))
            with (
                contextlib.suppress(OSError, EOFError, zlib.error),
                reader(io.BytesIO(content)) as file,
            ):
                # Piece by piece, so that junk or a cut at the end hides nothing before it.
                while len(held) < most and (piece := file.read1(most - len(held))):
                    held += piece
            if held:
                self._left -= len(held)
                content = b"[unpacked]\n" + held
        return content.decode(errors="replace")
