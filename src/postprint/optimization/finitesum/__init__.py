"""SAG, SAGA and IAG: fast linear models, and a convergence proof that can be checked on a run.

`FiniteSumClassifier` and `FiniteSumRegressor` fit them in any units, and their `CV` forms choose
the penalty. `minimize` takes any finite sum, and `certify` holds a run against the proof.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
