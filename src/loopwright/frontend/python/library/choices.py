"""`np.clip` and `np.where`."""

from functools import partial

import numpy as np

from loopwright.frontend.python.arrays import (
    elementwise,
)
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.faults import SourceTypeError, SourceValueError
from loopwright.frontend.python.library.registry import (
    lowers,
    numpy_call,
)
from loopwright.frontend.python.library.results import delivered
from loopwright.frontend.python.scalars import (
    call,
    common_type,
    convert,
    each,
    limits,
    literal,
    select,
    truth,
    ufunc,
    wrapped,
)
from loopwright.frontend.python.values import (
    NONE,
    Either,
    Number,
    Scalar,
    Value,
    boxed,
)
from loopwright.ir.expr import Const
from loopwright.ir.types import DType, f32, f64, i64


@lowers(np.clip)
def _clip_function(
    b: Builder,
    a: Value,
    a_min: Value | None = None,
    a_max: Value | None = None,
    out: Value = NONE,
    *,
    min: Value | None = None,
    max: Value | None = None,
) -> Value:
    if a_min is None and a_max is None:
        return _clip(b, a, NONE if min is None else min, NONE if max is None else max, out)
    if a_min is None or a_max is None:
        raise SourceTypeError(f"{b.subject} needs both `a_min` and `a_max`; one may be None")
    if min is not None or max is not None:
        raise SourceValueError(f"{b.subject} gives a limit twice")
    return _clip(b, a, a_min, a_max, out)


@lowers(method="clip")
def _clip(b: Builder, a: Value, min: Value = NONE, max: Value = NONE, out: Value = NONE) -> Value:
    given = {op: limit for op, limit in (("maximum", min), ("minimum", max)) if limit != NONE}
    # Between two numbers NumPy keeps a zero that equals one of them, and so its sign.
    keeps = len(given) == 2 and all(isinstance(end, Scalar | Either) for end in given.values())

    def clipped(value: Scalar, *ends: Scalar) -> Number:
        dtype = common_type([Scalar(value.expr), *ends])
        result: Number = Scalar(wrapped(value, dtype))
        for op, end in zip(given, ends, strict=True):
            pair = result, Scalar(convert(end := _within(op, end, dtype), dtype))
            b.require_fit(end, dtype)
            result = ufunc(op, *(pair[::-1] if keeps and dtype in (f32, f64) else pair))
        return result

    return delivered(b, elementwise(b, partial(each, clipped), a, *given.values()), out)


def _within(op: str, end: Scalar, dtype: DType) -> Scalar:
    """`np.clip` ignores a Python integer that no value of the type gets past."""
    if not end.adapts or not dtype.is_integer or end.dtype != i64:
        return end
    last = limits(dtype)[op == "minimum"]
    if isinstance(end.expr, Const):
        return literal((min if op == "minimum" else max)(int(end.expr.value), last))
    wide = dtype.bits == 64 and last != 0
    return end if wide else Scalar(call(op, end.expr, Const(last, i64)), weak=True)


@lowers(np.where)
def _where(
    b: Builder, condition: Value, x: Value | None = None, y: Value | None = None, /
) -> Value:
    if x is None:
        return numpy_call(b, np.nonzero, condition)
    if y is None:
        raise SourceValueError(f"{b.subject} needs both alternatives, or neither")

    def pick(test: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
        dtype = common_type((then, otherwise))
        chosen = b.sizes.test(truth(test))
        return Scalar(select(chosen, convert(then, dtype), convert(otherwise, dtype)))

    return boxed(elementwise(b, partial(each, pick), condition, x, y))
