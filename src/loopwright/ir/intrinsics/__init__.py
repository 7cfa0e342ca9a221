"""The one registry of operators and functions, for front ends, the interpreter and the C printer.

No built-in entry raises or is undefined: division by zero, oversize shifts and domain errors give
NumPy's values. None takes f8 or f16, whose arithmetic front ends do in f32.
"""

from loopwright.ir.intrinsics import (
    complex_numpy,
    complex_python,
    exponential,
    fast,
    halves,
    numba,
    pick,
    popcount,
    real,
    truncation,
    undefined,
)
from loopwright.ir.intrinsics.registry import (
    INTRINSIC_CALL,
    INTRINSICS,
    LIBM_CALL,
    OWN,
    Formula,
    Intrinsic,
    Library,
    Operator,
    for_c_name,
    for_callable,
    intrinsic,
    register,
)

# Importing a module registers its entries.
__all__ = [
    "INTRINSICS",
    "INTRINSIC_CALL",
    "LIBM_CALL",
    "OWN",
    "Formula",
    "Intrinsic",
    "Library",
    "Operator",
    "complex_numpy",
    "complex_python",
    "exponential",
    "fast",
    "for_c_name",
    "for_callable",
    "halves",
    "intrinsic",
    "numba",
    "pick",
    "popcount",
    "real",
    "register",
    "truncation",
    "undefined",
]
