"""Calibration and test data in any usual form, as batches of the size that we choose."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, Dataset

from postprint.core.errors import InputError
from postprint.core.serialization import hash_of

_FORMS = "Give a tensor, or an iterable of tensors, tuples or keyword dicts, with samples first."
_TOKEN_KEYS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}


@dataclass(frozen=True)
class Batch:
    """The arguments of one call of a model, and the class of each sample if that is known."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    labels: Tensor | None = None

    def __len__(self) -> int:
        return next(len(tensor) for tensor in self.tensors if tensor.ndim)

    def __getitem__(self, rows: slice) -> "Batch":
        size = len(self)
        return self._map(lambda each: each[rows] if each.shape[:1] == (size,) else each)

    @property
    def tensors(self) -> list[Tensor]:
        """The tensors among the arguments."""
        return tensors_in((self.args, self.kwargs))

    @property
    def mask(self) -> Tensor | None:
        """Which tokens are not padding, as `(samples, tokens)`; `None` if there is no padding."""
        mask = self.kwargs.get("attention_mask")
        is_padded = isinstance(mask, Tensor) and mask.ndim == 2 and not mask.all()
        return mask != 0 if mask is not None and is_padded else None

    def prepared_for(self, model: nn.Module) -> "Batch":
        """Return a copy, which the model may overwrite, on its device and in its precision."""
        like = next(model.parameters(), torch.empty(0))
        return self._map(
            lambda each: each.to(like if each.is_floating_point() else like.device, copy=True)
        )

    def run(self, model: nn.Module) -> Any:
        """Return the model's output."""
        prepared = self.prepared_for(model)
        return model(*prepared.args, **prepared.kwargs)

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(*pytree.tree_map_only(Tensor, change, (self.args, self.kwargs, self.labels)))


def tensors_in(tree: Any) -> list[Tensor]:
    """Return the tensors in nested tuples, lists and dicts."""
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def read_batches(data: Any, model: nn.Module, *, place: str) -> Iterator[Batch]:
    """Yield the batches of `data`, as they come.

    Raises:
        InputError: There are none, or one is of an unknown form or not finite.
    """
    if isinstance(data, Tensor | np.ndarray | Mapping) or _is_labeled_pair(data):
        data = [data]
    elif isinstance(data, Dataset):
        data = DataLoader(data, batch_size=32)
    if isinstance(data, str) or not isinstance(data, Iterable):
        raise InputError(f"{place}: found a {type(data).__name__}. {_FORMS}")
    seen = 0
    for item in data:
        batch = item if isinstance(item, Batch) else _as_batch(item, model, place)
        if any(each.is_floating_point() and not each.isfinite().all() for each in batch.tensors):
            raise InputError(
                f"{place}: NaN or infinity among samples {seen + 1:,} to {seen + len(batch):,}. "
                "Remove or fill those values."
            )
        if len(batch):
            seen += len(batch)
            yield batch
    if not seen:
        raise InputError(f"{place}: there are no samples. {_FORMS}")


