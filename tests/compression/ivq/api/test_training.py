import shutil
import signal

import numpy as np
import pytest
import scipy.signal
import soundfile
import torch
from PIL import Image

from postprint import InputError, PostprintWarning
from postprint.compression import ivq
from postprint.compression.ivq.algorithm import training
from postprint.compression.ivq.algorithm.network import run_channels_last
from postprint.compression.ivq.algorithm.training import Batches
from postprint.compression.ivq.files import sources, training_data
from postprint.compression.ivq.options import QUANTIZERS, Design

pytestmark = pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")

IMAGE, AUDIO = Design(modality="image", patch=4), Design(modality="audio", sample_rate=8_000)


@pytest.mark.parametrize(
    ("quantizer", "layers"), [*((name, 4) for name in QUANTIZERS), ("fsq", 1), ("lfq", 1)]
)
def test_every_quantizer_spends_the_same_bits_and_survives_saving(
    quantizer, layers, photos, picture, tmp_path
):
    codec = ivq.train_codec(photos, "image", quantizer=quantizer, layers=layers, steps=2)
    codec.save(tmp_path / "codec")
    loaded, pixels = ivq.Codec.load(tmp_path / "codec"), picture(16, 16)
    data = codec.encode(pixels)
    assert len(data) == 30 + 16 * layers * 6 // 8
    assert loaded.encode(pixels) == data
    with torch.no_grad():  # the way that training goes, with no indices
        network = codec._network
        features = torch.from_numpy(pixels)[None] / 127.5 - 1
        latents = run_channels_last(network.encoder, features - network.center)
        quantized = network.bottleneck(latents.flatten(0, 2))[0].reshape(latents.shape)
        direct = run_channels_last(network.decoder, quantized)[0] + network.center
    np.testing.assert_allclose(loaded.decode(data), (direct.clamp(-1, 1) + 1) * 127.5, atol=0.51)
    if layers == 4:
        stored = {"ivq": 8, "ivq_hier": 78, "vq_ema": 256, "fsq": 0, "lfq": 0}
        assert codec.report["codebook_vectors"] == stored[quantizer]


@pytest.mark.parametrize("quantizer", ["ivq", "vq_ema"])
def test_an_interrupted_training_resumes_to_the_same_weights(quantizer, photos, monkeypatch, cache):
    options = {"quantizer": quantizer, "steps": 5, "device": "cpu"}
    state = torch.get_rng_state()
    expected = ivq.train_codec(photos, "image", **options).fingerprint
    assert torch.equal(torch.get_rng_state(), state)
    draw, calls = Batches.draw, []

    def interrupted_once(self, generator):
        calls.append(generator)
        if len(calls) == training._CENTER_BATCHES + 4:
            signal.raise_signal(signal.SIGINT)
        return draw(self, generator)

    monkeypatch.setattr(Batches, "draw", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        ivq.train_codec(photos, "image", **options)
    assert ivq.train_codec(photos, "image", **options, seed=1).fingerprint != expected
    assert ivq.train_codec(photos, "image", **options).fingerprint == expected
    assert len(calls) == 3 * training._CENTER_BATCHES + 4 + 5 + 1
    assert not list(cache.rglob("*.state"))


def test_an_interrupt_after_the_gradient_keeps_the_finished_steps(photos, monkeypatch):
    shares = []

    def interrupted_once(share):
        shares.append(share)
        if len(shares) == 3:
            signal.raise_signal(signal.SIGINT)
        return 1.0

    monkeypatch.setattr(training, "_one_cycle", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        ivq.train_codec(photos, "image", steps=4)
    ivq.train_codec(photos, "image", steps=4)
    assert shares == [0, 0.25, 0.5, 0.75]


def test_the_schedule_is_torchs_one_cycle():
    optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, total_steps=500)
    for step in range(499):
        assert training._one_cycle(step / 500) == pytest.approx(schedule.get_last_lr()[0], abs=0.02)
        optimizer.step()
        schedule.step()


def test_what_is_held_out_is_not_trained_on(photos, recordings):
    many = training_data.read_training_data(sources.list_files(photos, "image"), IMAGE, seed=0)
    (held,) = many.items_to_score()
    assert len(many.pieces) == 9
    assert not any(np.array_equal(held.values, piece) for piece in many.pieces)
    few = training_data.read_training_data(sources.list_files(recordings, "audio"), AUDIO, seed=0)
    assert [len(piece) for piece in few.pieces] == [14_400] * 3
    tail = next(few.items_to_score()).values
    np.testing.assert_array_equal(tail, soundfile.read(recordings / "a.wav")[0][14_400:])


def test_too_much_material_is_sampled(photos, monkeypatch):
    monkeypatch.setattr(training_data, "MAX_BYTES", 20_000)
    monkeypatch.setattr(training_data, "_PIECE_SIDE", 16)
    with pytest.warns(PostprintWarning, match="training_sampled"):
        found = training_data.read_training_data(sources.list_files(photos, "image"), IMAGE, seed=0)
    assert 15_000 < sum(piece.nbytes for piece in found.pieces) < 21_000


def test_unreadable_files_are_named_and_none_readable_is_an_error(recordings, tmp_path):
    (tmp_path / "broken.wav").write_text("not sound")
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], 8_000, "FLOAT")
    with pytest.raises(InputError, match=r"None of 2 files.*broken\.wav: damaged"):
        ivq.train_codec(tmp_path, "audio", steps=1)
    shutil.copy(recordings / "a.wav", tmp_path)
    with pytest.warns(PostprintWarning, match=r"broken\.wav, .*nan\.wav"):
        assert ivq.train_codec(tmp_path, "audio", steps=1).report["n_files"] == 1


