"""anchor's claims."""

from postprint.safety.anchor.claims.declarations import claims

__all__ = ["claims"]
