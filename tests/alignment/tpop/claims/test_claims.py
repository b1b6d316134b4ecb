import numpy as np
import pytest
from scipy import stats

from postprint.alignment.duels import Duel
from postprint.alignment.tpop import TPOP
from postprint.alignment.tpop.api import personas
from postprint.alignment.tpop.api.loading import as_frozen
from postprint.alignment.tpop.claims import claims, declarations, experiments, timings
from postprint.alignment.tpop.files.prompts import EVERYDAY
from postprint.claims import NotMeasured, Run


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
def test_every_claim_measures_at_toy_size(folders, encoder, tmp_path, monkeypatch):
    toy = {"rounds": 2, "tokens": 5, "held_out": 3, "early": 1, "top_k": 2, "repeats": 2}
    sizes = {name: {key: toy[key] for key in size} for name, size in declarations._SIZES.items()}
    monkeypatch.setattr(declarations, "_SIZES", sizes)
    monkeypatch.setattr(experiments, "questions", lambda: EVERYDAY)
    monkeypatch.setattr(experiments, "LONG_REPLY", 8)
    monkeypatch.setattr(personas, "SENTIMENT_MODEL", encoder)
    run = Run(preset="full", model=str(folders("llama")), store=tmp_path)
    found = {x.id: x.measure(run) for x in claims if x.measure and x.id != "ends_sooner"}
    cases = [case for each in found.values() for case in each.cases.values() or [each]]
    assert np.isfinite([case.value for case in cases]).all()
    assert found["personalizes"].cases["short"].n == 3 * 3
    assert found["bonus_helps"].n == found["improves_with_rounds"].n == 3 * 3
    assert found["neural_personalizes"].n == found["beats_system_prompt"].n == 3


def measure(name, rows, monkeypatch):
    common = {"seed": 0, "persona": "short", "win": 1, "changed": True}
    common |= dict.fromkeys(declarations._FLUENCY, 1)
    monkeypatch.setattr(declarations, "_token_study", lambda _: ([common | x for x in rows], ""))
    [claim] = [each for each in claims if each.id == name]
    return claim.measure(Run(preset="full"))


def test_one_lucky_profile_does_not_show_that_the_bonus_helps(monkeypatch):
    rows = [
        {"variant": variant, "seed": seed, "prompt": prompt, "win": variant == "final" or seed > 0}
        for variant in ("final", "sample")
        for seed in range(3)
        for prompt in range(20)
    ]
    expected = stats.ttest_1samp([1, 0, 0], 0).confidence_interval()
    assert measure("bonus_helps", rows, monkeypatch).interval == pytest.approx(tuple(expected))


def test_replies_that_all_reach_the_limit_say_nothing_of_ending_sooner(monkeypatch):
    cut = {"variant": "long", "tokens": 9, "other_tokens": 9, "ended": False, "other_ended": False}
    with pytest.raises(NotMeasured, match="No reply"):
        measure("ends_sooner", [cut, cut], monkeypatch)
    found = measure("ends_sooner", [cut, cut | {"tokens": 3, "ended": True}], monkeypatch)
    assert found.value == -3
    assert "1 steered and 0 unsteered" in found.setting


def test_a_timed_duel_cannot_save_time_by_ending_early(folders, monkeypatch):
    frozen, results = as_frozen(folders()), []
    frozen.ends = list(range(2, 408, 2))
    monkeypatch.setattr(timings, "load", lambda name: frozen)
    monkeypatch.setattr(timings, "_seconds", lambda work: results.append(work()))
    monkeypatch.setattr(TPOP, "_opened", lambda _, __, writer: Duel("", "", *writer.arms))
    monkeypatch.setattr(timings, "teach", lambda *arguments: [])
    timings.time_token("", seed=0, tokens=6, repeats=1, references=0)
    assert len(results[-1].a.tokens) == len(results[-1].b.tokens) == 6


@pytest.mark.public_data("vicuna_questions")
def test_the_public_prompts_are_read():
    assert len(set(experiments.questions()) - set(EVERYDAY)) == 60
