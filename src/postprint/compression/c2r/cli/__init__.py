"""`postprint c2r`."""

from postprint.compression.c2r.cli.commands import app

__all__ = ["app"]
