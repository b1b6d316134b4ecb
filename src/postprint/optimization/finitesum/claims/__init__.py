"""finitesum's claims: those of the proof, then those of the fast solver."""

from .declarations import claims

__all__ = ["claims"]
