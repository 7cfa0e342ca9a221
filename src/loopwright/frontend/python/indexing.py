"""Subscripts, with NumPy's meaning: integers, slices, new axes, index arrays and masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from loopwright.frontend.python.arrays import (
    as_tensor,
    axes_in,
    broadcast,
    equate,
    in_memory,
    materialise,
)
from loopwright.frontend.python.assumptions import Reach
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.gathers import CheckedRead
from loopwright.frontend.python.layouts import Layout, new_layout
from loopwright.frontend.python.packing import positions
from loopwright.frontend.python.scalars import convert
from loopwright.frontend.python.slices import sliced
from loopwright.frontend.python.values import (
    NONE,
    Either,
    Masked,
    Number,
    Scalar,
    Slice,
    Static,
    Tensor,
    Value,
    arms,
    arrays_in,
    axes,
    axis,
    axis_name,
    describe,
    leaves,
    subscripts,
)
from loopwright.ir.affine import TRUE, Affine, Condition, affine, choose, minimum, var
from loopwright.ir.complex import as_part, part_of
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Access, Call, Cast, Const, Expr, Holds, Index, Select, lookup_name
from loopwright.ir.types import bool_, i64

EVERYTHING = Slice(NONE, NONE, NONE)
_ELLIPSIS = Static(...)


def subscript(
    b: Builder, tensor: Tensor, index: Value, *, storing: bool = False
) -> Tensor | Masked:
    """`tensor[index]`, which has no dimensions if it is one element."""
    given = subscripts(index)
    parts: list[Value] = [
        as_tensor(b, part) if isinstance(part, tuple | Masked) else part for part in given
    ]
    if any(part.dtype == bool_ for part in _index_arrays(parts)):
        return _masked(b, tensor, parts, storing)
    gathers = any(isinstance(part, Tensor) for part in parts)
    if storing:
        written = arrays_in(tensor.element)
        parts = [
            materialise(b, p) if isinstance(p, Tensor) and written & arrays_in(p.element) else p
            for p in parts
        ]
    selection = _Subscripting(b, tensor)
    selection.read(parts)
    result = selection.apply()
    if _ELLIPSIS in parts and not result.ndim and not storing:
        raise SourceError(f"{b.subject}, a view with no dimensions, is not supported")
    if selection.check != TRUE and not storing:
        _keep_checks(b, result)
    if gathers and not storing:
        return replace(result, view=False, origin=None, layout=selection.gathered_layout(result))
    return result


def _keep_checks(b: Builder, read: Tensor) -> None:
    """Read it here, if an earlier pass has found that its uses leave a subscript unchecked."""
    if not b.findings.get("unchecked", b.place):
        b.checked_reads.append(CheckedRead(b.place, read.element, b.over(read.shape), b.exits_made))
        return
    varying = {
        k
        for cell in arms(read.element)
        for at in (*cell.lookups, Holds(cell.check))
        for k in axes_in(at)
    }
    shape = [n if k in varying else minimum(n, 1) for k, n in enumerate(read.shape)]
    cell = b.cell("checked", read.dtype)
    with b.aside(), b.nest(shape, cell.array) as at:
        b.assign(cell, read.at(at))


def _masked(b: Builder, tensor: Tensor, parts: list[Value], storing: bool) -> Tensor | Masked:
    """A mask over the dimensions that the other subscripts leave, or over some: rows, say."""
    mask, *others = _index_arrays(parts)
    if others or NONE in parts or _ELLIPSIS in parts:
        raise SourceError("a boolean mask can only be combined with integers and slices")
    at = parts.index(mask)
    spelt_out = (*parts[:at], *[EVERYTHING] * mask.ndim, *parts[at + 1 :])
    values = as_tensor(b, subscript(b, tensor, spelt_out, storing=storing))
    first = sum(isinstance(part, Slice) for part in parts[:at])
    for length, own in zip(values.shape[first:], mask.shape, strict=False):
        equate(b, length, own, IndexError)
    if values.ndim > mask.ndim and not storing:
        return subscript(b, tensor, (*parts[:at], *positions(b, mask), *parts[at + 1 :]))
    return Masked(values, mask.mapped(values.shape, axes(first + mask.ndim)[first:]))


@dataclass
class _Subscripting:
    """The shape of a subscripted array, and the position in `tensor` of each element."""

    b: Builder
    tensor: Tensor
    shape: list[Affine] = field(default_factory=list)
    # A position that is not affine is a lookup.
    positions: list[Affine | Expr] = field(default_factory=list)
    check: Condition = TRUE
    # The dimensions that slices run along, which stay inside the array.
    strided: set[int] = field(default_factory=set)
    # The index arrays, and the axes that they give the result.
    gathers: list[Tensor] = field(default_factory=list)
    gathered_axes: range = range(0)

    def read(self, parts: list[Value]) -> None:
        gathered = broadcast(self.b, arrays) if (arrays := _index_arrays(parts)) else []
        # Index arrays give their dimensions where they stand, or first if they stand apart.
        advanced = [k for k, p in enumerate(parts) if isinstance(p, Tensor | Scalar | Either)]
        adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
        first = None
        if gathered and not adjacent:
            first, self.shape = 0, [*gathered[0].shape]
        for part in _spelt_out(parts, self.tensor.ndim):
            if part == NONE:
                self.shape.append(affine(1))
            elif isinstance(part, Slice):
                position, count = sliced(self.b, part, self._length, axis(len(self.shape)))
                self.strided.add(len(self.positions))
                self.positions.append(position)
                self.shape.append(count)
            elif isinstance(part, Tensor):
                indices = gathered.pop(0)
                if first is None:
                    first = len(self.shape)
                    self.shape += indices.shape
                self.gathers.append(indices)
                self.gathered_axes = range(first, first + indices.ndim)
                element = indices.at(axes(first + indices.ndim)[first:])
                self._integer(Scalar(element), self.b.over(tuple(self.shape)))
            elif isinstance(part, Scalar | Either):
                self._integer(part, self.b.scope)
            else:
                raise SourceError(f"{describe(part)} cannot be a subscript")

    @property
    def _length(self) -> Affine:
        return self.tensor.shape[len(self.positions)]

    def _integer(self, number: Number, scope: Reach) -> None:
        b, length = self.b, self._length
        if wrong := [case.dtype for case in leaves(number) if not case.dtype.is_integer]:
            raise SourceError(f"a subscript must be an integer, not {wrong[0]}")
        with b.collect(scope):
            position = b.affine(number)
        if position is None:
            at = var(axis_name(len(self.positions)) + "?")
            self.check &= (at >= 0) & (at < length)
            self.positions.append(b.sizes.polynomial(convert(number, i64)))
            return
        position = counted(b, position, length, scope)
        inside = (position >= 0) & (position < length)
        b.require_inside(inside, scope)
        if not scope.certain or b.is_dynamic(inside):
            covered = b.assumptions.assume(inside, scope, simply=False)
            if not covered or (scope.guarded and not scope.skippable):
                self.check &= inside
        self.positions.append(position)

    def apply(self) -> Tensor:
        indices = [at for at in self.positions if isinstance(at, Affine)]
        if self.check == TRUE and len(indices) == len(self.positions):
            return self.tensor.mapped(self.shape, indices)
        if self.shape:
            # A view keeps the position that it was made with.
            self.positions = [
                at if isinstance(at, Affine) or axes_in(at) else self.b.remember(at)
                for at in self.positions
            ]
        element = self._located(in_memory(self.b, self.tensor).element)
        steady = [at if isinstance(at, Affine) else affine(0) for at in self.positions]
        layout = self.tensor.laid_out.mapped(len(self.shape), steady) if self.shape else None
        return Tensor(tuple(self.shape), element, view=True, layout=layout)

    def gathered_layout(self, result: Tensor) -> Layout:
        """NumPy puts the axes of index arrays outermost, and keeps the order of the others."""
        rank, outer = result.ndim, self.gathered_axes
        if len(outer) == rank:
            return result.like(*self.gathers).laid_out
        others = [affine(0) if k in outer else axis(k) for k in range(rank)]
        return new_layout(rank, [result.laid_out.mapped(rank, others)], outer)

    def _located(self, element: Expr) -> Expr:
        if isinstance(element, Select):
            return Select(element.condition, *map(self._located, (element.then, element.otherwise)))
        if taken := as_part(element):
            return part_of(self._located(taken[0]), taken[1])
        assert isinstance(element, Access)
        lookups, moved, looked_up = [*element.lookups], {}, {}
        for number, position in enumerate(self.positions):
            if not isinstance(position, Affine):
                length = Index(self.tensor.shape[number])
                signed = _may_be_negative(position) and number not in self.strided
                lookups.append(Call("lw.from_end", (position, length), i64) if signed else position)
                position = looked_up[axis_name(number) + "?"] = var(lookup_name(len(lookups) - 1))
            moved[axis_name(number)] = position
        indices = tuple(index.substitute(moved) for index in element.indices)
        check = element.check.substitute(moved) & self.check.substitute(looked_up)
        return Access(element.array, element.dtype, indices, tuple(lookups), check)


def counted(b: Builder, position: Affine, length: Affine, scope: Reach) -> Affine:
    """`position`, counted from the end where it is negative.

    A program for any sizes does that only for constants and data, so that its loops stay simple.
    """
    if position.is_constant:
        return position + length if position.constant < 0 else position
    plain = b.assumptions.example is None and not b.is_dynamic(position, scope)
    if plain or b.assumptions.assume(position >= 0, scope, simply=False):
        return position
    return choose(position < 0, position + length, position)


def _may_be_negative(subscript: Expr) -> bool:
    match subscript:
        case Const(value):
            return bool(value < 0)
        case Cast(value, dtype) if np.can_cast(value.dtype.numpy, dtype.numpy):
            return _may_be_negative(value)
        case Call("floormod", (_, divisor)):
            return _may_be_negative(divisor)
        case Call("bitand" | "max" | "maximum", args):
            return all(map(_may_be_negative, args))
        case Call("min" | "minimum", args):
            return any(map(_may_be_negative, args))
    return subscript.dtype.kind not in ("uint", "bool")


def _index_arrays(parts: Sequence[Value]) -> list[Tensor]:
    return [part for part in parts if isinstance(part, Tensor)]


def _spelt_out(parts: list[Value], rank: int) -> list[Value]:
    """`parts` with a subscript for every dimension."""
    given = sum(part not in (NONE, _ELLIPSIS) for part in parts)
    if given > rank:
        raise SourceError(f"there are {given} subscripts for an array of {rank} dimensions")
    at = parts.index(_ELLIPSIS) if _ELLIPSIS in parts else len(parts)
    return [*parts[:at], *[EVERYTHING] * (rank - given), *parts[at + 1 :]]
