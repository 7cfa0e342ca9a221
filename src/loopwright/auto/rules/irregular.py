"""Nests in which the data end a loop. The scops inside them are left to the other rules."""

from dataclasses import replace

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import Nest, far_rows
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.lanes import mark_innermost
from loopwright.auto.threads import share_out
from loopwright.lower.lockstep import suits_idle_lanes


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
        obstacle = nest.contention if nest.can_be_split else nest.obstacle
        if _suits_lockstep(nest):
            planner.schedule.vectorize(planner.name(nest.address))
            planner.note(nest, "has SIMD lanes, which leave the loop inside one by one")
            if not setting.threaded:
                planner.note(nest, "has threads")
                share_out(planner, nest.address, uneven=True)
            return True
        if obstacle or nest.is_short or setting.threaded:
            if obstacle and not setting.threaded:
                planner.note(nest, f"runs in order, since {obstacle}")
            planner.visit_inside(nest.address, setting)
            return True
        planner.visit_inside(nest.address, replace(setting, threaded=True))
        planner.note(nest, "has threads")
        share_out(planner, nest.address, uneven=uneven)
        return True


def _suits_lockstep(nest: Nest) -> bool:
    """Whether it holds one loop, which the data end, and which only computes on variables."""
    if len(nest.children) != 1 or nest.is_short or nest.is_dynamic or nest.sign < 0:
        return False
    (inner,) = nest.children
    if inner.children or not inner.has_exit or inner.is_short or not nest.is_independent:
        return False
    roots = (root for work in inner.works for root in (work.computed, work.tested) if root)
    return (
        not any(nest.program.array[name].shape for name in inner.written)
        and not far_rows(inner, nest)
        and all(map(suits_idle_lanes, roots))
    )


def _has_irregular_loops(nest: Nest) -> bool:
    return any(e.has_exit or e.is_dynamic or _has_irregular_loops(e) for e in nest.children)
