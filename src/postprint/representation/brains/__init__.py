"""Score vision and language models, layer by layer and region by region, against fMRI data.

`BrainData` reads the responses and `extract` a model's features. `align` and `score` compare the
two, and `sweep` does so for many models. `performance_correlation`, `granger` and `region_map`
then ask whether alignment follows performance, whether it comes first, and where it lies.
"""

import lazy_loader

from postprint.core import extras

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        extras.require("brains", f"brains.{name}")
    return _load(name)
