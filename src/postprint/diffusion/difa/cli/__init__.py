"""`postprint difa`."""

from postprint.diffusion.difa.cli.commands import app

__all__ = ["app"]
