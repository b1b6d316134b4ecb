"""`postprint flownet`."""

from postprint.optimization.flownet.cli.commands import app

__all__ = ["app"]
