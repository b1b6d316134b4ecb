"""tpop's claims."""

from postprint.alignment.tpop.claims.declarations import claims

__all__ = ["claims"]
