import subprocess
import sys

import numpy as np
import pytest
import soundfile
from PIL import Image

SCORES = {"modality", "quantizer", "n_files", "bytes", "utilization", "perplexity", "seconds"}


def codes(outcome):
    return {notice["code"] for notice in outcome.json["warnings"]}


@pytest.fixture
def saved(audio_codec, image_codec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audio_codec.save("audio.codec")
    image_codec.save("image.codec")


def test_train_writes_a_codec_and_reports_on_a_held_out_tenth(postprint, recordings, tmp_path):
    command = ["ivq", "train", recordings, "--modality", "audio", "--out", tmp_path / "codec"]
    report = postprint(*command, "--quantizer", "ivq-hier", "--steps", 2, "--json").json
    assert SCORES | {"bitrate", "lsd_db", "stoi"} <= set(report)
    assert (report["quantizer"], report["codebook_vectors"]) == ("ivq_hier", 78)
    assert (report["evaluated_on"], report["tokens"]) == ("held_out", 3 * 13)
    assert "\nfsq " in postprint(*command, "--steps", 2, "--baseline", "fsq").out


def test_a_second_process_decodes_to_the_original_length_and_size(postprint, saved, tones, picture):
    soundfile.write("in.flac", np.stack([tones(0.3, rate=11_025)] * 2, axis=1), 11_025)
    Image.fromarray(picture(13, 22)).convert("LA").save("in.png")
    sound = postprint("ivq", "encode", "audio.codec", "in.flac", "--out", "a.ivq", "--json")
    image = postprint("ivq", "encode", "image.codec", "in.png", "--out", "i.ivq", "--json")
    assert codes(sound) == {"mixed_to_mono", "resampled"}
    assert codes(image) == {"gray_to_color", "alpha_dropped"}
    script = (
        "from postprint.cli import main\n"
        "assert not main('ivq decode audio.codec a.ivq --out there.wav'.split())\n"
        "assert not main('ivq decode image.codec i.ivq --out there.png'.split())"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert postprint("ivq", "decode", "audio.codec", "a.ivq", "--out", "here.flac").status == 0
    (there, rate), (here, _) = soundfile.read("there.wav"), soundfile.read("here.flac")
    assert (there.shape, rate) == ((soundfile.info("in.flac").frames,), 11_025)
    np.testing.assert_allclose(there, here, atol=1e-3)
    assert Image.open("there.png").size == (22, 13)


def test_evaluate_draws_and_reports(postprint, saved, recordings, tmp_path):
    command = ["ivq", "evaluate", "audio.codec", recordings / "a.wav", "--html", "report.html"]
    outcome = postprint(*command, "--plot", "use.svg", "--json")
    assert (outcome.json["files"], codes(outcome)) == (["use.svg", "report.html"], {"few_tokens"})
    assert "data:image/png" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "use.svg").stat().st_size


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decode audio.codec in.ivq --out out.wav", "in.ivq: written by another codec"),
        ("decode image.codec cut.ivq --out out.png", "cut.ivq: truncated, at 40 of 42 bytes"),
        ("decode image.codec in.ivq --out out.wav", "End the name with one of .png"),
        ("decode in.ivq image.codec --out out.png", "order of the arguments"),
        ("encode audio.codec in.png --out out.ivq", "not a recording"),
        ("encode image.codec in.png --out image.codec", "also an input"),
        ("train . --modality image --out in.png", "also an input"),
        ("train missing --modality image --out out", "no such file or folder"),
        ("train . --modality images --out out", 'Did you mean "image"'),
        ("evaluate image.codec . --plot in.png", "also an input"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(
    postprint, saved, image_codec, picture, tmp_path, command, message
):
    Image.fromarray(picture(8, 8)).save("in.png")
    (tmp_path / "in.ivq").write_bytes(data := image_codec.encode(picture(8, 8)))
    (tmp_path / "cut.ivq").write_bytes(data[:-2])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = postprint("ivq", *command.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
