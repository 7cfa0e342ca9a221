"""New arrays."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from loopwright.frontend.python.arrays import (
    ONE,
    as_tensor,
    as_value,
    broadcast_to,
    equate,
    fill,
    stacked,
)
from loopwright.frontend.python.builder import Builder, NotAffine, as_integer
from loopwright.frontend.python.faults import SourceTypeError, SourceValueError
from loopwright.frontend.python.layouts import new_layout
from loopwright.frontend.python.library.registry import (
    LAST,
    UNIT,
    YES,
    ZERO,
    array_of,
    axis_of,
    flag_of,
    lowers,
    numpy_call,
    optional_dtype,
)
from loopwright.frontend.python.library.results import mask_of
from loopwright.frontend.python.scalars import (
    call,
    common_type,
    convert,
    literal,
    operate,
    recast,
    select,
    ufunc,
)
from loopwright.frontend.python.stores import store, store_where
from loopwright.frontend.python.values import (
    NONE,
    Either,
    Masked,
    Number,
    Scalar,
    Shape,
    Static,
    Tensor,
    Value,
    as_number,
    as_tuple,
    axes,
    axis,
    boxed,
    describe,
    integer,
    leaves,
)
from loopwright.ir.affine import Affine, affine, maximum
from loopwright.ir.errors import OutOfRoom, SourceError, Unfit
from loopwright.ir.expr import Const, Holds, Index
from loopwright.ir.types import DType, f64, i64

_SAMPLES = literal(50)
_SAME_KIND = Static("same_kind")


def shape_of(b: Builder, value: Value) -> Shape:
    shape = tuple(b.size(each, "a length") for each in as_tuple(value))
    if not shape:
        raise SourceError("an array with no dimensions is not supported; use a number")
    for length in shape:
        b.require(length >= 0, ValueError, "a length in {} is negative")
    return shape


def _new_shape(b: Builder, value: Value) -> Shape:
    """With Numba's types, nothing need bound the number of rows."""
    rows, *rest = as_tuple(value) or (NONE,)
    if not (b.has_room and isinstance(rows, Scalar) and _is_unbounded(b, rows)):
        return shape_of(b, value)
    count, room = b.remember(as_integer(rows, "a length")), b.room()
    b.give_up_if(call("lt", count, Const(0, i64)), ValueError, "a length in {} is negative")
    b.give_up_if(call("gt", count, Index(room)), OutOfRoom, "the array in {} is too long")
    return shape_of(b, (integer(b.let("length", count, affine(0), room)), *rest))


def _is_unbounded(b: Builder, length: Scalar) -> bool:
    try:
        return b.assumptions.greatest(b.size(length, "a length"), b.scope) is None
    except NotAffine as error:
        return not error.names


@lowers(np.empty, np.ndarray)
def _empty(b: Builder, shape: Value, dtype: Value = NONE) -> Value:
    return b.allocate("array", optional_dtype(dtype) or f64, _new_shape(b, shape))


@lowers(np.empty_like)
def _empty_like(b: Builder, prototype: Value, dtype: Value = NONE, *, shape: Value = NONE) -> Value:
    like = array_of(b, prototype)
    lengths = like.shape if shape == NONE else shape_of(b, shape)
    return b.allocate("array", optional_dtype(dtype) or like.dtype, lengths).like(like)


