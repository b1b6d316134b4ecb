"""`postprint stackelberg`."""

from postprint.optimization.stackelberg.cli.commands import app

__all__ = ["app"]
