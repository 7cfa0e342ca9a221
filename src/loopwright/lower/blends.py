"""Stores under a mask, as in `z[inside] = z[inside] ** 2 + c[inside]`.

gcc has no masked vectors for complex numbers, and keeps no masked sums in registers. So for those a
SIMD loop computes every cell, and stores back the old value where the mask is false. Nobody else
can see that in an array which the kernel made itself. The loop's other stores follow suit, since
one that keeps its mask would bring a branch with it.
"""

from dataclasses import replace

from loopwright.ir.affine import TRUE
from loopwright.ir.code import Code, For, Item, items
from loopwright.ir.expr import Holds, names_in, walk
from loopwright.ir.intrinsics.pick import can_pick, pick
from loopwright.ir.statement import Statement, outcomes
from loopwright.ir.types import f32, f64
from loopwright.lower.bands import has_loops, map_all_bands
from loopwright.lower.job import Lowering
from loopwright.lower.masks import all_reduced, is_harmless


def blend_stores(code: Code, job: Lowering) -> Code:
    loops = [item for item in items(code) if isinstance(item, For)]
    sums = {each.name for e in loops for each in e.marks.private if each.dtype in (f32, f64)}
    reducing = all_reduced(code)

    def blended(item: Item, loop: For) -> Item:
        if not (isinstance(item, Statement) and item.guard):
            return item
        if not can_pick((cell := item.target).dtype.real):
            return item
        is_own = not job.is_argument(cell.array) and loop.iterator in names_in(cell)
        # Where the sizes make the guard false, the cells need not exist.
        if not is_own or item.name in reducing or outcomes(item.guard)[0] != TRUE:
            return item
        # A test of the iterators may be what keeps a subscript in bounds.
        if any(isinstance(part, Holds) for part in walk(item.guard)):
            return item
        if not all(is_harmless(part) for root in (cell, item.value) for part in walk(root)):
            return item
        return replace(item, guard=None, value=pick(item.guard, item.value, cell))

    def needs_blend(item: Item) -> bool:
        if not (isinstance(item, Statement) and item.guard):
            return False
        return item.target.dtype.is_complex or (item.target.array in sums and bool(item.update))

    def changed(loop: For) -> Code:
        if loop.marks.vector and not has_loops(loop.body) and any(map(needs_blend, loop.body)):
            return (replace(loop, body=tuple(blended(each, loop) for each in loop.body)),)
        return (loop,)

    # Only Python's unchecked subscripts are in bounds whatever the data.
    return map_all_bands(code, changed) if job.program.language == "python" else code
