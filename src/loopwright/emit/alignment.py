"""Where a SIMD loop's stores begin to fill whole cache lines.

A store that straddles two lines costs as much as two, and compilers seldom peel to avoid it.
"""

from loopwright.emit.context import Context
from loopwright.emit.storage import CACHE_LINE
from loopwright.emit.text import PRODUCT, Text, choice, infix
from loopwright.emit.work import most_trips
from loopwright.ir.affine import TRUE, var
from loopwright.ir.expr import Access
from loopwright.ir.nest import For
from loopwright.ir.statement import Statement

# A shorter loop would not make up for the iterations that run one by one.
_FEWEST_LINES = 12
_WIDEST_PEEL = 16


def aligned_start(context: Context, loop: For) -> Text | None:
    """C for the iteration from which on the loop's stores are aligned, if it is worth finding."""
    if loop.step != 1 or loop.reductions or (target := _swept(loop)) is None:
        return None
    lanes = CACHE_LINE // target.dtype.bytes
    trips = most_trips(loop)
    if lanes > _WIDEST_PEEL or (trips is not None and trips < lanes * _FEWEST_LINES):
        return None
    affine = context.indices.affine
    at = [affine(index.substitute({loop.variable: loop.first})) for index in target.indices]
    gap = f"(-(__UINTPTR_TYPE__)&{context.cell(target.array, at)} % {CACHE_LINE})"
    cells = Text(f"({context.index_type}){gap} / {target.dtype.bytes}", PRODUCT)
    is_long = context.indices.condition(loop.last - loop.first >= lanes * _FEWEST_LINES - 1)
    return infix(affine(loop.first), "+", choice(is_long, cells, Text("0")))


def _swept(loop: For) -> Access | None:
    """The one row that each iteration certainly writes the next cell of."""
    if not all(isinstance(item, Statement) for item in loop.body):
        return None
    statements = [item for item in loop.body if isinstance(item, Statement)]
    stores = [each for each in statements if each.target.indices]
    if len({each.target for each in stores}) != 1 or stores[0].guard is not None:
        return None
    target = stores[0].target
    *leading, last = target.indices
    fixed = all(loop.variable not in at.names for at in (*leading, last - var(loop.variable)))
    return target if fixed and not target.lookups and target.check == TRUE else None
