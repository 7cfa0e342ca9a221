"""A long SIMD sum of reals runs in several vectors, since in one each term waits for the last.

    for i in range(n):          for strip in whole strips of 16:
        s += x[i] * y[i]  ->        lanes[:] += x[strip] * y[strip]
                                s += sum(lanes)
                                for i in the rest: s += x[i] * y[i]

Under `omp simd`, gcc keeps one vector for each sum.
"""

from dataclasses import replace

from loopwright.ir.affine import affine, choose, var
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
from loopwright.ir.expr import Access, Call, Expr, Index, names_in
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.marks import Marks
from loopwright.ir.program import Array
from loopwright.ir.statement import identity
from loopwright.ir.types import f32, f64
from loopwright.lower.bands import map_all_bands
from loopwright.lower.job import Lowering
from loopwright.lower.work import most_trips

_STRIP_BYTES, _FEWEST_STRIPS = 128, 6
# Of a loop whose length has a known bound.
_LONG = 128
# More sums, or more operations, keep the processor busy as they are.
_MOST_SUMS, _MOST_OPERATIONS = 3, 6
_FREE = "not", "neg", "lw.pick"


def spread_sums(code: Code, job: Lowering) -> Code:
    if job.destination.stays_provable:
        return code
    return map_all_bands(code, lambda loop: _in_strips(loop, job) if _waits(loop) else (loop,))


def _waits(loop: For) -> bool:
    """Whether its sums set its pace."""
    marks, sums = loop.marks, loop.marks.accumulators
    if marks.threads or marks.is_grouping or not marks.vector or loop.step != 1:
        return False
    if not 0 < len(sums) <= _MOST_SUMS or (most_trips(loop) or _LONG) < _LONG:
        return False
    if not all(each.op == "add" and each.cell.dtype in (f32, f64) for each in sums):
        return False
    parts = set(subexpressions(loop.body))
    calls = [each for each in parts if isinstance(each, Call) and each.op not in _FREE]
    if not all(isinstance(each, Assign | Alloc) for each in loop.body) or any(
        each.op in ("div", "sqrt") or INTRINSICS[each.op].calls_libm(each.dtype) for each in calls
    ):
        return False
    cells = [each for each in parts if isinstance(each, Access) and each.indices]
    # gcc may find no vectors for these, and then the lanes are still separate sums.
    if any(each.lookups for each in cells):
        return True
    cells = [each for each in cells if loop.iterator in names_in(each)]
    # A vector of narrower terms already fills two of each sum.
    is_widened = any(each.dtype.bits < sums[0].cell.dtype.bits for each in cells)
    return (
        len(calls) <= _MOST_OPERATIONS + len(sums)
        and not (is_widened and len(sums) > 1)
        and all(abs(each.indices[-1].coefficient(loop.iterator)) == 1 for each in cells)
    )


def _in_strips(loop: For, job: Lowering) -> Code:
    sums = [each.cell for each in loop.marks.accumulators]
    width = _STRIP_BYTES // max(each.dtype.bytes for each in sums)
    first, lane, rest = (job.fresh(f"{loop.iterator}_{e}") for e in ("strip", "lane", "rest"))
    rows: dict[Expr, Access] = {
        each: Access(job.fresh(f"{each.array}_lanes"), each.dtype, (var(lane),)) for each in sums
    }

    def lanes(body: Code, marks: Marks) -> For:
        return replace(For.over(lane, affine(0), affine(width - 1), 1, body), marks=marks)

    terms = substituted(loop.body, {loop.iterator: var(first) + var(lane)})
    terms = rewritten(terms, lambda part: rows.get(part, part), {})
    strip = lanes(terms, Marks(vector=True, private=loop.marks.private))
    cleared = tuple(Assign(each, identity("add", each.dtype)) for each in rows.values())
    added = tuple(Assign(each, Call("add", (each, rows[each]), each.dtype)) for each in sums)
    whole: Code = (
        *(
            Alloc(Array(each.array, each.dtype, (affine(width),), "local"))
            for each in rows.values()
        ),
        lanes(cleared, Marks(vector=True)),
        For.over(first, loop.start, var(rest) - 1, width, (strip,)),
        lanes(added, Marks(vector=True, accumulators=loop.marks.accumulators)),
    )
    trips = loop.last - loop.start + 1
    is_long = trips >= _FEWEST_STRIPS * width
    end = choose(is_long, loop.last + 1 - trips % width, loop.start)
    return Let(rest, Index(end)), *only_if(is_long, whole), loop.between(var(rest), loop.last)
