"""How numba is used throughout: serial, cached on disk, and with the GIL released."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile a function at its first call. Arithmetic is NumPy's: 1 / 0 gives inf."""
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def vectorized_kernel(function: _Function) -> _Function:
    """Like `kernel`, but sums may be reordered, so the last digits vary between processors.

    This is the part of `fastmath` that lets loops use vector instructions. NaN and inf survive.
    """
    liberties = {"reassoc", "contract", "nsz"}
    jit = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=liberties)
    return cast(_Function, jit(function))


def inlined(function: _Function) -> _Function:
    """Compile a helper of a kernel in the same file. It may not create or return arrays.

    Such a helper needs no reference counts on its arguments, and those atomic operations can
    cost more than its work.
    """
    options = {"forceinline": True, "error_model": "numpy", "_nrt": False}
    numba.extending.register_jitable(**options)(function)
    return function
