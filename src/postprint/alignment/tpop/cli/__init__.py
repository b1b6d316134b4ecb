"""`postprint tpop`."""

from .commands import app

__all__ = ["app"]
