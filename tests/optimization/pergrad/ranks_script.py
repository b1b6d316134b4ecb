"""Two ranks over gloo on loopback, beside one process. `test_training.py` runs it."""

import functools
import json
import multiprocessing
import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard

from postprint import InputError
from postprint.optimization.pergrad.api import torch_workload  # noqa: F401  # it needs no JAX
from postprint.optimization.pergrad.torch import MicroAdam, track

FOLDER = Path(sys.argv[1])
ROWS = torch.randn(3, 32, 4, generator=torch.Generator().manual_seed(0))  # steps, examples, inputs


def perceptron():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).tolist()


def train(model, tracked, rows, accumulation):
    optimizer = MicroAdam(model.parameters(), 0.01)
    for step in rows:
        optimizer.zero_grad()
        with track(tracked, norms=True, loss_scale=1 / accumulation) as tracker:
            for batch in step.chunk(accumulation):
                (model(batch).sin().mean() / accumulation).backward()
        found = tracker.result()
        optimizer.step(grad_stats=found)
    return {
        "weights": flat(model.parameters()),
        "mean": flat(found.mean.values()),
        "square": flat(found.stats["square"].values()),
        "norms": found.norms.tolist(),
        "count": [found.count],
    }


def refusal(model, loss):
    try:
        with track(model) as tracker:
            loss(model(ROWS[0])).backward()
        tracker.result()
    except InputError as error:
        return str(error)


def work(rank):
    distributed.init_process_group("gloo", f"file://{FOLDER}/store", rank=rank, world_size=2)
    wrap = functools.partial(nn.parallel.DistributedDataParallel, find_unused_parameters=True)
    own, found = ROWS[:, :20] if rank == 0 else ROWS[:, 20:], {}
    for accumulation in (1, 4):
        model = wrap(perceptron())
        tracked = model if accumulation == 1 else model.module
        found[accumulation] = train(model, tracked, own, accumulation)
    found["refusal"] = refusal(wrap(perceptron()), torch.var if rank else torch.mean)
    mesh = distributed.init_device_mesh("cpu", (2,))
    found["sharded"] = refusal(fully_shard(perceptron(), mesh=mesh), torch.mean)
    (FOLDER / f"{rank}.json").write_text(json.dumps(found))
    distributed.destroy_process_group()


os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
alone = perceptron()
MicroAdam(alone.parameters(), 0.01)  # which imports what the ranks would each import
ranks = [
    multiprocessing.get_context("fork").Process(target=work, args=[x], daemon=True) for x in (0, 1)
]
for rank in ranks:
    rank.start()
for rank in ranks:
    rank.join(60)
sys.stdout.write(json.dumps(train(alone, alone, ROWS, 1) | {"has_jax": "jax" in sys.modules}))
