"""SOURCE: the user's `file.py:factory`, or a language model with a text."""

import contextlib
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from postprint.core import extras, user_code
from postprint.core.checks import MAX_ITEMS, check_count
from postprint.core.errors import InputError
from postprint.models.devices import choose_device
from ..options import SourceOptions
from .workloads import Workload


@dataclass(frozen=True)
class Source:
    """A model and its data.

    Attributes:
        load: Given a seed, returns the model and its batches, of which there is at least one.
        excerpt: Given an example's index, returns its text, if it has one.
    """

    load: Callable[[int], tuple[Workload, Iterator[Any]]]
    excerpt: Callable[[int], str] | None = None


def input_file(given: SourceOptions) -> Path | None:
    """Return the user's file that SOURCE reads: the code, or the text."""
    if user_code.names_python_file(given.source):
        return Path(given.source.rpartition(":")[0] or given.source).expanduser()
    return given.text


@contextlib.contextmanager
def open_source(given: SourceOptions) -> Iterator[Source]:
    """Yield a source. Inside the block, an error in the user's code is reported with its line."""
    if not user_code.names_python_file(given.source):
        yield _language_model(given)
        return
    if given.text:
        raise InputError(f"text: {given.source} brings its own batches. Leave it out.")
    factory = user_code.load_function(given.source)
    with user_code.blaming(given.source):
        yield from_factory(factory, given.source, given.device)


def from_factory(factory: Callable[..., Any], name: str, device: str = "auto") -> Source:
    """Return the source of a function that gives a JAX or a PyTorch model with its batches."""

    def load(seed: int) -> tuple[Workload, Iterator[Any]]:
        # Looked up, never imported: a JAX user need not have it.
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        takes_seed = "seed" in inspect.signature(factory).parameters
        match factory(seed=seed) if takes_seed else factory():
            case [first, second, Iterable() as batches] if callable(first):
                return _workload(first, second, device), _at_least_one(batches, name)
        raise InputError(
            f"{name}: it must return (loss, params, batches) for JAX, or "
            "(module, loss_fn, batches) for PyTorch."
        )

    return Source(load)


def _workload(first: Any, second: Any, device: str) -> Workload:
    torch = sys.modules.get("torch")
    if torch and isinstance(first, torch.nn.Module):
        from .torch_workload import TorchWorkload

        return TorchWorkload(first, second, choose_device(device))
    if device != "auto":
        raise InputError("device: it is for PyTorch models. For JAX, set JAX_PLATFORMS.")
    extras.require("pergrad", "A JAX model")
    from .jax_workload import JaxWorkload

    return JaxWorkload(first, second)


def _at_least_one(batches: Iterable[Any], name: str) -> Iterator[Any]:
    rest = iter(batches)
    if not (first := list(itertools.islice(rest, 1))):
        raise InputError(f"{name}: it gave no batches. Return a list, or a fresh iterator.")
    return itertools.chain(first, rest)


def _language_model(given: SourceOptions) -> Source:
    if given.text is None:
        raise InputError(
            f'"{given.source}": a language model needs `text=FILE`. For code of your own, '
            "give file.py:factory."
        )
    check_count("length", given.length, least=2, most=MAX_ITEMS)
    check_count("batch_size", given.batch_size, most=MAX_ITEMS)
    extras.require("hf", "A language model")
    from ..files import text_windows
    from . import torch_workload

    text = text_windows.Text(given.text, given.source, given.length, given.encoding)
    device = choose_device(given.device)
    model = torch_workload.load_language_model(given.source, given.length, device)
    workload = torch_workload.TorchWorkload(model, torch_workload.next_token_loss, device)
    return Source(lambda seed: (workload, text.batches(given.batch_size)), text.excerpt)
