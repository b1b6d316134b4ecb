"""`postprint finitesum`."""

from postprint.optimization.finitesum.cli.commands import app

__all__ = ["app"]
