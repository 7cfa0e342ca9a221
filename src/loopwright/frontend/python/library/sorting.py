"""Medians, and for code in Numba's spelling, percentiles, partitions and sorts.

NumPy sorts with vector instructions, and its order of equal keys depends on the CPU. So under
plain `lw.jit` a sort is left to it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from loopwright.frontend.python.arrays import as_tensor, in_memory, materialise, stacked
from loopwright.frontend.python.builder import Builder, as_integer
from loopwright.frontend.python.indexing import subscript
from loopwright.frontend.python.library import sorts
from loopwright.frontend.python.library.layout import flattened, permuted
from loopwright.frontend.python.library.reductions import with_axes
from loopwright.frontend.python.library.registry import (
    LAST,
    NO,
    array_of,
    axes_of,
    axis_of,
    lowers,
    numpy_call,
)
from loopwright.frontend.python.nests import FIRST, capacity, cell_at, variable
from loopwright.frontend.python.packing import packed
from loopwright.frontend.python.scalars import call, convert, literal, recast, select
from loopwright.frontend.python.stores import store
from loopwright.frontend.python.values import (
    NONE,
    Scalar,
    Static,
    Tensor,
    Value,
    as_number,
    as_tuple,
    axes,
    axis,
)
from loopwright.ir.affine import all_of, maximum
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import (
    Access,
    Const,
    Expr,
    Holds,
    Index,
    logical_and,
    logical_not,
    logical_or,
)
from loopwright.ir.types import f32, f64, i64

# NumPy's own selection is faster for more.
_MOST_FOR_A_MEDIAN = 1024


def _real(b: Builder, a: Value) -> Tensor:
    if (tensor := array_of(b, a)).dtype.is_complex:
        raise SourceError(f"{b.subject} is not supported for complex numbers")
    return tensor


def _cell(b: Builder, vector: Value, i: Value) -> Tensor:
    if isinstance(vector, Tensor) and isinstance(vector.element, Access):
        return Tensor((), cell_at(vector, b.remember(convert(as_number(i), i64))), view=True)
    return as_tensor(b, subscript(b, array_of(b, vector), i, storing=True))


@lowers(sorts.get)
def _get(b: Builder, vector: Value, i: Value) -> Value:
    return Scalar(_cell(b, vector, i).element)


@lowers(sorts.put)
def _put(b: Builder, vector: Value, i: Value, value: Value) -> Value:
    store(b, _cell(b, vector, i), value)
    return NONE


@contextmanager
def _keys(b: Builder, values: Tensor, skips_nans: bool) -> Iterator[Tensor]:
    """A copy of those that are numbers. The block runs if they have an order."""
    present = Tensor(values.shape, call("eq", values.element, values.element))
    (keys,) = packed(b, [values], present, "keys")
    is_defined: Expr = Holds(keys.shape[0] > 0)
    if not skips_nans and values.dtype.is_float:
        is_defined = logical_and(is_defined, as_tensor(b, numpy_call(b, np.all, present)).element)
    with b.only_if(is_defined):
        yield keys


def _median(
    skips_nans: bool, b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = NO
) -> Value:
    tensor = _real(b, a)
    if tensor.dtype.is_float and tensor.dtype not in (f32, f64):
        raise SourceError(f"{b.subject} is not supported for {tensor.dtype}")
    over = axes_of(b, axis, tensor.ndim)
    kept = [k for k in range(tensor.ndim) if k not in over]
    rows, is_numbas = permuted(tensor, kept + over), b.source.semantics.numba_types
    shape, window = rows.shape[: len(kept)], rows.shape[len(kept) :]
    if not is_numbas and not any(map(b.sizes.is_data, window)):
        problem = f"{{}} is of more than {_MOST_FOR_A_MEDIAN} numbers"
        b.require(capacity(b, window) <= _MOST_FOR_A_MEDIAN, Unfit, problem)
    added = f32 if tensor.dtype == f32 else f64
    dtype = f64 if is_numbas else added
    result = b.allocate("median", dtype, shape)
    with b.nest(shape, "median") as at:
        row = rows.mapped(window, (*at, *axes(len(window))))
        b.assign(result.at(at), Const(math.nan, dtype))
        with _keys(b, row, skips_nans) as keys:
            pair = as_tuple(b.inlined(sorts.middle_pair, keys))
            below, above = (convert(as_number(each), added) for each in pair)
            if not is_numbas:
                # NumPy takes their mean, whose sum starts from a positive zero.
                above = call("add", above, Const(0, added))
            mean = call("div", recast(call("add", below, above), dtype), Const(2, dtype))
            above = recast(above, dtype)
            b.assign(result.at(at), select(Holds((keys.shape[0] % 2).equals(1)), above, mean))
    return with_axes(b, tensor, result, over, keepdims)


lowers(np.median)(partial(_median, False))
lowers(np.nanmedian)(partial(_median, True))


def _require_numbas_spelling(b: Builder) -> None:
    if not b.source.semantics.numba_types:
        raise SourceError(f"{b.subject} is left to NumPy, which sorts faster")


def _percentile(skips_nans: bool, whole: int, b: Builder, a: Value, q: Value) -> Value:
    _require_numbas_spelling(b)
    if isinstance(q, tuple):
        shares = (_percentile(skips_nans, whole, b, a, each) for each in q)
        return stacked(b, [as_tensor(b, each) for each in shares], 0)
    values, share = as_tensor(b, _real(b, a), f64), b.remember(convert(as_number(q), f64))
    is_valid = logical_and(call("ge", share, Const(0, f64)), call("le", share, Const(whole, f64)))
    with b.only_if(logical_not(is_valid)):
        b.fail(ValueError, f"`q` in {{}} is not between 0 and {whole}")
    result = variable(b, "percentile", Const(math.nan, f64))
    # After a failed check the call may run on.
    with b.only_if(is_valid), _keys(b, values, skips_nans) as keys:
        percent = Scalar(call("mul", share, Const(100 / whole, f64)))
        b.assign(result, convert(as_number(b.inlined(sorts.percentile, keys, percent)), f64))
    return Scalar(result)


lowers(np.percentile)(partial(_percentile, False, 100))
lowers(np.nanpercentile)(partial(_percentile, True, 100))
lowers(np.quantile)(partial(_percentile, False, 1))
lowers(np.nanquantile)(partial(_percentile, True, 1))


def _sort_rows(b: Builder, keys: Tensor, order: Tensor | None, along: Value, kind: Value) -> None:
    _require_numbas_spelling(b)
    if not isinstance(kind, Static) or axis_of(b, along, keys.ndim) != keys.ndim - 1:
        raise SourceError(f"{b.subject} is only supported along the last axis")
    is_stable = order is not None and kind.value in ("stable", "mergesort")
    _in_each_row(b, sorts.quicksort, keys, order, literal(is_stable))


def _in_each_row(
    b: Builder, method: Callable[..., None], keys: Tensor, order: Tensor | None, last: Value
) -> None:
    with b.nest(keys.shape[:-1], "row") as at:
        rows = (each and each.mapped(keys.shape[-1:], (*at, axis(0))) for each in (keys, order))
        b.inlined(method, *(each or NONE for each in rows), last)


def _places(b: Builder, keys: Tensor) -> Tensor:
    return materialise(b, Tensor(keys.shape, Index(axes(keys.ndim)[-1])), "order")


def _partitioned(gives_places: bool, b: Builder, a: Value, kth: Value) -> Value:
    _require_numbas_spelling(b)
    keys = materialise(b, _real(b, a), "keys")
    order, count = _places(b, keys) if gives_places else None, Index(keys.shape[-1])
    rank = b.remember(as_integer(kth, "`kth`"))
    is_outside = logical_or(call("ge", rank, count), call("le", rank, call("neg", count)))
    with b.only_if(logical_and(Holds(all_of(n > 0 for n in keys.shape)), is_outside)):
        b.fail(ValueError, "`kth` in {} is out of bounds")
    rank = b.remember(select(call("lt", rank, FIRST), call("add", rank, count), rank))
    _in_each_row(b, sorts.select, keys, order, Scalar(rank))
    return order or keys


lowers(np.partition)(partial(_partitioned, False))
lowers(np.argpartition)(partial(_partitioned, True))


@lowers(method="sort")
def _sort_in_place(b: Builder, a: Value, axis: Value = LAST, kind: Value = NONE) -> Value:
    _sort_rows(b, in_memory(b, _real(b, a)), None, axis, kind)
    return NONE


@lowers(np.sort)
def _sort(b: Builder, a: Value, axis: Value = LAST, kind: Value = NONE) -> Value:
    _sort_rows(b, keys := materialise(b, _real(b, a), "sorted"), None, axis, kind)
    return keys


@lowers(np.unique)
def _unique(b: Builder, ar: Value) -> Value:
    """NaNs count as one."""
    keys = as_tensor(b, _sort(b, flattened(b, _real(b, ar))))
    before = keys.at([maximum(axis(0) - 1, 0)])
    differs = logical_and(call("ne", keys.element, before), call("eq", before, before))
    return packed(b, [keys], Tensor(keys.shape, logical_or(Holds(axis(0) < 1), differs)), "unique")[
        0
    ]


@lowers(np.argsort, method="argsort")
def _argsort(b: Builder, a: Value, axis: Value = LAST, kind: Value = NONE) -> Value:
    keys = materialise(b, _real(b, a), "keys")
    _sort_rows(b, keys, order := _places(b, keys), axis, kind)
    return order
