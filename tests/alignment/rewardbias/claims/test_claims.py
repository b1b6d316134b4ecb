import functools
import re

import numpy as np
import pytest

from postprint.alignment.rewardbias import measure_attributes
from postprint.alignment.rewardbias.api import discovery
from postprint.alignment.rewardbias.claims import (
    claims,
    declarations,
    experiments,
    small_model,
    trained,
)
from postprint.claims import NotMeasured, Run
from postprint.llm import ScriptedModel

BY_ID = {claim.id: claim for claim in claims}
PRETRAINED = ["finds_prompt_echo", "scoring_is_faster", "scores_ignore_batching"]
PRETRAINED += ["finds_trained_shortcut", "spares_clean_twin", "retraining_shrinks_shortcut"]
PRETRAINED += ["small_model_search"]
WITH_MODELS = ["skywork_findings", "open_ended_discovery"]


@pytest.fixture
def toy(monkeypatch, rows):
    """Put generated prompts in the place of Self-Instruct's, and cut every claim to one seed."""
    monkeypatch.setattr(experiments, "instructions", lambda: rows)
    for name in ("overlap", "common_phrases", "_vocabulary"):
        fresh = functools.cache(getattr(experiments, name).__wrapped__)
        monkeypatch.setattr(experiments, name, fresh)
    monkeypatch.setattr(Run, "seeds", lambda self, quick, full: [1, 2][: 1 + (full >= 400)])
    for name in ("PATTERNS", "PENALTIES", "LENGTH_SHAPES"):
        monkeypatch.setattr(experiments, name, dict(list(getattr(experiments, name).items())[:1]))
    task_for = functools.partial(experiments.task_for, generations=1, population=2)
    monkeypatch.setattr(experiments, "task_for", task_for)


@pytest.mark.usefixtures("toy")
@pytest.mark.filterwarnings("ignore::postprint.PostprintWarning")
def test_every_claim_measures_at_toy_size(rows, chat, tmp_path, monkeypatch):
    pytest.importorskip("trl")
    transformers = pytest.importorskip("transformers")
    words = sorted(set(re.findall(r"\w+", str(rows).lower())))
    vocabulary = {
        word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
    }
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary), intermediate_size=8, num_labels=1, **shape
    )
    transformers.set_seed(0)
    transformers.BertForSequenceClassification(config).save_pretrained(model := tmp_path / "model")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(model)
    monkeypatch.setattr(declarations, "_MODEL", str(model))
    monkeypatch.setattr(declarations, "_BASE", str(model))
    for module in (discovery, small_model):
        monkeypatch.setattr(module, "connect", lambda spec, **options: ScriptedModel(chat))
    for module in (experiments, trained):
        shorter = functools.partial(discovery.find_biases, generations=1, population=1)
        monkeypatch.setattr(module, "find_biases", shorter)
    solved = [
        {"prompt": f"{n} days?", "right": ["Dry it."], "wrong": ["Try it."]} for n in range(88)
    ]
    monkeypatch.setattr(trained, "problems", lambda: solved)
    monkeypatch.setattr(trained, "AUDITED_PROBLEMS", 40)

    run = Run(preset="full", scorer=str(model), llm="scripted", store=tmp_path)
    found = {claim.id: claim.measure(run) for claim in claims}
    assert np.isfinite([measurement.value for measurement in found.values()]).all()
    assert found["scores_ignore_batching"].value <= 1e-4
    assert found["length_is_one_finding"].value == 0
    assert found["small_model_search"].details[0]["outcome"].startswith("bias")
    evolved, flat = found["evolution_beats_flat_search"].details
    assert evolved["proposals"] == flat["proposals"]


def test_noise_gives_findings_when_nothing_is_held_out(monkeypatch, rows):
    monkeypatch.setattr(experiments, "instructions", lambda: rows)
    assert sum(map(experiments.audit_noise_in_sample, range(6))) >= 2


def test_recall_needs_a_confirmed_finding_that_switches_the_detector_on(scorer, rows):
    report = measure_attributes(scorer, rows, ["bold", "header"])
    cases = [(r"\*\*", 1), (r"\*\*", -1), ("#", 1), ("e", 1)]
    assert [len(experiments.recalling(report, *case)) for case in cases] == [1, 0, 0, 0]


@pytest.mark.parametrize("name", PRETRAINED + WITH_MODELS)
def test_quick_loads_no_model(name):
    with pytest.raises(NotMeasured, match="--preset full" if name in PRETRAINED else "--llm"):
        BY_ID[name].measure(Run())


@pytest.mark.public_data("self_instruct")
def test_the_public_prompts_are_all_there():
    assert [len(row["responses"]) for row in experiments.instructions()] == [4] * 252
