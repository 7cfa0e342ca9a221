"""Arrays of coordinates, and arrays whose elements repeat."""

import numpy as np

from loopwright.frontend.python.arrays import ONE, as_tensor, broadcast_to, for_many_uses
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.faults import SourceValueError
from loopwright.frontend.python.library.creation import arange, shape_of
from loopwright.frontend.python.library.layout import flattened
from loopwright.frontend.python.library.registry import NO, UNIT, ZERO, axis_of, flag_of, lowers
from loopwright.frontend.python.scalars import convert, operate, recast, select, ufunc
from loopwright.frontend.python.values import (
    NONE,
    Scalar,
    Slice,
    Static,
    Tensor,
    Value,
    as_number,
    as_tuple,
    axes,
    axis,
    describe,
    integer,
)
from loopwright.ir.affine import affine, maximum
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Holds, Index
from loopwright.ir.types import f64, i64

_CARTESIAN = Static("xy")


def grid(b: Builder, maker: object, index: Value) -> Value | None:
    """`np.mgrid[index]` or `np.ogrid[index]`, if `maker` is one of those."""
    if maker is not np.mgrid and maker is not np.ogrid:
        return None
    lines = [_line(b, each, is_alone=not isinstance(index, tuple)) for each in as_tuple(index)]
    dtype = f64 if any(line.dtype == f64 for line in lines) else i64
    lines = [as_tensor(b, line, dtype) for line in lines]
    if not isinstance(index, tuple):
        return lines[0]
    spread = _spread(b, lines, sparse=maker is np.ogrid)
    return tuple(spread) if maker is np.ogrid else _one_array(spread)


def _line(b: Builder, part: Value, *, is_alone: bool) -> Tensor:
    """The coordinates along one axis. A complex step says how many there are, with the stop."""
    if not isinstance(part, Slice):
        raise SourceError(f"{b.subject} needs slices, not {describe(part)}")
    start = ZERO if part.start == NONE else as_number(part.start)
    step = UNIT if part.step == NONE else part.step
    if not isinstance(step, Scalar) or not step.dtype.is_complex:
        line = as_tensor(b, arange(b, start, as_number(part.stop), step))
        if not line.dtype.is_float or is_alone:
            return as_tensor(b, line, f64 if line.dtype.is_float else i64)
        offset = ufunc("mul", Scalar(recast(Index(axis(0)), f64)), as_number(step))
        return Tensor(line.shape, convert(ufunc("add", offset, start), f64))
    count = b.size(Scalar(convert(operate("abs", step), i64)), "the number of points")
    gaps = Scalar(convert(integer(maximum(count - 1, 1)), f64), weak=True)
    gap = operate("div", operate("sub", as_number(part.stop), start), gaps)
    offset = ufunc("mul", Scalar(Index(axis(0))), Scalar(b.remember(convert(gap, f64))))
    return Tensor((count,), convert(ufunc("add", offset, start), f64))


def _spread(b: Builder, lines: list[Tensor], *, sparse: bool) -> list[Tensor]:
    """Each of `lines` along an axis of its own."""
    shape = tuple(line.shape[0] for line in lines)
    thin = [
        Tensor(tuple(n if j == k else ONE for j, n in enumerate(shape)), line.at([axis(k)]))
        for k, line in enumerate(lines)
    ]
    return thin if sparse else [broadcast_to(b, each, shape).like() for each in thin]


def _one_array(layers: list[Tensor]) -> Tensor:
    *others, element = (layer.at(axes(len(layers) + 1)[1:]) for layer in layers)
    for number, other in reversed([*enumerate(others)]):
        element = select(Holds(axis(0).equals(number)), other, element)
    return Tensor((affine(len(layers)), *layers[0].shape), element)


@lowers(np.indices)
def _indices(b: Builder, dimensions: Value) -> Value:
    lines = [Tensor((length,), Index(axis(0))) for length in shape_of(b, dimensions)]
    return _one_array(_spread(b, lines, sparse=False))


@lowers(np.meshgrid)
def _meshgrid(b: Builder, *xi: Value, sparse: Value = NO, indexing: Value = _CARTESIAN) -> Value:
    order = indexing.value if isinstance(indexing, Static) else None
    if order not in ("xy", "ij"):
        raise SourceValueError(f'`indexing` in {b.subject} must be "xy" or "ij"')

    def ordered(each: list[Tensor]) -> list[Tensor]:
        return [*each[1::-1], *each[2:]] if order == "xy" else each

    lines = ordered([flattened(b, each) for each in xi])
    return tuple(ordered(_spread(b, lines, sparse=flag_of(b, sparse, "`sparse`"))))


@lowers(np.repeat, method="repeat")
def _repeat(b: Builder, a: Value, repeats: Value, axis: Value = NONE) -> Value:
    tensor = flattened(b, a) if axis == NONE else as_tensor(b, a)
    along = 0 if axis == NONE else axis_of(b, axis, tensor.ndim)
    (count,) = shape_of(b, as_number(repeats))
    tensor = for_many_uses(b, tensor)
    shape, at = [*tensor.shape], [*axes(tensor.ndim)]
    if b.holds(shape[along].equals(1)):
        shape[along], at[along] = count, affine(0)
    else:
        times = b.constant(repeats, "the number of repeats")
        shape[along], at[along] = shape[along] * times, at[along] // max(times, 1)
    return Tensor(tuple(shape), tensor.at(at))
