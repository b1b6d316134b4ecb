"""How figures follow from trials, with planted results in place of the slow ones."""

import numpy as np
import pytest
import torch

from postprint.claims import Run
from postprint.optimization.pergrad.claims import claims, experiments, timings

MEASURE = {claim.id: claim.measure for claim in claims}
BEST = {"sign_late": (0.008, 2.0), "sign_middle": (0.01, 2.1), "sign_early": (0.04, 2.5)}


@pytest.fixture
def planted(monkeypatch):
    def train(optimizer, rate, steps, seed):
        best, loss = BEST[optimizer]
        return None if rate > 3 * best else loss + np.log(rate / best) ** 2

    monkeypatch.setattr(experiments, "train", train)


def test_each_optimizer_is_compared_at_its_own_best_rate(planted):
    found = MEASURE["late_beats_middle"](Run(preset="full"))
    assert (found.value, found.n) == (pytest.approx(-0.1), 5)
    assert [row["rate"] for row in found.details] == [0.008, 0.01]


@pytest.mark.parametrize(("before", "share"), [((1, 2, 3), 1), ((1, 3, 2), 2 / 3), ((3, 2, 1), 0)])
def test_the_prediction_from_signal_to_noise_can_fail(before, share, planted, monkeypatch):
    names = ("early", "middle", "late")
    ratios, seeds = dict(zip(names, before, strict=True)), []
    monkeypatch.setattr(
        experiments, "ratios_before_sign", lambda batches, seed: seeds.append(seed) or ratios
    )
    assert MEASURE["snr_predicts_placement"](Run(preset="full")).value == pytest.approx(share)
    assert set(seeds).isdisjoint(Run(preset="full").seeds(quick=3, full=5))


def test_a_ratio_of_times_is_taken_against_each_peer(monkeypatch):
    seconds = {"plain": 1, "pergrad": 2, "vmap": 8, "opacus": 20}
    rows = [
        {"name": name, "ratio": each, "temp_bytes": None, "round_seconds": [each] * 3}
        for name, each in seconds.items()
    ]
    monkeypatch.setattr(timings, "time_case", lambda **job: rows)
    found = [MEASURE[name](Run()).cases for name in ("beats_opacus", "short_sequences_time")]
    assert [case.value for cases in found for case in cases.values()] == pytest.approx([10, 2])


def test_the_checks_are_clocked_within_a_run(monkeypatch):
    monkeypatch.setattr(timings, "STEPS", 2)
    monkeypatch.setattr(timings, "WIDTHS", (4, 4, 4))
    monkeypatch.setattr(torch, "set_num_threads", lambda threads: None)
    [ratio] = timings.clock_checks("torch_sequences", [0])
    assert ratio > 1
