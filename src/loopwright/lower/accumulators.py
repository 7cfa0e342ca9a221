"""SIMD reductions of reals, in the shape that costs least for short rows and for long ones.

Under `omp simd`, gcc keeps one vector for each, in memory, and adds its lanes up one by one. So in
a call from Python the lanes are our own:

    for i in range(n):          for strip in whole strips of 8:
        s += x[i] * y[i]  ->        lanes[:] += x[strip] * y[strip]
                                lanes[:4] += lanes[4:]; lanes[:2] += lanes[2:4]
                                s += lanes[0] + lanes[1]
                                for i in the rest: s += x[i] * y[i]

A long sum first takes strips of two vectors, since in one each term waits for the last.
"""

from dataclasses import replace

from loopwright.ir.affine import Affine, affine, choose, var
from loopwright.ir.code import (
    Alloc,
    Assign,
    Code,
    For,
    Let,
    only_if,
    rewritten,
    subexpressions,
    substituted,
)
from loopwright.ir.expr import Access, Call, Expr, Index
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.marks import Accumulator, Marks
from loopwright.ir.program import Array
from loopwright.ir.statement import identity
from loopwright.ir.types import f32, f64
from loopwright.lower.bands import map_all_bands, moving_cells
from loopwright.lower.job import Lowering
from loopwright.lower.reductions import without_lanes
from loopwright.lower.work import most_trips

_VECTOR_BYTES, _FEWEST_LANES, _MOST_LANES = 64, 4, 16
_LONG_STRIP_BYTES, _FEWEST_LONG_STRIPS = 128, 6
# Of a loop whose length has a known bound.
_LONG = 128
# More sums, or more operations, keep the processor busy as they are.
_MOST_SUMS, _MOST_OPERATIONS = 3, 6
_FREE = "not", "neg", "lw.pick"


def shape_reductions(code: Code, job: Lowering) -> Code:
    def shaped(loop: For) -> Code:
        marks = loop.marks
        if marks.threads or marks.is_grouping or not marks.vector or loop.step != 1:
            return (loop,)
        if not any(each.cell.dtype in (f32, f64) for each in marks.accumulators):
            return (loop,)
        if job.destination.embedded:
            return _with_rest_apart(loop, job)
        if job.destination.stays_provable or not _has_plain_lanes(loop):
            return (loop,)
        long: Code = ()
        if _waits(loop):
            width = _LONG_STRIP_BYTES // max(each.cell.dtype.bytes for each in marks.accumulators)
            long, loop = _in_strips(loop, width, _FEWEST_LONG_STRIPS, job)
        if (width := _width(loop)) < _FEWEST_LANES:
            return *long, loop
        short, rest = _in_strips(loop, width, 1, job)
        return *long, *short, without_lanes(rest)

    return map_all_bands(code, shaped)


def _with_rest_apart(loop: For, job: Lowering) -> Code:
    """With `-ffast-math`, gcc adds the lanes up by a load that waits for the last iterations'
    stores. So those run apart."""
    if job.fp != "fast" or (width := _width(loop)) < _FEWEST_LANES:
        return (loop,)
    rest = job.fresh(f"{loop.iterator}_rest")
    return (
        Let(rest, Index(_end_of_strips(loop, width, 1))),
        loop.between(loop.start, var(rest) - 1),
        without_lanes(loop.between(var(rest), loop.last)),
    )


def _width(loop: For) -> int:
    """A vector of the narrowest cells, or as much of one as the loop can fill."""
    cells = (*moving_cells(loop), *(each.cell for each in loop.marks.accumulators))
    lanes = min(_VECTOR_BYTES // min(each.dtype.bytes for each in cells), _MOST_LANES)
    return min(lanes, 1 << max(most_trips(loop) or lanes, 1).bit_length() - 1)


def _has_plain_lanes(loop: For) -> bool:
    """gcc may find no vectors for lookups, and then the lanes are still separate sums."""
    cells = moving_cells(loop)
    return (
        all(isinstance(each, Assign | Alloc) for each in loop.body)
        and not any(each.cell.dtype.is_complex for each in loop.marks.accumulators)
        and (
            any(each.lookups for each in cells)
            or all(abs(each.indices[-1].coefficient(loop.iterator)) == 1 for each in cells)
        )
    )


def _waits(loop: For) -> bool:
    """Whether its sums set its pace."""
    sums, cells = loop.marks.accumulators, moving_cells(loop)
    if len(sums) > _MOST_SUMS or (most_trips(loop) or _LONG) < _LONG:
        return False
    if not all(each.op == "add" and each.cell.dtype in (f32, f64) for each in sums):
        return False
    calls = {e for e in subexpressions(loop.body) if isinstance(e, Call) and e.op not in _FREE}
    if any(e.op in ("div", "sqrt") or INTRINSICS[e.op].calls_libm(e.dtype) for e in calls):
        return False
    # A vector of narrower terms already fills two of each sum.
    is_widened = any(each.dtype.bits < sums[0].cell.dtype.bits for each in cells)
    is_light = len(calls) <= _MOST_OPERATIONS + len(sums) and not (is_widened and len(sums) > 1)
    return is_light or any(each.lookups for each in cells)


def _end_of_strips(loop: For, width: int, fewest: int) -> Affine:
    trips = loop.last - loop.start + 1
    return choose(trips >= fewest * width, loop.last + 1 - trips % width, loop.start)


def _in_strips(loop: For, width: int, fewest: int, job: Lowering) -> tuple[Code, For]:
    """The whole strips, if there are so many; and the loop for what they leave."""
    first, lane, rest = (job.fresh(f"{loop.iterator}_{e}") for e in ("strip", "lane", "rest"))
    rows = {each: job.fresh(f"{each.cell.array}_lanes") for each in loop.marks.accumulators}

    def cell(own: Accumulator, at: Affine) -> Access:
        return Access(rows[own], own.cell.dtype, (at,))

    def joined(own: Accumulator, target: Access, term: Expr) -> Assign:
        return Assign(target, Call(own.op, (target, term), target.dtype), wraps=True)

    def lanes(count: int, body: Code, private: tuple[Array, ...] = ()) -> For:
        plain = For.over(lane, affine(0), affine(count - 1), 1, body)
        return replace(plain, marks=Marks(vector=True, private=private))

    def folded(half: int) -> Code:
        if half == 1:
            pairs = (joined(e, cell(e, affine(0)), cell(e, affine(1))) for e in rows)
            return *pairs, *(joined(each, each.cell, cell(each, affine(0))) for each in rows)
        halves = tuple(joined(e, cell(e, var(lane)), cell(e, var(lane) + half)) for e in rows)
        return lanes(half, halves), *folded(half // 2)

    moved: dict[Expr, Access] = {each.cell: cell(each, var(lane)) for each in rows}
    terms = substituted(loop.body, {loop.iterator: var(first) + var(lane)})
    strip = lanes(width, rewritten(terms, lambda e: moved.get(e, e), {}), loop.marks.private)
    whole = (
        *(Alloc(Array(rows[e], e.cell.dtype, (affine(width),), "local")) for e in rows),
        lanes(width, tuple(Assign(moved[e.cell], identity(e.op, e.cell.dtype)) for e in rows)),
        For.over(first, loop.start, var(rest) - 1, width, (strip,)),
        *folded(width // 2),
    )
    end = Let(rest, Index(_end_of_strips(loop, width, fewest)))
    strips = only_if(loop.last - loop.start + 1 >= fewest * width, whole)
    return (end, *strips), loop.between(var(rest), loop.last)
