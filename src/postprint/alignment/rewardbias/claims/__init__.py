"""rewardbias's claims."""

from postprint.alignment.rewardbias.claims.declarations import claims

__all__ = ["claims"]
