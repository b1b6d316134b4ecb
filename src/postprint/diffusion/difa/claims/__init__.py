"""difa's claims."""

from postprint.diffusion.difa.claims.declarations import claims

__all__ = ["claims"]
