"""`postprint oscs`."""

from postprint.safety.oscs.cli.commands import app

__all__ = ["app"]
