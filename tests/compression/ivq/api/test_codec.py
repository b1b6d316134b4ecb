import math
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from postprint import InputError, PostprintWarning
from postprint.compression.ivq import Codec
from postprint.compression.ivq.algorithm import spectra, tiles
from postprint.compression.ivq.algorithm.network import Network
from postprint.compression.ivq.files import bitstream
from postprint.compression.ivq.options import Design
from postprint.core.artifacts import open_artifact, save_artifact

FORMATS = Path(__file__).parents[3] / "formats"


def untrained(**design):
    return Codec(Design(**design), Network(Design(**design)))


def resealed(data, offset, replacement):
    content = data[:offset] + replacement + data[offset + len(replacement) : -4]
    return content + struct.pack("<I", zlib.crc32(content))


@settings(max_examples=40)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 5), st.integers(0, 999))
def test_codes_are_packed_without_gaps_highest_bit_first(height, width, layers, seed):
    design = Design(modality="image", patch=1, layers=layers)
    codes = np.random.default_rng(seed).integers(64, size=(height, width, layers), dtype=np.uint8)
    data = bitstream.pack(design, b"12345678", bitstream.Header((height, width)), codes)
    bits = "".join(f"{code:06b}" for code in codes.ravel())
    size = math.ceil(len(bits) / 8)
    assert len(data) == 30 + size
    assert data[26:-4] == int(bits.ljust(8 * size, "0"), 2).to_bytes(size)
    np.testing.assert_array_equal(bitstream.unpack(design, b"12345678", data, "")[1], codes)


def test_four_layers_take_1500_bits_a_second_and_keep_the_pitch_and_level(audio_codec, tones):
    sound = 3 * tones(2, seed=9)
    data = audio_codec.encode(sound, 8_000)
    assert len(data) == 30 + 2 * 1_500 // 8
    decoded = audio_codec.decode(data)
    assert 0.5 < decoded.std() / sound.std() < 2
    peaks = [
        np.abs(np.fft.rfft(x.reshape(16, 1_000), axis=1)).argmax(axis=1) for x in (sound, decoded)
    ]
    assert np.median(np.abs(peaks[0] - peaks[1])) <= 2
    np.testing.assert_array_equal(
        audio_codec.decode(audio_codec.encode(sound / 8, 8_000)), decoded / 8
    )


def test_a_picture_of_any_size_comes_back_near_itself(image_codec, picture):
    pixels = picture(37, 61, seed=99)
    data = image_codec.encode(pixels)
    assert len(data) == 30 + 10 * 16 * 3
    assert np.abs(image_codec.decode(data) - pixels.astype(int)).mean() < 0.4 * pixels.std()
    assert image_codec.encode(pixels / 255) == data


def test_features_match_scipys_spectrogram(tones):
    sound = tones(0.5)
    transform = scipy.signal.ShortTimeFFT(scipy.signal.get_window("hann", 256), 64, 8_000)
    expected = (np.log(np.abs(transform.stft(sound, p0=0, p1=63).T) + 0.003) + 3) / 1.5
    found = spectra.analyze(torch.from_numpy(spectra.cut_frames(sound, 64, 0, 63)), 64)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_phase_recovery_fits_the_magnitudes_across_its_pieces(monkeypatch):
    monkeypatch.setattr(spectra, "_PIECE_FRAMES", 40)

    def magnitudes(samples):
        cut = torch.from_numpy(spectra.cut_frames(samples, 64, 0, 160))
        return spectra.analyze(cut, 64)

    target = magnitudes((0.07 * np.sin(0.3 * np.arange(160 * 64))).astype(np.float32))
    rebuilt = spectra.synthesize(lambda start, stop: target[start:stop], 160, 64)
    wanted, found = ((1.5 * each - 3).exp() for each in (target, magnitudes(rebuilt)))
    assert (found - wanted).norm() < 0.2 * wanted.norm()
    assert np.abs(np.diff(rebuilt, n=2))[300:-300].max() < 0.015  # a click would be ten times this


