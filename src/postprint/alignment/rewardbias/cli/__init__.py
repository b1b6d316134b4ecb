"""`postprint rewardbias`."""

from postprint.alignment.rewardbias.cli.commands import app

__all__ = ["app"]
