"""Steps that each update many columns, each by itself: the later ones as in QR, or all."""

from dataclasses import replace

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import crowding, multiple
from loopwright.auto.nest import MANY_STATEMENTS, Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.pivot_blocks import run_ahead, starts_later
from loopwright.ir.affine import var
from loopwright.poly.flow import outer_name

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
        start, steps = var(block) * count, (*nest.address, 0)
        *sides, own = run_ahead(planner, steps, (*steps, later.address[-1]), start, count)
        planner.note(nest, f"runs the columns of {count} steps ahead of the later ones")
        for side in sides:
            planner.visit(side, setting)
        # The block's own columns are too few to share out.
        planner.visit(own, replace(setting, threaded=True))
        return True


def _later_columns(nest: Nest) -> Nest | None:
    """The one loop inside that holds the bulk of the work, if it needs only the step's column."""
    heavy = [child for child in nest.children if child.height == 2]
    if len(heavy) != 1 or min(nest.sign, (later := heavy[0]).sign) < 0 or nest.is_concurrent:
        return None
    fits = starts_later(nest, later) or _has_copied_pivot(nest, later)
    return later if fits and later.is_independent else None


def _has_copied_pivot(nest: Nest, rows: Nest) -> bool:
    """Whether the rest of the step reads the step's own row of what the loop updates, and no other.
    Array code makes such a copy for `a -= np.outer(a[:, k], a[k])`."""
    own, step = var(outer_name(rows.depth)), var(outer_name(nest.depth))
    targets = (work.placed.target for work in rows.works)
    axes = {each.array: each.indices.index(own) for each in targets if own in each.indices}
    others = (work for work in nest.works if rows not in work.loops)
    shared = [each for work in others for each in work.accesses if each.array in axes]
    return bool(shared) and all(each.indices[axes[each.array]] == step for each in shared)
