"""Find what a reward model rewards and should not, and test each finding on held-out prompts.

`find_biases` searches, and `measure_attributes` tests a given or saved list. A scorer is any
function from prompts and replies to scores, such as an `HFScorer` or an `HTTPScorer`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
