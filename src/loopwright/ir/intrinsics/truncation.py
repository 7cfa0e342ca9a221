"""A real as an i64, by the one scalar instruction that x86-64 has for it."""

from typing import Any

import numpy as np

from loopwright.ir.expr import Call, Expr
from loopwright.ir.intrinsics.registry import Formula, Intrinsic, register
from loopwright.ir.types import i64

# Out of range, C's conversion is undefined. This gives what NumPy does on x86-64.
TRUNCATED = "@fabs(x) < 0x1p63f ? (long long)x : -0x7fffffffffffffff - 1"
_FORM = Formula(
    "whole",
    (
        "long long whole;",
        "#if defined(__x86_64__) && defined(__AVX__)",
        'if (sizeof x == 8) __asm__("vcvttsd2si %1, %0" : "=r"(whole) : "x"(x));',
        'else __asm__("vcvttss2si %1, %0" : "=r"(whole) : "x"(x));',
        "#else",
        f"whole = {TRUNCATED};",
        "#endif",
    ),
)


def _truncated(x: Any) -> Any:
    return np.int64(int(x) if abs(x) < 2.0**63 else -(2**63))


register(Intrinsic("lw.truncated", 1, {"float": _FORM}, _truncated, i64))


def truncated(real: Expr) -> Expr:
    return Call("lw.truncated", (real,), i64)
