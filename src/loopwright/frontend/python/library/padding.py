"""Arrays that are made larger: by borders, and by copies of themselves."""

from collections.abc import Callable
from functools import partial

import numpy as np

from loopwright.frontend.python.arrays import as_tensor, fill
from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.library.creation import at_least, shape_of
from loopwright.frontend.python.library.registry import ZERO, array_of, lowers
from loopwright.frontend.python.nests import cell_at
from loopwright.frontend.python.scalars import call, operate, ufunc
from loopwright.frontend.python.values import (
    NONE,
    Scalar,
    Shape,
    Static,
    Tensor,
    Value,
    as_number,
    as_tuple,
    axes,
    axis,
    integer,
)
from loopwright.ir.affine import Affine, affine
from loopwright.ir.errors import SourceError, Unfit
from loopwright.ir.expr import Expr, Index

_CONSTANT = Static("constant")
# Which element a border shows at the distance `d`, from 1 on, before a vector of length `n`. The
# other border is its mirror image.
_BORDERS: dict[object, Callable[[Affine, Affine], Affine]] = {
    "edge": lambda n, d: affine(0),
    "symmetric": lambda n, d: d - 1,
    "reflect": lambda n, d: d,
    "wrap": lambda n, d: n - d,
}


@lowers(np.pad)
def _pad(
    b: Builder,
    array: Value,
    pad_width: Value,
    mode: Value = _CONSTANT,
    *,
    constant_values: Value = NONE,
) -> Value:
    tensor, name = array_of(b, array), mode.value if isinstance(mode, Static) else None
    if name != "constant" and (name not in _BORDERS or constant_values != NONE):
        raise SourceError(f"the mode of {b.subject} is not supported")
    widths = [shape_of(b, pair) for pair in _pairs(b, pad_width, tensor.ndim)]
    constants = _pairs(b, ZERO if constant_values == NONE else constant_values, tensor.ndim)
    lengths = [*map(b.length, tensor.shape)]
    shape = [n + before + after for n, (before, after) in zip(lengths, widths, strict=True)]
    whole = b.allocate("padded", tensor.dtype, tuple(shape))
    inside = [at + before for at, (before, _) in zip(axes(whole.ndim), widths, strict=True)]
    fill(b, whole.mapped(lengths, inside), tensor)
    for k, (length, (before, _)) in enumerate(zip(lengths, widths, strict=True)):

        def layers(count: Affine, at: Affine, k: int = k) -> Tensor:
            """They span the borders of the axes before, which gives the corners."""
            where = (*axes(k), at, *inside[k + 1 :])
            return whole.mapped((*shape[:k], count, *lengths[k + 1 :]), where)

        for side, width in enumerate(widths[k]):
            border = layers(width, axis(k) + (before + length if side else 0))
            if name == "constant":
                value = as_tensor(b, as_number(constants[k][side]), whole.dtype)
                fill(b, border, Tensor(border.shape, value.element))
                continue
            shown = partial(_BORDERS[name], length)
            fits = (shown(width) >= 0) & (shown(width) < length)
            b.require(fits | (width <= 0), Unfit, "a border in {} is wider than the array")
            source = length - 1 - shown(axis(k) + 1) if side else shown(width - axis(k))
            fill(b, border, layers(width, before + source))
    return whole.like(tensor)


def _pairs(b: Builder, given: Value, rank: int) -> list[tuple[Value, ...]]:
    """For each axis, what goes before and what after."""
    rows = as_tuple(given)
    rows = rows if all(isinstance(row, tuple) for row in rows) else (rows,)
    pairs = [as_tuple(row) * (2 if len(as_tuple(row)) == 1 else 1) for row in rows]
    if len(pairs) not in (1, rank) or any(len(pair) != 2 for pair in pairs):
        raise SourceError(f"{b.subject} needs a number, a pair, or a pair for each axis")
    return pairs * (rank // len(pairs))


def _in_blocks(b: Builder, counts: Shape, block: Shape, element: Expr) -> Tensor:
    """So many blocks of one shape. The axes of `element` pick the block, and then a cell of it."""
    pairs = [*zip(map(b.length, counts), map(b.length, block), strict=True)]
    shape = (b.size(operate("mul", integer(m), integer(n)), "a length") for m, n in pairs)
    whole = b.allocate("blocks", element.dtype, tuple(shape))
    with b.nest([length for pair in pairs for length in pair], "block") as at:
        outer, inner = at[::2], at[1::2]
        cell = map(partial(_position, b), outer, (n for _, n in pairs), inner)
        b.assign(cell_at(whole, *cell), Tensor((*counts, *block), element).at((*outer, *inner)))
    return whole


def _position(b: Builder, outer: Affine, length: Affine, inner: Affine) -> Affine | Expr:
    position = call("add", call("mul", Index(outer), Index(length)), Index(inner))
    return b.affine(Scalar(position)) or position


@lowers(np.tile)
def _tile(b: Builder, A: Value, reps: Value) -> Value:
    counts = shape_of(b, reps)
    block = at_least(as_tensor(b, A), len(counts))
    counts = (*[affine(1)] * (block.ndim - len(counts)), *counts)
    return _in_blocks(b, counts, block.shape, block.at(axes(2 * block.ndim)[block.ndim :]))


@lowers(np.kron)
def _kron(b: Builder, left: Value, right: Value, /) -> Value:
    given = array_of(b, left), array_of(b, right)
    first, second = (at_least(each, max(t.ndim for t in given)) for each in given)
    product = ufunc(
        "mul", Scalar(first.element), Scalar(second.at(axes(2 * first.ndim)[first.ndim :]))
    )
    return _in_blocks(b, first.shape, second.shape, as_tensor(b, product).element)
