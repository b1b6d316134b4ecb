"""difa's claims."""

from .declarations import claims

__all__ = ["claims"]
