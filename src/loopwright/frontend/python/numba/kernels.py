"""Helpers under `numba.vectorize` and `numba.stencil`, which apply a function at every index."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from loopwright.frontend.python.arrays import as_tensor, as_value, broadcast, equate, fill, settle
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.indexing import subscript
from loopwright.frontend.python.library.registry import array_of
from loopwright.frontend.python.numba.overloads import takes
from loopwright.frontend.python.numba.signatures import DeclaredSignature
from loopwright.frontend.python.scalars import literal
from loopwright.frontend.python.stores import store
from loopwright.frontend.python.values import (
    NONE,
    Scalar,
    Shape,
    Slice,
    Static,
    Tensor,
    Value,
    as_number,
    as_tuple,
    axes,
    integer,
)
from loopwright.ir.errors import SourceError
from loopwright.ir.types import DType

_Call = Callable[..., Value]


def vectorized(
    b: Builder, function: _Call, loops: Sequence[DeclaredSignature], /, *operands: Value
) -> Value:
    """If it has `loops`, the first that takes the operands is used, as in any ufunc."""
    tensors = [as_tensor(b, settle(b, each)) for each in operands]
    for loop in loops:
        wanted = [each for each in loop.parameters if isinstance(each, DType)]
        if len(wanted) == len(tensors) and takes(wanted, [each.dtype for each in tensors]):
            tensors = [*map(partial(as_tensor, b), tensors, wanted)]
            break
    if not any(each.ndim for each in tensors):
        return function(*map(as_value, tensors))
    tensors = broadcast(b, tensors)
    shape = tensors[0].shape
    with b.nest(shape, "vectorized") as at:
        element = as_tensor(b, as_number(function(*(Scalar(each.at(at)) for each in tensors))))
        result = b.allocate("vectorized", element.dtype, shape)
        b.assign(result.at(at), element.element)
    return result.like(*tensors)


@dataclass(frozen=True)
class Relative:
    """An argument of a stencil, whose subscripts count from the cell `at`."""

    tensor: Tensor
    at: Shape
    # Under which the next pass learns how far they reach, unless the stencil declares that.
    site: Hashable | None

    def item(self, b: Builder, index: Value) -> Value:
        if len(offsets := as_tuple(index)) != len(self.at):
            raise SourceError(f"{b.subject} needs a subscript for each dimension")
        moved = tuple(self._moved(b, *each) for each in enumerate(offsets))
        return as_value(as_tensor(b, subscript(b, self.tensor, moved)))

    def _moved(self, b: Builder, axis: int, offset: Value) -> Value:
        if isinstance(offset, Slice) and self.site is None:
            start, stop = (self._moved(b, axis, end) for end in (offset.start, offset.stop))
            return Slice(start, stop, offset.step)
        distance = b.size(offset, "a subscript of a stencil")
        if self.site is not None:
            if not distance.is_constant:
                raise SourceError(f"{b.subject} is not a constant offset; give a `neighborhood`")
            b.findings.note("reach", self.site, axis, item=distance.constant)
        return integer(self.at[axis] + distance)


def stencil(
    b: Builder,
    function: _Call,
    parameters: inspect.Signature,
    options: Mapping[str, Any],
    site: Callable[[], Hashable],
    /,
    *args: Value,
    out: Value = NONE,
) -> Value:
    """The border, where a neighbour is missing, gets `cval`. With none, `out` keeps its own."""
    if not args or len(args) != len(parameters.parameters):
        raise SourceError(f"{b.subject} needs {len(parameters.parameters)} arguments")
    given = dict(zip(parameters.parameters, (settle(b, each) for each in args), strict=True))
    shape, here = array_of(b, args[0]).shape, site()
    reach: Any = options.get("neighborhood") or [
        b.findings.get("reach", here, axis) for axis in range(len(shape))
    ]
    before, after = [-min((0, *each)) for each in reach], [max((0, *each)) for each in reach]
    inside = [n - low - high for n, low, high in zip(shape, before, after, strict=True)]

    def argument(name: str, at: Shape) -> Value:
        value = given[name]
        if not isinstance(value, Tensor) or name in options.get("standard_indexing", ()):
            return value
        return Static(Relative(value, at, None if options.get("neighborhood") else here))

    target = None if out == NONE else array_of(b, settle(b, out))
    for length, own in zip(shape, target.shape if target else (), strict=False):
        equate(b, length, own)
    with b.collect() as code, b.nest(inside, "stencil") as counts:
        at = tuple(count + low for count, low in zip(counts, before, strict=True))
        element = as_number(function(*(argument(name, at) for name in given)))
        target = target or b.allocate("stencil", as_tensor(b, element).dtype, shape)
        store(b, target.mapped((), at), element)
    if out == NONE or "cval" in options:
        border = as_tensor(b, literal(options.get("cval", 0)), target.dtype).element
        for axis, length in enumerate(shape):
            for first, count in ((0, before[axis]), (length - after[axis], after[axis])):
                b.require(length >= count, IndexError, "the array in {} is too short")
                edge = [*shape[:axis], length * 0 + count, *shape[axis + 1 :]]
                cells = [each + first * (k == axis) for k, each in enumerate(axes(len(shape)))]
                if count:
                    fill(b, target.mapped(edge, cells), Tensor(tuple(edge), border))
    b.code += code
    return target
