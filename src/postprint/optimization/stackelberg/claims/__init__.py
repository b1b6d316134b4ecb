"""stackelberg's claims: the paper's theorems, measured exactly, and the speed of the search."""

from postprint.optimization.stackelberg.claims.declarations import claims

__all__ = ["claims"]
