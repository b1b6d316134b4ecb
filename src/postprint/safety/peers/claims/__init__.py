"""peers' claims."""

from postprint.safety.peers.claims.declarations import claims

__all__ = ["claims"]
