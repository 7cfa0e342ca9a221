"""The light version: the source's loops, with threads, and the short ones written out."""

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.strips import write_out_short_loops
from loopwright.auto.threads import outer_loops, share_out

# Loops that are shared out as one cost cycles in each iteration, which here may be short.
_RUN = 16


class ThreadsAlone(BuiltinRule):
    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if nest.is_innermost or nest.is_short or not nest.is_independent:
            return False
        for inner in nest.innermost():
            write_out_short_loops(planner, inner)
        if (count := outer_loops(nest)) > 1 and (last := nest.chain[count - 1]).trips is None:
            planner.schedule.split(planner.name(last.address), _RUN)
        share_out(planner, nest.address, count)
        return True
