import math

import numpy as np
import pytest

from postprint.claims import NotMeasured, Run
from postprint.compression.ivq import usage
from postprint.compression.ivq.algorithm.training import Batches
from postprint.compression.ivq.api import evaluation
from postprint.compression.ivq.claims import declarations, experiments
from postprint.compression.ivq.files import bitstream, sources


@pytest.mark.public_data("speech", "music", "cifar10")
@pytest.mark.parametrize("name", ["speech", "music", "images"])
def test_the_public_sets_load(name, monkeypatch):
    monkeypatch.setattr(experiments, "TRAINING_PICTURES", 20)
    design, _, test = experiments.load_data.__wrapped__(name)
    assert design.modality == ("image" if name == "images" else "audio")
    assert len(test) == {"speech": 6, "music": 1, "images": experiments.TEST_PICTURES}[name]
    assert not any(item.conversions for item in test)


@pytest.mark.parametrize("arm", declarations._ARMS)
def test_every_arm_trains_and_is_scored(arm, tones, monkeypatch):
    data = (
        experiments._AUDIO,
        Batches(experiments._AUDIO, [tones(1)]),
        [sources.Item("", tones(0.1), 8_000)],
    )
    monkeypatch.setattr(experiments, "load_data", lambda name: data)
    monkeypatch.setattr(evaluation, "ENOUGH_TOKENS", 10)
    assert math.isfinite(
        experiments.train_and_score("music", *declarations._ARMS[arm], 2, 1)["lsd_db"]
    )


@pytest.mark.parametrize(("enough", "starts"), [(125, [0]), (126, [0, 64])])
def test_too_few_tokens_are_counted_in_shifted_framings(
    enough, starts, audio_codec, tones, monkeypatch
):
    monkeypatch.setattr(evaluation, "ENOUGH_TOKENS", enough)
    sound, design = tones(2, seed=9), audio_codec.design
    streams = [audio_codec.encode(sound[start:], 8_000) for start in starts]
    codes = [bitstream.unpack(design, audio_codec.fingerprint, data, "")[1] for data in streams]
    test = [sources.Item("", sound, 8_000)]
    found = evaluation.score(audio_codec, test, stoi=False)
    assert experiments._count_enough_tokens(audio_codec, test, found) == {
        **usage(np.concatenate(codes, axis=1)),
        "tokens": 125 * len(starts),
        "framings": len(starts),
        "used_in_one_framing": usage(codes[0])["utilization"],
    }


def test_a_lead_is_a_lower_distance_or_a_higher_ratio(monkeypatch):
    def train_and_score(data, quantizer, options, steps, seed):
        gain = {"ivq": 1, "fsq": 0, "lfq": 3}[quantizer]
        return {"psnr_db": 20 + gain} if data == "images" else {"lsd_db": 6 - gain}

    monkeypatch.setattr(Run, "map", lambda _, __, jobs: [train_and_score(**job) for job in jobs])
    found = declarations.beats_table_free(Run(preset="full", seed=1))
    assert [case.value for case in found.cases.values()] == [1, -2] * 3
    assert [row["dB"] for row in found.details] == [5, 5, 5, 5, 21, 21]
    with pytest.raises(NotMeasured, match="--preset full"):
        declarations.other_structures_help(Run(seed=1))


def test_the_exact_claims_hold():
    found = declarations.tiny_codebook(Run(seed=1))
    assert [row["vectors"] for row in found.details] == [8, 78, 256]
    assert declarations.indices_reproduce_output(Run(seed=1)).value == 0


def test_the_timed_and_the_large_jobs_run(monkeypatch):
    monkeypatch.setattr(experiments, "TIMED_SHAPE", (2, 8, 12))
    assert list(experiments.time_forward(1, 64, 1)) == ["yinyang", "hierarchical", "residual_vq"]
    assert experiments.encode_noise(1, [500], 44_100) == 2_000
    assert experiments.encode_noise(1, [9, 9, 3], None) == 243
