"""Learn a cost from a table of whole-number decisions, and find the best decision.

`FlowNetRegressor` fits a Deep Flow Network, which is convex, and proves its minimum under linear
constraints. `optimize` searches a simulator within a budget, and `FlowNetSampler` an Optuna study.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
