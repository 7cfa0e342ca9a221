"""What loops run over, and tuples."""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from loopwright.frontend.python import script
from loopwright.frontend.python.arrays import as_tensor, as_value, equate, in_memory, pick
from loopwright.frontend.python.assumptions import Reach
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.indexing import counted, subscript
from loopwright.frontend.python.library.creation import shape_of
from loopwright.frontend.python.library.registry import NO, UNIT, ZERO, array_of, flag_of, lowers
from loopwright.frontend.python.scalars import call, convert, either, literal, truth
from loopwright.frontend.python.slices import step_of, stepped, steps_between
from loopwright.frontend.python.values import (
    NONE,
    Grid,
    Items,
    List,
    Masked,
    Record,
    Scalar,
    Slice,
    Static,
    Tensor,
    Unrolled,
    Value,
    Weak,
    as_number,
    axes,
    describe,
    indices,
    integer,
)
from loopwright.ir.affine import Affine, affine, minimum
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Holds
from loopwright.ir.types import i64

_SPATIAL = Static("spatial")


def items_of(b: Builder, value: Value) -> Items | tuple[Value, ...]:
    if isinstance(value, Items | tuple):
        return value
    if isinstance(value, Grid):
        raise SourceError(
            "an iterator over several dimensions can only be used directly in a `for` loop"
        )
    value = as_tensor(b, value) if isinstance(value, Masked) else value
    if not isinstance(value, Tensor):
        raise SourceError(f"a loop over {describe(value)} is not supported")
    return Items(affine(0), value.shape[0], 1, partial(_row, in_memory(b, value)))


def _row(tensor: Tensor, at: Affine) -> Value:
    return as_value(tensor.mapped(tensor.shape[1:], (at, *axes(tensor.ndim - 1))))


def unpack(b: Builder, value: Value, count: int) -> tuple[Value, ...]:
    items = items_of(b, value)
    if isinstance(items, Items):
        b.require(items.count.equals(count), ValueError, f"{{}} needs {count} values to unpack")
        return tuple(items.item(items.start + number * items.step) for number in range(count))
    if len(items) != count:
        raise SourceError(f"{b.subject} needs {count} values to unpack, not {len(items)}")
    return items


def element_of(b: Builder, parts: tuple[Value, ...], index: Value) -> Value:
    """`parts[index]`."""
    if isinstance(index, Slice):
        given = (index.start, index.stop, index.step)
        bounds = [None if v == NONE else b.constant(v, "a bound of a slice") for v in given]
        if bounds[2] == 0:
            raise SourceError("the step of a slice is zero")
        return (tuple if isinstance(parts, Record) else type(parts))(parts[slice(*bounds)])
    at = b.affine(index)
    if at is not None and at.is_constant:
        if not -len(parts) <= at.constant < len(parts):
            raise SourceError(f"{b.subject} is out of bounds for a tuple of {len(parts)}")
        return parts[at.constant]
    constants = [p for p in parts if isinstance(p, Scalar) and isinstance(p.expr, Const)]
    if len(constants) == len(parts) and len({(p.dtype, bool(p.weak)) for p in constants}) == 1:
        with b.collect(Reach()) as code:
            table = as_tensor(b, parts)
        b.prologue += code
        cell = subscript(b, table, as_number(index))
        assert isinstance(cell, Tensor)
        if len({p.weak for p in constants}) == 1:
            return Scalar(cell.element, constants[0].weak)
        adapts = truth(as_number(element_of(b, tuple(literal(p.adapts) for p in constants), index)))
        return either(adapts, Scalar(cell.element, True), Scalar(cell.element, Weak.SUBCLASS))
    if at is None and parts and all(isinstance(part, Scalar) for part in parts):
        # Numbers of several types, such as `(1, 1j, -1, -1j)`. A table checks the subscript.
        position = element_of(b, tuple(map(literal, range(len(parts)))), index)
        which = b.remember(convert(as_number(position), i64))
        tests = [call("eq", which, Const(number, i64)) for number in range(len(parts))]
    elif not parts:
        raise SourceError(f"{b.subject} is out of bounds for an empty tuple")
    else:
        at = counted(b, at or b.bound(index, "a subscript", "which"), affine(len(parts)), b.scope)
        b.require((at >= 0) & (at < len(parts)), IndexError, "{} is out of bounds")
        tests = [Holds(at.equals(number)) for number in range(len(parts))]
    chosen = parts[-1]
    for test, part in reversed([*zip(tests, parts[:-1], strict=False)]):
        chosen = pick(b, test, part, chosen)
    return chosen


