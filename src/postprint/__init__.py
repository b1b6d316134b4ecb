"""ICML 2026 papers as tools. Each method is a package, such as `postprint.optimization.flownet`."""

from postprint.core.errors import InputError, PostprintError, PostprintWarning, UnavailableError

__version__ = "0.1.0"

__all__ = ["InputError", "PostprintError", "PostprintWarning", "UnavailableError", "__version__"]
