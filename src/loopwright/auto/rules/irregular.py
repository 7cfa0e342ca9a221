"""Nests in which the data end a loop. The scops inside them are left to the other rules."""

from dataclasses import replace

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.lanes import mark_innermost
from loopwright.auto.threads import share_out
from loopwright.ir.tree import Address

_SHARES_OF_A_CORE = 8


class Irregular(BuiltinRule):
    """Gives threads to the outermost loop that can have them, which take its work as they go."""

    takes_control = True

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if not nest.has_control:
            return False
        uneven = _has_irregular_loops(nest)
        if nest.is_innermost and not uneven:
            mark_innermost(planner, nest, setting)
            return True
        obstacle = _obstacle(nest)
        if obstacle or nest.is_short or setting.threaded:
            if obstacle and not setting.threaded:
                planner.note(nest, f"runs in order, since {obstacle}")
            planner.visit_inside(nest.address, setting)
            return True
        planner.visit_inside(nest.address, replace(setting, threaded=True))
        planner.note(nest, "has threads")
        share_out(planner, nest.address, _loops_to_share(planner, nest.address), uneven=uneven)
        return True


def _loops_to_share(planner: Planner, address: Address) -> int:
    """A few uneven iterations cannot be balanced, so the loop inside is dealt out with them."""
    nest = planner.nest(address)
    inner = nest.only_child
    is_few = nest.trips is not None and nest.trips < _SHARES_OF_A_CORE * planner.target.cores
    if not is_few or inner is None or inner.is_dynamic or inner.loop.vector:
        return 1
    return 2 if inner.has_control and nest.is_independent and inner.is_independent else 1


def _obstacle(nest: Nest) -> str | None:
    """Why threads would be wrong here, or would cost more than they gain."""
    if not nest.can_be_split:
        return nest.obstacle
    for each in (each for each in nest.sharing.reductions if not each.selection):
        # Cells with no known bound cannot be copied, so each update of one would take a lock.
        if each.shape is None or not each.isolated or (each.shape and nest.depth):
            return f"its iterations may update the same cells of {each.array}"
    return None


def _has_irregular_loops(nest: Nest) -> bool:
    return any(e.has_exit or e.is_dynamic or _has_irregular_loops(e) for e in nest.children)