@lowers(range, script.prange)
def _range(b: Builder, first: Value, stop: Value = NONE, step: Value = UNIT, /) -> Items:
    ends = (literal(0), first) if stop == NONE else (first, stop)
    role = "a bound of the loop"
    start, end = b.bound(ends[0], role, "start"), b.bound(ends[1], role, "stop")
    if isinstance(stride := step_of(b, step, "the step"), int):
        return Items(start, end, stride, integer, reusable=True)
    count = b.bound(Scalar(steps_between(start, end, stride)), role, "count")

    def item(at: Affine) -> Value:
        return Scalar(stepped(start, stride, at), weak=True)

    return Items(affine(0), count, 1, item, reusable=True)


@lowers(np.ndindex)
def _ndindex(b: Builder, *shape: Value) -> Grid:
    return Grid(shape_of(b, shape[0] if len(shape) == 1 else shape))


@lowers(np.ndenumerate)
def _ndenumerate(b: Builder, arr: Value) -> Grid:
    tensor = in_memory(b, array_of(b, arr))
    return Grid(tensor.shape, lambda at: (indices(at), Scalar(tensor.at(at))))


@lowers(attribute="flat")
def _flat(b: Builder, a: Value) -> Value:
    tensor = in_memory(b, array_of(b, a))
    if tensor.ndim == 1:
        return items_of(b, tensor)
    return Grid(tensor.shape, lambda at: Scalar(tensor.at(at)))


@lowers(script.iter_var)
def _iter_var(b: Builder, begin: Value, end: Value = NONE, kind: Value = _SPATIAL) -> Value:
    name = kind.value if isinstance(kind, Static) else None
    if not isinstance(name, str) or name not in script.AXIS_KINDS:
        raise SourceError('the kind of an axis is "spatial", "reduce", "scan" or "opaque"')
    return replace(_range(b, begin, end), axis=script.AXIS_KINDS[name])


for _kind in ("spatial", "reduce", "scan", "opaque"):
    lowers(getattr(script, f"{_kind}_axis"))(partial(_iter_var, kind=Static(_kind)))


@lowers(reversed)
def _reversed(b: Builder, sequence: Value, /) -> Value:
    if isinstance(sequence, Items) and not sequence.reusable:
        raise SourceError("an iterator cannot be reversed")
    if isinstance(items := items_of(b, sequence), tuple):
        return Unrolled(items[::-1])
    stop = items.start - (1 if items.step > 0 else -1)
    return Items(items.last, stop, -items.step, items.item, items.axis)


@lowers(enumerate)
def _enumerate(b: Builder, iterable: Value, start: Value = ZERO) -> Value:
    items, first = items_of(b, iterable), b.bound(start, "the start", "start")
    if isinstance(items, tuple):
        return Unrolled((integer(first + number), item) for number, item in enumerate(items))
    counted = _from_zero(items)

    def pair(at: Affine) -> Value:
        return integer(at), counted.item(at - first)

    return Items(first, first + counted.stop, 1, pair, items.axis)


def _from_zero(items: Items) -> Items:
    return Items(affine(0), items.count, 1, lambda at: items.item(items.start + at * items.step))


@lowers(zip)
def _zip(b: Builder, first: Value, /, *rest: Value, strict: Value = NO) -> Value:
    sequences = [items_of(b, each) for each in (first, *rest)]
    tuples = [each for each in sequences if isinstance(each, tuple)]
    strictly = flag_of(b, strict, "`strict`")
    if len(tuples) == len(sequences) and not (strictly and len({*map(len, tuples)}) > 1):
        return Unrolled(zip(*tuples, strict=False))
    if tuples:
        raise SourceError(f"{b.subject} is not supported: use tuples of one length, or no tuples")
    counted = [_from_zero(each) for each in sequences if isinstance(each, Items)]

    def shorter(one: Affine, other: Affine) -> Affine:
        if strictly:
            return equate(b, one, other)
        return one if b.assume(one <= other) else minimum(one, other)

    count = reduce(shorter, (each.stop for each in counted))
    return Items(affine(0), count, 1, lambda at: tuple(each.item(at) for each in counted))


def _sequence(kind: type[tuple[Value, ...]], b: Builder, parts: Value, /) -> Value:
    if not isinstance(parts, tuple):
        raise SourceError(f"a tuple or list cannot be made of {describe(parts)}")
    return kind(parts)


lowers(tuple)(partial(_sequence, tuple))
lowers(list)(partial(_sequence, List))


@lowers(slice)
def _slice(b: Builder, first: Value, /, *rest: Value) -> Value:
    return Slice(first, *(*rest, NONE)[:2]) if rest else Slice(NONE, first, NONE)
