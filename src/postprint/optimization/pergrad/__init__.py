"""Statistics of per-example gradients, for about the price of one gradient.

`pergrad.jax` and `pergrad.torch` each measure them, and have optimizers built on them. Neither
imports the other's framework. `pergrad.hf` has a callback for transformers' `Trainer`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
