"""`postprint sharpq`."""

from postprint.compression.sharpq.cli.commands import app

__all__ = ["app"]
