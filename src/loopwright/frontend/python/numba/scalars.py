"""Arithmetic on numbers, with the types that Numba gives it. None is weak or has two types."""

from dataclasses import replace
from functools import reduce

import numpy as np

from loopwright.frontend.python.faults import SourceOverflowError
from loopwright.frontend.python.numba.conversions import unified
from loopwright.frontend.python.numba.overloads import scalar_overload, ufunc_overload
from loopwright.frontend.python.scalars import (
    COMPARISONS,
    call,
    limits,
    merge,
    operate,
    recast,
    ufunc,
    wrapped,
)
from loopwright.frontend.python.values import Either, List, Number, Scalar, Value, leaves
from loopwright.ir.expr import Const, Expr
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.types import DType, bool_, c128, f64, i64, u64

# A constant power up to this is written out as products.
_LARGEST_EXPONENT = 16


def as_type(number: Number, dtype: DType) -> Scalar:
    """`number` converted as by C, so integers wrap."""
    if isinstance(number, Scalar) and number.dtype == dtype and not number.weak:
        return number
    return Scalar(merge(number, lambda case: wrapped(case, dtype)))


def typed_number(number: Number) -> Scalar:
    match number:
        case Scalar(Const(int(value)), weak) if weak and not limits(i64)[0] <= value < 2**63:
            if not 0 <= value < 2**64:
                raise SourceOverflowError(f"the integer {value} does not fit in 64 bits")
            return as_type(number, u64)
        case Scalar():
            return replace(number, weak=False) if number.weak else number
    return as_type(number, unified(case.dtype for case in leaves(number)))


def typed(value: Value) -> Value:
    """`value` as Numba holds it. The numbers of a list share one type."""
    if isinstance(value, Scalar | Either):
        return typed_number(value)
    if not isinstance(value, tuple):
        return value
    parts = [*map(typed, value)]
    numbers = [part for part in parts if isinstance(part, Scalar)]
    if isinstance(value, List) and numbers and numbers == parts:
        dtype = unified(number.dtype for number in numbers)
        return List(as_type(number, dtype) for number in numbers)
    return type(value)(parts)


def holding(number: Scalar, dtype: DType) -> Scalar:
    """An int64 as another type that it fits. It keeps its value too, and so stays affine."""
    return Scalar(wrapped(number, dtype), copies=(number.expr,), fits=frozenset((i64,)))


def truncated(bound: Value) -> Value:
    """A bound of a slice or a range may be a float."""
    return as_type(bound, i64) if isinstance(bound, Scalar) and bound.dtype.is_float else bound


def python_type(dtype: DType) -> DType:
    """What a number comes out of Numba as: an `int`, a `float`, a `complex` or a `bool`."""
    return {"bool": bool_, "float": f64, "complex": c128}.get(dtype.kind, i64)


def numba_operate(op: str, *scalars: Scalar) -> Scalar:
    """A Python operator, or `abs`."""
    operands, result = scalar_overload(op, *(each.dtype for each in scalars))
    if op == "pow":
        return power(as_type(scalars[0], result), as_type(scalars[1], operands[1]))
    if op in COMPARISONS and _compare_exactly(scalars, operands[0]):
        return typed_number(operate(op, *scalars))
    if op in ("neg", "invert") and operands[0] != bool_:
        # It widens afterwards, so `~` of a uint8 stays below 256.
        return as_type(operate(op, as_type(scalars[0], operands[0])), result)
    dtype = operands[0] if op in (*COMPARISONS, "abs") else result
    given = [as_type(each, dtype) for each in scalars]
    if dtype == c128 and op != "pos":
        given = [replace(each, weak=True) for each in given]  # it follows CPython's formulas
    return given[0] if op == "pos" else typed_number(operate(op, *given))


def _compare_exactly(scalars: tuple[Scalar, ...], dtype: DType) -> bool:
    """A uint64 and a signed integer are compared as doubles, which a short constant cannot show."""
    constants = (each.expr.value for each in scalars if isinstance(each.expr, Const))
    is_exact = dtype.is_integer or any(abs(each) < 2**53 for each in constants)
    return is_exact and all(each.dtype.is_integer for each in scalars)


def power(base: Scalar, exponent: Scalar) -> Scalar:
    """In the type of the base. A whole exponent multiplies, where CPython would call `pow`."""
    dtype, x = base.dtype, base.expr
    y = wrapped(exponent, dtype)
    constant = y.value if isinstance(y, Const) else None
    if dtype.is_complex and constant == 2:
        return numba_operate("mul", base, base)
    if dtype.is_complex:
        return typed_number(ufunc("pow", base, Scalar(y)))
    if constant == 2:
        return Scalar(call("square", x))
    if dtype.is_integer or exponent.dtype.is_float:
        # LLVM takes the root too.
        return Scalar(
            call("sqrt", call("lw.radicand", x)) if constant == 0.5 else call("pow", x, y)
        )
    if constant is None or abs(constant) > _LARGEST_EXPONENT:
        return Scalar(call("numba.whole_pow", x, y))
    product = _by_squaring(x, abs(int(constant)))
    return Scalar(call("div", Const(1, dtype), product) if constant < 0 else product)


def _by_squaring(base: Expr, count: int) -> Expr:
    factors = []
    for bit in range(count.bit_length()):
        factors += [base] * (count >> bit & 1)
        base = call("square", base)
    return reduce(lambda x, y: call("mul", x, y), factors or [Const(1, base.dtype)])


def ufunc_of(op: str) -> np.ufunc:
    if op == "pos":
        return np.positive
    return next(each for each in INTRINSICS[op].python if isinstance(each, np.ufunc))


def numba_ufunc(op: str, *scalars: Scalar) -> Scalar:
    """NumPy's function for the intrinsic `op`."""
    operands, result = ufunc_overload(ufunc_of(op), *(each.dtype for each in scalars))
    given = [*map(as_type, scalars, operands)]
    if operands[0].is_complex and op in ("mul", "div", "abs"):
        return numba_operate(op, *given)
    return power(*given) if op == "pow" else as_type(ufunc(op, *given), result)


def numba_math(op: str, *scalars: Scalar) -> Scalar:
    """A function of the `math` module, which keeps a float32."""
    family = "pow" if op == "float_power" else "unary" if len(scalars) == 1 else "binary"
    operands, dtype = scalar_overload(f"math.{family}", *(each.dtype for each in scalars))
    if family == "pow":
        return power(*map(as_type, scalars, operands))
    return Scalar(call(op, *(recast(each.expr, dtype) for each in scalars)))
