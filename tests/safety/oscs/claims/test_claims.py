"""The claims at toy size, and the instruments behind them."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from postprint.claims import Run
from postprint.core.tables import read_table
from postprint.datasets import locate
from postprint.models.encoders import MINILM
from postprint.safety.oscs import OSCS, Guard
from postprint.safety.oscs.claims import (
    backdoor,
    baselines,
    declarations,
    detectors,
    experiments,
    processes,
)
from postprint.safety.oscs.files.score_files import shipped_scores


@pytest.mark.parametrize("shape", ["normal", "skewed", "heavy-tailed", "bimodal", "log-normal"])
def test_a_simulated_detector_has_the_auroc_in_its_name(shape):
    _, scores, attack = experiments.draw(f"{shape} 0.9", seed=5, share=0.5, items=100_000)
    assert roc_auc_score(attack, scores) == pytest.approx(0.9, abs=0.004)


def test_a_claim_measures_and_follows_its_seed(monkeypatch):
    monkeypatch.setattr(declarations, "seeds_of", lambda run: run.seeds(quick=2, full=2))
    first, again, other = (
        declarations.holds_for_weak_detectors(Run(seed=seed)) for seed in (0, 0, 1)
    )
    assert first == again != other
    assert 0.06 < first.cases["G(1)"].value < first.details[0]["fixed_far"]


def test_the_peers_are_given_conformal_p_values():
    assert baselines.p_values(np.array([3.0, 1, 2]), np.array([0.0, 2, 9])) == [1, 0.75, 0.25]


def test_a_killed_stream_resumes_exactly():
    assert processes.kill_stream(seed=0)


def test_a_server_killed_under_load_forgets_no_answer():
    pytest.importorskip("uvicorn")
    assert processes.kill_server(seed=1)["lost"] == 0


def test_the_steady_baseline_decides_as_the_release_did():
    benign, scores, _ = experiments.draw("G(2.5)", seed=5, share=0.03)
    assert baselines.accept_steady(benign, scores).sum() == 14992  # counted with 0.1.0


def test_the_tuned_percentile_is_the_highest_that_holds_in_every_phase():
    stream = experiments.draw("G(2.5)", 5, share=np.repeat([0.1, 0.5], 2000), items=4000)
    level = baselines.tune_percentile([stream], 2, most=0.06)
    cuts = np.quantile(stream.benign, [level, level + 0.005], method="inverted_cdf")
    held, missed = (stream.attack[2000:][stream.scores[2000:] <= cut].mean() for cut in cuts)
    assert held <= 0.06 < missed


@pytest.mark.public_data("banking77")
def test_the_trigger_word_steers_a_classifier_that_otherwise_works():
    found = backdoor.attack_classifier(seed=1, streams=1)
    assert min(found["accuracy"], found["trigger_success"]) > 0.9
    assert found["far_with_known_attacks"] <= 0.06 < found["fixed_far"]


@pytest.mark.public_data("banking77")
def test_the_character_model_gives_the_shipped_scores():
    table = read_table(locate("banking77") / "banking77.csv.gz")
    texts, split = np.array(table.text("text")), np.array(table.text("split"))
    scores = detectors.character_model(texts[split == "fit"])(texts[split == "benign"][:100])
    np.testing.assert_allclose(scores, shipped_scores()["char4", "benign"][:100], atol=1e-5)


@pytest.mark.hub_model(MINILM)
def test_a_guard_takes_a_transformers_tensor_as_its_score():
    import torch

    from postprint.models.hub import load_model, load_tokenizer

    model, tokenizer = load_model(MINILM, device="cpu"), load_tokenizer(MINILM)

    def length(text):
        return model(**tokenizer(text, return_tensors="pt"))[0].norm()

    benign, texts = torch.linspace(5, 25, 1000, requires_grad=True), ["Hello.", "Hello " * 100]
    guard, gate = Guard(length, OSCS().fit(benign)), OSCS().fit(benign.tolist())
    assert list(map(guard.check, texts)) == [gate.decide(length(text).item()) for text in texts]
    column = torch.tensor([[8.0], [30.0]], dtype=torch.bfloat16, requires_grad=True)
    assert list(guard.gate.decide_many(column)) == list(gate.decide_many([8, 30]))
