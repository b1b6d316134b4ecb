import numpy as np
import pytest

from postprint.alignment.preferences import as_preferences
from postprint.alignment.turdpo.algorithm.extractors import Extractor
from postprint.alignment.turdpo.api.annotation import compute_signals
from postprint.alignment.turdpo.claims import claims, declarations, experiments, problems
from postprint.claims import NotMeasured, Run
from postprint.datasets.word_problems import make_word_problems

BY_ID = {claim.id: claim for claim in claims}


@pytest.fixture
def toy(monkeypatch):
    """Put generated problems in the place of GSM8K, and cut every claim to one seed."""
    pairs = as_preferences(make_word_problems(30, seed=0), name="toy").pairs
    signals = compute_signals(pairs, Extractor())
    monkeypatch.setattr(problems, "gsm8k", lambda: (pairs, signals))
    monkeypatch.setattr(Run, "seeds", lambda self, quick, full: [1])
    monkeypatch.setattr(declarations, "_TINY_SIZES", [4, 4])
    monkeypatch.setattr(declarations, "_PRETRAINED_PAIRS", 2)
    return pairs


def test_no_problem_is_on_both_sides_of_a_split(toy):
    training, test, _ = problems.split(toy, seed=0)
    seen, unseen = ({toy[index].prompt for index in part} for part in (training, test))
    assert (len(seen), len(unseen), len(seen & unseen)) == (18, 12, 0)


def test_the_signs_pull_a_linear_policy_opposite_ways():
    signals = np.random.default_rng(0).normal(size=(200, 2, 3)) * [1, 1, 0]
    signals[:, 0, 0] += 0.5
    slopes = {
        name: experiments.fit_policy(signals[..., :1], signals, terms=terms).item()
        for name, terms in experiments.LOSSES.items()
    }
    assert slopes["paper"] + 0.2 < slopes["dpo"] < slopes["target"] - 0.2


@pytest.mark.usefixtures("toy")
def test_every_claim_measures_at_toy_size(tiny_model, tmp_path):
    run = Run(preset="full", model=tiny_model, store=tmp_path)
    found = {claim.id: claim.measure(run) for claim in claims if claim.measure}
    for measurement in found.values():
        assert np.isfinite([x.value for x in measurement.cases.values() or [measurement]]).all()
    assert found["equals_dpo_when_off"].value <= 1e-6
    assert found["fast_head_is_exact"].value <= 1e-4
    assert found["signals_rank_right_above_wrong"].value > 0.6


def test_quick_leaves_the_pretrained_model_alone():
    with pytest.raises(NotMeasured, match="--preset full"):
        BY_ID["pretrained_loss_falls"].measure(Run())


@pytest.mark.public_data("gsm8k")
def test_the_public_pairs_are_all_there(monkeypatch):
    monkeypatch.setattr(problems, "compute_signals", lambda *_: None)  # only the pairs are counted
    pairs, _ = problems.gsm8k.__wrapped__()
    assert (len(pairs), len({pair.prompt for pair in pairs})) == (2429, 731)
