"""The shape of an array, and its elements in another arrangement."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from loopwright.frontend.python.arrays import (
    ONE,
    as_tensor,
    as_value,
    broadcast_to,
    elementwise,
    equate,
    fill,
    in_memory,
    materialise,
)
from loopwright.frontend.python.builder import Builder, as_integer
from loopwright.frontend.python.copies import ReshapedCopy
from loopwright.frontend.python.indexing import EVERYTHING, subscript
from loopwright.frontend.python.library.creation import shape_of
from loopwright.frontend.python.library.reductions import count_nonzero
from loopwright.frontend.python.library.registry import (
    LAST,
    UNIT,
    ZERO,
    array_of,
    axes_of,
    axis_of,
    lowers,
)
from loopwright.frontend.python.scalars import call, literal, operate, select
from loopwright.frontend.python.sizes import has_intricate_index
from loopwright.frontend.python.stores import store
from loopwright.frontend.python.values import (
    NONE,
    Items,
    Masked,
    Number,
    Scalar,
    Shape,
    Slice,
    Static,
    Tensor,
    Value,
    arrays_in,
    as_number,
    as_tuple,
    axes,
    axis,
    describe,
    integer,
)
from loopwright.ir.affine import FALSE, Affine, affine, choose, maximum, minimum
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const, Holds, Index
from loopwright.ir.returned import Rearrangement
from loopwright.ir.types import bool_


@lowers(np.shape, attribute="shape")
def _shape(b: Builder, a: Value) -> tuple[Number, ...]:
    if isinstance(a, Masked):
        return (Scalar(as_tensor(b, count_nonzero(b, a.mask)).element, weak=True),)
    return tuple(integer(b.length(length)) for length in as_tensor(b, a).shape)


@lowers(np.size, attribute="size")
def _size(b: Builder, a: Value) -> Value:
    return reduce(partial(operate, "mul"), _shape(b, a) or (literal(1),))


@lowers(np.ndim, attribute="ndim")
def _ndim(b: Builder, a: Value) -> Value:
    return literal(as_tensor(b, a).ndim)


@lowers(attribute="dtype")
def _dtype(b: Builder, a: Value) -> Value:
    return Static(as_tensor(b, a.values if isinstance(a, Masked) else a).dtype.numpy)


@lowers(len)
def _len(b: Builder, sized: Value, /) -> Value:
    match sized:
        case tuple():
            return literal(len(sized))
        case Tensor():
            return integer(b.length(sized.shape[0]))
        case Masked():
            return _shape(b, sized)[0]
        case Items(reusable=True):
            return integer(b.length(sized.count))
    raise SourceError(f"{describe(sized)} has no length")


def permuted(tensor: Tensor, order: list[int]) -> Tensor:
    at = [axis(order.index(k)) for k in range(tensor.ndim)]
    return tensor.mapped([tensor.shape[k] for k in order], at)


@lowers(np.transpose, attribute="T")
def _transpose(b: Builder, a: Value, axes: Value = NONE) -> Value:
    tensor = as_tensor(b, a)
    order = axes_of(b, axes, tensor.ndim)
    if len(order) != tensor.ndim:
        raise SourceError(f"{b.subject} must name each of the {tensor.ndim} axes")
    return as_value(permuted(tensor, order[::-1] if axes == NONE else order))


def _gathered(given: tuple[Value, ...]) -> Value:
    """Methods take a tuple, or its parts."""
    return given[0] if len(given) == 1 else given or NONE


lowers(method="transpose")(lambda b, a, /, *order: _transpose(b, a, _gathered(order)))


@lowers(np.swapaxes, method="swapaxes")
def _swapaxes(b: Builder, a: Value, axis1: Value, axis2: Value) -> Value:
    tensor = array_of(b, a)
    first, second = (axis_of(b, each, tensor.ndim) for each in (axis1, axis2))
    return permuted(tensor, [{first: second, second: first}.get(k, k) for k in range(tensor.ndim)])


@lowers(np.flip)
def _flip(b: Builder, m: Value, axis: Value = NONE) -> Value:
    tensor = array_of(b, m)
    at = [*axes(tensor.ndim)]
    for k in axes_of(b, axis, tensor.ndim):
        at[k] = tensor.shape[k] - 1 - at[k]
    return tensor.mapped(tensor.shape, at)


lowers(np.flipud)(lambda b, m: _flip(b, m, literal(0)))
lowers(np.fliplr)(lambda b, m: _flip(b, m, literal(1)))


@lowers(np.roll)
def _roll(b: Builder, a: Value, shift: Value, axis: Value = NONE) -> Value:
    tensor = array_of(b, a)
    if axis == NONE and tensor.ndim > 1:
        raise SourceError(f"{b.subject} needs an axis")
    shifts, numbers = as_tuple(shift), axes_of(b, axis, tensor.ndim)
    if len(shifts) != len(numbers):
        raise SourceError(f"{b.subject} needs one shift for each axis")
    at = [*axes(tensor.ndim)]
    for each, k in zip(shifts, numbers, strict=True):
        length = tensor.shape[k]
        by = _shift(b, each, length)
        source = at[k] - by
        over = source if b.holds(by >= 0) else choose(source >= length, source - length, source)
        at[k] = over if b.holds(by <= 0) else choose(source < 0, source + length, over)
    if has_intricate_index(tensor.at(at)):
        tensor = materialise(b, tensor)  # each roll multiplies the cases of the one before
    return Tensor(tensor.shape, tensor.at(at)).like(tensor)


def _shift(b: Builder, shift: Value, length: Affine) -> Affine:
    """One that does the same, and goes round at most once."""
    if (by := b.position(shift)) is not None and not b.is_dynamic(by):
        within = ((by <= length) & (-by <= length)) | (length <= 0)
        if b.assume(within) or b.assumptions.example is None:
            b.require(within, ValueError, "the shift in {} is longer than the array")
            return by
        if b.assumptions.typical(by) is not None:
            whole = b.constant(integer(length), "the length")
            return affine(b.constant(shift, "the shift") % whole)
    turn = call("floormod", as_integer(shift, "the shift"), Index(maximum(length, 1)))
    return b.let("shift", turn, affine(0), length)


@lowers(np.take, method="take")
def _take(b: Builder, a: Value, indices: Value, axis: Value = NONE) -> Value:
    tensor = flattened(b, a) if axis == NONE else array_of(b, a)
    before = [EVERYTHING] * (0 if axis == NONE else axis_of(b, axis, tensor.ndim))
    if (positions := as_tensor(b, indices)).dtype == bool_:
        raise SourceError(f"{b.subject} needs integers")
    taken = as_tensor(b, subscript(b, tensor, (*before, as_value(positions))))
    return as_value(Tensor(taken.shape, taken.element))


@lowers(np.expand_dims)
def _expand_dims(b: Builder, a: Value, axis: Value) -> Value:
    tensor = array_of(b, a)
    return subscript(b, tensor, (*[EVERYTHING] * axis_of(b, axis, tensor.ndim + 1), NONE))


@lowers(np.squeeze, method="squeeze")
def _squeeze(b: Builder, a: Value, axis: Value) -> Value:
    tensor = array_of(b, a)
    dropped = axes_of(b, axis, tensor.ndim)
    for k in dropped:
        equate(b, tensor.shape[k], ONE)
    index = tuple(literal(0) if k in dropped else EVERYTHING for k in range(tensor.ndim))
    return as_value(as_tensor(b, subscript(b, tensor, index)))


@lowers(np.broadcast_to)
def _broadcast_to(b: Builder, array: Value, shape: Value) -> Value:
    tensor = as_tensor(b, array)
    copy = materialise(b, broadcast_to(b, tensor, shape_of(b, shape)))
    return _standing_in(b, copy, tensor, "broadcast_to")


def _triangle(upper: bool, b: Builder, m: Value, k: Value = ZERO) -> Value:
    tensor = array_of(b, m)
    if tensor.ndim < 2:
        raise SourceError(f"{b.subject} needs a matrix")
    above = axis(tensor.ndim - 1) - axis(tensor.ndim - 2) - b.size(k, "the diagonal")
    inside = Holds(above >= 0 if upper else above <= 0)
    return Tensor(tensor.shape, select(inside, tensor.element, Const(0, tensor.dtype)))


lowers(np.triu)(partial(_triangle, True))
lowers(np.tril)(partial(_triangle, False))


@lowers(np.diagonal, method="diagonal")
def diagonal(b: Builder, a: Value) -> Tensor:
    if (tensor := array_of(b, a)).ndim != 2:
        raise SourceError(f"{b.subject} needs a matrix")
    rows, columns = tensor.shape
    length = rows if b.assume(rows <= columns) else minimum(rows, columns)
    return tensor.mapped((length,), (axis(0), axis(0)))


@lowers(np.fill_diagonal)
def _fill_diagonal(b: Builder, a: Value, val: Value) -> Value:
    store(b, diagonal(b, a), as_number(val))
    return NONE


@lowers(np.diag)
def _diag(b: Builder, v: Value, k: Value = ZERO) -> Value:
    offset = b.constant(k, "the diagonal")
    down, right = max(-offset, 0), max(offset, 0)
    if (tensor := array_of(b, v)).ndim != 1:
        corner = tuple(Slice(literal(each), NONE, NONE) for each in (down, right))
        return diagonal(b, subscript(b, tensor, corner) if offset else v)
    is_on = Holds((axis(0) + offset).equals(axis(1)))
    element = select(is_on, tensor.at([axis(0) - down]), Const(0, tensor.dtype))
    return Tensor((tensor.shape[0] + abs(offset),) * 2, element)


@lowers(np.diff)
def _diff(b: Builder, a: Value, n: Value = UNIT, axis: Value = LAST) -> Value:
    if (order := b.constant(n, "the order")) not in range(1, _HIGHEST_ORDER + 1):
        raise SourceError(f"{b.subject} is only supported for orders from 1 to {_HIGHEST_ORDER}")
    tensor = array_of(b, _diff(b, a, literal(order - 1), axis) if order > 1 else a)
    before = [EVERYTHING] * axis_of(b, axis, tensor.ndim)
    ends = Slice(literal(1), NONE, NONE), Slice(NONE, literal(-1), NONE)
    later, earlier = (subscript(b, tensor, (*before, end)) for end in ends)
    return elementwise(
        b, partial(operate, "ne" if tensor.dtype == bool_ else "sub"), later, earlier
    )


@lowers(np.reshape)
def _reshape(b: Builder, a: Value, /, shape: Value) -> Value:
    tensor = array_of(b, a)
    wanted = [b.size(each, "a length") for each in as_tuple(shape)]
    if not wanted or wanted.count(_FREE) > 1:
        raise SourceError(f"{b.subject} needs lengths, of which only one can be -1")
    for length in wanted:
        if length != _FREE:
            b.require(length >= 0, ValueError, "a length in {} is negative")
    return _reshaped(b, tensor, wanted)


lowers(method="reshape")(lambda b, a, /, *shape: _reshape(b, a, _gathered(shape)))


def flattened(b: Builder, a: Value) -> Tensor:
    return _reshaped(b, as_tensor(b, a), [_FREE])


@lowers(np.ravel, method="ravel")
def _ravel(b: Builder, a: Value) -> Value:
    """Unlike `reshape`, this copies even a vector whose elements are not adjacent."""
    tensor, flat = as_tensor(b, a), flattened(b, a)
    shared = arrays_in(flat.element) == arrays_in(tensor.element)
    return _standing_in(b, materialise(b, flat) if shared else flat, tensor, "ravel")


@lowers(np.ascontiguousarray)
def _ascontiguousarray(b: Builder, a: Value) -> Value:
    tensor = array_of(b, a)
    return _standing_in(b, materialise(b, tensor).like(), tensor, "ascontiguousarray")


@lowers(method="flatten")
def _flatten(b: Builder, a: Value) -> Value:
    flat = flattened(b, a)
    return Tensor(flat.shape, flat.element)


_FREE = affine(-1)
_HIGHEST_ORDER = 4


def _reshaped(b: Builder, tensor: Tensor, wanted: list[Affine]) -> Tensor:
    """Dimensions that stay as they are keep their indices; those between are numbered in a row."""
    old = [k for k, length in enumerate(tensor.shape) if b.assumptions.normal(length) != ONE]
    new = [k for k, length in enumerate(wanted) if length != ONE]
    at = [affine(0)] * tensor.ndim
    for end in (0, -1):
        while old and new and wanted[new[end]] != _FREE:
            if not b.assume(tensor.shape[old[end]].equals(wanted[new[end]])):
                break
            at[old.pop(end)] = axis(new.pop(end))
    lengths = [b.length(tensor.shape[k]) for k in old]
    steps, total = _row_major(b, lengths)
    if _FREE in wanted:
        free = wanted.index(_FREE)
        rest = math.prod(_fixed(b, wanted[k]) for k in new if k != free)
        b.require(total.equals(total // rest * rest) if rest else FALSE, ValueError, _MISMATCH)
        wanted[free] = total // (rest or 1)
    new_steps, new_total = _row_major(b, [wanted[k] for k in new])
    b.require(total.equals(new_total), ValueError, _MISMATCH)
    position = sum((axis(k) * step for k, step in zip(new, new_steps, strict=True)), affine(0))
    if len(old) < 2:
        return tensor.mapped(wanted, [position if k in old else each for k, each in enumerate(at)])
    # Whether NumPy makes a view of this depends on the strides, so it is a copy that stands in.
    # It joins only what NumPy has to: the dimensions between two steps that both shapes have.
    cuts = sorted({1, *steps} & {1, *new_steps}, reverse=True) if all(steps) else [1]
    spans = [total // cuts[0], *(affine(longer // cut) for longer, cut in pairwise(cuts))]
    before, after = _runs(old, steps, cuts), _runs(new, new_steps, cuts)
    others = [k for k in range(tensor.ndim) if k not in old]
    place = sum(k < old[0] for k in others)

    def spliced(whole: Sequence[Affine], runs: list[Affine]) -> Shape:
        return *(whole[k] for k in others[:place]), *runs, *(whole[k] for k in others[place:])

    flat = b.allocate("reshaped", tensor.dtype, spliced(tensor.shape, spans))
    fill(b, flat.mapped(tensor.shape, spliced(axes(tensor.ndim), before)), tensor)
    return _standing_in(b, flat.mapped(wanted, spliced(at, after)), tensor, "reshape")


def _runs(dimensions: list[int], steps: list[int], cuts: list[int]) -> list[Affine]:
    """The position within each run of dimensions, whose shortest step is one of the `cuts`."""
    positions = dict.fromkeys(cuts, affine(0))
    for k, step in zip(dimensions, steps, strict=True):
        cut = next((each for each in cuts if each <= step), 1)
        positions[cut] += axis(k) * (step // cut)
    return [*positions.values()]


_MISMATCH = "the number of elements changes in {}"


def _fixed(b: Builder, length: Affine) -> int:
    if (constant := b.assumptions.pin(length)) is None:
        raise SourceError(
            f"{b.subject} is not affine unless the inner lengths that it changes are constants; "
            "fix them in the annotations, or use lw.jit"
        )
    return constant


def _row_major(b: Builder, lengths: list[Affine]) -> tuple[list[int], Affine]:
    """The step of each dimension, and the number of elements."""
    inner = [_fixed(b, length) for length in lengths[1:]]
    steps = [math.prod(inner[k:]) for k in range(len(lengths))]
    return steps, lengths[0] * steps[0] if lengths else ONE


def _standing_in(b: Builder, copy: Tensor, original: Tensor, function: Rearrangement) -> Tensor:
    """`copy`, where NumPy may give a view of `original`."""
    if original.view or original.origin is not None:
        (name,) = arrays_in(copy.element)
        b.copies.stand_in(name, ReshapedCopy(function, in_memory(b, original), b.clock), b.subject)
    return copy
