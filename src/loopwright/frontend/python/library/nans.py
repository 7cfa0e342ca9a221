"""Reductions that leave NaNs out."""

import math
from functools import partial

import numpy as np

from loopwright.frontend.python.arrays import as_tensor, as_value, elementwise, type_of
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.library.complex_numbers import squared_modulus
from loopwright.frontend.python.library.reductions import count_nonzero, reduced_by, total
from loopwright.frontend.python.library.registry import NO, YES, ZERO, lowers, numpy_call
from loopwright.frontend.python.scalars import convert, recast, select, truth, ufunc
from loopwright.frontend.python.values import NONE, Masked, Number, Scalar, Value
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, logical_not
from loopwright.ir.types import c128, f32, f64


def _array(b: Builder, a: Value) -> Value:
    return a if isinstance(a, Masked) else as_tensor(b, a)


def _may_have_nans(a: Value) -> bool:
    return (dtype := type_of(a)) is not None and dtype.is_inexact


def _where_present(b: Builder, a: Value, value: Value, otherwise: float) -> Value:
    """`value`, but `otherwise` where `a` is a NaN."""

    def chosen(x: Scalar, y: Scalar) -> Scalar:
        return Scalar(select(truth(ufunc("isnan", x)), Const(otherwise, y.dtype), y.expr))

    return elementwise(b, chosen, a, value)


def _count(b: Builder, a: Value, axis: Value, keepdims: Value) -> Value:
    present = elementwise(b, lambda x: Scalar(logical_not(truth(ufunc("isnan", x)))), a)
    return count_nonzero(b, present, axis, keepdims=keepdims)


def _neutralised(
    plain: object, neutral: float, b: Builder, a: Value, *rest: Value, **named: Value
) -> Value:
    a = _array(b, a)
    a = _where_present(b, a, a, neutral) if _may_have_nans(a) else a
    return numpy_call(b, plain, a, *rest, **named)


lowers(np.nansum)(partial(_neutralised, np.sum, 0.0))
lowers(np.nanprod)(partial(_neutralised, np.prod, 1.0))
lowers(np.nancumsum)(partial(_neutralised, np.cumsum, 0.0))
lowers(np.nancumprod)(partial(_neutralised, np.cumprod, 1.0))


def _extreme(
    op: str, plain: object, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = NO
) -> Value:
    """No NaN wins under `op`, which is Python's `min` or `max`."""
    if not _may_have_nans(a := as_tensor(b, a)):
        return numpy_call(b, plain, a, axis, keepdims=keepdims)
    if a.dtype.is_complex:
        raise SourceError(f"{b.subject} is only supported for real values")
    wide = as_tensor(b, a, f32 if a.dtype.bits < 32 else a.dtype)
    found = as_tensor(b, reduced_by(op, b, wide, axis, keepdims=keepdims), a.dtype)
    return elementwise(b, _nan_unless, as_value(found), _count(b, a, axis, keepdims))


def _place_of_extreme(
    plain: object, worst: float, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = NO
) -> Value:
    a = as_tensor(b, a)
    found = _neutralised(plain, worst, b, a, axis, keepdims=keepdims)
    if _may_have_nans(a):
        has_numbers = as_tensor(b, numpy_call(b, np.all, _count(b, a, axis, keepdims)))
        with b.only_if(logical_not(has_numbers.element)):
            b.fail(ValueError, "{} has only NaNs to choose from")
    return found


lowers(np.nanmin)(partial(_extreme, "min", np.min))
lowers(np.nanmax)(partial(_extreme, "max", np.max))
lowers(np.nanargmin)(partial(_place_of_extreme, np.argmin, math.inf))
lowers(np.nanargmax)(partial(_place_of_extreme, np.argmax, -math.inf))


def _nan_unless(value: Scalar, count: Number) -> Scalar:
    return Scalar(select(truth(ufunc("gt", count, ZERO)), value.expr, Const(math.nan, value.dtype)))


def _divided(sums: Scalar, count: Number) -> Scalar:
    wide = c128 if sums.dtype.is_complex else f64
    quotient = ufunc("div", Scalar(recast(sums.expr, wide)), Scalar(convert(count, wide)))
    return Scalar(recast(convert(quotient, wide), sums.dtype))


@lowers(np.nanmean)
def _nanmean(b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = NO) -> Value:
    if not _may_have_nans(a := _array(b, a)):
        return numpy_call(b, np.mean, a, axis, keepdims=keepdims)
    sums = total(b, _where_present(b, a, a, 0.0), axis, keepdims=keepdims)
    return elementwise(b, _divided, sums, _count(b, a, axis, keepdims))


@lowers(np.nanvar)
def _nanvar(
    b: Builder, a: Value, axis: Value = NONE, *, ddof: Value = ZERO, keepdims: Value = NO
) -> Value:
    if not _may_have_nans(a := as_tensor(b, a)):
        return numpy_call(b, np.var, a, axis, ddof=ddof, keepdims=keepdims)
    centre = _nanmean(b, a, axis, keepdims=YES)
    squares = elementwise(b, lambda x, m: squared_modulus(ufunc("sub", x, m)), a, centre)
    sums = total(b, _where_present(b, a, squares, 0.0), axis, keepdims=keepdims)
    freedom = elementwise(b, partial(ufunc, "sub"), _count(b, a, axis, keepdims), ddof)
    return elementwise(b, lambda s, n: _nan_unless(_divided(s, n), n), sums, freedom)


@lowers(np.nanstd)
def _nanstd(
    b: Builder, a: Value, axis: Value = NONE, *, ddof: Value = ZERO, keepdims: Value = NO
) -> Value:
    variance = _nanvar(b, a, axis, ddof=ddof, keepdims=keepdims)
    return elementwise(b, partial(ufunc, "sqrt"), variance)
