"""A buffer that each call must clear has only as many rows as the call can reach.

A product's packed panel is some hundreds of kilobytes, and a small call uses a corner of it.
"""

import math
from dataclasses import replace

from loopwright.ir.affine import TRUE, Affine, Extremum, maximum, minimum
from loopwright.ir.code import Alloc, Code, For, Item, expressions, items
from loopwright.ir.expr import Access, walk
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering
from loopwright.lower.work import outer_bound, placed, shortest
from loopwright.poly.arithmetic import implies

_LEAST_BYTES = 2**16


def trim_buffers(code: Code, job: Lowering) -> Code:
    sizes = {size.name for size in job.program.sizes}
    dear = (each.array for each in items(code) if isinstance(each, Alloc) and _is_dear(each))
    uses: dict[str, list[tuple[Access, tuple[For, ...]]]] = {array.name: [] for array in dear}
    for item, around in placed(code) if uses else ():
        for cell in (part for root in expressions(item) for part in walk(root)):
            if isinstance(cell, Access) and cell.array in uses:
                uses[cell.array].append((cell, around))

    def reached(name: str, axis: int, extent: Affine) -> Affine:
        lasts = [outer_bound(cell.indices[axis], around, 1) for cell, around in uses[name]]
        known = [each for each in lasts if each is not None and each.names <= sizes]
        if len(known) < len(lasts):
            return extent
        return minimum(extent, _greatest({*map(_plainer, known)}) + 1)

    def trimmed(item: Item) -> Code:
        if not isinstance(item, Alloc) or not uses.get(item.array.name):
            return (item,)
        # The innermost loops need the length of a row to be constant.
        *outer, row = item.array.extents
        shape = *(reached(item.array.name, *each) for each in enumerate(outer)), row
        return (replace(item, array=replace(item.array, shape=shape)),)

    return map_items(code, trimmed) if uses else code


def _greatest(bounds: set[Affine]) -> Affine:
    """It may stand in every subscript, so those that cannot be the greatest are left out."""
    kept: list[Affine] = []
    for bound in sorted(bounds, key=lambda each: (len(str(each)), str(each))):
        if not any(implies(TRUE, bound <= other) for other in kept):
            kept.append(bound)
    return maximum(*kept)


def _plainer(bound: Affine) -> Affine:
    """Each part of a minimum is a bound too."""
    match bound.terms:
        case ((Extremum("min", parts), 1),):
            return shortest(each for each in parts if each.terms) + bound.constant
    return bound


def _is_dear(local: Alloc) -> bool:
    array = local.array
    if not array.zeroed or local.on_stack or not all(n.is_constant for n in array.extents):
        return False
    return array.dtype.bytes * math.prod(n.constant for n in array.extents) >= _LEAST_BYTES
