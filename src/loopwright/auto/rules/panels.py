"""Factorisations in which each step updates all the later columns, each by itself, as in QR."""

from dataclasses import replace

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import crowding, multiple
from loopwright.auto.nest import MANY_STATEMENTS, Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.ir.affine import var
from loopwright.poly.arithmetic import implies

# One thread has the block's own columns, so many cores need fewer.
_STEPS = 32


class Panels(BuiltinRule):
    """Lets the columns of a block of steps run ahead. Each later column then takes all of those
    steps at once, from the cache, and a thread needs no other until the block ends."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if setting.tiled or nest.height != 3 or nest.trips is not None:
            return False
        if len(nest.works) > MANY_STATEMENTS or (later := _later_columns(nest)) is None:
            return False
        count = multiple(planner.scaled("block", _STEPS / min(crowding(planner.target), 2)), 8)
        blocks = {w.statement.label: [w.leaf.positions[nest.depth] // count] for w in nest.works}
        (block,) = planner.wrap(nest.address, blocks)
        steps, number = (*nest.address, 0), later.address[-1]
        _, rest = planner.cut(planner.name((*steps, number)), (var(block) + 1) * count)
        # Parting the steps would otherwise give a temporary a copy for each step too.
        for scalar in sorted(a for a in later.written if not nest.program.array[a].shape):
            planner.schedule.expand(scalar, rest)
        parts = range(len(nest.loop.body) + 1)
        ahead = [planner.name((*steps, each)) for each in parts if each != number + 1]
        with planner.successors(steps) as pieces:
            planner.schedule.distribute(planner.name(steps), [ahead, [rest]])
        planner.note(nest, f"runs the columns of {count} steps ahead of the later ones")
        for piece in pieces:
            # The block's own columns are too few to share out.
            planner.visit(piece, replace(setting, threaded=True) if piece == steps else setting)
        return True


def _later_columns(nest: Nest) -> Nest | None:
    """The one loop inside that holds the bulk of the work, if it starts beyond the step."""
    heavy = [child for child in nest.children if child.height == 2]
    if len(heavy) != 1 or min(nest.sign, (later := heavy[0]).sign) < 0 or nest.is_concurrent:
        return None
    is_later = (
        implies(nest.program.instances(leaf), later.value(leaf) > nest.value(leaf))
        for leaf in later.loop.leaves
    )
    return later if all(is_later) and later.is_independent else None
