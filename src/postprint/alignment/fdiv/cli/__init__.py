"""`postprint fdiv`."""

from postprint.alignment.fdiv.cli.commands import app

__all__ = ["app"]
