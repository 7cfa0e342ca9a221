"""A buffer that each call must clear has only as many rows as the call can reach.

A product's packed panel is some hundreds of kilobytes, and a small call uses a corner of it.
"""

import math
from dataclasses import replace

from loopwright.ir.affine import Affine, Extremum, maximum, minimum
from loopwright.ir.code import Alloc, Code, Item, expressions, items
from loopwright.ir.expr import Access, walk
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering
from loopwright.lower.work import outer_bound, placed, shortest

_LEAST_BYTES = 2**16


def trim_buffers(code: Code, job: Lowering) -> Code:
    sizes = {size.name for size in job.program.sizes}
    dear = (each.array for each in items(code) if isinstance(each, Alloc) and _is_dear(each))
    lasts: dict[str, list[Affine | None]] = {array.name: [] for array in dear}
    for item, around in placed(code) if lasts else ():
        for cell in (part for root in expressions(item) for part in walk(root)):
            if isinstance(cell, Access) and cell.array in lasts:
                lasts[cell.array].append(outer_bound(cell.indices[0], around, 1))

    def trimmed(item: Item) -> Code:
        if not isinstance(item, Alloc) or not (found := lasts.get(item.array.name)):
            return (item,)
        known = [each for each in found if each is not None and each.names <= sizes]
        if len(known) < len(found):
            return (item,)
        rows, *others = item.array.extents
        shape = minimum(rows, maximum(*map(_plainer, known)) + 1), *others
        return (replace(item, array=replace(item.array, shape=shape)),)

    return map_items(code, trimmed) if lasts else code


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
