"""sharpq's claims."""

from postprint.compression.sharpq.claims.declarations import claims

__all__ = ["claims"]
