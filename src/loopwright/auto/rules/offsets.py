"""Loops over slices such as `a[i + 1:]`, which count from zero and so hide the cells they touch."""

from functools import partial

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import MANY_STATEMENTS, Nest, Work
from loopwright.auto.planner import Planner
from loopwright.auto.rules.accumulations import contractions
from loopwright.ir.affine import Affine, var
from loopwright.ir.tree import Address
from loopwright.poly.flow import outer_name


class Offsets(BuiltinRule):
    """Lets such loops count by the subscript, where that shows the nest to be a product."""

    def prepare(self, planner: Planner) -> bool:
        for number, node in enumerate(planner.program.body):
            statements = (planner.program.statement[leaf.statement] for leaf in node.leaves)
            is_deep = any(each.update and len(each.iterators) >= 3 for each in statements)
            if is_deep and len(node.leaves) <= MANY_STATEMENTS:
                planner.attempt(self, None, partial(_rebased, planner, (number,)))
        return True


def _rebased(planner: Planner, address: Address) -> bool:
    nest = planner.nest(address)
    if nest.has_control:
        return False
    # The column that a factorisation scales must go into the same tiles.
    updates = (e for e in nest.works if e.statement.update or len(e.loops) == 2)
    found = {
        (loop.address, offset): None
        for work in updates
        for loop in work.loops[1:]
        if (offset := _offset(work, loop)) is not None
    }
    if not found or contractions(nest):
        return False
    for inner, offset in found:
        name = planner.name(inner)
        depth = next(n for n in range(len(inner)) if outer_name(n) in offset.names)
        planner.schedule.skew(name, planner.name(inner[: depth + 1]))
        if offset.constant:
            planner.schedule.shift(name, offset.constant)
    return bool(contractions(planner.nest(address)))


def _offset(work: Work, loop: Nest) -> Affine | None:
    """What the subscripts add to the loop's iterator, if all add the same outer iterator. A
    temporary that the slice's cells go to has no say."""
    own, arrays = outer_name(loop.depth), work.nest.program.array
    offsets = {
        at - var(own)
        for access in work.accesses
        if not (access == work.placed.target and arrays[access.array].role == "local")
        for at in access.indices
        if own in at.names
    }
    if len(offsets) != 1 or any(each.descending for each in loop.path):
        return None
    (offset,) = offsets
    outer = (var(outer_name(depth)) for depth in range(loop.depth))
    return offset if offset - offset.constant in outer else None
