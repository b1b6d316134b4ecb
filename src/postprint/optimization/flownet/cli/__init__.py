"""`postprint flownet`."""

from .commands import app

__all__ = ["app"]
