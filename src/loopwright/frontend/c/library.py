"""The functions of C's library, and the compiler's, that are known to have no side effects."""

import math
from collections.abc import Callable

from loopwright.frontend.c.operators import Integers, call, convert
from loopwright.ir.complex import from_parts
from loopwright.ir.expr import Const, Expr, Select
from loopwright.ir.intrinsics import for_c_name
from loopwright.ir.types import DType, f32, f64, i32, i64

# What <math.h> makes of `INFINITY`, `HUGE_VAL` and `NAN`. Their arguments do not matter.
CONSTANTS = {
    f"__builtin_{name}{suffix}": Const(value, dtype)
    for name, value in (("inf", math.inf), ("huge_val", math.inf), ("nan", math.nan))
    for suffix, dtype in (("", f64), ("f", f32))
}
_ABSOLUTE = {"abs": "int", "labs": "long", "llabs": "long long"}


def function(name: str, arity: int, integer: Integers) -> Callable[..., Expr] | None:
    """What makes a call's value from its arguments, if the function is known."""
    if (name, arity) == ("__builtin_expect", 2):
        return lambda value, _: convert(value, i64)
    if (name, arity) == ("__builtin_complex", 2):
        return _from_parts
    name = name.removeprefix("__builtin_")
    if (found := for_c_name(name)) and found[0].arity == arity:
        return _taking(found[1], found[0].name)
    if arity != 1:
        return None
    if name in _ABSOLUTE:
        return _taking(integer(_ABSOLUTE[name], False), "abs")
    if name in ("isnan", "isfinite"):
        return _taking(f64, name)
    if name == "isinf_sign":
        return _infinite_sign
    if name.removesuffix("f") in ("lround", "llround", "lrint", "llrint"):
        rounded = function(name.lstrip("l"), 1, integer)
        return None if rounded is None else lambda value: convert(rounded(value), i64)
    return None


def is_pure(name: str) -> bool:
    """Whether the function is known, with some number of arguments."""
    return name in CONSTANTS or any(function(name, n, lambda *_: i32) for n in (1, 2, 3))


def _taking(dtype: DType, op: str) -> Callable[..., Expr]:
    return lambda *values: call(op, *(convert(each, dtype) for each in values))


def _from_parts(real: Expr, imag: Expr) -> Expr:
    """What `CMPLX` and an imaginary constant come to."""
    dtype = f32 if real.dtype == imag.dtype == f32 else f64
    return from_parts(convert(real, dtype), convert(imag, dtype))


def _infinite_sign(value: Expr) -> Expr:
    value = convert(value, f64)
    sign = Select(call("lt", value, Const(0, f64)), Const(-1, i32), Const(1, i32))
    return Select(call("isinf", value), sign, Const(0, i32))
