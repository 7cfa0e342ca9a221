"""What "fast" makes of a power with a constant exponent: products and a square root.

    x ** 6  ->  whole_pow(x, 6)            x ** -1.5  ->  half_pow(1 / radicand(x), 1)

The reciprocal comes first, so that no product overflows or underflows unless the power does.
"""

from typing import Any

import numpy as np

from loopwright.ir.expr import Call, Cast, Const, Expr
from loopwright.ir.intrinsics.registry import INTRINSICS, Formula, Intrinsic, register

# The rounding error grows in proportion to the exponent.
_LARGEST_EXPONENT = 16
_BITS = (16, 8, 4, 2, 1)


def cheap_power(expr: Expr) -> Expr:
    """`expr` without a call of `pow`, if it is a power that needs none."""
    if not (isinstance(expr, Call) and expr.op in ("pow", "float_power") and expr.dtype.is_float):
        return expr
    base, dtype, exponent = expr.args[0], expr.dtype, constant(expr.args[1])
    if exponent is None or not abs(exponent) <= _LARGEST_EXPONENT or 2 * exponent % 1:
        return expr
    count, half = divmod(abs(exponent), 1)
    one = Const(1, dtype)
    if half:
        base = Call("lw.radicand", (base,), dtype)
    if exponent == -0.5:
        # The reciprocal of a subnormal number may overflow, and that of its root cannot.
        return Call("div", (one, Call("sqrt", (base,), dtype)), dtype)
    if exponent < 0:
        base = Call("div", (one, base), dtype)
    return Call("lw.half_pow" if half else "lw.whole_pow", (base, Const(count, dtype)), dtype)


def constant(expr: Expr) -> Any:
    """The value of a literal such as `-3.0 / 2`, or None."""
    match expr:
        case Const(value, dtype):
            return dtype(value)
        case Cast(inner, dtype) if dtype.is_float and not inner.dtype.is_complex:
            return None if (value := constant(inner)) is None else dtype(value)
        case Call("neg" | "add" | "sub" | "mul" | "div" as op, args):
            values = [constant(each) for each in args]
            return None if any(each is None for each in values) else INTRINSICS[op](*values)
    return None


def _whole_power(x: Any, y: Any) -> Any:
    power = type(x)(1)
    for bit in _BITS:
        power = power * power
        if y >= bit:
            power, y = power * x, y - bit
    return power


def _radicand(x: Any) -> Any:
    """`pow` ignores the sign of a zero or an infinity, and `sqrt` does not."""
    return abs(x) if x in (0, -np.inf) else x


_STEPS = (row for n in _BITS for row in ("power *= power;", f"if (y >= {n}) power *= x, y -= {n};"))
_WHOLE = Formula("power", ("$T power = 1;", *_STEPS), folds=True)
_HALF = Formula("@sqrt(x) * @{lw.whole_pow}(x, y)", folds=True)
_RADICAND = Formula("((x == 0) | (x == -__builtin_inff())) ? @fabs(x) : x")

register(Intrinsic("lw.whole_pow", 2, {"float": _WHOLE}, _whole_power))
register(
    Intrinsic("lw.half_pow", 2, {"float": _HALF}, lambda x, y: np.sqrt(x) * _whole_power(x, y))
)
register(Intrinsic("lw.radicand", 1, {"float": _RADICAND}, _radicand))
