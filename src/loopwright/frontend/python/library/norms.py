"""`np.linalg.norm`, of any order along one axis, and else Frobenius's."""

import math
from functools import partial, reduce

import numpy as np

from loopwright.frontend.python.arrays import as_tensor, elementwise, type_of
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.library.complex_numbers import squared_modulus
from loopwright.frontend.python.library.folds import fold
from loopwright.frontend.python.library.reductions import total, with_axes
from loopwright.frontend.python.library.registry import NO, axes_of, lowers
from loopwright.frontend.python.nests import variable
from loopwright.frontend.python.scalars import call, convert, recast, ufunc
from loopwright.frontend.python.values import NONE, Scalar, Static, Tensor, Value, as_number
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import Const, Expr, logical_and, logical_not
from loopwright.ir.intrinsics.powers import constant
from loopwright.ir.types import f64

# These need no power.
_SPECIAL = 1, 2, math.inf


@lowers(np.linalg.norm)
def _norm(
    b: Builder, x: Value, ord: Value = NONE, axis: Value = NONE, keepdims: Value = NO
) -> Value:
    own = type_of(x)
    values = as_tensor(b, x, None if own and own.is_inexact else f64)
    count = len(axes_of(b, axis, values.ndim))
    if ord == NONE or (isinstance(ord, Static) and ord.value == "fro" and count == 2):
        return _of_order(b, values, 2, axis, keepdims)
    if count != 1 or isinstance(ord, Static):
        raise SourceError(f"{b.subject} is only supported with a number for `ord`, along one axis")
    order = convert(as_number(ord), f64)
    if (known := constant(order)) in _SPECIAL:
        return _of_order(b, values, known, axis, keepdims)
    order = b.remember(order)
    with b.only_if(logical_not(call("gt", order, Const(0, f64)))):
        b.fail(Unfit, "{} has an order that is not positive")
    if known is not None:
        return _by_powers(b, values, order, axis, keepdims)
    if values.ndim != 1 or keepdims != NO:
        raise SourceError(f"{b.subject} needs a constant `ord`, unless it gives one number")
    return _of_any_order(b, values, order)


def _of_any_order(b: Builder, vector: Tensor, order: Expr) -> Value:
    result = variable(b, "norm", Const(0, vector.dtype.real))
    tests = [call("eq", order, Const(each, f64)) for each in _SPECIAL]
    for each, test in zip(_SPECIAL, tests, strict=True):
        with b.only_if(test):
            b.assign(result, as_tensor(b, _of_order(b, vector, each, NONE, NO)).element)
    with b.only_if(reduce(logical_and, map(logical_not, tests))):
        b.assign(result, as_tensor(b, _by_powers(b, vector, order, NONE, NO)).element)
    return Scalar(result)


def _of_order(b: Builder, values: Tensor, order: float, axis: Value, keepdims: Value) -> Value:
    if order == 2:
        squares = total(b, elementwise(b, squared_modulus, values), axis, keepdims=keepdims)
        return elementwise(b, partial(ufunc, "sqrt"), squares)
    sizes = as_tensor(b, elementwise(b, partial(ufunc, "abs"), values))
    if order == 1:
        return total(b, sizes, axis, keepdims=keepdims)
    over, zero = axes_of(b, axis, values.ndim), Const(0, sizes.dtype)
    largest = with_axes(b, sizes, fold(b, "maximum", sizes, over, "maximum"), over, keepdims)
    return elementwise(b, partial(ufunc, "maximum"), largest, Scalar(zero))


def _by_powers(b: Builder, values: Tensor, order: Expr, axis: Value, keepdims: Value) -> Value:
    exponent = Scalar(recast(order, values.dtype.real))
    powers = elementwise(
        b, partial(ufunc, "pow"), elementwise(b, partial(ufunc, "abs"), values), exponent
    )
    root = ufunc("div", Scalar(Const(1, exponent.dtype)), exponent)
    return elementwise(b, partial(ufunc, "pow"), total(b, powers, axis, keepdims=keepdims), root)
