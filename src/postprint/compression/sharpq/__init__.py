"""Quantize a trained model to 2 to 8 bits, from a few hundred unlabelled inputs.

`quantize` returns the quantized model and a report of what was lost. Its `Result` saves a packed
folder, which `load` opens and `export` turns into ONNX. `evaluate` scores any model.
"""

import lazy_loader

from postprint.core import extras

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        extras.require("sharpq", f"sharpq.{name}")
    return _load(name)