def test_the_least_material_trains_or_is_refused(tmp_path):
    Image.new("RGB", (1, 1), "red").save(tmp_path / "dot.png")
    assert ivq.train_codec(tmp_path, "image", steps=2).report["evaluated_on"] == "training"
    soundfile.write(tmp_path / "quiet.wav", np.zeros(900), 8_000)
    with pytest.raises(InputError, match="only silence"):
        ivq.train_codec(tmp_path, "audio", steps=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modality": "audio"}, "holds no audio files"),
        ({"quantizer": "vq_emma"}, 'Did you mean "vq_ema"'),
        ({"baseline": "pq"}, "baseline: unknown"),
        ({"layers": 33}, "1 to 32"),
        ({"steps": 0}, "steps"),
        ({"sample_rate": 8_000}, "an image codec has none"),
        ({"quantizer": "fsq", "codebook_dim": 6}, "no codebook"),
        ({"learning_rate": 0}, "above 0"),
        ({"learning_rate": 1e12, "steps": 9}, "diverged"),
    ],
)
def test_bad_options_are_refused(photos, options, message):
    with pytest.raises(InputError, match=message):
        ivq.train_codec(photos, **{"modality": "image", **options})


def test_a_baseline_that_wins_is_announced(photos):
    with pytest.warns(PostprintWarning, match="vq_ema did better"):
        codec = ivq.train_codec(photos, "image", steps=8, learning_rate=1e-9, baseline="vq-ema")
    assert codec.report["baseline"]["psnr_db"] > codec.report["psnr_db"]


def test_picture_scores_are_those_of_the_files(image_codec, photos):
    originals = [np.array(Image.open(path)) for path in photos.rglob("*.*")]
    streams = [image_codec.encode(pixels) for pixels in originals]
    errors = np.array([image_codec.decode(data) for data in streams], dtype=float) - originals
    scores = ivq.evaluate(image_codec, photos)
    assert scores["psnr_db"] == pytest.approx(20 * np.log10(255 / np.sqrt(np.mean(errors**2))))
    assert scores["bits_per_pixel"] == 8 * sum(map(len, streams)) / (10 * 40 * 50)


def test_audio_scores_are_those_of_the_decoded_waveform(audio_codec, recordings):
    pystoi = pytest.importorskip("pystoi")
    sound = soundfile.read(recordings / "a.wav")[0]
    pair = sound - sound.mean(), audio_codec.decode(audio_codec.encode(sound, 8_000))
    transform = scipy.signal.ShortTimeFFT(scipy.signal.get_window("hann", 256), 64, 8_000)
    before, after = (
        20 * np.log10(np.abs(transform.stft(0.05 * x / sound.std(), p0=0, p1=250)) + 0.003)
        for x in pair
    )
    scores = ivq.evaluate(audio_codec, recordings / "a.wav")
    assert scores["lsd_db"] == pytest.approx(np.sqrt(np.mean((before - after) ** 2)), rel=1e-3)
    assert scores["stoi"] == pytest.approx(pystoi.stoi(*pair, 8_000), abs=1e-3)
    assert scores["bitrate"] == 1_500 + 30 * 8 / 2
    assert audio_codec.report["stoi"] is None  # its held-out tails are too short for one
