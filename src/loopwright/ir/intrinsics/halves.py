"""Between i64 and reals, in ways that have vectors where, as with AVX2, no instruction does it.

Each half of the integer is the fraction of a double.
"""

import numpy as np

from loopwright.ir.expr import Call, Expr, cast
from loopwright.ir.intrinsics.registry import INTRINSICS, Formula, Intrinsic, register
from loopwright.ir.intrinsics.truncation import TRUNCATED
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
_INTEGER = Formula(
    "whole",
    (
        _LACKS_IT,
        "double real = __builtin_trunc(x), upper = __builtin_floor(real * 0x1p-32);",
        "double lower = real - upper * 0x1p32 + 0x1p52;",
        "unsigned long long high, low, fits = -(long long)(__builtin_fabs(real) < 0x1p63);",
        "upper += 0x1.8p52;",
        "__builtin_memcpy(&high, &upper, 8);",
        "__builtin_memcpy(&low, &lower, 8);",
        "long long whole = ((high << 32 | (low & 0xffffffff)) & fits) | (~fits & 1ull << 63);",
        "#else",
        f"long long whole = {TRUNCATED};",
        "#endif",
    ),
)
_WHOLE = Formula(
    "@fabs(x) < 0x1p63f ? whole : -0x1p63f", ("$T whole = @fabs(x) < 1 ? 0 : @trunc(x);",)
)

register(Intrinsic("lw.as_integer", 1, {"float": _INTEGER}, INTRINSICS["lw.truncated"], i64))
register(
    Intrinsic("lw.whole", 1, {"float": _WHOLE}, lambda x: type(x)(INTRINSICS["lw.truncated"](x)))
)
register(Intrinsic("lw.as_double", 1, {"int": _DOUBLE}, np.float64, f64, only=i64))
register(Intrinsic("lw.as_single", 1, {"int": _SINGLE}, np.float32, f32, only=i64))
_OPAQUE = Formula("x", ('__asm__("" : "+r"(x));',))
register(Intrinsic("lw.opaque", 1, {"int": _OPAQUE, "uint": _OPAQUE}, lambda x: x))


def opaque(integer: Expr) -> Expr:
    """The same, but no compiler knows its value."""
    return Call("lw.opaque", (integer,), integer.dtype)


def as_integer(real: Expr) -> Expr:
    return Call("lw.as_integer", (real,), i64)


def as_real(integer: Expr, dtype: DType) -> Expr:
    """With the bits of a cast to that type, whose parts are f32 or f64."""
    match integer:
        case Call("lw.as_integer", (real,)):
            return cast(Call("lw.whole", (real,), real.dtype), dtype)
    op = "lw.as_double" if dtype.real == f64 else "lw.as_single"
    return cast(Call(op, (integer,), dtype.real), dtype)
