"""brains' claims."""

from postprint.representation.brains.claims.declarations import claims

__all__ = ["claims"]
