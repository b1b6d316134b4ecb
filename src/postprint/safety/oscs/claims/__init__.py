"""oscs's claims."""

from postprint.safety.oscs.claims.declarations import claims

__all__ = ["claims"]
