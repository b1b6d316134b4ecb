"""`postprint worlds`."""

from postprint.representation.worlds.cli.commands import app

__all__ = ["app"]
