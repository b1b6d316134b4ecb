from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

for module in ("torch", "transformers", "nibabel", "h5py", "pyarrow"):
    pytest.importorskip(module)


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.filterwarnings("ignore::postprint.PostprintWarning"))


@pytest.fixture
def plant():
    """Make three unrelated layers, and subjects whose region "it" mixes the middle one."""
    from postprint.representation import brains

    def make(seed=0, *, subjects=3, stimuli=30, repeats=2, strength=1.0, voxels=12):
        rng = np.random.default_rng(seed)
        ids = [f"s{index}" for index in range(stimuli)]
        layers = {name: rng.normal(size=(stimuli, 5)) for name in ("early", "middle", "late")}
        parts = []
        for subject in range(subjects):
            signal = strength * layers["middle"] @ rng.normal(size=(5, voxels)) / 5**0.5
            noise = rng.normal(size=(2, stimuli * repeats, voxels))
            regions = {"it": np.tile(signal, (repeats, 1)) + noise[0], "noise": noise[1]}
            parts.append(
                brains.BrainData.from_arrays(regions, ids * repeats, subject=f"p{subject}")
            )
        return brains.Features(layers, ids), brains.BrainData.concat(parts)

    return make


@pytest.fixture
def study(tmp_path):
    """Twelve pictures, three checkpoints of a tiny network, and two subjects of noise."""
    import torch

    from postprint.representation import brains
    from postprint.representation.brains.files import example_model, examples

    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    stimuli, ids = examples.write_stimuli(tmp_path, 12, rng)
    code = examples.write_model_file(tmp_path)
    for revision in "abc":
        examples.write_checkpoint(tmp_path, revision, example_model.network((4, 8)))
    models = tmp_path / "models.csv"
    models.write_text("model,revision\n" + "".join(f"model.py:build,{x}\n" for x in "abc"))
    brain = brains.BrainData.concat(
        brains.BrainData.from_arrays(rng.normal(size=(12, 6)), ids, subject=name) for name in "xy"
    )
    return SimpleNamespace(
        folder=tmp_path, stimuli=stimuli, ids=ids, model=f"{code}:build", models=models, brain=brain
    )
