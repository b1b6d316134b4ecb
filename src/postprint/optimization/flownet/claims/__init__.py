"""flownet's claims. Loaded lazily, so that OR-Tools can be timed in a process without highspy."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
