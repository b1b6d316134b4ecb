"""The `.ivq` format: a header, 6-bit codes without gaps, and a checksum."""

import math
import struct
import zlib
from dataclasses import dataclass

import numpy as np

from postprint.core.errors import InputError
from postprint.core.images import MAX_PIXELS
from ..algorithm import spectra
from ..algorithm.indices import BITS, Codes
from ..options import MAX_RATE, MIN_RATE, MODALITIES, Design
from .audio import MAX_SAMPLES

_MAGIC = b"IVQ1"
_HEADER, _CHECKSUM = struct.Struct("<4s8sBBIIf"), struct.Struct("<I")
OVERHEAD = _HEADER.size + _CHECKSUM.size
_MAX_GAIN = 1e15


@dataclass(frozen=True)
class Header:
    """What a bitstream says of its original.

    Attributes:
        size: A recording's samples and sample rate, or a picture's height and width.
        gain: What a decoded recording is multiplied by.
    """

    size: tuple[int, int]
    gain: float = 1.0

    def grid(self, design: Design) -> tuple[int, int]:
        """Return the rows and columns of latent vectors."""
        first, second = self.size
        if design.patch:
            return -(-first // design.patch), -(-second // design.patch)
        rate = design.sample_rate or second
        return 1, -(-first * rate // (second * 2 * spectra.count_hop(rate)))

    def is_possible(self, design: Design) -> bool:
        """Return whether an encoder could have written this."""
        first, second = self.size
        if not (first and second and 0 <= self.gain < _MAX_GAIN):
            return False
        if not design.sample_rate:
            return first * second <= MAX_PIXELS
        longest = max(first, first * design.sample_rate // second)
        return MIN_RATE <= second <= MAX_RATE and longest <= MAX_SAMPLES


def pack(design: Design, fingerprint: bytes, header: Header, codes: Codes) -> bytes:
    """Return the bitstream of codes of shape `(rows, columns, layers)`."""
    modality = MODALITIES.index(design.modality)
    start = _HEADER.pack(_MAGIC, fingerprint, modality, design.layers, *header.size, header.gain)
    a, b, c, d = np.pad(codes.ravel(), (0, -codes.size % 4)).reshape(-1, 4).T
    triples = np.stack([a << 2 | b >> 4, b << 4 | c >> 2, c << 6 | d], axis=1)
    content = start + triples.ravel()[: _count_bytes(codes.size)].tobytes()
    return content + _CHECKSUM.pack(zlib.crc32(content))


def unpack(design: Design, fingerprint: bytes, data: bytes, place: str) -> tuple[Header, Codes]:
    """Return a bitstream's header and codes. Nothing is allocated until all of it is checked."""
    header = _check(design, fingerprint, data, place)
    shape = (*header.grid(design), design.layers)
    payload = np.frombuffer(data, dtype=np.uint8)[_HEADER.size : -_CHECKSUM.size]
    a, b, c = np.pad(payload, (0, -len(payload) % 3)).reshape(-1, 3).T
    fours = np.stack([a >> 2, (a & 3) << 4 | b >> 4, (b & 15) << 2 | c >> 6, c & 63], axis=1)
    return header, fours.ravel()[: math.prod(shape)].reshape(shape)


def _check(design: Design, fingerprint: bytes, data: bytes, place: str) -> Header:
    if not isinstance(data, bytes | bytearray):
        raise InputError(f"{place}: expected bytes, found {type(data).__name__}. Read the file.")
    if data[:3] == _MAGIC[:3] and b"1" < data[3:4] <= b"9":
        raise InputError(f"{place}: written in a newer format. Upgrade postprint.")
    if not _MAGIC.startswith(data[:4]):
        raise InputError(
            f"{place}: not an ivq bitstream. Check the path and the order of the arguments."
        )
    if len(data) < OVERHEAD:
        raise InputError(f"{place}: truncated, at {len(data)} bytes. Copy or encode it again.")
    _, written_by, modality, layers, first, second, gain = _HEADER.unpack_from(data)
    header = Header((first, second), gain)
    fits = (modality, layers) == (MODALITIES.index(design.modality), design.layers)
    expected = None
    if written_by == fingerprint and fits and header.is_possible(design):
        expected = OVERHEAD + _count_bytes(math.prod(header.grid(design)) * layers)
    content = memoryview(data)[: -_CHECKSUM.size]
    if _CHECKSUM.pack(zlib.crc32(content)) != data[-_CHECKSUM.size :]:
        if expected and len(data) < expected:
            raise InputError(
                f"{place}: truncated, at {len(data):,} of {expected:,} bytes. Copy or encode it "
                "again."
            )
        raise InputError(f"{place}: its checksum fails, so it is damaged. Copy or encode it again.")
    if written_by != fingerprint:
        raise InputError(
            f"{place}: written by another codec ({written_by.hex()}, and this is "
            f"{fingerprint.hex()}). Decode it with the codec that encoded it."
        )
    if expected != len(data):
        claimed = f"{first:,} by {second:,} pixels"
        if design.sample_rate:
            claimed = f"{first:,} samples at {second:,} Hz with gain {gain:g}"
        raise InputError(
            f"{place}: its header claims {claimed}, in {layers} layers, which is impossible for "
            f"this codec and {len(data):,} bytes. Encode it again."
        )
    return header


def _count_bytes(codes: int) -> int:
    return -(-BITS * codes // 8)
