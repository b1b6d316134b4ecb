"""pergrad's commands, each beside the same call in Python. See tests/test_verbs.py."""

import runpy

import torch

from postprint.optimization.pergrad.api.comparison import compare
from postprint.optimization.pergrad.api.survey import survey
from postprint.optimization.pergrad.jax import explain
from postprint.optimization.pergrad.options import SourceOptions
from postprint.optimization.pergrad.torch import track

TINY = SourceOptions("tiny.py:build")


def explain_the_demo():
    loss, params, batches = runpy.run_path("demo/model.py")["build"](seed=3)
    return {"leaves": explain(loss, params, next(batches))}


def track_the_tiny_model():
    torch.manual_seed(0)
    model, loss, batches = runpy.run_path("tiny.py")["build"]()
    with track(model) as tracker:
        for batch in batches[:8]:
            loss(model, batch).backward()
    found = tracker.result()
    parameters = [{"variance": tensor.sum()} for tensor in found.variance().values()]
    return {"examples": 32, "noise_scale": found.noise_scale(), "parameters": parameters}


SAME = {
    "explain demo/model.py:build --seed 3": explain_the_demo,
    "stats tiny.py:build": track_the_tiny_model,
    "stats tiny.py:build --batches 20": lambda: survey(TINY, batches=20, level="example", out=None),
}
REFUSED = {
    "compare tiny.py:build --learning-rates 0": (
        lambda: compare(TINY, [], ["0"], steps=1, seeds=1),
        "--learning-rates",
        "learning_rates",
    ),
}
