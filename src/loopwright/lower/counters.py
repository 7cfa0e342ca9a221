"""Loops that count in 32 bits, since they compare their iterator with 32-bit data, or convert it.

Compilers cannot see that narrowing a 64-bit counter loses nothing. They then neither split the loop
where the comparison turns, nor find that a subscript such as `c - weight[i]` moves by one.
"""

from dataclasses import replace

from loopwright.ir.affine import FALSE, Condition, all_of, var
from loopwright.ir.code import Code, For, map_expressions, only_if, subexpressions
from loopwright.ir.expr import Cast, Expr, Index, walk
from loopwright.ir.intrinsics.fast import is_vector_call
from loopwright.ir.types import i32, u64
from loopwright.lower.bands import map_all_bands, remarked, straight_line
from loopwright.lower.job import Lowering

_LARGEST = 2**31 - 1


def narrow_counters(code: Code, job: Lowering) -> Code:
    def versions(loop: For) -> Code:
        if not job.runs_for_python and (narrowed := _converting_narrowly(loop)) != loop:
            return only_if((loop.start >= 0) & (loop.last < _LARGEST), (narrowed,), (loop,))
        return only_if(_fits(loop), (remarked(loop, narrow=True),), (loop,))

    return map_all_bands(code, versions)


def _converting_narrowly(loop: For) -> For:
    """AVX2 has vectors for an `int` as a real, but none for a `long` or a `size_t`."""
    wide = Index(var(loop.iterator))

    def narrowed(part: Expr) -> Expr:
        match part:
            case Cast(value, dtype) if dtype.is_float and value in (wide, Cast(wide, u64)):
                return Cast(Cast(wide, i32), dtype)
        return part

    # `opt --prove` cannot follow this, but nor can it a vector function, or most such sums.
    is_heavy = any(map(is_vector_call, subexpressions(loop.body))) or loop.marks.reductions
    if not (is_heavy and loop.marks.vector and loop.step == 1 and straight_line(loop.body)):
        return loop
    return replace(loop, body=tuple(map_expressions(each, narrowed) for each in loop.body))


def _fits(loop: For) -> Condition:
    """Under which the loop can count in 32 bits, if it would gain from that."""
    if loop.step != 1 or loop.marks.vector or not (statements := straight_line(loop.body)):
        return FALSE
    accesses = (reference.access for each in statements for reference in each.references)
    roots = [lookup for access in accesses for lookup in access.lookups]
    roots += [each.guard for each in statements if each.guard is not None]
    narrowed = Cast(Index(var(loop.iterator)), i32)
    if not any(part == narrowed for root in roots for part in walk(root)):
        return FALSE
    return all_of((end > -_LARGEST) & (end < _LARGEST) for end in (loop.start, loop.last))
