import numpy as np
import pytest

from postprint.alignment.tpop import personas
from postprint.alignment.tpop.claims import claims, declarations, studies
from postprint.alignment.tpop.prompts import EVERYDAY
from postprint.claims import Run


@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
def test_every_claim_measures_at_toy_size(folders, encoder, tmp_path, monkeypatch):
    toy = {"rounds": 2, "tokens": 5, "held_out": 3, "early": 1, "top_k": 2, "repeats": 2}
    sizes = {name: {key: toy[key] for key in size} for name, size in declarations._SIZES.items()}
    monkeypatch.setattr(declarations, "_SIZES", sizes)
    monkeypatch.setattr(studies, "questions", lambda: EVERYDAY)
    monkeypatch.setattr(studies, "LONG_REPLY", 8)
    monkeypatch.setattr(personas, "SENTIMENT_MODEL", encoder)
    run = Run(preset="full", model=str(folders("llama")), store=tmp_path)
    found = {claim.id: claim.measure(run) for claim in claims if claim.measure}
    cases = [case for each in found.values() for case in each.cases.values() or [each]]
    assert np.isfinite([case.value for case in cases]).all()
    assert found["personalizes"].cases["short"].n == 3 * 3
    assert found["bonus_helps"].n == found["improves_with_rounds"].n == 3 * 3 * 3


@pytest.mark.public_data("vicuna_questions")
def test_the_public_prompts_are_read():
    assert len(set(studies.questions()) - set(EVERYDAY)) == 60
