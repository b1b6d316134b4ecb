"""Per-example gradient statistics in PyTorch, and optimizers built on them."""

import lazy_loader

from postprint.core import extras

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        extras.require("torch", f"pergrad.torch.{name}")
    return _load(name)
