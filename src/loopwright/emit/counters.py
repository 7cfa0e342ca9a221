"""Loops that count in 32 bits, because they compare their iterator with 32-bit data.

Compilers cannot see that narrowing a 64-bit counter loses nothing. They then neither split the loop
where the comparison turns, nor find that a subscript such as `c - weight[i]` moves by one.
"""

from loopwright.ir.affine import Condition, all_of, var
from loopwright.ir.expr import Cast, Index, walk
from loopwright.ir.nest import For
from loopwright.ir.statement import Statement
from loopwright.ir.types import i32

_LARGEST = 2**31 - 1


def fits_narrow_counter(loop: For) -> Condition | None:
    """Under which the loop can count in 32 bits, if it would gain from that."""
    statements = [item for item in loop.body if isinstance(item, Statement)]
    if loop.step != 1 or len(statements) < len(loop.body):
        return None
    accesses = (reference.access for each in statements for reference in each.references)
    roots = [lookup for access in accesses for lookup in access.lookups]
    roots += [each.guard for each in statements if each.guard is not None]
    narrowed = Cast(Index(var(loop.variable)), i32)
    if not any(part == narrowed for root in roots for part in walk(root)):
        return None
    return all_of((end > -_LARGEST) & (end < _LARGEST) for end in (loop.first, loop.last))
