"""Forecast a table of related series, and show which informs which.

`Forecaster` tries a network and simple models, and gives dated forecasts with intervals and the
network's graph. `backtest` scores them. `upgrade` adds CGTFra's three parts to a variate
Transformer of your own.
"""

from postprint.core import extras

__getattr__, __dir__, __all__ = extras.attach_stub(__name__, __file__, extra="cgtfra")
