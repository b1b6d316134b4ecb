"""The functions of SCIP's C library that compiled code calls.

They are linked by name, not by address, so that numba can keep the compiled code on disk.
Pointers travel as integers.
"""

import ctypes
import functools
from pathlib import Path
from typing import Any

import llvmlite.binding  # type: ignore[import-untyped]
import pyscipopt
from numba import types
from numba.extending import intrinsic

OKAY, BASIC, DOWN, UP = 1, 1, 0, 1

_SYMBOLS: list[str] = []
_ADDRESS, _INT, _REAL = types.intp, types.intc, types.float64


def _declare(name: str, signature: Any) -> Any:
    _SYMBOLS.append(name)
    return types.ExternalFunction(name, signature)


get_candidates = _declare("SCIPgetLPBranchCands", _INT(*[_ADDRESS] * 7))
branch_on = _declare("SCIPbranchVar", _INT(*[_ADDRESS] * 5))
count_lp_rows = _declare("SCIPgetNLPRows", _INT(_ADDRESS))
pseudocost = _declare("SCIPgetVarPseudocostVal", _REAL(_ADDRESS, _ADDRESS, _REAL))
pseudocost_count = _declare("SCIPgetVarPseudocostCount", _REAL(_ADDRESS, _ADDRESS, _INT))
inferences = _declare("SCIPgetVarAvgInferences", _REAL(_ADDRESS, _ADDRESS, _INT))
cutoffs = _declare("SCIPgetVarAvgCutoffs", _REAL(_ADDRESS, _ADDRESS, _INT))
conflict_score = _declare("SCIPgetVarConflictScore", _REAL(_ADDRESS, _ADDRESS))
column_of = _declare("SCIPvarGetCol", _ADDRESS(_ADDRESS))
column_cost = _declare("SCIPcolGetObj", _REAL(_ADDRESS))
column_length = _declare("SCIPcolGetNLPNonz", _INT(_ADDRESS))
column_rows = _declare("SCIPcolGetRows", _ADDRESS(_ADDRESS))
column_values = _declare("SCIPcolGetVals", _ADDRESS(_ADDRESS))
row_position = _declare("SCIProwGetLPPos", _INT(_ADDRESS))
row_status = _declare("SCIProwGetBasisStatus", _INT(_ADDRESS))
row_dual = _declare("SCIProwGetDualsol", _REAL(_ADDRESS))
row_length = _declare("SCIProwGetNLPNonz", _INT(_ADDRESS))


def _array_reader(item: Any) -> Any:
    def read(typing_context: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            start = builder.inttoptr(arguments[0], context.get_value_type(item).as_pointer())
            return builder.load(builder.gep(start, [arguments[1]]))

        return item(_ADDRESS, types.intp), generate

    return intrinsic(read)


# Each takes the address of a C array and an index.
address_at, real_at = _array_reader(_ADDRESS), _array_reader(_REAL)


@functools.cache
def link() -> str | None:
    """Make the functions known to compiled code. Return the name of one that is missing, if any."""
    libraries = [ctypes.CDLL(str(path)) for path in _library_paths()]
    for name in _SYMBOLS:
        found = [getattr(library, name) for library in libraries if hasattr(library, name)]
        if not found:
            return name
        llvmlite.binding.add_symbol(name, ctypes.cast(found[0], ctypes.c_void_p).value)
    return None


def address_of(model: pyscipopt.Model) -> int:
    """Return a model's `SCIP*`."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    unwrap = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(unwrap(model.to_ptr(False), b"scip"))


def _library_paths() -> list[Path]:
    # A lookup in the extension module reaches the very libscip that it has loaded, wherever that
    # lies. Windows does not search so, and needs the wheel's own copy.
    extension = Path(pyscipopt.scip.__file__)
    return [extension, *extension.parent.with_name("pyscipopt.libs").glob("libscip*.dll")]
