"""Statistics over all the processes of a data-parallel run."""

# torch annotates only some of its methods.
# mypy: allow-untyped-calls

import dataclasses
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, distributed, nn

from postprint.core.errors import InputError
from .results import GradStats

_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "DTensor", "FlatParameter"}


def refuse_sharding(model: nn.Module) -> None:
    """Refuse a model whose parameters are not whole on this device."""
    for module in model.modules():
        is_spread = isinstance(module, nn.DataParallel) and len(module.device_ids) > 1
        if is_spread or any(map(_is_sharded, (module, *module._parameters.values()))):
            raise InputError(
                "model: its parameters are split or copied among devices, by FSDP, DeepSpeed, "
                "tensor parallelism or DataParallel. Wrap it in DistributedDataParallel instead."
            )


def _is_sharded(part: Any) -> bool:
    marks = getattr(part, "__dict__", ())
    kinds = (kind.__name__ for kind in type(part).__mro__)
    return "_is_fsdp_managed_module" in marks or "ds_id" in marks or not _SHARDED.isdisjoint(kinds)


def running_group() -> Any:
    """Return the process group of the `DistributedDataParallel` whose forward pass this is."""
    wrapper = nn.parallel.DistributedDataParallel._get_active_ddp_module()
    return None if wrapper is None else wrapper.process_group


def pool(own: GradStats | InputError, group: Any) -> GradStats:
    """Return the statistics of every rank's examples, the same to the bit on all of them.

    Raises:
        InputError: One rank refused. All raise it, so that none waits for the others.
    """
    reports: list[Any] = [None] * distributed.get_world_size(group)
    report: Any = (
        str(own)
        if isinstance(own, InputError)
        else (own.count, own.is_finite, own.norms if own.norms is None else own.norms.cpu())
    )
    distributed.all_gather_object(reports, report, group)
    for rank, report in enumerate(reports):
        if isinstance(report, str):
            raise InputError(f"rank {rank}: {report}")
    assert isinstance(own, GradStats)
    counts, finite, norms = zip(*reports, strict=True)
    trees = [dict(tree) for tree in (own.mean, *own.stats.values())]
    kinds: dict[Any, list[tuple[dict[str, Tensor], str]]] = defaultdict(list)
    for tree in trees:
        for name, tensor in tree.items():
            kinds[tensor.device, tensor.dtype].append((tree, name))
    for places in kinds.values():  # one message for each kind of tensor
        tensors = [tree[name] for tree, name in places]
        flat = torch.cat([tensor.flatten() for tensor in tensors]).mul_(own.count / sum(counts))
        distributed.all_reduce(flat, group=group)
        parts = flat.split([tensor.numel() for tensor in tensors])
        for (tree, name), part in zip(places, parts, strict=True):
            tree[name] = part.view(tree[name].shape)
    return dataclasses.replace(
        own,
        mean=trees[0],
        stats=dict(zip(own.stats, trees[1:], strict=True)),
        count=sum(counts),
        norms=None if own.norms is None else torch.cat(norms).to(own.norms.device),
        is_finite=all(finite),
    )
