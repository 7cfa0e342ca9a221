"""The light version: the source's loops, with threads and lanes for sums, and the short ones
written out. It allocates nothing, and has no loop that needs to be long."""

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.costs import can_take_lanes, far_cells
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import contractions
from loopwright.auto.rules.row_groups import jam
from loopwright.auto.rules.strips import write_out_short_loops
from loopwright.auto.threads import outer_loops, share_out
from loopwright.ir.tree import Address

# Loops that are shared out as one cost cycles in each iteration, which here may be short.
_RUN = 16
_ROWS = 4


class DotProducts(BuiltinRule):
    """A product whose sums are innermost runs those of a few rows side by side, so none waits."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        # In a C file it would be some 30 lines more to review, for thin calls alone.
        if nest.program.language != "python":
            return False
        chain = nest.chain
        if len(chain) < 2 or nest.height != 3 or len(found := contractions(nest)) != 1:
            return False
        product, sums = found[0].of, nest.innermost()
        if product.space != tuple(chain[:2]) or product.sums != tuple(sums):
            return False
        if outer_loops(nest) != 2 or not nest.is_independent or nest.has_control:
            return False
        has_lanes = all(map(_needs_lanes, product.sums))
        names = [planner.name(each.address) for each in chain[:2]]
        _, (row, _) = planner.schedule.tile(names, (_ROWS, _RUN))
        planner.schedule.isolate(row, [row])
        whole = (*nest.address, 0, 0)
        planner.schedule.reorder(planner.name((*whole, 0)), planner.name(whole))
        jam(planner, (*whole, 0), has_lanes=has_lanes)
        _give_sums_lanes(planner, nest.address)
        share_out(planner, nest.address, 2)
        return True


class ThreadsAlone(BuiltinRule):
    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if nest.is_innermost or nest.is_short or not nest.is_independent:
            return False
        for inner in nest.innermost():
            write_out_short_loops(planner, inner)
        _give_sums_lanes(planner, nest.address)
        if (count := outer_loops(nest)) > 1 and (last := nest.chain[count - 1]).trips is None:
            planner.schedule.split(planner.name(last.address), _RUN)
        share_out(planner, nest.address, count)
        return True


def _needs_lanes(inner: Nest) -> bool:
    """In Python. A sum of reals along a row gets none unasked, and they cost a short one little."""
    if inner.program.language != "python" or inner.is_short or inner.children or far_cells(inner):
        return False
    is_real = any(inner.program.array[e.array].dtype.is_float for e in inner.sharing.reductions)
    return is_real and inner.can_be_split and can_take_lanes(inner) and not inner.loop.vector


def _give_sums_lanes(planner: Planner, address: Address) -> None:
    for inner in [*filter(_needs_lanes, planner.nest(address).innermost())]:
        planner.schedule.vectorize(planner.name(inner.address))
