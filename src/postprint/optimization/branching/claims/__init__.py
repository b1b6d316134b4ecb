"""branching's claims."""

from postprint.optimization.branching.claims.declarations import claims

__all__ = ["claims"]
