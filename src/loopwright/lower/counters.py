"""Loops that count in 32 bits, because they compare their iterator with 32-bit data.

Compilers cannot see that narrowing a 64-bit counter loses nothing. They then neither split the loop
where the comparison turns, nor find that a subscript such as `c - weight[i]` moves by one.
"""

from loopwright.ir.affine import FALSE, Condition, all_of, var
from loopwright.ir.code import Code, For, only_if
from loopwright.ir.expr import Cast, Index, walk
from loopwright.ir.types import i32
from loopwright.lower.bands import map_all_bands, remarked, straight_line
from loopwright.lower.job import Lowering

_LARGEST = 2**31 - 1


def narrow_counters(code: Code, _job: Lowering) -> Code:
    def versions(loop: For) -> Code:
        return only_if(_fits(loop), (remarked(loop, narrow=True),), (loop,))

    return map_all_bands(code, versions)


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
