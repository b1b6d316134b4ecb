"""Recordings in and out: files, channels, sample rates and levels."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from postprint.core.errors import InputError
from postprint.core.files import PathLike, atomic_path, open_input
from ..algorithm.spectra import LEVEL, Samples
from ..options import MAX_RATE, MIN_RATE

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
MAX_SAMPLES = 500_000_000
_MAX_CHANNELS = 64
_MAX_AMPLITUDE = 1e12  # its square still fits float32
_BLOCK = 1 << 18


def read_audio(path: PathLike) -> tuple[Samples, int, int]:
    """Return a file's samples mixed to mono, its sample rate, and the channels that it had."""
    content = bytearray()  # grown as samples arrive, since a header's count may be wrong
    with open_input(path) as stream:
        try:
            with soundfile.SoundFile(stream) as sound:
                rate, channels = sound.samplerate, sound.channels
                while len(block := sound.read(_BLOCK, dtype="float32", always_2d=True)):
                    content += as_mono(block, str(path)).tobytes()
                    check_length(len(content) // 4, str(path))
        except soundfile.SoundFileError as error:
            raise InputError(
                f"{path}: damaged, or not a recording. Save it again as WAV, FLAC or OGG."
            ) from error
    if not content:
        raise InputError(f"{path}: holds no samples. Check that it was saved.")
    if not MIN_RATE <= rate <= MAX_RATE:
        raise InputError(
            f"{path}: its sample rate is {rate:,} Hz. Resample it to between {MIN_RATE:,} and "
            f"{MAX_RATE:,} Hz."
        )
    return np.frombuffer(content, dtype=np.float32), rate, channels


def peek_rate(path: PathLike) -> int | None:
    """Return the sample rate in a file's header, or `None` if it cannot be read."""
    try:
        with open_input(path) as stream, soundfile.SoundFile(stream) as sound:
            return int(sound.samplerate)
    except (soundfile.SoundFileError, InputError):
        return None


def write_audio(path: PathLike, samples: Samples, rate: int) -> Path:
    """Write 16-bit WAV or FLAC, as the name ends, atomically."""
    kind = Path(path).suffix[1:].upper()
    with atomic_path(path) as temporary:
        try:
            with soundfile.SoundFile(temporary, "w", rate, 1, "PCM_16", format=kind) as sound:
                for start in range(0, len(samples), _BLOCK):
                    sound.write(samples[start : start + _BLOCK].clip(-1, 1))
        except soundfile.LibsndfileError as error:
            raise OSError(error.error_string.rstrip(".")) from error
    return Path(path)


def as_mono(values: Any, place: str) -> Samples:
    """Return `(samples,)` or `(samples, channels)` as one channel. Integers span -1 to 1."""
    array = np.asarray(values)
    if array.ndim not in (1, 2) or not array.size or array[0].size > _MAX_CHANNELS:
        raise InputError(
            f"{place}: expected shape (samples,) or (samples, channels), with up to "
            f"{_MAX_CHANNELS} channels, found {array.shape}. Put the channels last."
        )
    if array.dtype.kind not in "uif":
        raise InputError(f"{place}: expected numbers, found {array.dtype}.")
    if not -_MAX_AMPLITUDE < float(array.min()) <= float(array.max()) < _MAX_AMPLITUDE:
        raise InputError(f"{place}: some samples are NaN, infinite or huge. Replace them.")
    check_length(len(array), place)
    if array.ndim == 1:
        mono = array.astype(np.float32, copy=False)
    else:
        mono = array.mean(axis=1, dtype=np.float32)
    if array.dtype.kind == "f":
        return mono
    return mono / 2.0 ** (8 * array.dtype.itemsize - 1) - (array.dtype.kind == "u")


def check_length(samples: int, place: str) -> None:
    """Refuse a recording that is too long to hold."""
    if samples > MAX_SAMPLES:
        raise InputError(f"{place}: over {MAX_SAMPLES:,} samples. Cut it into parts.")


def resample(samples: Samples, rate: int, new_rate: int) -> Samples:
    """Return `ceil(len(samples) * new_rate / rate)` samples at the new rate."""
    if rate == new_rate:
        return samples
    from scipy.signal import resample_poly  # slow to import

    return np.asarray(resample_poly(samples, new_rate, rate), dtype=np.float32)


def level(samples: Samples, rate: int, new_rate: int) -> tuple[Samples, float]:
    """Return samples at the codec's rate and level, and the gain that restores their level.

    A constant offset is dropped: a spectrogram cannot keep its sign. Silence has gain 0.
    """
    check_length(len(samples) * new_rate // rate, f"at {new_rate:,} Hz, the recording")
    resampled = resample(samples, rate, new_rate)
    leveled = resampled - np.float32(resampled.mean(dtype=np.float64))
    blocks = (leveled[start : start + _BLOCK] for start in range(0, len(leveled), _BLOCK))
    energy = sum(float(np.square(block, dtype=np.float64).sum()) for block in blocks)
    gain = float(np.float32(math.sqrt(energy / len(leveled)) / LEVEL))
    if gain < 1e-20:
        return np.zeros_like(leveled), 0.0
    leveled /= gain
    return leveled, gain
