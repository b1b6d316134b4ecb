"""The largest table that is read. Each limit is checked before the memory is spent."""

from postprint.core.errors import InputError

MAX_BYTES = 2**29
MAX_ROWS = 10_000_000
MAX_COLUMNS = 100_000
MAX_CELLS = 50_000_000
MAX_NESTING = 100

# Real tables compress about tenfold. Small ones are let through whatever their ratio.
_MAX_EXPANSION = 200
_ALWAYS_UNPACKED = 2**24


def unpacked_limit(packed_bytes: int) -> int:
    """Return how many bytes a compressed file of this size may unpack to."""
    return min(MAX_BYTES, max(_ALWAYS_UNPACKED, _MAX_EXPANSION * packed_bytes))


def check_unpacked(where: object, unpacked_bytes: int, packed_bytes: int) -> None:
    """Refuse a compressed file that unpacks to too much."""
    limit = unpacked_limit(packed_bytes)
    if unpacked_bytes > limit:
        raise InputError(
            f"{where}: unpacks to more than {limit:,} bytes, the limit for a file of its size. "
            "Save the table as plain CSV, or use a smaller one."
        )


def check_size(where: object, *, rows: int, columns: int) -> None:
    """Refuse a table with too many rows, columns or cells."""
    for count, limit, things in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise InputError(
                f"{where}: spans {count:,} {things}, over the limit of {limit:,}. "
                "Remove what is not needed, or split the table."
            )
