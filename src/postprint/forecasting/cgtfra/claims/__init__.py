"""cgtfra's claims."""

from postprint.forecasting.cgtfra.claims.declarations import claims

__all__ = ["claims"]
