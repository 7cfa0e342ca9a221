"""Recurrences in which each cell is a sum over the ones before it."""

from dataclasses import replace

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import accumulation
from loopwright.auto.rules.tiling import (
    Owner,
    cells_of,
    cut_bulk,
    is_recurrent,
    positions,
    separated,
)
from loopwright.ir.affine import var

_ROWS = 8
# For a team. More would leave one thread too much, in the triangle of the block itself.
_SHARED_ROWS = 128


class Substitutions(BuiltinRule):
    """Takes rows in blocks, whose sums over earlier blocks are independent and hide each other's
    latency. Threads share those of a larger block, which is then taken in small ones."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        if setting.tiled or nest.height != 2 or nest.is_short or nest.is_concurrent:
            return False
        heavy = [work for work in nest.works if len(work.long_loops) == 2]
        found = accumulation(heavy[0]) if len(heavy) == 1 else None
        if found is None or found.space != (nest,):
            return False
        owners = [Owner(found, (nest,))]
        if not is_recurrent(nest, owners) or (cells := cells_of(nest, owners)) is None:
            return False
        is_shared = planner.target.cores > 1 and not setting.threaded and nest.trips is None
        rows = _SHARED_ROWS if is_shared else _ROWS
        placed = positions(cells, lambda cell: [cell[0] // rows * nest.direction])
        (block,) = planner.wrap(nest.address, placed)
        cut_bulk(planner, owners, nest, 1, (var(block) * nest.direction * rows,), rows)
        label = found.work.statement.label
        pieces = separated(planner, (*nest.address, 0), lambda work: work.statement.label == label)
        nests = [planner.nest(piece) for piece in pieces if planner.is_loop(piece)]
        if not (bulk := {e.address for e in nests if e.is_independent and e.height == 2}):
            return False
        planner.note(nest, f"takes {rows} rows at a time")
        for piece in pieces:
            threaded, tiled = not (is_shared and piece in bulk), piece in bulk or not is_shared
            planner.visit(piece, replace(setting, threaded=threaded, tiled=tiled))
        return True
