"""`np.histogram` and `np.bincount`. Bins of one width get NumPy's own edges and sums."""

from functools import partial, reduce

import numpy as np

from loopwright.frontend.python.arrays import (
    as_tensor,
    common_shape,
    elementwise,
    fill,
    materialise,
)
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.indexing import subscript
from loopwright.frontend.python.library.creation import shape_of
from loopwright.frontend.python.library.layout import flattened
from loopwright.frontend.python.library.registry import ZERO, array_of, flag_of, lowers, numpy_call
from loopwright.frontend.python.library.searching import is_monotonic, search, table_of
from loopwright.frontend.python.nests import FIRST, NEXT, cell_at, variable
from loopwright.frontend.python.scalars import (
    call,
    common_type,
    convert,
    literal,
    recast,
    select,
    truth,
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
from loopwright.ir.affine import Affine, affine, maximum, minimum
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import (
    Const,
    Expr,
    Holds,
    Index,
    logical_and,
    logical_not,
)
from loopwright.ir.types import DType, f32, f64, i32, i64

_BINS = literal(10)
# NumPy sums the weights of so many values at a time, in double precision.
_BLOCK = 65536
_PIECE = 256
# Their numbers are exact in every real type.
_MOST_SURE_BINS = 2**24
_SPARE_BINS = 65536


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
    if any(each.dtype.is_complex for each in given):
        raise SourceError(f"{b.subject} is only supported for real values")
    common_shape(b, given)
    if isinstance(bins, Tensor | tuple):
        edges = table_of(b, bins)
        totals = _by_edges(b, edges, given[0], given[1] if given[1:] else None)
    else:
        totals, edges = _evenly(b, bins, range, *(flattened(b, each) for each in given))
    (count,) = totals.shape
    if density == NONE or not flag_of(b, density, "`density`"):
        return totals, edges
    widths = Tensor((count,), recast(call("sub", edges.at([axis(0) + 1]), edges.element), f64))
    parts = totals, widths, numpy_call(b, np.sum, totals)
    return elementwise(
        b, lambda n, w, total: ufunc("div", ufunc("div", n, w), total), *parts
    ), edges


def _evenly(
    b: Builder, bins: Value, ends: Value, values: Tensor, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    values = values if values.view else materialise(b, values)
    count = b.size(bins, "the number of bins")
    b.require(count >= 1, ValueError, "{} needs at least one bin")
    edges, margin = _edges(b, values, count, ends)
    totals = b.allocate("histogram", weights.dtype if weights else i64, (count,))
    fill(b, totals, Tensor((count,), Const(0, totals.dtype)))
    (length,) = values.shape
    with b.nest([(length + _BLOCK - 1) // _BLOCK], "block") as (block,):
        part = materialise(b, Tensor((count,), Const(0, f64)), "part") if weights else totals
        left = minimum(_BLOCK, length - block * _BLOCK)
        with b.nest([(left + _PIECE - 1) // _PIECE], "piece") as (piece,):
            shape = (minimum(_PIECE, length - block * _BLOCK - piece * _PIECE),)
            at = [block * _BLOCK + piece * _PIECE + axis(0)]
            terms = recast(weights.at(at), f64) if weights else NEXT
            _add(b, part, edges, margin, values.mapped(shape, at), Tensor(shape, terms))
        if weights:
            grown = call("add", totals.element, recast(part.element, totals.dtype))
            fill(b, totals, Tensor(totals.shape, grown))
    return totals, edges


def _edges(b: Builder, values: Tensor, count: Affine, given: Value) -> tuple[Tensor, Expr]:
    """With their `_margin`."""
    if given == NONE:
        b.require(values.shape[0] > 0, Unfit, "{} has no values")
        given = tuple(numpy_call(b, each, values) for each in (np.min, np.max))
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
    spaced = numpy_call(b, np.linspace, *ends, integer(count + 1))
    edges = materialise(b, as_tensor(b, spaced, dtype), "edges")
    rises = Tensor((count,), call("lt", edges.element, edges.at([axis(0) + 1])))
    _demand(b, as_tensor(b, numpy_call(b, np.all, rises)).element, "is too narrow for its bins")
    return edges, _margin(b, edges, f32 if f32 in (spacing, dtype) else f64)


def _real_type(numbers: list[Scalar]) -> DType:
    dtype = common_type(numbers)
    return dtype if dtype.is_inexact else f64


def _demand(b: Builder, test: Expr, otherwise: str) -> None:
    with b.only_if(logical_not(test)):
        b.fail(ValueError, f"the range of {{}} {otherwise}")


def _margin(b: Builder, edges: Tensor, rounding: DType) -> Expr:
    """In bins: several times what rounding may have moved an edge by, and a value's place."""
    real, limits = edges.dtype, np.finfo(rounding.numpy)
    low, high = edges.at([affine(0)]), edges.at([edges.shape[0] - 1])
    count = recast(Index(edges.shape[0] - 1), real)
    largest = call("max", call("abs", low), call("abs", high))
    error = call(
        "add",
        call("mul", largest, Const(16 * float(limits.eps), real)),
        call("mul", count, Const(float(limits.tiny), real)),
    )
    return b.remember(call("mul", call("div", error, call("sub", high, low)), count))


def _add(
    b: Builder, totals: Tensor, edges: Tensor, margin: Expr, values: Tensor, terms: Tensor
) -> None:
    """Division finds each bin to within one, in a loop of its own that can have SIMD lanes. For a
    value within the `margin` of an edge, the edges then settle it."""
    (count,), real = totals.shape, edges.dtype
    x, low, high = recast(values.element, real), edges.at([affine(0)]), edges.at([count])
    share = call("div", call("sub", x, low), call("sub", high, low))
    place = call("mul", share, recast(Index(count), real))
    least, most = (call("floor", call(op, place, margin)) for op in ("sub", "add"))
    bins = recast(Index(minimum(count, _MOST_SURE_BINS)), real)
    tests = call("eq", least, most), call("ge", least, Const(0, real)), call("lt", least, bins)
    sure = select(reduce(partial(call, "bitand"), tests), least, Const(-1, real))
    known = materialise(b, Tensor(values.shape, recast(sure, i32)), "bin")
    with b.nest(values.shape, "value") as at:
        x, place = (Tensor(values.shape, each).at(at) for each in (x, place))
        found = variable(b, "found", recast(known.at(at), i64))
        is_inside = logical_and(call("ge", x, low), call("le", x, high))
        with b.only_if(logical_and(call("lt", known.at(at), Const(0, i32)), is_inside)):
            b.assign(found, _settled(b, edges, x, recast(place, i64)))
        with b.only_if(call("ge", found, FIRST)):
            # Only a checked subscript shows which cells each thread needs a copy of.
            cell = as_tensor(b, subscript(b, totals, (Scalar(found),))).element
            b.assign(cell, call("add", cell, terms.at(at)))


def _settled(b: Builder, edges: Tensor, x: Expr, guess: Expr) -> Expr:
    """The bin of `x`, which is `guess` or one beside it."""
    count = edges.shape[0] - 1
    near = b.remember(call("min", call("max", guess, FIRST), last := Index(count - 1)))
    upper = cell_at(edges.mapped((count,), [axis(0) + 1]), near)
    is_above = logical_and(call("lt", near, last), call("ge", x, upper))
    moved = select(is_above, call("add", near, NEXT), near)
    return select(call("lt", x, cell_at(edges, near)), call("sub", near, NEXT), moved)


def _by_edges(b: Builder, edges: Tensor, values: Tensor, weights: Tensor | None) -> Tensor:
    """Bins of any widths. The last includes its upper edge."""
    count = b.length(edges.shape[0] - 1)
    with b.only_if(logical_not(is_monotonic(b, edges))):
        b.fail(ValueError, "the edges in {} fall")
    dtype = weights.dtype if weights else i64
    totals = materialise(
        b, Tensor((count,), Const(0, f64 if dtype.is_float else dtype)), "histogram"
    )
    with b.only_if(Holds(count > 0)), b.nest(values.shape, "value") as at:
        x = b.remember(values.at(at))
        above = search(b, edges, x, right=True)
        is_inside = truth(ufunc("le", Scalar(x), Scalar(edges.at([count]))))
        with b.only_if(logical_and(call("gt", above, FIRST), is_inside)):
            cell = cell_at(totals, b.remember(call("sub", call("min", above, Index(count)), NEXT)))
            term = recast(weights.at(at) if weights else NEXT, totals.dtype)
            b.assign(cell, call("add", cell, term))
    return as_tensor(b, totals, dtype)


@lowers(np.bincount)
def _bincount(b: Builder, x: Value, /, weights: Value = NONE, minlength: Value = ZERO) -> Value:
    """Storage is set aside before the data are seen. If they need more, CPython makes the call."""
    given = [array_of(b, each) for each in (x, weights) if each != NONE]
    dtype = given[0].dtype
    if given[0].ndim != 1 or not np.can_cast(dtype.numpy, np.int64) or given[-1].dtype.is_complex:
        raise SourceError(f"{b.subject} needs a vector of integers, and real weights")
    shape, keys = common_shape(b, given), as_tensor(b, given[0], i64)
    (least,) = shape_of(b, minlength)
    is_byte = dtype.bits <= 8
    most = maximum(least, 256) if is_byte else least
    if most == affine(0):
        most = b.largest(b.length(shape[0])) + _SPARE_BINS
    is_fixed = b.holds(most.equals(least))
    if not is_fixed or not is_byte or dtype.kind == "int":
        low, high = (
            variable(b, name, Const(first, i64)) for name, first in (("low", 0), ("high", -1))
        )
        with b.nest(shape, "value") as at:
            b.assign(low, call("min", low, keys.at(at)))
            b.assign(high, call("max", high, keys.at(at)))
        if dtype.kind == "int":
            with b.only_if(call("lt", low, FIRST)):
                b.fail(ValueError, "{} has a negative number")
        if not is_byte:
            with b.only_if(call("ge", high, Index(most))):
                b.fail(Unfit, "{} needs more bins than were set aside")
    if not is_fixed:
        needed = call("min", call("max", call("add", high, NEXT), Index(least)), Index(most))
        most = b.let("bins", needed, least, most)
    totals = materialise(b, Tensor((most,), Const(0, f64 if given[1:] else i64)), "counts")
    with b.nest(shape, "value") as at:
        # The optimiser may move this before the tests.
        key = b.remember(keys.at(at))
        with b.only_if(logical_and(call("ge", key, FIRST), call("lt", key, Index(most)))):
            cell = cell_at(totals, key)
            b.assign(cell, call("add", cell, recast(given[1].at(at), f64) if given[1:] else NEXT))
    return totals
