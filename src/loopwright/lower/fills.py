"""A nest that fills whole rows of an array with one value becomes a single loop.

    for i in range(n):                    for cell in range(n * m):
        for j in range(m):         ->         a[0, cell] = 0
            a[i, j] = 0

Compilers make a call of `memset` for each row, which costs ten times what a short row does.
A fill with undefined values is left out.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from loopwright.ir.affine import TRUE, affine, maximum, var
from loopwright.ir.code import Code, For, If, Item, Let
from loopwright.ir.expr import Call, Const, Expr, Index
from loopwright.ir.intrinsics.undefined import undefined
from loopwright.ir.marks import Marks
from loopwright.ir.program import Array
from loopwright.ir.statement import Statement
from loopwright.ir.types import i64
from loopwright.lower.bands import map_bands, map_items
from loopwright.lower.job import Lowering
from loopwright.poly.arithmetic import constant_bound


def drop_undefined(code: Code, _job: Lowering | None = None) -> Code:
    def kept(item: Item) -> Code:
        match item:
            case Statement(value=value) if value == undefined(value.dtype):
                return ()
            case For(body=()) | If(then=(), otherwise=()):
                return ()
        return (item,)

    return map_items(code, kept)


def flatten_fills(code: Code, job: Lowering) -> Code:
    """Only where Python calls it, since `prove` cannot follow a product of extents in a text."""

    def flattened(loop: For) -> Code:
        fill, nest = whole_fill(loop, job.arrays) or (None, [])
        if fill is None or fill.target.array in job.destination.strided:
            return (replace(loop, body=map_bands(loop.body, flattened)),)
        count, cell = job.fresh(f"{fill.target.array}_cells"), var(loop.iterator)
        trips: list[Expr] = [Index(maximum(each.last + 1, 0)) for each in nest]
        cells = reduce(lambda *pair: Call("mul", pair, i64), trips)
        target = replace(fill.target, indices=(*[affine(0)] * (len(nest) - 1), cell))
        flat = For.over(
            loop.iterator, affine(0), var(count) - 1, 1, (replace(fill, target=target),)
        )
        return Let(count, cells), replace(flat, marks=Marks(loop.marks.threads))

    return map_bands(code, flattened) if job.destination.hosted else code


def whole_fill(loop: For, arrays: Mapping[str, Array]) -> tuple[Statement, list[For]] | None:
    """Its statement and its loops, if it is such a nest."""
    nest = [loop]
    while len(body := nest[-1].body) == 1 and isinstance(body[0], For):
        nest.append(body[0])
    match body:
        case [Statement(target=cell) as fill] if cell.array in arrays:
            return (fill, nest) if _fills_rows(fill, nest, arrays[cell.array]) else None
    return None


def _fills_rows(fill: Statement, nest: list[For], array: Array) -> bool:
    """An argument may have gaps between its rows, a result may lie in another order, and an array
    of fixed shape may be C's own."""
    target = fill.target
    return (
        isinstance(fill.value, Const)
        and fill.guard is None
        and target.check == TRUE
        and array.role != "argument"
        and target.indices == tuple(var(each.iterator) for each in nest)
        and not any(each.marks.private for each in nest)
        and all(each.start == affine(0) and each.step == 1 for each in nest)
        and tuple(each.last + 1 for each in nest) == array.shape
        and any(constant_bound(extent, TRUE) is None for extent in array.extents[1:])
    )
