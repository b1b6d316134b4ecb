"""`postprint pergrad`."""

from postprint.optimization.pergrad.cli.commands import app

__all__ = ["app"]
