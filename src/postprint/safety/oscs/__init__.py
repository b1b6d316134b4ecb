"""Keep attacks below a chosen share of accepted traffic, deciding each item as it arrives.

`OSCS` is calibrated on a detector's scores for benign traffic, and for any known attacks. `Guard`
puts it behind the detector, and `evaluate` replays a labeled stream through it.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
