"""`np.average`, with or without weights."""

from functools import partial

import numpy as np

from loopwright.frontend.python.arrays import as_tensor, elementwise, equate
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.library.reductions import mean
from loopwright.frontend.python.library.registry import (
    NO,
    array_of,
    axes_of,
    axis_of,
    lowers,
    numpy_call,
)
from loopwright.frontend.python.scalars import call, element_type, ufunc
from loopwright.frontend.python.values import NONE, Tensor, Value, axes
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import Const
from loopwright.ir.types import f64


@lowers(np.average)
def _average(
    b: Builder, a: Value, axis: Value = NONE, weights: Value = NONE, *, keepdims: Value = NO
) -> Value:
    values = array_of(b, a)
    if weights == NONE:
        over = axes_of(b, axis, values.ndim)
        for length in (each for k, each in enumerate(values.shape) if k not in over):
            b.require(length > 0, ZeroDivisionError, "{} has no result")
        return mean(b, a, axis, keepdims=keepdims)
    given = array_of(b, weights)
    types = values.dtype, given.dtype, *[f64] * (not values.dtype.is_inexact)
    dtype = element_type(np.result_type(*(each.numpy for each in types)))
    given = as_tensor(b, given, dtype)
    spread = _spread(b, given, values, axis)
    along = {"axis": axis, "keepdims": keepdims}
    scale = (
        numpy_call(b, np.sum, spread, **along) if spread is given else numpy_call(b, np.sum, given)
    )
    sums = as_tensor(b, scale)
    with b.nest(sums.shape, "scale") as at, b.only_if(call("eq", sums.at(at), Const(0, dtype))):
        b.fail(ZeroDivisionError, "the weights in {} sum to zero")
    terms = elementwise(b, partial(ufunc, "mul"), as_tensor(b, values, dtype), spread)
    return elementwise(b, partial(ufunc, "div"), numpy_call(b, np.sum, terms, **along), scale)


def _spread(b: Builder, weights: Tensor, values: Tensor, axis: Value) -> Tensor:
    """A weight for each value. Where they do not match, NumPy's own error is left to NumPy."""
    if weights.ndim == values.ndim:
        for own, length in zip(weights.shape, values.shape, strict=True):
            equate(b, own, length, Unfit)
        return weights
    if weights.ndim > 1 or axis == NONE:
        raise SourceError(f"{b.subject} needs a weight for each element, or along one axis")
    along = axis_of(b, axis, values.ndim)
    equate(b, weights.shape[0], values.shape[along], Unfit)
    return weights.mapped(values.shape, [axes(values.ndim)[along]])
