"""The `postprint` command."""

from postprint.cli.root import main

__all__ = ["main"]
