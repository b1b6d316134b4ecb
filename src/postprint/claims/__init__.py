"""Declare what a method claims, and measure it on this machine. See docs/claims.md.

A method's `claims` module has `claims = ClaimSet()`. Each claim is a function that takes a
`Run` and returns a `Measurement`. `postprint check` does the rest.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
