"""An i64 as a real, in a way that has vectors where, as with AVX2, no instruction does it.

Each half becomes the fraction of a double. Their sum, less what those began with, rounds once.
"""

import numpy as np

from loopwright.ir.expr import Call, Expr, cast
from loopwright.ir.intrinsics.registry import Formula, Intrinsic, register
from loopwright.ir.types import DType, f32, f64, i64

_LACKS_IT = "#if defined(__AVX2__) && !defined(__AVX512DQ__)"
_DOUBLE = Formula(
    "real",
    (
        _LACKS_IT,
        "$U high = ($U)x >> 32 ^ 0x4530000080000000, low = (x & 0xffffffff) | 0x4330000000000000;",
        "double real, rest, sign;",
        "__builtin_memcpy(&real, &high, 8);",
        "__builtin_memcpy(&rest, &low, 8);",
        "__builtin_memcpy(&sign, &x, 8);",
        # Rounded downwards, a sum of zero would be negative.
        "real = __builtin_copysign(real - 0x1.00000801p84 + rest, sign);",
        "#else",
        "double real = x;",
        "#endif",
    ),
)
# What a double has no room for goes into one bit, so that the second rounding is the only one.
_SINGLE = Formula(
    "(float)@{lw.as_double}(x)",
    (
        "$U lost = ($U)x + (1ull << 53) > 1ull << 54 ? 0x7ff : 0;",
        "x = (x | ((x & lost) + lost)) & ~lost;",
    ),
)

register(Intrinsic("lw.as_double", 1, {"int": _DOUBLE}, np.float64, f64, only=i64))
register(Intrinsic("lw.as_single", 1, {"int": _SINGLE}, np.float32, f32, only=i64))
_OPAQUE = Formula("x", ('__asm__("" : "+r"(x));',))
register(Intrinsic("lw.opaque", 1, {"int": _OPAQUE}, lambda x: x, only=i64))


def opaque(integer: Expr) -> Expr:
    """The same, but no compiler knows its value."""
    return Call("lw.opaque", (integer,), i64)


def as_real(integer: Expr, dtype: DType) -> Expr:
    """With the bits of a cast to that type, whose parts are f32 or f64."""
    op = "lw.as_double" if dtype.real == f64 else "lw.as_single"
    return cast(Call(op, (integer,), dtype.real), dtype)
