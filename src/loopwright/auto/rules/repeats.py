"""Loops that read each cell several times running, as in `y[i] = x[i // 4]`, or by turns."""

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.ir.affine import divisions_in, var
from loopwright.poly.flow import outer_name

# A loop of fixed length must have so many runs.
_FEWEST_RUNS = 4


class Repeats(BuiltinRule):
    """Gives each run a loop of its own, which then divides nothing."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if nest.height != 1 or nest.children or nest.sign < 0:
            return False
        if (length := _run_length(nest)) is None or not nest.is_independent:
            return False
        with planner.successors(nest.address) as pieces:
            runs, within = planner.schedule.split(planner.name(nest.address), length)
            planner.schedule.isolate(runs, [within])
        planner.note(nest, f"goes in runs of {length}, so that its subscripts divide nothing")
        for piece in pieces:
            planner.visit(piece, setting)
        return True


def _run_length(nest: Nest) -> int | None:
    """The number by which subscripts divide the loop's iterator, if there is just one, and the
    loop starts with a run."""
    own = outer_name(nest.depth)
    subscripts = (at for access in nest.accesses for at in access.indices)
    found = [each for each in divisions_in(*subscripts) if own in each.value.names]
    if len({each.divisor for each in found}) != 1 or any(each.value != var(own) for each in found):
        return None
    length, (start, _) = found[0].divisor, nest.ends
    if start is None or not start.is_constant or start.constant % length:
        return None
    return length if nest.trips is None or nest.trips >= _FEWEST_RUNS * length else None
