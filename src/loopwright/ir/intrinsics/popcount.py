"""The number of bits that are set in an integer, as its type stores it."""

from typing import Any

from loopwright.ir.expr import Call, Expr
from loopwright.ir.intrinsics.registry import Formula, Intrinsic, register

# The shift drops the bits that widening gives a negative number.
_FORM = Formula("__builtin_popcountll((unsigned long long)x << (64 - $bits))")


def _count(x: Any) -> Any:
    return type(x)((int(x) % (1 << 8 * x.itemsize)).bit_count())


register(Intrinsic("lw.popcount", 1, {"int": _FORM, "uint": _FORM}, _count))


def popcount(number: Expr) -> Expr:
    return Call("lw.popcount", (number,), number.dtype)
