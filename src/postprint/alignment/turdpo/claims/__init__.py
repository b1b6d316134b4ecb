"""turdpo's claims."""

from postprint.alignment.turdpo.claims.declarations import claims

__all__ = ["claims"]
