"""Steps that each update a matrix from a pivot row or column, taken a block at a time.

The rows of a block's own pivots run ahead. The other rows then need nothing but copies of those
pivots, as they would have found them, and can take all of the block's steps at once.
"""

from loopwright.auto import calls
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner
from loopwright.auto.rules.accumulations import varies
from loopwright.ir.affine import Affine
from loopwright.ir.tree import Address
from loopwright.poly.arithmetic import implies


def starts_later(steps: Nest, loop: Nest) -> bool:
    """Whether each step leaves alone its own row and those before, which then need no copies."""
    return all(
        implies(steps.program.instances(leaf), loop.value(leaf) > steps.value(leaf))
        for leaf in loop.loop.leaves
    )


def run_ahead(
    planner: Planner, steps: Address, along: Address, start: Affine, count: int
) -> list[Address]:
    """Part the loop over a block's `steps` by the loop `along` in it, whose iterations before and
    after the block then come last. Gives the pieces, last first."""
    nest, loop = planner.nest(steps), planner.nest(along)
    name, sides = planner.name(along), list[str]()
    if not (is_later := starts_later(nest, loop)):
        before, name = planner.cut(name, start)
        sides.append(before)
    sides.append(planner.cut(name, start + count)[1])
    for side in sides:
        # Parting the steps would otherwise give a temporary a copy for each step too.
        for scalar in sorted(a for a in loop.written if not nest.program.array[a].shape):
            planner.schedule.expand(scalar, side)
        if not is_later:
            _copy_pivots(planner, side)
    apart = [planner.find(each) for each in sides]
    leaves = (work.address for work in planner.nest(steps).works)
    ahead = [planner.name(at) for at in leaves if not any(at[: len(e)] == e for e in apart)]
    with planner.successors(steps) as pieces:
        planner.schedule.distribute(planner.name(steps), [ahead, *([each] for each in sides)])
    return pieces


def _copy_pivots(planner: Planner, name: str) -> None:
    """What all iterations of that loop read of the matrix."""
    side = planner.nest(planner.find(name))
    pivots = {
        source.access: [planner.name(e.address) for e in work.loops if varies(placed.access, e)]
        for work in side.works
        for source, placed in zip(work.statement.references, work.placed.references, strict=False)
        if len(source.access.indices) > 1 and source.access.array in side.written
        if not varies(placed.access, side)
    }
    for access, axes in pivots.items():
        planner.take(calls.pack(name, access, axes))
