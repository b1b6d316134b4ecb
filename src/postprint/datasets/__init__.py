"""Public data sets by name, each with its credit, license and origin. See docs/data.md."""

from postprint.datasets.lookup import MissingDataError, locate
from postprint.datasets.sets import DATA_SETS

__all__ = ["DATA_SETS", "MissingDataError", "locate"]
