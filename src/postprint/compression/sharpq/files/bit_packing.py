"""Whole numbers of `bits` bits each, end to end in bytes, the lowest bit first."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


def packed_length(count: int, bits: int) -> int:
    """Return the bytes that `count` codes take."""
    return (count * bits + 7) // 8


def pack(codes: Bytes, bits: int) -> Bytes:
    """Pack a vector of codes.

    Examples:
        >>> pack(np.array([1, 2, 3, 0, 3], dtype=np.uint8), 2).tolist()
        [57, 3]
    """
    # Eight codes fill `bits` bytes exactly, and fit in one 64-bit word.
    words = np.zeros((len(codes) + 7) // 8, dtype="<u8")
    for place in range(8):
        column = codes[place::8].astype("<u8")
        words[: len(column)] |= column << np.uint64(place * bits)
    return words.view(np.uint8).reshape(-1, 8)[:, :bits].ravel()[: packed_length(len(codes), bits)]


def unpack(packed: Bytes, bits: int, count: int) -> Bytes:
    """Return the first `count` codes."""
    groups = (count + 7) // 8
    padded = np.zeros((groups, 8), dtype=np.uint8)
    padded[:, :bits] = np.pad(packed, (0, groups * bits - len(packed))).reshape(groups, bits)
    words, codes = padded.view("<u8")[:, 0], np.empty((groups, 8), dtype=np.uint8)
    for place in range(8):
        codes[:, place] = (words >> np.uint64(place * bits)) & np.uint64(2**bits - 1)
    return codes.ravel()[:count]
