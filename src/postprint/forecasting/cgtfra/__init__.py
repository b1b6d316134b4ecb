"""Forecast a table of related series, and show which informs which.

`Forecaster` gives dated forecasts with intervals, and the learned graph. `backtest` scores it
beside simple models. `upgrade` adds CGTFra's three parts to a variate Transformer of your own.
"""

import lazy_loader

from postprint.core import extras

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        extras.require("cgtfra", f"cgtfra.{name}")
    return _load(name)
