import shutil
import signal
from pathlib import Path

import pytest
import torch

from postprint.core.checkpoints import Checkpoints
from postprint.models.checkpoints import TRAINING_KIND, TrainingCheckpoint

SAVED = Path(__file__).parents[1] / "formats" / "training.checkpoint.v1.safetensors"


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def train(folder, *, during_third_step=lambda: None):
    """Take up to seven steps. Return the weights, and what was restored."""
    network = torch.nn.Linear(2, 1)
    network.load_state_dict({"weight": torch.tensor([[1.0, -2.0]]), "bias": torch.zeros(1)})
    optimizer = torch.optim.Adam(network.parameters(), lr=0.1)
    checkpoint = TrainingCheckpoint(Checkpoints(folder, TRAINING_KIND), "state", network, optimizer)
    restored = checkpoint.restore()
    step = restored[0]["step"] if restored else 0
    best = {"layer/0": torch.ones(2)}
    with checkpoint.autosaving(lambda: {"step": step}, best=best) as step_done:
        while step < 7:
            optimizer.zero_grad()
            network(torch.ones(2)).square().backward()
            optimizer.step()
            if step == 2:  # the weights have moved, and the count has not
                during_third_step()
            step += 1
            step_done()
    return network.weight.detach(), restored


@pytest.mark.parametrize("first_format", [False, True])
def test_an_interrupted_training_resumes_to_the_same_weights(tmp_path, first_format):
    expected, restored = train(None)
    assert restored is None
    if first_format:
        shutil.copy(SAVED, tmp_path / "state")
    else:
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path, during_third_step=ctrl_c)

    weights, (position, more) = train(tmp_path)
    assert (position, list(more)) == ({"step": 3}, ["best"])
    assert more["best"]["layer/0"].tolist() == [1, 1]
    torch.testing.assert_close(weights, expected)
