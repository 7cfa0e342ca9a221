"""`np.histogram` with bins of one width, which gives NumPy's own edges and sums."""

from dataclasses import replace

import numpy as np

from loopwright.frontend.python.arrays import (
    as_tensor,
    common_shape,
    elementwise,
    fill,
    materialise,
)
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.library.layout import flattened
from loopwright.frontend.python.library.registry import FUNCTIONS, array_of, flag_of, lowers
from loopwright.frontend.python.scalars import (
    call,
    common_type,
    convert,
    literal,
    recast,
    select,
    ufunc,
)
from loopwright.frontend.python.values import (
    NONE,
    Scalar,
    Tensor,
    Value,
    as_number,
    axis,
    integer,
    leaves,
)
from loopwright.ir.affine import Affine, affine, minimum, var
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import Access, Const, Expr, Index, logical_and, logical_not, lookup_name
from loopwright.ir.types import DType, f32, f64, i64

_BINS = literal(10)
# NumPy sums the weights of so many values at a time, in double precision.
_BLOCK = 65536


@lowers(np.histogram)
def _histogram(
    b: Builder,
    a: Value,
    bins: Value = _BINS,
    range: Value = NONE,
    density: Value = NONE,
    weights: Value = NONE,
) -> Value:
    given = [array_of(b, each) for each in (a, weights) if each != NONE]
    if isinstance(bins, Tensor | tuple) or any(each.dtype.is_complex for each in given):
        raise SourceError(f"{b.subject} is only supported for a number of bins, and real values")
    common_shape(b, given)
    values, *weighing = (flattened(b, each) for each in given)
    values = values if values.view else materialise(b, values)
    count = b.size(bins, "the number of bins")
    b.require(count >= 1, ValueError, "{} needs at least one bin")
    edges = _edges(b, values, count, range)
    totals = b.allocate("histogram", weighing[0].dtype if weighing else i64, (count,))
    fill(b, totals, Tensor((count,), Const(0, totals.dtype)))
    if weighing:
        _add_weights(b, totals, edges, values, weighing[0])
    else:
        with b.nest(values.shape, "value") as at:
            _add(b, totals, edges, values.at(at), Const(1, i64))
    if density == NONE or not flag_of(b, density, "`density`"):
        return totals, edges
    widths = Tensor((count,), recast(call("sub", edges.at([axis(0) + 1]), edges.element), f64))
    parts = totals, widths, FUNCTIONS[id(np.sum)](b, totals)
    return elementwise(
        b, lambda n, w, total: ufunc("div", ufunc("div", n, w), total), *parts
    ), edges


def _edges(b: Builder, values: Tensor, count: Affine, given: Value) -> Tensor:
    if given == NONE:
        b.require(values.shape[0] > 0, Unfit, "{} has no values")
        given = tuple(FUNCTIONS[id(each)](b, values) for each in (np.min, np.max))
    if not isinstance(given, tuple) or len(given) != 2:
        raise SourceError(f"the range in {b.subject} must be a pair of numbers")
    cases = [case for end in given for case in leaves(as_number(end))]
    spacing, dtype = _real_type(cases), _real_type([*cases, Scalar(values.element)])
    if not {spacing, dtype} <= {f32, f64}:
        raise SourceError(f"{b.subject} is not supported for edges of type {dtype}")
    low, high = (b.remember(convert(as_number(end), spacing)) for end in given)
    is_finite = logical_and(call("isfinite", low), call("isfinite", high))
    _demand(b, logical_and(is_finite, call("le", low, high)), "is reversed or not finite")
    half = Const(0.5, spacing)
    ends = (
        Scalar(b.remember(select(call("eq", low, high), call(op, end, half), end)))
        for op, end in (("sub", low), ("add", high))
    )
    spaced = FUNCTIONS[id(np.linspace)](b, *ends, integer(count + 1))
    edges = materialise(b, as_tensor(b, spaced, dtype), "edges")
    rises = Tensor((count,), call("lt", edges.element, edges.at([axis(0) + 1])))
    _demand(b, as_tensor(b, FUNCTIONS[id(np.all)](b, rises)).element, "is too narrow for its bins")
    return edges


def _real_type(numbers: list[Scalar]) -> DType:
    dtype = common_type(numbers)
    return dtype if dtype.is_inexact else f64


def _demand(b: Builder, test: Expr, otherwise: str) -> None:
    with b.only_if(logical_not(test)):
        b.fail(ValueError, f"the range of {{}} {otherwise}")


def _add_weights(
    b: Builder, totals: Tensor, edges: Tensor, values: Tensor, weights: Tensor
) -> None:
    (length,) = values.shape
    with b.nest([(length + _BLOCK - 1) // _BLOCK], "block") as (block,):
        part = materialise(b, Tensor(totals.shape, Const(0, f64)), "part")
        # As names, these keep a large factor from isl's scheduler.
        first = b.let("first", Index(block * _BLOCK))
        count = b.let("count", Index(minimum(_BLOCK, length - block * _BLOCK)))
        with b.nest([count], "value") as (number,):
            at = [first + number]
            _add(b, part, edges, values.at(at), recast(weights.at(at), f64))
        grown = call("add", totals.element, recast(part.element, totals.dtype))
        fill(b, totals, Tensor(totals.shape, grown))


def _add(b: Builder, totals: Tensor, edges: Tensor, value: Expr, term: Expr) -> None:
    """Division finds the bin to within one, and the edges settle it."""
    (count,), real = totals.shape, edges.dtype
    x, low, high = recast(value, real), edges.at([affine(0)]), edges.at([count])
    last, one = Index(count - 1), Const(1, i64)
    with b.only_if(logical_and(call("ge", x, low), call("le", x, high))):
        share = call("div", call("sub", x, low), call("sub", high, low))
        guess = recast(call("mul", share, recast(Index(count), real)), i64)
        near = b.remember(call("min", call("max", guess, Const(0, i64)), last))
        is_below = call("lt", x, _cell(edges, near))
        is_above = logical_and(call("lt", near, last), call("ge", x, _cell(edges, near, 1)))
        moved = select(is_above, call("add", near, one), near)
        cell = _cell(totals, b.remember(select(is_below, call("sub", near, one), moved)))
        b.assign(cell, call("add", cell, term))


def _cell(vector: Tensor, index: Expr, offset: int = 0) -> Access:
    """One that is known to exist."""
    cell = vector.at([var(lookup_name(0)) + offset])
    assert isinstance(cell, Access)
    return replace(cell, lookups=(index,))