@lowers(np.full)
def full(b: Builder, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    return broadcast_to(
        b, as_tensor(b, fill_value, optional_dtype(dtype)), _new_shape(b, shape)
    ).like()


@lowers(np.full_like)
def _full_like(
    b: Builder, a: Value, fill_value: Value, dtype: Value = NONE, *, shape: Value = NONE
) -> Value:
    like = array_of(b, a)
    value = as_tensor(b, fill_value, optional_dtype(dtype) or like.dtype)
    return broadcast_to(b, value, like.shape if shape == NONE else shape_of(b, shape)).like(like)


def _filled(constant: float, b: Builder, shape: Value, dtype: Value = NONE) -> Value:
    return full(b, shape, literal(constant), dtype)


def _filled_like(
    constant: float, b: Builder, a: Value, dtype: Value = NONE, *, shape: Value = NONE
) -> Value:
    return _full_like(b, a, literal(constant), dtype, shape=shape)


for _constant, _new, _like in ((0.0, np.zeros, np.zeros_like), (1.0, np.ones, np.ones_like)):
    lowers(_new)(partial(_filled, _constant))
    lowers(_like)(partial(_filled_like, _constant))


@lowers(np.array)
def _array(b: Builder, values: Value, /, dtype: Value = NONE) -> Value:
    if isinstance(values, Masked) and dtype == NONE:
        return values
    tensor = as_tensor(b, values, optional_dtype(dtype))
    copy = Tensor(tensor.shape, tensor.element).like(tensor)
    return boxed(as_value(tensor if isinstance(values, tuple) else copy))


def _copy(usual: str, b: Builder, a: Value, order: Value = NONE) -> Value:
    if not isinstance(order, Static) or not isinstance(order.value, str | None):
        raise SourceError(f"the order in {b.subject} must be a string")
    copy, letter = _array(b, a), (order.value or usual).upper()
    if not isinstance(copy, Tensor) or letter not in ("C", "F"):
        return copy
    layout = new_layout(copy.ndim)
    return replace(copy, layout=layout._replace(along=layout.along[:: 1 if letter == "C" else -1]))


lowers(np.copy)(partial(_copy, "K"))
lowers(method="copy")(partial(_copy, "C"))


@lowers(method="astype")
def _astype(b: Builder, values: Value, dtype: Value, *, copy: Value = YES) -> Value:
    dtype = Static(f64) if dtype == NONE else dtype
    if isinstance(values, Tensor) and not flag_of(b, copy, "`copy`"):
        return _asarray(b, values, dtype)
    return _array(b, values, dtype)


@lowers(np.asarray)
def _asarray(b: Builder, a: Value, dtype: Value = NONE) -> Value:
    return boxed(as_value(as_tensor(b, a, optional_dtype(dtype))))


@lowers(method="fill")
def _fill(b: Builder, array: Value, value: Value, /) -> Value:
    store(b, array_of(b, array), as_number(value))
    return NONE


@lowers(np.copyto)
def _copyto(
    b: Builder, dst: Value, src: Value, casting: Value = _SAME_KIND, where: Value = YES
) -> Value:
    target = array_of(b, dst)
    if not isinstance(casting, Static):
        raise SourceError(f"`casting` in {b.subject} must be a string")
    source = as_tensor(b, src) if isinstance(src, tuple) else src
    cases = leaves(source) if isinstance(source, Scalar | Either) else [array_of(b, source)]
    for case in cases:
        # The rule for Python's own numbers differs between versions, so NumPy is asked.
        sample = case.dtype(0).item() if isinstance(case, Scalar) and case.adapts else case.dtype(0)
        try:
            np.copyto(np.empty(1, target.dtype.numpy), sample, cast(Any, casting.value))
        except TypeError as error:
            raise SourceTypeError(f"{b.subject}: {error}") from None
        except ValueError as error:
            raise SourceValueError(f"{b.subject}: {error}") from None
    store_where(b, target, source, mask_of(b, where))
    return NONE


@lowers(np.eye)
def eye(b: Builder, N: Value, M: Value = NONE, k: Value = ZERO, dtype: Value = NONE) -> Value:
    kind = optional_dtype(dtype) or f64
    diagonal = Holds((axis(1) - axis(0)).equals(b.size(k, "the diagonal")))
    shape = shape_of(b, (N, N if M == NONE else M))
    return Tensor(shape, select(diagonal, Const(1, kind), Const(0, kind)))


@lowers(np.identity)
def _identity(b: Builder, n: Value, dtype: Value = NONE) -> Value:
    return eye(b, n, dtype=dtype)


@lowers(np.arange)
def arange(
    b: Builder, start: Value, stop: Value = NONE, step: Value = UNIT, dtype: Value = NONE
) -> Value:
    given = (literal(0), start, step) if stop == NONE else (start, stop, step)
    if any(case.dtype.is_float for each in given for case in leaves(as_number(each))):
        return _real_range(b, optional_dtype(dtype), *map(as_number, given))
    first, end = (b.bound(each, "a bound", "bound") for each in given[:2])
    if (stride := b.constant(step, "the step")) == 0:
        raise SourceError(f"the step in {b.subject} is zero")
    cases = [Scalar(case.expr) for each in given for case in leaves(as_number(each))]
    kind = optional_dtype(dtype) or common_type([literal(np.int64(0)), *cases])
    return Tensor((-((first - end) // stride),), recast(Index(first + axis(0) * stride), kind))


def _real_range(
    b: Builder, dtype: DType | None, start: Number, stop: Number, step: Number
) -> Tensor:
    if dtype not in (None, f64):
        raise SourceError(f"{b.subject} is only supported for float64")
    length, first = _real_count(b, start, stop, step), convert(start, f64)
    count = recast(Index(axis(0)), f64)
    if b.source.semantics.numba_types:
        return Tensor((length,), call("add", first, call("mul", count, convert(step, f64))))
    # NumPy goes by the step between the first two elements.
    second = b.remember(convert(operate("add", start, step), f64))
    later = call("add", first, call("mul", count, b.remember(call("sub", second, first))))
    return Tensor(
        (length,),
        select(Holds(axis(0).equals(1)), second, select(Holds(axis(0) < 1), first, later)),
    )


def _real_count(b: Builder, start: Number, stop: Number, step: Number) -> Affine:
    """How many steps come before the stop."""
    steps = call("ceil", convert(operate("div", operate("sub", stop, start), step), f64))
    # No array is so long, so what is not a number ends in CPython.
    limited = select(call("lt", call("abs", steps), Const(2**40, f64)), steps, Const(2**40, f64))
    length = b.size(Scalar(recast(limited, i64)), "the length")
    b.require(length < 2**40, Unfit, "{} has no length")
    return length


@lowers(np.linspace)
def _linspace(
    b: Builder,
    start: Value,
    stop: Value,
    num: Value = _SAMPLES,
    endpoint: Value = YES,
    *,
    dtype: Value = NONE,
) -> Value:
    ends = [as_number(each) for each in (start, stop)]
    kind = common_type([literal(0.0), *(case for end in ends for case in leaves(end))])
    (count,), closed = shape_of(b, num), flag_of(b, endpoint, "`endpoint`")
    first, last = (convert(end, kind) for end in ends)
    steps = count - 1 if closed else count
    span = Scalar(call("sub", last, first))
    step = convert(ufunc("div", span, Scalar(recast(Index(maximum(steps, 1)), kind))), kind)
    offset = ufunc("mul", Scalar(recast(Index(axis(0)), kind)), Scalar(b.remember(step)))
    element = call("add", convert(offset, kind), first)
    if closed:
        element = select(Holds(axis(0).equals(steps) & (steps > 0)), last, element)
    result = optional_dtype(dtype) or kind
    return Tensor(
        (count,), recast(call("floor", element) if result.is_integer else element, result)
    )


def _arrays(b: Builder, value: Value) -> list[Tensor]:
    if not isinstance(value, tuple) or not value:
        raise SourceError(f"{b.subject} needs a tuple of arrays, not {describe(value)}")
    return [as_tensor(b, part) for part in value]


@lowers(np.stack)
def _stack(b: Builder, arrays: Value, axis: Value = ZERO) -> Value:
    parts = _arrays(b, arrays)
    whole = stacked(b, parts, along := axis_of(b, axis, parts[0].ndim + 1))
    others = [at for k, at in enumerate(axes(whole.ndim)) if k != along]
    return whole.like(*(part.mapped(whole.shape, others) for part in parts), joined=True)


@lowers(np.concatenate)
def _concatenate(b: Builder, arrays: Value, /, axis: Value = ZERO) -> Value:
    parts = _arrays(b, arrays)
    return _joined(b, parts, axis_of(b, axis, parts[0].ndim))


@lowers(np.hstack)
def _hstack(b: Builder, tup: Value) -> Value:
    parts = [at_least(part, 1) for part in _arrays(b, tup)]
    return _joined(b, parts, min(1, parts[0].ndim - 1))


@lowers(np.vstack)
def _vstack(b: Builder, tup: Value) -> Value:
    return _joined(b, [at_least(part, 2) for part in _arrays(b, tup)], 0)


@lowers(np.column_stack)
def _column_stack(b: Builder, tup: Value) -> Value:
    parts = [at_least(part, 1) for part in _arrays(b, tup)]
    return _joined(b, [p if p.ndim > 1 else p.mapped((*p.shape, ONE), axes(1)) for p in parts], 1)


@lowers(np.append)
def _append(b: Builder, arr: Value, values: Value, axis: Value = NONE) -> Value:
    parts = _arrays(b, (arr, values))
    if axis != NONE:
        return _concatenate(b, tuple(parts), axis)
    flat = (p if p.ndim == 1 else numpy_call(b, np.reshape, at_least(p, 1), LAST) for p in parts)
    return _concatenate(b, tuple(flat))


def _with_rank(rank: int, b: Builder, a: Value, /) -> Value:
    tensor = as_tensor(b, a)
    return tensor if tensor.ndim >= rank else at_least(tensor, rank)


lowers(np.atleast_1d)(partial(_with_rank, 1))
lowers(np.atleast_2d)(partial(_with_rank, 2))


def at_least(tensor: Tensor, rank: int) -> Tensor:
    added = max(0, rank - tensor.ndim)
    return tensor.mapped((*[affine(1)] * added, *tensor.shape), axes(added + tensor.ndim)[added:])


def _joined(b: Builder, parts: list[Tensor], along: int) -> Tensor:
    if len({part.ndim for part in parts}) > 1:
        raise SourceError(f"the arrays in {b.subject} differ in their number of dimensions")
    lengths = [b.length(part.shape[along]) for part in parts]
    shape = [
        sum(lengths, affine(0)) if k == along else reduce(partial(equate, b), same)
        for k, same in enumerate(zip(*(part.shape for part in parts), strict=True))
    ]
    whole = b.allocate("joined", common_type([Scalar(p.element) for p in parts]), tuple(shape))
    for number, part in enumerate(parts):
        at, shape[along] = [*axes(whole.ndim)], lengths[number]
        at[along] += sum(lengths[:number], affine(0))
        fill(b, whole.mapped(shape, at), as_tensor(b, part, whole.dtype))
    return whole.like(*parts, joined=True)
