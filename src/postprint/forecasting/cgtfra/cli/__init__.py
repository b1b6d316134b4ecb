"""`postprint cgtfra`."""

from postprint.forecasting.cgtfra.cli.commands import app

__all__ = ["app"]
