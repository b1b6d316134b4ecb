"""finitesum's claims: those of the proof, then those of the fast solver."""

from postprint.optimization.finitesum.claims.declarations import claims

__all__ = ["claims"]
