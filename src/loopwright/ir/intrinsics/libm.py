"""The system's C libraries, called from Python on NumPy scalars.

NumPy has its own vectorised functions, which round differently from those that compiled code calls.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np


# Calling conventions treat a complex number like the struct of its parts.
class _Floats(ctypes.Structure):
    _fields_ = (("real", ctypes.c_float), ("imag", ctypes.c_float))


class _Doubles(ctypes.Structure):
    _fields_ = (("real", ctypes.c_double), ("imag", ctypes.c_double))


_C_TYPES: dict[type, Any] = {
    np.float32: ctypes.c_float,
    np.float64: ctypes.c_double,
    np.complex64: _Floats,
    np.complex128: _Doubles,
}


@functools.cache
def _function(library: str, name: str, result: type, *operands: type) -> Callable[..., Any]:
    import ctypes.util

    prototype = ctypes.CFUNCTYPE(*(_C_TYPES[each] for each in (result, *operands)))
    # Under conda, looking for libgcc finds a linker script.
    path = "libgcc_s.so.1" if library == "gcc_s" else ctypes.util.find_library(library)
    return prototype((name, ctypes.CDLL(path)))


def call_libm(name: str, *operands: Any) -> Any:
    """The function with that name for doubles, on operands of one type, which the result has."""
    scalar: Any = type(operands[0])
    name += "f" * (scalar in (np.float32, np.complex64))
    function = _function("m", name, scalar, *[scalar] * len(operands))
    if issubclass(scalar, np.floating):
        return scalar(function(*map(float, operands)))
    result = function(*(_C_TYPES[scalar](each.real, each.imag) for each in operands))
    return scalar(complex(result.real, result.imag))


def call_libgcc(operation: str, x: Any, y: Any) -> Any:
    """The routine that gcc and clang call to `mul` or `div` complex numbers."""
    scalar: Any = type(x)
    name = f"__{operation}{'s' if scalar is np.complex64 else 'd'}c3"
    function = _function("gcc_s", name, scalar, *[x.real.dtype.type] * 4)
    result = function(x.real, x.imag, y.real, y.imag)
    return scalar(complex(result.real, result.imag))
