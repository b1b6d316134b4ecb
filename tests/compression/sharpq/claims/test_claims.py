import math

import pytest
import torch

from postprint.claims import NotMeasured, Run
from postprint.compression.sharpq.claims import declarations, experiments, subjects


@pytest.fixture
def toy(monkeypatch):
    """Untrained models of the real shapes, on noise, for two steps."""

    def load_subject(architecture, seed):
        torch.manual_seed(seed)
        test = torch.randn(8, 1, 28, 28), torch.arange(8)
        model = subjects.build(architecture).eval()
        for values in model.state_dict().values():  # fresh zeros and ones would fit in two bytes
            if values.is_floating_point():
                values += 0.01 * torch.rand_like(values)
        return subjects.Subject(model, torch.randn(64, 1, 28, 28), test)

    monkeypatch.setattr(experiments, "load_subject", load_subject)
    monkeypatch.setattr(declarations, "_budget", lambda *_: declarations.Budget(4, 1, 2))


def test_a_comparison_has_a_case_for_each_model(toy):
    found = declarations.beats_qdrop(Run(seed=1))
    assert list(found.cases) == ["ResNet", "ViT"]
    assert all(math.isfinite(case.value) and case.n == 2 for case in found.cases.values())
    with pytest.raises(NotMeasured, match="--preset full"):
        declarations.beats_fimaq(Run(seed=1))


def test_each_part_of_the_paper_is_compared_with_the_run_that_lacks_it(monkeypatch):
    def score_pictures(options):
        right = (
            10 + 20 * options["har"] + (5 + 40 * options["har"]) * (options["method"] == "sharpq")
        )
        return {"accuracy": [place < right for place in range(100)]}

    monkeypatch.setattr(
        Run, "map", lambda _, __, jobs, timed: [score_pictures(job["options"]) for job in jobs]
    )
    names = "har_helps", "fisher_helps", "fisher_helps_alone", "beats_qdrop_pretrained"
    found = [getattr(declarations, name)(Run(preset="full")).value for name in names]
    assert found == pytest.approx([20, 45, 5, 65])


def test_even_the_smallest_models_file_is_mostly_its_content(toy):
    options = {"weight_bits": 2, "act_bits": 2, "steps": 1, "seed": 1}
    row = experiments.measure_file("resnet", 1, options)
    assert 1 < row["bytes"] / (row["codes"] + row["floats"]) <= 1.05


def test_the_layer_is_judged_against_the_faster_brevitas(monkeypatch):
    pytest.importorskip("brevitas")
    row = {"sharpq": 2.0, "brevitas": 3.0, "brevitas_tracking": 4.0}
    monkeypatch.setattr(Run, "map", lambda *_, **__: [row] * 3)
    assert declarations.faster_than_brevitas(Run(seed=1)).value == pytest.approx(1.5)


def test_the_timed_layers_run():
    pytest.importorskip("brevitas")
    seconds = experiments.time_layer(seed=1, repeats=1)
    assert list(seconds) == ["sharpq", "sharpq_blas", "brevitas", "brevitas_tracking", "float"]
    assert all(map(math.isfinite, seconds.values()))
