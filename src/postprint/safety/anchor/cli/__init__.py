"""`postprint anchor`."""

from postprint.safety.anchor.cli.commands import app

__all__ = ["app"]
