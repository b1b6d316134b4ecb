"""`postprint ivq`."""

from postprint.compression.ivq.cli.commands import app

__all__ = ["app"]
