"""`postprint brains`."""

from postprint.representation.brains.cli.commands import app

__all__ = ["app"]
