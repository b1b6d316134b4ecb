"""Fine-tune on noisy preferences, with each reply's reasoning graph shaping and weighting the loss.

`TURDPOTrainer` takes the place of TRL's `DPOTrainer`. `annotate` adds the graphs' signals to a data
set beforehand, and `extract_graph` shows the graph of one reply.
"""

import lazy_loader

from postprint.core import extras

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        extras.require("turdpo", f"turdpo.{name}")
    return _load(name)
