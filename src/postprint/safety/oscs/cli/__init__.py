"""`postprint oscs`."""

from .commands import app

__all__ = ["app"]
