"""oscs's claims."""

from . import rate, real_traffic, service  # noqa: F401  each adds its claims to the one set
from .declarations import claims

__all__ = ["claims"]
