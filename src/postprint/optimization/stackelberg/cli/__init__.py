"""`postprint stackelberg`."""

from .commands import app

__all__ = ["app"]