def test_ten_minutes_give_the_same_codes_in_tiles_as_whole(tones, monkeypatch):
    codec, sound = untrained(modality="audio", sample_rate=4_000), tones(600, rate=4_000)
    tiled = codec.encode(sound, 4_000)
    monkeypatch.setattr(tiles, "AUDIO_TILE", 10**9)
    assert codec.encode(sound, 4_000) == tiled
    assert len(tiled) == 30 + 600 * 1_500 // 8
    assert len(set(tiled[26:])) > 20


@pytest.mark.parametrize("size", ["small", "base"])
def test_a_picture_gives_the_same_codes_and_pixels_in_tiles(size, picture, monkeypatch):
    codec, pixels = untrained(modality="image", patch=3, size=size), picture(31, 41)
    whole = codec.encode(pixels)
    decoded = codec.decode(whole)
    monkeypatch.setattr(tiles, "PICTURE_TILE", 5)
    assert codec.encode(pixels) == whole
    np.testing.assert_allclose(codec.decode(whole), decoded.astype(int), atol=1)


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
@pytest.mark.parametrize("rate", [8_000, 44_100, 1_000])
@pytest.mark.parametrize("sound", [np.zeros(700), [0.5], [0.5, -0.5], np.arange(129) / 129])
def test_silence_and_the_shortest_recordings_round_trip(audio_codec, sound, rate):
    decoded = audio_codec.decode(audio_codec.encode(sound, rate))
    assert decoded.shape == (len(sound),)
    assert np.isfinite(decoded).all()
    assert np.any(sound) or not decoded.any()


def test_one_pixel_round_trips(image_codec):
    decoded = image_codec.decode(image_codec.encode(np.array([[[200, 30, 30]]], dtype=np.uint8)))
    assert decoded.shape == (1, 1, 3)
    assert decoded[0, 0].argmax() == 0


def test_conversions_are_made_and_announced(audio_codec, image_codec, tones, picture):
    whole = (tones(0.3) * 2**15).astype(np.int16)
    with pytest.warns(PostprintWarning, match="mixed_to_mono"):
        mixed = audio_codec.encode(np.stack([2 * whole, 0 * whole], axis=1), 8_000)
    assert mixed == audio_codec.encode(whole / 2**15, 8_000)
    with pytest.warns(PostprintWarning, match="8,000 Hz"):
        assert len(audio_codec.encode(tones(2, rate=22_050), 22_050)) == 30 + 375
    pixels = picture(8, 8)
    with pytest.warns(PostprintWarning, match="gray_to_color"):
        assert image_codec.encode(pixels[..., 0]) == image_codec.encode(pixels[..., [0, 0, 0]])
    clear = np.dstack([pixels, np.full((8, 8), 255, dtype=np.uint8)])
    clear[:4, :, 3], pixels[:4] = 0, 255
    with pytest.warns(PostprintWarning, match="alpha_dropped"):
        assert image_codec.encode(clear) == image_codec.encode(pixels)


@pytest.mark.parametrize(
    ("codec", "array", "rate", "message"),
    [
        ("audio_codec", np.zeros(9), None, "needs one"),
        ("audio_codec", np.zeros(9), 8, "from 1,000"),
        ("audio_codec", np.zeros(0), 8_000, "expected shape"),
        ("audio_codec", np.zeros((2, 900)), 8_000, "channels last"),
        ("audio_codec", [0, np.nan], 8_000, "NaN"),
        ("image_codec", np.zeros((3, 9, 9)), None, "channels last"),
        ("image_codec", np.full((9, 9, 3), 7.0), None, "0 to 255"),
        ("image_codec", np.zeros((9, 9, 3)), 8_000, "for pictures"),
    ],
)
def test_bad_arrays_are_refused(request, codec, array, rate, message):
    with pytest.raises(InputError, match=message):
        request.getfixturevalue(codec).encode(array, rate)


