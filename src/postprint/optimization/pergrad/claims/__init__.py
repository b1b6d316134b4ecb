"""pergrad's claims."""

from postprint.optimization.pergrad.claims.declarations import claims

__all__ = ["claims"]
