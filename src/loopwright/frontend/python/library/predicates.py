"""Whether numbers or arrays are close or equal, and what class a value has."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from loopwright.frontend.python.arrays import as_tensor, elementwise
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.library.registry import NO, flag_of, lowers, numpy_call
from loopwright.frontend.python.scalars import (
    call,
    convert,
    each,
    literal,
    operate,
    real_number,
    truth,
    ufunc,
)
from loopwright.frontend.python.values import (
    Either,
    Masked,
    Number,
    Scalar,
    Static,
    Tensor,
    Value,
    Weak,
    as_number,
    describe,
    is_list,
    members,
)
from loopwright.ir.affine import all_of
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Holds, logical_and, logical_or
from loopwright.ir.types import bool_, c128, f64, i64

_RELATIVE, _ABSOLUTE, _MATH_RELATIVE, _NOTHING = map(literal, (1e-5, 1e-8, 1e-9, 0.0))
_PYTHONS = {bool_: bool, i64: int, f64: float, c128: complex}


@lowers(np.isclose)
def _isclose(
    b: Builder,
    first: Value,
    second: Value,
    /,
    rtol: Value = _RELATIVE,
    atol: Value = _ABSOLUTE,
    equal_nan: Value = NO,
) -> Value:
    nans_match = flag_of(b, equal_nan, "`equal_nan`")

    def close(x: Scalar, y: Scalar, relative: Scalar, absolute: Scalar) -> Number:
        y = y if y.dtype.is_inexact else Scalar(convert(y, f64), y.weak)
        allowed = operate("add", absolute, operate("mul", relative, operate("abs", y)))
        near = truth(ufunc("le", operate("abs", operate("sub", x, y)), allowed))
        tests = [logical_and(near, truth(ufunc("isfinite", y))), truth(operate("eq", x, y))]
        if nans_match:
            tests.append(logical_and(truth(ufunc("isnan", x)), truth(ufunc("isnan", y))))
        return Scalar(reduce(logical_or, tests))

    return elementwise(b, partial(each, close), first, second, rtol, atol)


def _throughout(b: Builder, tests: Value) -> Scalar:
    return Scalar(as_tensor(b, numpy_call(b, np.all, tests)).element, weak=True)


@lowers(np.allclose)
def _allclose(b: Builder, *given: Value, **named: Value) -> Value:
    return _throughout(b, numpy_call(b, np.isclose, *given, **named))


@lowers(np.array_equal)
def _array_equal(b: Builder, a1: Value, a2: Value) -> Value:
    first, second = as_tensor(b, a1), as_tensor(b, a2)
    if first.ndim != second.ndim:
        return literal(False)
    lengths = zip(map(b.length, first.shape), map(b.length, second.shape), strict=True)
    alike, same = Holds(all_of(one.equals(other) for one, other in lengths)), b.cell("same", bool_)
    b.assign(same, alike)
    with b.only_if(alike):
        tests = elementwise(b, partial(ufunc, "eq"), first, Tensor(first.shape, second.element))
        b.assign(same, _throughout(b, tests).expr)
    return Scalar(same, weak=True)


@lowers(math.isclose)
def _math_isclose(
    b: Builder,
    first: Value,
    second: Value,
    /,
    *,
    rel_tol: Value = _MATH_RELATIVE,
    abs_tol: Value = _NOTHING,
) -> Value:
    x, y, relative, absolute = (
        b.remember(convert(real_number("isclose", as_number(each)), f64))
        for each in (first, second, rel_tol, abs_tol)
    )
    gap = call("abs", call("sub", y, x))
    limits = (*(call("abs", call("mul", relative, each)) for each in (x, y)), absolute)
    near = reduce(logical_or, (call("le", gap, limit) for limit in limits))
    finite = logical_and(call("isfinite", x), call("isfinite", y))
    return Scalar(logical_or(call("eq", x, y), logical_and(finite, near)), weak=True)


def _is_infinity(infinity: float, b: Builder, x: Value) -> Value:
    return elementwise(b, lambda number: ufunc("eq", number, literal(infinity)), x)


lowers(np.isposinf)(partial(_is_infinity, math.inf))
lowers(np.isneginf)(partial(_is_infinity, -math.inf))


@lowers(isinstance)
def _isinstance(b: Builder, value: Value, classes: Value, /) -> Value:
    wanted: Any = tuple(getattr(each, "value", None) for each in members(classes))
    if not all(isinstance(each, type) for each in wanted):
        raise SourceError(f"{b.subject} needs classes")

    def of_number(case: Scalar) -> Number:
        if isinstance(case.weak, Weak) or case.boxed:
            raise SourceError(f"the class of the number in {b.subject} is not known")
        kinds = [] if case.weak else [case.dtype.numpy.type]
        # Numba does not tell Python's numbers from NumPy's.
        if (case.weak or b.source.semantics.numba_types) and case.dtype in _PYTHONS:
            kinds.append(_PYTHONS[case.dtype])
        return literal(any(issubclass(kind, wanted) for kind in kinds))

    match value:
        case Scalar() | Either():
            return each(of_number, value)
        case Tensor() | Masked():
            return literal(issubclass(np.ndarray, wanted))
        case tuple():
            kind = getattr(value, "named", list if is_list(value) else tuple)
            return literal(issubclass(kind, wanted))
        case Static(known):
            return literal(isinstance(known, wanted))
    raise SourceError(f"{b.subject} is not supported for {describe(value)}")
