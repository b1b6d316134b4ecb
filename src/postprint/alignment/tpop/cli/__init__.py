"""`postprint tpop`."""

from postprint.alignment.tpop.cli.commands import app

__all__ = ["app"]
