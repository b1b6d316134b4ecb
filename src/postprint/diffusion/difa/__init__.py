"""Better diffusion samples in few steps, from the same network calls.

`wrap` adds DiFA to a diffusers scheduler; `wrap_denoiser` and `Refiner` serve other samplers. It
can also hurt, so `compare` measures it on your model, and `tune` picks its strength.
"""

import lazy_loader

from postprint.core import extras

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        extras.require("difa", f"difa.{name}")
    return _load(name)
