"""How numba is used throughout: serial, cached on disk, and with the GIL released."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from postprint.core.cache import cache_folder

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Nothing calls a kernel from C, and that entry takes a quarter of the time to compile.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compile a function at its first call. Arithmetic is NumPy's: 1 / 0 gives inf."""
    return _compile(function)


def vectorized_kernel(function: _Function) -> _Function:
    """Like `kernel`, but sums may be reordered, so the last digits vary between processors.

    This is the part of `fastmath` that lets loops use vector instructions. NaN and inf survive.
    """
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def inlined(function: _Function) -> _Function:
    """Compile a helper of a kernel in the same file. It may not create or return arrays.

    Such a helper needs no reference counts on its arguments, and those atomic operations can
    cost more than its work.
    """
    numba.extending.register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)
    return function


def _compile(function: _Function, **options: Any) -> _Function:
    """Keep the machine code where numba would, or else in our cache, or else not at all."""
    jit = functools.partial(numba.njit, function, nogil=True, **_OPTIONS, **options)
    with contextlib.suppress(RuntimeError):  # neither the package nor the home can be written
        return cast(_Function, jit(cache=True))
    config: Any = numba.config
    before = config.CACHE_DIR
    try:
        config.CACHE_DIR = str(cache_folder("numba"))  # read once, as the function is decorated
        return cast(_Function, jit(cache=True))
    except (RuntimeError, OSError):
        return cast(_Function, jit())
    finally:
        config.CACHE_DIR = before
