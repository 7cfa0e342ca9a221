"""Nests in which the data end a loop. The scops inside them are left to the other rules."""

from dataclasses import replace

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.lanes import mark_innermost
from loopwright.auto.threads import share_out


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
        if not nest.is_concurrent and not setting.threaded:
            planner.note(nest, f"runs in order, since {nest.obstacle}")
        if nest.has_exit or nest.is_short or setting.threaded:
            planner.visit_inside(nest.address, setting)
            return True
        if not nest.is_concurrent or (nest.sharing.reductions and nest.depth):
            return False
        planner.visit_inside(nest.address, replace(setting, threaded=True))
        planner.note(nest, "has threads")
        share_out(planner, nest.address, uneven=uneven)
        return True


def _has_irregular_loops(nest: Nest) -> bool:
    return any(e.has_exit or e.is_dynamic or _has_irregular_loops(e) for e in nest.children)