def split(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Cut batches into pieces of at most `size` samples."""
    for batch in batches:
        yield from (batch[start : start + size] for start in range(0, len(batch), size))


def gather(samples: Sequence[Batch], size: int) -> list[Batch]:
    """Join single samples of like shape into batches of at most `size`."""
    groups = defaultdict(list)
    for sample in samples:
        leaves, layout = pytree.tree_flatten((sample.args, sample.kwargs, sample.labels))
        key = tuple(leaf.shape if _is_one_row(leaf) else id(leaf) for leaf in leaves)
        groups[key, layout.num_nodes, tuple(sample.kwargs)].append((leaves, layout))
    batches = []
    for group in groups.values():
        for start in range(0, len(group), size):
            columns = zip(*(leaves for leaves, _ in group[start : start + size]), strict=True)
            leaves = [torch.cat(each) if _is_one_row(each[0]) else each[0] for each in columns]
            batches.append(Batch(*pytree.tree_unflatten(leaves, group[0][1])))
    return batches


def gather_by_length(samples: Sequence[Batch], size: int) -> list[Batch]:
    """Like `gather` for a model of any length: like lengths go together, with less padding."""
    ordered = sorted(samples, key=lambda sample: token_count(sample) or 0)
    return [_trimmed(batch) for batch in gather(ordered, size)]


def token_count(batch: Batch) -> int | None:
    """Return the length of a tokenizer's output, without padding at the end of all its rows."""
    mask = batch.kwargs.get("attention_mask")
    if batch.args or not isinstance(mask, Tensor) or not batch.kwargs.keys() <= _TOKEN_KEYS:
        return None
    if mask.ndim != 2 or not mask.any() or any(x.shape != mask.shape for x in batch.tensors):
        return None
    return int(mask.any(0).nonzero().max()) + 1


def content_of(sample: Batch) -> str:
    """Return a hash that equal samples share, however each is padded."""
    mask = sample.mask if token_count(sample) else None
    return digest(tensor if mask is None else tensor[mask] for tensor in sample.tensors)


def digest(tensors: Iterable[Tensor]) -> str:
    """Return a hash of tensors' values."""
    flat = (tensor.cpu().contiguous().view(-1) for tensor in tensors)
    return hash_of((values.view(torch.uint8).numpy() for values in flat), length=16)


def count_covering(batches: Sequence[Batch], samples: int) -> int:
    """Return how many of the first batches it takes to hold that many samples, or all."""
    totals = np.cumsum([len(batch) for batch in batches])
    return min(int(totals.searchsorted(samples)) + 1, len(batches))


def _trimmed(batch: Batch) -> Batch:
    if (length := token_count(batch)) is None:
        return batch
    kwargs = pytree.tree_map_only(Tensor, lambda each: each[:, :length], batch.kwargs)
    return Batch((), kwargs, batch.labels)


def _as_batch(item: Any, model: nn.Module, place: str) -> Batch:
    def convert(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "buif":
            return torch.from_numpy(value.astype(value.dtype.newbyteorder("="), order="C"))
        return value.detach() if isinstance(value, Tensor) else value

    if isinstance(item, Mapping):
        kwargs = {key: convert(value) for key, value in item.items()}
        args, labels = [], kwargs.pop("labels", None)
    else:
        args = [convert(each) for each in (item if isinstance(item, tuple | list) else [item])]
        kwargs, labels = {}, args.pop() if _ends_with_labels(args, model) else None
    are_classes = isinstance(labels, Tensor) and labels.ndim == 1 and not labels.is_floating_point()
    batch = Batch(tuple(args), kwargs, labels if are_classes else None)
    if not any(tensor.ndim for tensor in batch.tensors):
        raise InputError(f"{place}: found a {type(item).__name__} with no tensor in it. {_FORMS}")
    if batch.labels is not None and len(batch.labels) != len(batch):
        raise InputError(
            f"{place}: {len(batch):,} samples have {len(batch.labels):,} labels. Give one each."
        )
    return batch


def _ends_with_labels(values: list[Any], model: nn.Module) -> bool:
    """A last value is a target if the model cannot take it, or need not and it has one axis."""
    if len(values) < 2:
        return False
    if not _accepts(model, len(values)):
        return True
    return _accepts(model, len(values) - 1) and getattr(values[-1], "ndim", None) == 1


def _accepts(model: nn.Module, count: int) -> bool:
    try:
        inspect.signature(model.forward).bind(*range(count))
    except TypeError:
        return False
    return True


def _is_labeled_pair(data: Any) -> bool:
    axes = [getattr(each, "ndim", 0) for each in data] if isinstance(data, tuple) else []
    return len(axes) == 2 and axes[0] > axes[1] == 1


def _is_one_row(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.shape[:1] == (1,)
