"""`postprint turdpo`."""

from postprint.alignment.turdpo.cli.commands import app

__all__ = ["app"]