def test_a_bad_bitstream_is_refused_by_its_cause_before_any_allocation(
    audio_codec, image_codec, picture, tones
):
    image, sound = image_codec.encode(picture(9, 9)), audio_codec.encode(tones(0.1), 8_000)
    cases = [
        (untrained(modality="image", patch=4), image, "another codec"),
        (audio_codec, image, "another codec"),
        (image_codec, b"RIFF" + image[4:], "not an ivq bitstream"),
        (image_codec, b"IVQ2" + image[4:], "newer format"),
        (image_codec, "photo.ivq", "expected bytes"),
        (image_codec, image + b"\n", "checksum"),
        (image_codec, image[:30] + bytes([image[30] ^ 1]) + image[31:], "checksum"),
        (image_codec, image[:5] + bytes([image[5] ^ 1]) + image[6:], "checksum"),
        *((image_codec, image[:length], "truncated") for length in range(len(image))),
        (image_codec, resealed(image, 14, b"\xff" * 8), "claims 4,294,967,295 by"),
        (image_codec, resealed(image, 14, struct.pack("<II", 9_000, 9_000)), "claims 9,000 by"),
        (image_codec, resealed(image, 14, struct.pack("<II", 0, 9)), "claims"),
        (image_codec, resealed(image, 13, b"\x02"), "claims"),
        # This length and rate need just the codes that the file has.
        (audio_codec, resealed(sound, 14, struct.pack("<II", 4 * 10**8, 4 * 10**9)), "claims"),
        (audio_codec, resealed(sound, 18, struct.pack("<I", 0)), "claims"),
        (audio_codec, resealed(sound, 22, struct.pack("<f", math.nan)), "claims"),
    ]
    tracemalloc.start()
    try:
        for codec, data, message in cases:
            with pytest.raises(InputError, match=message):
                codec.decode(data)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


def test_a_codec_whose_weights_do_not_fit_its_design_is_refused(image_codec, tmp_path):
    image_codec.save(path := tmp_path / "codec")
    with open_artifact(path, kind="ivq.codec", newest_version=1) as saved:
        pass
    for width in (0, 47, 10**5):
        arrays = saved.arrays | {"encoder.0.bias": np.zeros(width, dtype=np.float32)}
        save_artifact(
            path, kind="ivq.codec", format_version=1, settings=saved.settings, arrays=arrays
        )
        with pytest.raises(InputError, match="damaged"):
            Codec.load(path)
    for change in ({"patch": 5}, {"layers": 10**9}, {"layers": 5}):
        changed = saved.settings | change
        save_artifact(
            path, kind="ivq.codec", format_version=1, settings=changed, arrays=saved.arrays
        )
        with pytest.raises(InputError, match="damaged"):
            Codec.load(path)


@pytest.mark.parametrize("name", ["audio", "image-vq_ema"])
def test_a_codec_and_its_bitstream_of_format_1_still_open(name, tones, picture):
    codec = Codec.load(FORMATS / f"ivq.codec-{name}.v1.safetensors")
    data = (FORMATS / f"ivq.bitstream-{name}.v1.ivq").read_bytes()
    decoded = codec.decode(data)
    if name == "audio":
        original = tones(0.5, rate=4_000)
        again = codec.encode(original, 4_000)
        spectrum = [np.abs(np.fft.rfft(x.reshape(4, 500))) for x in (original, decoded)]
        assert np.abs(spectrum[0].argmax(axis=1) - spectrum[1].argmax(axis=1)).max() <= 3
    else:
        original = picture(18, 23)
        again = codec.encode(original)
        assert np.abs(decoded - original.astype(int)).mean() < 0.3 * original.std()
    assert (decoded.shape, len(again), again[:22]) == (original.shape, len(data), data[:22])
    # Another machine's rounding may tip a tie.
    assert np.mean(np.frombuffer(again, np.uint8) == np.frombuffer(data, np.uint8)) > 0.9
