"""`postprint peers`."""

from postprint.safety.peers.cli.commands import app

__all__ = ["app"]
