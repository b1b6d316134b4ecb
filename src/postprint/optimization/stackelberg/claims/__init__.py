"""stackelberg's claims: the paper's theorems, measured exactly, and the speed of the search."""

from .declarations import claims

__all__ = ["claims"]
