"""Time and memory on fixed models, in a process that has one core."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np

from postprint.claims import run_isolated
from ..api.benchmark import benchmark
from ..api.workloads import Workload

WIDTHS = (256, 512, 512, 10)
# Each has two layers. The last number is the size of the batch.
TRANSFORMERS = {
    "short": ({"width": 256, "length": 16, "vocabulary": 2_000}, 32),
    "long": ({"width": 64, "length": 128, "vocabulary": 256}, 16),
}
TORCH_BATCHES = {"torch_mlp": (256,), "torch_sequences": (32, 16)}
CHECKED = ("torch_sequences", "torch_transformer")
STEPS = 100


def time_case(case: str, only: Sequence[str], rounds: int, seed: int) -> Any:
    """Return the rows of `bench` for a model, from a process of its own."""
    arguments = {"case": case, "only": only, "rounds": rounds, "seed": seed}
    return run_isolated(time_on_one_core, arguments).value


def time_on_one_core(case: str, only: Sequence[str], rounds: int, seed: int) -> Any:
    """Pin this process before XLA sizes its thread pool, whose idle threads burn CPU time."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["JAX_PLATFORMS"] = "cpu"
    return benchmark(*build_case(case, seed), rounds=rounds, only=only)


def time_checks(case: str, seeds: Sequence[int]) -> Any:
    """Return each run's CPU time over what is left without the checks, from a new process."""
    return run_isolated(clock_checks, {"case": case, "seeds": seeds}).value


def clock_checks(case: str, seeds: Sequence[int]) -> list[float]:
    """Clock the checks inside each run. Two runs differ by more than the checks cost."""
    from ..algorithm.torch import graph, planning, ranks, rules, tracking

    spent = [0.0]

    def clocked(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any) -> Any:
            started = time.process_time()
            result = function(*arguments)
            spent[0] += time.process_time() - started
            return result

        return wrapper

    def train(seed: int, steps: int) -> float:
        if case in TORCH_BATCHES:
            workload, batch = build_case(case, seed)
            batches = [batch] * steps
        else:
            workload, batches = _torch_transformer(seed, steps)
        spent[0], started = 0.0, time.process_time()
        workload.train("micro_adam", [(x, 1e-3) for x in batches], batches[:1], seed)
        total = time.process_time() - started
        return total / (total - spent[0])

    checks = [
        (ranks, "refuse_sharding"),
        (graph.Graph, "__init__"),
        (planning, "find_plan"),
        (tracking._Batch, "condense"),
        (rules.Reducer, "misfit"),
        (tracking._Batch, "note_gradient"),
        (tracking.Tracker, "_check"),
    ]
    with contextlib.ExitStack() as patches:
        for owner, name in checks:
            patches.enter_context(mock.patch.object(owner, name, clocked(getattr(owner, name))))
        train(0, 1)  # torch imports much of itself on first use
        return [train(seed, STEPS) for seed in seeds]


def build_case(case: str, seed: int) -> tuple[Workload, Any]:
    """Return a model and a random batch. Only the framework that it needs is imported."""
    if case in TORCH_BATCHES:
        return _torch_perceptron(TORCH_BATCHES[case], seed)
    from ..api.jax_workload import JaxWorkload
    from ..files import example_transformer

    rng = np.random.default_rng(seed)
    if case in TRANSFORMERS:
        sizes, examples = TRANSFORMERS[case]
        ids = rng.integers(sizes["vocabulary"], size=(examples, sizes["length"] + 1))
        return JaxWorkload(
            example_transformer.loss, example_transformer.initialize(rng, layers=2, **sizes)
        ), ids
    layers = [
        (rng.standard_normal(shape, np.float32) / shape[0] ** 0.5, np.zeros(shape[1], np.float32))
        for shape in itertools.pairwise(WIDTHS)
    ]
    batch = rng.standard_normal((256, WIDTHS[0]), np.float32), rng.integers(WIDTHS[-1], size=256)
    return JaxWorkload(_perceptron_loss, layers), batch


def _perceptron_loss(layers: Any, example: Any) -> Any:
    import jax

    hidden, label = example
    for weight, bias in layers[:-1]:
        hidden = jax.nn.relu(hidden @ weight + bias)
    return -jax.nn.log_softmax(hidden @ layers[-1][0] + layers[-1][1])[label]


def _torch_perceptron(leading: tuple[int, ...], seed: int) -> tuple[Workload, Any]:
    import torch

    from ..api.torch_workload import TorchWorkload

    def loss(model: Any, batch: Any) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(batch[0]).flatten(0, -2), batch[1].flatten())

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    pairs = [(torch.nn.Linear(*shape), torch.nn.ReLU()) for shape in itertools.pairwise(WIDTHS)]
    model = torch.nn.Sequential(*itertools.chain.from_iterable(pairs))[:-1]
    batch = torch.randn(*leading, WIDTHS[0]), torch.randint(WIDTHS[-1], leading)
    return TorchWorkload(model, loss, torch.device("cpu")), batch


def _torch_transformer(seed: int, steps: int) -> tuple[Workload, list[Any]]:
    import torch

    from ..api.torch_workload import TorchWorkload

    def loss(model: Any, ids: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(ids).flatten(0, 1), ids.flip(1).flatten())

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    blocks = [
        torch.nn.TransformerEncoderLayer(128, 4, 256, 0.0, batch_first=True) for _ in range(2)
    ]
    model = torch.nn.Sequential(torch.nn.Embedding(256, 128), *blocks, torch.nn.Linear(128, 256))
    batches = [torch.randint(256, (16, 24 + step % 17)) for step in range(steps)]
    return TorchWorkload(model, loss, torch.device("cpu")), batches
