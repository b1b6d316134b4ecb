"""A trained codec: recordings or pictures to bitstreams and back."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from postprint.core.artifacts import open_artifact, save_artifact
from postprint.core.files import PathLike, check_output, read_input, write_output
from postprint.core.images import write_image
from postprint.core.serialization import hash_of, rebuild
from postprint.models.checkpoints import to_arrays
from ..algorithm import spectra, tiles
from ..algorithm.indices import Codes
from ..algorithm.network import Network
from ..files import audio, bitstream, sources
from ..options import Design

_KIND = "ivq.codec"


class Codec:
    """What `train_codec` returns and `Codec.load` opens. It runs on the CPU.

    Attributes:
        design: Its `modality`, `quantizer`, `layers`, `size`, `codebook_dim`, and its
            `sample_rate` or `patch`.
        fingerprint: Eight bytes that identify its weights. Each bitstream holds them.
        report: The dict that `train --json` prints. It is `None` in a loaded codec.
    """

    def __init__(self, design: Design, network: Network) -> None:
        self.design, self._network = design, network.eval()
        self.report: dict[str, Any] | None = None
        named = (part for pair in sorted(self._arrays().items()) for part in pair)
        self.fingerprint = bytes.fromhex(hash_of(named, length=16))

    def encode(self, array: ArrayLike, sample_rate: int | None = None) -> bytes:
        """Return the bitstream of a recording or a picture.

        Args:
            array: Samples of shape `(samples,)` or `(samples, channels)`. Or a picture of shape
                `(height, width)` or `(height, width, channels)`, as `uint8` or from 0 to 1.
            sample_rate: The recording's own rate.
        """
        return self._encode_and_announce(sources.as_item(array, sample_rate, self.design))

    def decode(self, data: bytes) -> NDArray[Any]:
        """Return mono `float32` samples of the original's length and rate, or a `uint8` picture.

        Raises:
            InputError: The data is truncated, damaged, impossible or another codec's.
        """
        return self._restore(*self._unpack(data, "data"))

    def encode_file(self, file: PathLike, out: PathLike) -> dict[str, Any]:
        """Write a file's bitstream, and return the dict that `encode --json` prints."""
        check_output(out, inputs=[file])
        data = self._encode_and_announce(sources.read_item(file, self.design))
        return self._describe(self._unpack(data, "data")[0], data, write_output(out, data))

    def decode_file(self, file: PathLike, out: PathLike) -> dict[str, Any]:
        """Write a bitstream's WAV, FLAC or PNG file, and return what `decode --json` prints."""
        is_audio = self.design.modality == "audio"
        check_output(out, inputs=[file], suffixes=(".wav", ".flac") if is_audio else (".png",))
        data = read_input(file)
        header, codes = self._unpack(data, str(file))
        values = self._restore(header, codes)
        path = (
            audio.write_audio(out, values, header.size[1]) if is_audio else write_image(out, values)
        )
        return self._describe(header, data, path)

    def save(self, path: PathLike) -> None:
        """Write the codec as one safetensors file."""
        settings = dataclasses.asdict(self.design)
        save_artifact(path, kind=_KIND, format_version=1, settings=settings, arrays=self._arrays())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a saved codec."""
        with open_artifact(path, kind=_KIND, newest_version=1) as saved:
            design = rebuild(Design, saved.settings)
            with torch.random.fork_rng(devices=[]):
                # The file's own width, so that it opens whatever the sizes come to mean.
                network = Network(design, width=len(saved.arrays["encoder.0.bias"]))
            for name, expected in network.state_dict().items():
                array = saved.arrays[name]
                if array.shape != expected.shape or not np.isfinite(array).all():
                    raise ValueError(f"{name} has the wrong shape, or is not finite")
                expected.copy_(torch.tensor(array))
        return cls(design, network)

    def _arrays(self) -> dict[str, NDArray[Any]]:
        return to_arrays(self._network.state_dict())

    def _encode_and_announce(self, item: sources.Item) -> bytes:
        for code in item.conversions:
            sources.announce(code, [item.name], self.design)
        return self._encode(item)

    def _encode(self, item: sources.Item) -> bytes:
        design = self.design
        if design.sample_rate:
            samples, gain = audio.level(item.values, item.rate, design.sample_rate)
            header = bitstream.Header((len(item.values), item.rate), gain)
            hop = spectra.count_hop(design.sample_rate)
            codes = tiles.encode_samples(self._network, samples, hop, header.grid(design))
        else:
            header = bitstream.Header((len(item.values), item.values.shape[1]))
            codes = tiles.encode_pixels(self._network, item.values, header.grid(design))
        return bitstream.pack(design, self.fingerprint, header, codes)

    def _unpack(self, data: bytes, place: str) -> tuple[bitstream.Header, Codes]:
        return bitstream.unpack(self.design, self.fingerprint, data, place)

    def _restore(self, header: bitstream.Header, codes: Codes) -> NDArray[Any]:
        own_rate = self.design.sample_rate
        if not own_rate:
            return tiles.decode_pixels(self._network, codes, *header.size)
        length, rate = header.size
        samples = tiles.decode_samples(self._network, codes, spectra.count_hop(own_rate))
        samples *= header.gain
        return audio.resample(samples, own_rate, rate)[:length]

    def _describe(self, header: bitstream.Header, data: bytes, path: Path) -> dict[str, Any]:
        first, second = header.size
        if self.design.modality == "audio":
            bitrate = 8 * len(data) * second / first
            facts = {"samples": first, "sample_rate": second, "bitrate": bitrate}
        else:
            bits = 8 * len(data) / (first * second)
            facts = {"height": first, "width": second, "bits_per_pixel": bits}
        kind = {"modality": self.design.modality, "quantizer": self.design.quantizer}
        return {**kind, "bytes": len(data), **facts, "files": [path]}
