"""`postprint branching`."""

from postprint.optimization.branching.cli.commands import app

__all__ = ["app"]
